"""Interactive lesion segmentation: region growing over entropy rate superpixels."""

from typing import NamedTuple

import cv2
import numpy as np

from funduscope.core import layers, region_operations
from funduscope.core.errors import InputError
from funduscope.core.findings import Findings
from funduscope.core.geometry import resize_image
from funduscope.core.layers import is_red_lesion
from funduscope.core.region import RegionMask

_WINDOW_SIZE = 128  # Windows are resampled to this, so the cost is independent of resolution.
_MIN_WINDOW_PIXELS = 16
_WINDOW_FRACTIONS = {  # Sizes to try in order for each lesion kind, over the field diameter.
    layers.MICROANEURYSMS: (0.03,),
    layers.HEMORRHAGES: (0.06, 0.15, 0.35),
    layers.HARD_EXUDATES: (0.04, 0.12, 0.3),
    layers.SOFT_EXUDATES: (0.12, 0.3),
}
# The central 7 × 7 pixels of a window, which are searched for the seed.
_SEED_AREA = (slice(_WINDOW_SIZE // 2 - 3, _WINDOW_SIZE // 2 + 4),) * 2
_SUPERPIXEL_COUNT = 400
_NORMALIZED_SEED_CONTRAST = 40  # Grey levels, in the input of the superpixel algorithm.
# As a fraction of the best window's contrast. A window with less lies entirely inside the lesion.
_MIN_WINDOW_CONTRAST = 0.3
_MIN_SUPERPIXEL_CONTRAST = 0.47  # To join the region, as a fraction of the seed's contrast.
_MAX_AREA_FRACTION = 0.2  # Of the window.
_SMOOTHING_SIGMA, _SMOOTHED_THRESHOLD = 0.8, 0.45
# Both were chosen on training photographs, to separate clicks on lesions from clicks on plain
# retina; docs/review.md has the rates on test photographs.
_MIN_SALIENCE = 0.22
_HALF_SALIENCE_SIZE = 0.02  # The square root of a region's area, over the field diameter.
_MAD_TO_SIGMA = 1.4826


class _Window(NamedTuple):
    """A square in image pixels."""

    left: int
    top: int
    size: int


def segment_lesion_at(
    rgb: np.ndarray, findings: Findings, kind: str, x: float, y: float
) -> RegionMask:
    """Segment the lesion at (x, y) in `rgb`: dark if `kind` is red, otherwise bright.

    Tries larger windows until one contains the whole lesion.

    Raises:
        InputError: The point is outside the field of view, or nothing stands out there.
    """
    region_operations.require_inside_field(findings.frame, x, y)
    diameter = findings.frame.field.diameter
    sizes = [max(_MIN_WINDOW_PIXELS, round(ratio * diameter)) for ratio in _WINDOW_FRACTIONS[kind]]
    windows = [_Window(round(x) - size // 2, round(y) - size // 2, size) for size in sizes]
    greens = [_crop_green_channel(rgb, window) for window in windows]
    contrasts = [
        _compute_contrast(green, findings, kind, window)
        for green, window in zip(greens, windows, strict=True)
    ]
    best_contrast = max(contrast[_SEED_AREA].max() for contrast in contrasts)
    for window, green, contrast in zip(windows, greens, contrasts, strict=True):
        if contrast[_SEED_AREA].max() < max(1, _MIN_WINDOW_CONTRAST * best_contrast):
            continue
        mask = _grow_region(contrast)
        is_enclosed = mask[2:-2, 2:-2].sum() == mask.sum()
        if not (is_enclosed and 0 < mask.mean() < _MAX_AREA_FRACTION):
            continue
        salience = _compute_salience(green, contrast, mask, window.size / diameter)
        if salience >= _MIN_SALIENCE and (region := _to_image_region(mask, window, rgb.shape[:2])):
            return region
        break  # A larger window would only find the same spot, or shading.
    raise InputError(
        f"Nothing {'dark' if is_red_lesion(kind) else 'bright'} stands out at "
        f"({x:.0f}, {y:.0f}). Click the lesion's centre, or use the brush."
    )


def load_kernels() -> None:
    """Import Numba and load the compiled kernels, which would delay the first click by seconds."""
    _grow_region(np.ones((_WINDOW_SIZE, _WINDOW_SIZE)))


def _crop_green_channel(rgb: np.ndarray, window: _Window) -> np.ndarray:
    left, top, size = window
    centre = left + (size - 1) / 2, top + (size - 1) / 2
    crop = cv2.getRectSubPix(rgb, (size, size), centre)  # Replicates the image border.
    green = cv2.extractChannel(crop, 1).astype(np.float32)
    return cv2.GaussianBlur(resize_image(green, (_WINDOW_SIZE, _WINDOW_SIZE)), (0, 0), 1.0)


def _crop_frame_map(frame_map: np.ndarray, findings: Findings, window: _Window) -> np.ndarray:
    """Resample `window` from a uint8 map of the working frame."""
    frame, step = findings.frame, window.size / _WINDOW_SIZE
    origin = frame.to_frame_coordinates(window.left + step / 2 - 0.5, window.top + step / 2 - 0.5)
    matrix = np.c_[np.diag(step / np.array(frame.scale)), origin]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(frame_map, matrix, (_WINDOW_SIZE, _WINDOW_SIZE), None, flags)


def _compute_contrast(
    green: np.ndarray, findings: Findings, kind: str, window: _Window
) -> np.ndarray:
    """Grey levels from the background, positive for the polarity of `kind`; 0 where excluded."""
    valid_mask = _crop_frame_map(findings.frame.mask.view(np.uint8), findings, window) > 0
    valid_mask[_SEED_AREA] = True
    polarity = -1 if is_red_lesion(kind) else 1
    contrast = polarity * (green - _fit_background_plane(green, valid_mask))
    if is_red_lesion(kind) and findings.vessels is not None:  # Stops leakage along vessels.
        vessel_mask = _crop_frame_map(findings.vessels, findings, window) > 127
        if not vessel_mask[_WINDOW_SIZE // 2, _WINDOW_SIZE // 2]:
            valid_mask &= ~vessel_mask
    return contrast * valid_mask


def _fit_background_plane(green: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Fit a plane by trimmed least squares, so that lesions do not bias it."""
    rows, columns = np.indices(green.shape)
    design_matrix = np.stack([np.ones(green.shape), rows, columns], axis=-1)
    background = np.full(green.shape, np.median(green[valid_mask]))
    for _ in range(2):
        residuals = np.abs(green - background)
        inliers = valid_mask & (residuals <= np.percentile(residuals[valid_mask], 60))
        terms = design_matrix[inliers]  # The normal equations are much smaller than this.
        background = design_matrix @ np.linalg.lstsq(terms.T @ terms, terms.T @ green[inliers])[0]
    return background


def _grow_region(contrast: np.ndarray) -> np.ndarray:
    """Return the connected component of high-contrast superpixels that contains the seed."""
    from funduscope.methods.ers.superpixels import ers_superpixels  # see `load_kernels`

    gain = _NORMALIZED_SEED_CONTRAST / contrast[_SEED_AREA].max()
    grey = np.clip(128 + gain * contrast, 0, 255).astype(np.uint8)
    labels = ers_superpixels(grey, _SUPERPIXEL_COUNT)
    means = (np.bincount(labels.ravel(), contrast.ravel()) / np.bincount(labels.ravel()))[labels]
    seed = np.unravel_index(means[_SEED_AREA].argmax(), means[_SEED_AREA].shape)
    is_contrasting = means >= _MIN_SUPERPIXEL_CONTRAST * means[_SEED_AREA][seed]
    _, components = cv2.connectedComponents(is_contrasting.view(np.uint8), connectivity=4)
    return (components == components[_SEED_AREA][seed]) & (components > 0)


def _compute_salience(
    green: np.ndarray, contrast: np.ndarray, mask: np.ndarray, window_fraction: float
) -> float:
    """Return the seed's Weber contrast times its contrast-to-noise ratio, weighted by two factors.

    The region should stand out from the ring around it, and a large one needs more contrast:
    shading, such as the macula's pigment or a bright rim, forms large regions without a border.
    `window_fraction` is the window's size over the field diameter.
    """
    valid_mask = contrast != 0
    surroundings = contrast[valid_mask & ~_dilate_mask(mask, 3)]
    ring = contrast[valid_mask & _dilate_mask(mask, 6) & ~_dilate_mask(mask, 2)]
    if not (surroundings.size and ring.size):
        return 0.0
    noise = max(_MAD_TO_SIGMA * np.median(np.abs(surroundings - np.median(surroundings))), 0.5)
    seed_score = contrast[_SEED_AREA].max() ** 2 / (max(np.median(green[valid_mask]), 1) * noise)
    ring_score = max(contrast[mask].mean() - np.median(ring), 0) / (ring.std() + 0.3)
    region_size = np.sqrt(mask.mean()) * window_fraction
    return float(seed_score * np.sqrt(ring_score) / (1 + region_size / _HALF_SALIENCE_SIZE))


def _dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)


def _to_image_region(
    mask: np.ndarray, window: _Window, shape: tuple[int, int]
) -> RegionMask | None:
    scores = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), _SMOOTHING_SIGMA)
    resized = cv2.resize(scores, (window.size, window.size)) >= _SMOOTHED_THRESHOLD
    region = RegionMask.from_mask(resized, window.left, window.top)
    return region_operations.clip_to_image(region, shape) if region else None
