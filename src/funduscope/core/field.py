"""The field of view: the part of a photograph that shows retina."""

import math
from dataclasses import dataclass

import numpy as np

from funduscope.core.geometry import make_ellipse_mask


@dataclass(frozen=True)
class FieldOfView:
    """The intersection of an axis-aligned ellipse and a box, in image pixels."""

    x: float
    y: float
    radius_x: float
    radius_y: float
    box: tuple[int, int, int, int]  # left, top, right, bottom; right and bottom are exclusive
    image_shape: tuple[int, int]  # height, width

    @property
    def diameter(self) -> float:
        """The major axis. The axes differ only in an anisotropically scaled image."""
        return 2 * max(self.radius_x, self.radius_y)

    @property
    def mean_diameter(self) -> float:
        """The diameter of the circle with the ellipse's area."""
        return 2 * math.sqrt(self.radius_x * self.radius_y)

    def to_mask(self) -> np.ndarray:
        """Return the field of view as a bool array of `image_shape`."""
        left, top, right, bottom = self.box
        mask = np.zeros(self.image_shape, bool)
        mask[top:bottom, left:right] = make_ellipse_mask(
            (bottom - top, right - left), self.x - left, self.y - top, self.radius_x, self.radius_y
        )
        return mask
