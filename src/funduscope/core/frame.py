"""The working frame, and the transforms between frame and image coordinates."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from funduscope.core.field import FieldOfView
from funduscope.core.geometry import make_ellipse_mask, resize_image


@dataclass(frozen=True)
class WorkingFrame:
    """The bounding box of `field`, scaled so that the field is a circle of `diameter` pixels."""

    field: FieldOfView
    diameter: int

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Height and width in frame pixels."""
        left, top, right, bottom = self.field.box
        return (
            max(1, round((bottom - top) * self.diameter / (2 * self.field.radius_y))),
            max(1, round((right - left) * self.diameter / (2 * self.field.radius_x))),
        )

    @cached_property
    def scale(self) -> tuple[float, float]:
        """Image pixels per frame pixel, along x and y."""
        left, top, right, bottom = self.field.box
        return (right - left) / self.shape[1], (bottom - top) / self.shape[0]

    @property
    def pixel_area(self) -> float:
        """Area of one frame pixel, in image pixels."""
        return self.scale[0] * self.scale[1]

    @cached_property
    def mask(self) -> np.ndarray:
        """The field of view as a bool array of `shape`."""
        return self.make_inner_mask(0)

    def make_inner_mask(self, margin: float) -> np.ndarray:
        """Return `mask` with its radius reduced by `margin`, a fraction of the diameter."""
        x, y = self.to_frame_coordinates(self.field.x, self.field.y)
        radius = self.diameter * (0.5 - margin)
        return make_ellipse_mask(self.shape, x, y, radius, radius)

    def contains_point(self, x: float, y: float) -> bool:
        """Return whether a point in image pixels lies in `mask`, without allocating `mask`."""
        column, row = map(round, self.to_frame_coordinates(x, y))
        centre = self.to_frame_coordinates(self.field.x, self.field.y)
        is_in_box = 0 <= row < self.shape[0] and 0 <= column < self.shape[1]
        return is_in_box and math.dist((column, row), centre) <= self.diameter / 2

    def to_frame_coordinates(self, x: float, y: float) -> tuple[float, float]:
        """Map a point from image pixels to frame pixels."""
        left, top = self.field.box[:2]
        return (x - left + 0.5) / self.scale[0] - 0.5, (y - top + 0.5) / self.scale[1] - 0.5

    def to_image_coordinates(self, x: float, y: float) -> tuple[float, float]:
        """Map a point from frame pixels to image pixels."""
        left, top = self.field.box[:2]
        return (x + 0.5) * self.scale[0] - 0.5 + left, (y + 0.5) * self.scale[1] - 0.5 + top

    def resample_to_frame(self, image: np.ndarray) -> np.ndarray:
        """Crop and resize an array of the image's height and width to `shape`."""
        left, top, right, bottom = self.field.box
        return resize_image(image[top:bottom, left:right], self.shape)

    def resample_mask_to_frame(self, mask: np.ndarray) -> np.ndarray:
        """Return the coverage of each frame pixel by an image-sized bool `mask`, as uint8."""
        return self.resample_to_frame(mask.view(np.uint8) * np.uint8(255))

    def resample_to_image(self, array: np.ndarray) -> np.ndarray:
        """Resize an array of `shape` to the image's size; zero outside the field's box."""
        left, top, right, bottom = self.field.box
        image = np.zeros(self.field.image_shape + array.shape[2:], array.dtype)
        image[top:bottom, left:right] = resize_image(array, (bottom - top, right - left))
        return image
