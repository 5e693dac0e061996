"""Set operations and rasterization for region masks."""

from collections.abc import Sequence

import cv2
import numpy as np

from funduscope.core.errors import InputError
from funduscope.core.field import FieldOfView
from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import make_ellipse_mask
from funduscope.core.region import RegionMask


def get_bounds(region: RegionMask) -> tuple[int, int, int, int]:
    """Return the bounds: left, top, right and bottom, the last two exclusive."""
    height, width = region.mask.shape
    return region.left, region.top, region.left + width, region.top + height


def crop_to_bounds(region: RegionMask, bounds: Sequence[int]) -> np.ndarray:
    """Return the region as a bool mask of `bounds` (left, top, right, bottom)."""
    left, top, right, bottom = bounds
    mask = np.zeros((bottom - top, right - left), bool)
    x0, y0, x1, y1 = get_bounds(region)
    x0, y0, x1, y1 = max(x0, left), max(y0, top), min(x1, right), min(y1, bottom)
    if x0 < x1 and y0 < y1:
        piece = region.mask[y0 - region.top : y1 - region.top, x0 - region.left : x1 - region.left]
        mask[y0 - top : y1 - top, x0 - left : x1 - left] = piece
    return mask


def count_overlap(first: RegionMask, second: RegionMask) -> int:
    """Return the number of pixels in both regions. Fastest if `first` is the smaller."""
    bounds, (left, top, right, bottom) = get_bounds(first), get_bounds(second)
    if left >= bounds[2] or top >= bounds[3] or right <= bounds[0] or bottom <= bounds[1]:
        return 0
    return int(np.count_nonzero(first.mask & crop_to_bounds(second, bounds)))


def merge_regions(regions: Sequence[RegionMask]) -> RegionMask:
    all_bounds = np.array([get_bounds(region) for region in regions])
    bounds = [*all_bounds[:, :2].min(0).tolist(), *all_bounds[:, 2:].max(0).tolist()]
    mask = np.zeros((bounds[3] - bounds[1], bounds[2] - bounds[0]), bool)
    for region in regions:
        mask[RegionMask(region.left - bounds[0], region.top - bounds[1], region.mask).slices] |= (
            region.mask
        )
    return RegionMask(bounds[0], bounds[1], mask)


def subtract_region(region: RegionMask, removed: RegionMask) -> list[RegionMask]:
    """Return the connected components of `region` minus `removed`."""
    remainder = region.mask & ~crop_to_bounds(removed, get_bounds(region))
    label_count, labels = cv2.connectedComponents(remainder.view(np.uint8))
    pieces = (
        RegionMask.from_mask(labels == label, region.left, region.top)
        for label in range(1, label_count)
    )
    return [piece for piece in pieces if piece]


def clip_to_image(region: RegionMask, shape: tuple[int, int]) -> RegionMask | None:
    """Return the part inside an image of `shape` (height, width), or `None` if it is empty."""
    left, top = max(region.left, 0), max(region.top, 0)
    _, _, right, bottom = get_bounds(region)
    bounds = left, top, max(left + 1, min(right, shape[1])), max(top + 1, min(bottom, shape[0]))
    is_inside = left < shape[1] and top < shape[0]
    return RegionMask.from_mask(crop_to_bounds(region, bounds), left, top) if is_inside else None


def rasterize_stroke(
    points: Sequence[tuple[float, float]], radius: float, shape: tuple[int, int]
) -> RegionMask | None:
    """Rasterize a round brush along `points`, clipped to an image of `shape`."""
    pixel_radius = max(1, round(radius))
    path = np.rint(points).astype(np.int32)
    left, top = np.maximum(path.min(0) - pixel_radius, 0).tolist()
    right, bottom = np.minimum(path.max(0) + pixel_radius + 1, shape[::-1]).tolist()
    if left >= right or top >= bottom:
        return None
    mask = np.zeros((bottom - top, right - left), np.uint8)
    path = np.vstack([path[:1], path]) - np.array([left, top], np.int32)  # polylines needs 2 points
    cv2.polylines(mask, [path], False, 1, 2 * pixel_radius)
    return RegionMask.from_mask(mask.view(bool), left, top)


def clip_to_field(region: RegionMask, field: FieldOfView) -> RegionMask | None:
    """Return the part inside `field`, or `None` if it is empty."""
    left, top, right, bottom = field.box
    rows, columns = np.ogrid[region.slices]
    box_mask = (left <= columns) & (columns < right) & (top <= rows) & (rows < bottom)
    ellipse_mask = make_ellipse_mask(
        region.mask.shape,
        field.x - region.left,
        field.y - region.top,
        field.radius_x,
        field.radius_y,
    )
    return RegionMask.from_mask(region.mask & box_mask & ellipse_mask, region.left, region.top)


def require_inside_field(frame: WorkingFrame, x: float, y: float) -> None:
    """Raise `InputError` unless the image point (x, y) is in the field of view."""
    if not frame.contains_point(x, y):
        raise InputError(
            f"Point ({x:.0f}, {y:.0f}) is outside the field of view. Choose one on the retina."
        )
