"""Exudate and hemorrhage segmentation in the accepted tiles (Algorithms 3 and 4)."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from funduscope.core.findings import Landmarks, Lesion, Point
from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import make_ellipse_mask
from funduscope.core.region import paint_regions
from funduscope.methods.isri.grid import BoxGrid
from funduscope.methods.isri.planes import BRIGHT, DARK, FeaturePlanes
from funduscope.methods.isri.settings import EXUDATE, HEMORRHAGE, IsriSettings
from funduscope.methods.isri.voting import VoteMap

# Contrasts are in grey levels of the normalized image, where a large vessel has about 30.
_MIN_THRESHOLDS = {EXUDATE: 26, HEMORRHAGE: 12}
_CONTRAST_SCALE = 30  # of the tanh that maps contrast to confidence
_PEAK_FRACTION = 0.3  # threshold, as a fraction of the tile's maximum contrast
# The paper preset's threshold above the tile's median, in grey levels after CLAHE.
PAPER_THRESHOLDS = {EXUDATE: 55, HEMORRHAGE: 45}
_DISC_EXCLUSION_RADIUS = 0.65  # in disc diameters; covers the disc's bright and dark rims
_FOVEA_EXCLUSION_RADIUS = 0.03  # in field diameters; a healthy fovea is dark


def exclude_landmarks(
    mask: np.ndarray,
    region: str,
    voted_landmarks: Landmarks,
    detected_landmarks: Landmarks,
    frame: WorkingFrame,
) -> np.ndarray:
    """Return `mask` without either estimate of the disc and, for hemorrhages, the voted fovea."""
    circles: list[tuple[Point, float]] = [
        (disc, _DISC_EXCLUSION_RADIUS * disc.diameter_px / frame.scale[0])
        for disc in (voted_landmarks.disc, detected_landmarks.disc)
        if disc
    ]
    if region == HEMORRHAGE and voted_landmarks.fovea:
        circles.append((voted_landmarks.fovea, _FOVEA_EXCLUSION_RADIUS * frame.diameter))
    for centre, radius in circles:
        x, y = frame.to_frame_coordinates(centre.x, centre.y)
        mask = mask & ~make_ellipse_mask(mask.shape, x, y, radius, radius)
    return mask


def get_contrast_plane(planes: FeaturePlanes, region: str, settings: IsriSettings) -> np.ndarray:
    """Return the uint8 plane that is binarised, in which `region` is bright."""
    channels = planes.get_channels(region)
    if settings.is_paper:
        return channels["G"] if region == EXUDATE else 255 - channels["G"]
    return channels[BRIGHT if region == EXUDATE else DARK]


def binarise_all_tiles(
    contrast: np.ndarray, region: str, search_mask: np.ndarray, grid: BoxGrid
) -> np.ndarray:
    """Return the bool mask that the default preset would segment if it accepted every tile."""
    rows, columns = grid.get_shape(contrast)
    bands = (contrast * search_mask)[: rows * grid.size, : columns * grid.size].reshape(
        rows, grid.size, -1
    )
    peaks = bands.max(axis=1).reshape(rows, columns, grid.size).max(axis=2)
    thresholds = _compute_peak_thresholds(peaks, region).repeat(grid.size, axis=1)
    mask = np.zeros_like(search_mask)
    mask[: rows * grid.size, : columns * grid.size] = (bands > thresholds[:, None]).reshape(
        rows * grid.size, -1
    )
    return mask


def _compute_peak_thresholds(peaks: np.ndarray, region: str) -> np.ndarray:
    return np.maximum(_MIN_THRESHOLDS[region], (_PEAK_FRACTION * peaks).astype(np.uint8))


def segment_tiles(
    vote_map: VoteMap,
    planes: FeaturePlanes,
    region: str,
    search_mask: np.ndarray,
    settings: IsriSettings,
) -> np.ndarray:
    """Return float32 scores that exceed 0.5 on the lesion pixels of the accepted tiles.

    A score increases with the pixel's contrast, up to its tile's vote. It is 0 outside the bool
    `search_mask`.
    """
    contrast = get_contrast_plane(planes, region, settings)
    scores = np.zeros(contrast.shape, np.float32)
    for row, column in np.argwhere(vote_map.is_accepted):
        tile = vote_map.grid.get_slices(row, column)
        values = contrast[tile][search_mask[tile]]
        if not values.size or values.min() == values.max():
            continue
        if settings.is_legacy:
            threshold = cv2.threshold(values, 0, 1, cv2.THRESH_OTSU)[0]
        elif settings.is_paper:
            threshold = int(np.median(values)) + PAPER_THRESHOLDS[region]
        else:
            threshold = int(_compute_peak_thresholds(values.max(), region))
        margin = np.tanh((contrast[tile] - np.float32(threshold + 0.5)) / _CONTRAST_SCALE)
        vote_fraction = vote_map.vote_fraction[row, column]
        scores[tile] = (0.5 + (vote_fraction - 0.5) * margin) * search_mask[tile]
    return scores


def measure_lesion_areas(
    vote_map: VoteMap, lesions: Sequence[Lesion], frame: WorkingFrame
) -> dict[str, Any]:
    """Return a region's entry in `details`: the total area, and each non-empty tile's."""
    mask = paint_regions((lesion.region for lesion in lesions), frame.field.image_shape)
    boxes = []
    for row, column in np.argwhere(vote_map.is_accepted).tolist():
        box = vote_map.describe_box(row, column, frame)
        tile_mask = mask[box["top"] :, box["left"] :][: box["height"], : box["width"]]
        if area := int(np.count_nonzero(tile_mask)):
            percent = 100 * area / (box["width"] * box["height"])
            boxes.append(box | {"area_px": area, "area_percent": round(percent, 2)})
    total_area = sum(lesion.area_px for lesion in lesions)
    field_area = max(1, int(np.count_nonzero(frame.mask))) * frame.pixel_area
    total_percent = round(100 * total_area / field_area, 4)
    return {"area_px": total_area, "area_percent": total_percent, "boxes": boxes}
