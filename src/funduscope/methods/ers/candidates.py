"""Candidate reduction (section 2.2.3)."""

import cv2
import numpy as np

from funduscope.methods.ers.darkness import VEIN_DARKNESS
from funduscope.methods.ers.regions import Regions


def keep_dark(superpixels: np.ndarray, darkness: np.ndarray, threshold: float) -> Regions:
    """Select the superpixels whose mean darkness exceeds `threshold` × `VEIN_DARKNESS`.

    `superpixels` is an integer (H, W) label image and `darkness` is uint8 (H, W).
    """
    labels = superpixels.ravel().astype(np.intp)
    darkness_sums, areas = np.bincount(labels, darkness.ravel()), np.bincount(labels)
    is_dark = darkness_sums > VEIN_DARKNESS * threshold * areas
    region_labels = np.where(is_dark, np.cumsum(is_dark) - 1, -1).astype(np.int32)
    return Regions.from_labels(region_labels.take(labels).reshape(superpixels.shape))


def merge_similar(regions: Regions, dark_image: np.ndarray, max_distance: float) -> Regions:
    """Merge adjacent regions until no pair's mean colours are closer than `max_distance`.

    `dark_image` is uint8 (H, W, 3), and `max_distance` is in CIELAB / 100; 0 disables merging. Each
    iteration merges the mutual nearest neighbours and recomputes their mean colours.
    """
    if not (max_distance and len(regions)):
        return regions
    pixel_colours = regions.sample_pixels(dark_image)
    colour_sums = np.add.reduceat(pixel_colours, regions.starts, dtype=np.float64)
    areas, merged_labels = regions.areas.astype(np.float64), np.arange(len(regions))
    while True:
        colours = colour_sums / areas[:, None]
        pairs = _find_mutual_nearest_pairs(merged_labels[regions.neighbours], colours, max_distance)
        if not len(pairs):
            break
        targets, sources = pairs.T
        colour_sums[targets] += colour_sums[sources]
        areas[targets] += areas[sources]
        label_map = np.arange(len(regions))
        label_map[sources] = targets
        merged_labels = label_map[merged_labels]
    consecutive_labels = np.unique(merged_labels, return_inverse=True)[1].astype(np.int32)
    return Regions.from_labels(regions.rasterize(consecutive_labels + 1) - 1)


def _find_mutual_nearest_pairs(
    pairs: np.ndarray, colours: np.ndarray, max_distance: float
) -> np.ndarray:
    """Return those (M, 2) `pairs` that are mutual nearest neighbours within `max_distance`."""
    lab = cv2.cvtColor((colours[None] / 255).astype(np.float32), cv2.COLOR_RGB2Lab)[0] / 100
    distances = np.linalg.norm(lab[pairs[:, 0]] - lab[pairs[:, 1]], axis=1)
    is_close = (distances < max_distance) & (pairs[:, 0] != pairs[:, 1])
    pairs = pairs[is_close][np.argsort(distances[is_close], kind="stable")]
    rank = np.arange(len(pairs))[:, None]
    best_rank = np.full(len(colours), len(pairs))
    np.minimum.at(best_rank, pairs, np.broadcast_to(rank, pairs.shape))
    return pairs[(best_rank[pairs] == rank).all(axis=1)]
