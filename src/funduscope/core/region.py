"""Sparse masks: a region stored as its bounding box and the pixels inside that box."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from funduscope.core.frame import WorkingFrame


@dataclass(frozen=True, eq=False)
class RegionMask:
    """A non-empty bool `mask` whose top left pixel is at (`left`, `top`) in the image."""

    left: int
    top: int
    mask: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray, left: int = 0, top: int = 0) -> Self | None:
        """Trim a bool `mask` at (left, top) to its bounding box; `None` if it is empty."""
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        return cls(left + x, top + y, mask[y : y + height, x : x + width].copy()) if width else None

    @classmethod
    def from_frame_scores(
        cls, scores: np.ndarray, left: int, top: int, frame: WorkingFrame, threshold: float
    ) -> Self | None:
        """Resample `scores` to image resolution, then threshold them.

        Args:
            scores: Float32 (h, w) crop of a score map of `frame`.
            left: Column of the crop in `frame`.
            top: Row of the crop in `frame`.
            frame: The working frame of the score map.
            threshold: Minimum score of a pixel in the region.

        Returns:
            The region in image pixels, or `None` if no pixel reaches `threshold`.
        """
        x0, y0 = frame.to_image_coordinates(left - 1, top - 1)
        x1, y1 = frame.to_image_coordinates(left + scores.shape[1], top + scores.shape[0])
        box = frame.field.box
        x, y = max(int(x0), box[0]), max(int(y0), box[1])
        size = min(int(x1) + 1, box[2]) - x, min(int(y1) + 1, box[3]) - y
        if min(size) <= 0:
            return None
        origin = frame.to_frame_coordinates(x, y)
        image_to_scores = np.array(
            [[1 / frame.scale[0], 0, origin[0] - left], [0, 1 / frame.scale[1], origin[1] - top]]
        )
        resampled_scores = cv2.warpAffine(
            scores, image_to_scores, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        return cls.from_mask(resampled_scores >= threshold, x, y)

    @property
    def slices(self) -> tuple[slice, slice]:
        """Row and column slices of the bounding box in the image."""
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def contains_point(self, x: float, y: float) -> bool:
        """Return whether the image pixel nearest to (x, y) is in the region."""
        row, column = round(y) - self.top, round(x) - self.left
        height, width = self.mask.shape
        return 0 <= row < height and 0 <= column < width and bool(self.mask[row, column])

    @cached_property
    def area(self) -> int:
        """Pixel count."""
        return int(np.count_nonzero(self.mask))

    @cached_property
    def centre(self) -> tuple[float, float]:
        """Centroid (x, y) in image pixels."""
        moments = cv2.moments(self.mask.view(np.uint8))
        return self.left + moments["m10"] / self.area, self.top + moments["m01"] / self.area

    @cached_property
    def outlines(self) -> list[np.ndarray]:
        """Closed contours through the boundary pixels, including holes; each (N, 2) of x and y."""
        contours, _ = cv2.findContours(
            self.mask.view(np.uint8),
            cv2.RETR_LIST,
            cv2.CHAIN_APPROX_SIMPLE,
            offset=(self.left, self.top),
        )
        return [contour[:, 0] for contour in contours]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, RegionMask)
            and (self.left, self.top) == (other.left, other.top)
            and np.array_equal(self.mask, other.mask)
        )

    def __hash__(self) -> int:
        return hash((self.left, self.top, self.area))


def paint_regions(regions: Iterable[RegionMask], shape: tuple[int, int]) -> np.ndarray:
    """Return the union of `regions` as a bool array of `shape` (height, width)."""
    mask = np.zeros(shape, bool)
    for region in regions:
        mask[region.slices] |= region.mask
    return mask


def find_connected_regions(mask: np.ndarray) -> list[RegionMask]:
    """Return the 8-connected components of a bool (H, W) `mask`.

    Contour tracing visits only the components' bounding boxes, so for a sparse mask it is much
    faster than labelling the whole array.
    """
    contours, hierarchy = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    regions = []
    for index, contour in enumerate(contours):
        is_hole = hierarchy[0, index, 3] >= 0
        if not is_hole:
            left, top, width, height = cv2.boundingRect(contour)
            labels = mask[top : top + height, left : left + width].astype(np.uint8)
            cv2.floodFill(labels, None, (contour[0, 0] - (left, top)).tolist(), 2, flags=8)
            regions.append(RegionMask(left, top, labels == 2))
    return regions
