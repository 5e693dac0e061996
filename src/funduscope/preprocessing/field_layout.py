"""Detection of retina outside the detected field of view."""

import math
from enum import Enum, auto

import cv2
import numpy as np

from funduscope.core.field import FieldOfView
from funduscope.core.geometry import make_ellipse_mask
from funduscope.preprocessing.thumbnail import find_fundus_colours, make_thumbnail

_RIM_MARGIN = 0.03  # of the radius
_MAX_OUTSIDE_FRACTION = 0.03  # of the field's area; notches and labels are smaller
_MIN_BRIGHTNESS = 16
_MIN_RELATIVE_BRIGHTNESS = 0.15  # of the field's median; halos are darker
_MIN_RELATIVE_DEVIATION = 0.025  # mean absolute deviation of a region's green, over its mean
_MIN_ROUNDNESS = 0.55  # a field that is cropped at its top and bottom has about 0.75
_MIN_PAIR_ROUNDNESS = 0.35  # two fields that touch have about 0.4
_MAX_PALE_COLOUR_FRACTION = 0.6
_KERNEL = np.ones((7, 7), np.uint8)


class FieldLayout(Enum):
    """What an image shows besides its detected field of view."""

    SINGLE = auto()  # nothing that could be retina
    MULTIPLE = auto()  # another field, such as the other eye
    MONTAGE = auto()  # overlapping fields
    SCENE = auto()  # other content in a retina's colours, such as the skin around a lens


def classify_field_layout(rgb: np.ndarray, field: FieldOfView) -> FieldLayout:
    """Classify what uint8 (H, W, 3) `rgb` shows outside `field`."""
    thumbnail = make_thumbnail(rgb)
    fov_mask, margin_mask = (
        _rasterize_field(field, thumbnail, scale) for scale in (1, 1 + _RIM_MARGIN)
    )
    if margin_mask.all() or not fov_mask.any():
        return FieldLayout.SINGLE
    outside_mask = _find_outside_retina(thumbnail, fov_mask, ~margin_mask)
    if np.count_nonzero(outside_mask) <= _MAX_OUTSIDE_FRACTION * np.count_nonzero(fov_mask):
        return FieldLayout.SINGLE
    if outside_mask[[1, 1, -2, -2], [1, -2, 1, -2]].sum() >= 2:  # corners: a scene's background
        return FieldLayout.SCENE
    region = _select_largest_region(outside_mask)
    roundness = _compute_roundness(region)
    nearby_mask = cv2.dilate(fov_mask.view(np.uint8), _KERNEL, iterations=4).view(bool)
    if roundness < _MIN_ROUNDNESS and (region & nearby_mask).any():
        return FieldLayout.MONTAGE
    return FieldLayout.MULTIPLE if roundness > _MIN_PAIR_ROUNDNESS else FieldLayout.SCENE


def _rasterize_field(field: FieldOfView, thumbnail: np.ndarray, radius_scale: float) -> np.ndarray:
    scale_y, scale_x = np.divide(thumbnail.shape[:2], field.image_shape)
    return make_ellipse_mask(
        thumbnail.shape[:2],
        (field.x + 0.5) * scale_x - 0.5,
        (field.y + 0.5) * scale_y - 0.5,
        field.radius_x * scale_x * radius_scale,
        field.radius_y * scale_y * radius_scale,
    )


def _find_outside_retina(
    thumbnail: np.ndarray, fov_mask: np.ndarray, exterior_mask: np.ndarray
) -> np.ndarray:
    """Return the textured regions of `exterior_mask` that have a retina's colour or shape."""
    red, green, blue = cv2.split(thumbnail)
    brightness = cv2.max(cv2.max(red, green), blue)
    field_brightness = float(np.median(brightness[fov_mask]))
    colour_mask = find_fundus_colours(thumbnail)
    is_visible = brightness >= max(_MIN_BRIGHTNESS, _MIN_RELATIVE_BRIGHTNESS * field_brightness)
    coloured_mask = _keep_textured_regions(exterior_mask & colour_mask & is_visible, green)
    # A pale or grey retina has only its brightness, and differs from a mount or a page in shape.
    surround_brightness = float(np.percentile(brightness[exterior_mask], 10))
    is_bright = brightness >= max(surround_brightness + 2 * _MIN_BRIGHTNESS, 0.5 * field_brightness)
    bright_mask = _keep_textured_regions(exterior_mask & ~colour_mask & is_bright, green)
    if bright_mask.any():
        region = _select_largest_region(bright_mask)
        is_pale_field = colour_mask[fov_mask].mean() < _MAX_PALE_COLOUR_FRACTION
        is_large = np.count_nonzero(region) > 0.15 * np.count_nonzero(fov_mask)
        if is_pale_field or (is_large and _compute_roundness(region) > _MIN_ROUNDNESS):
            return coloured_mask | region
    return coloured_mask


def _select_largest_region(mask: np.ndarray) -> np.ndarray:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return labels == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()


def _compute_roundness(region: np.ndarray) -> float:
    """The area of the largest circle inside `region` over its own area; 1 for a disc."""
    radius = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    return float(math.pi * radius**2 / np.count_nonzero(region))


def _keep_textured_regions(mask: np.ndarray, green: np.ndarray) -> np.ndarray:
    """Drop the thin parts of `mask`, and its uniform regions, such as film, a mount or a banner."""
    cores = cv2.erode(mask.view(np.uint8), _KERNEL)
    if not cores.any():
        return cores.view(bool)
    _, labels = cv2.connectedComponents(cores)
    is_core = cores.view(bool)
    core_labels, values = labels[is_core], cv2.blur(green.astype(np.float32), (5, 5))[is_core]
    counts = np.bincount(core_labels).clip(1)
    means = np.bincount(core_labels, values) / counts
    deviations = np.bincount(core_labels, np.abs(values - means[core_labels])) / counts
    is_textured = deviations > _MIN_RELATIVE_DEVIATION * means
    return cv2.dilate(is_textured[labels].view(np.uint8), _KERNEL).view(bool)
