"""Per-image statistics that compare predicted masks and lesions with ground-truth masks."""

from collections.abc import Sequence

import numpy as np

from funduscope.core.field import FieldOfView
from funduscope.core.findings import Lesion
from funduscope.core.region import RegionMask
from funduscope.evaluation.histogram import build_score_histogram

_TILE_SIZE_FRACTION = 0.185 / 4  # of the field-of-view diameter
_MIN_POSITIVE_TILE_FRACTION = 0.03  # of the tile area
_MIN_CONFIDENCE = 1e-6  # keeps a detection out of histogram bin 0, which means "not detected"


def count_overlap(true_mask: np.ndarray, predicted_mask: np.ndarray) -> np.ndarray:
    """Return the pixel counts `[intersection, true, predicted]` of two bool masks."""
    masks = true_mask & predicted_mask, true_mask, predicted_mask
    return np.array([np.count_nonzero(mask) for mask in masks])


def count_vessel_kind_agreement(
    true_arteries: np.ndarray,
    true_veins: np.ndarray,
    predicted_arteries: np.ndarray,
    predicted_veins: np.ndarray,
) -> np.ndarray:
    """Return `[correct, total]` over the predicted vessel pixels that have exactly one label.

    All four are bool masks. Crossings, which are labelled as both kinds, are excluded.
    """
    scored_mask = (true_arteries ^ true_veins) & (predicted_arteries | predicted_veins)
    is_correct = true_veins[scored_mask] == predicted_veins[scored_mask]
    return np.array([np.count_nonzero(is_correct), is_correct.size])


def match_lesions(
    true_mask: np.ndarray, true_regions: Sequence[RegionMask], predicted_lesions: Sequence[Lesion]
) -> tuple[np.ndarray, np.ndarray]:
    """Match lesions to the regions of `true_mask` by any overlap, as Romero-Oraá et al. do.

    Returns:
        A score histogram whose negatives are the confidences of unmatched lesions, and whose
        positives are the maximum confidence on each true region (0 if missed); and the pixel areas
        `[matched true, true, matched predicted, predicted]`.
    """
    confidence_map = np.zeros(true_mask.shape, np.float32)
    false_positive_scores, matched_predicted_area = [], 0
    for lesion in predicted_lesions:
        region, confidence = lesion.region, max(lesion.confidence, _MIN_CONFIDENCE)
        window = confidence_map[region.slices]
        np.maximum(window, region.mask * np.float32(confidence), out=window)
        if true_mask[region.slices][region.mask].any():
            matched_predicted_area += lesion.area_px
        else:
            false_positive_scores.append(confidence)
    region_scores = np.array(
        [confidence_map[region.slices][region.mask].max() for region in true_regions]
    )
    scores = np.concatenate([region_scores, false_positive_scores])
    histogram = build_score_histogram(scores, np.arange(len(scores)) < len(region_scores))
    true_areas = np.array([region.area for region in true_regions], int)
    predicted_area = sum(lesion.area_px for lesion in predicted_lesions)
    matched_true_area = true_areas[region_scores > 0].sum()
    areas = [matched_true_area, true_areas.sum(), matched_predicted_area, predicted_area]
    return histogram, np.array(areas)


def count_tiles(
    true_mask: np.ndarray, predicted_mask: np.ndarray, field: FieldOfView
) -> np.ndarray:
    """Return the (2, 2) confusion matrix of the tiles that lie entirely inside `field`.

    A tile whose lesion fraction is above 0 but below `_MIN_POSITIVE_TILE_FRACTION` is excluded.
    """
    tile_size = max(1, round(_TILE_SIZE_FRACTION * field.diameter))
    left, top, right, bottom = field.box
    xs, ys = np.arange(left, right + 1, tile_size), np.arange(top, bottom + 1, tile_size)
    dx, dy = (xs - 0.5 - field.x) / field.radius_x, (ys[:, None] - 0.5 - field.y) / field.radius_y
    corner_mask = dy**2 + dx**2 <= 1
    tile_mask = (
        corner_mask[:-1, :-1] & corner_mask[:-1, 1:] & corner_mask[1:, :-1] & corner_mask[1:, 1:]
    )

    def count_pixels_per_tile(mask: np.ndarray) -> np.ndarray:
        rows = mask[top : ys[-1], left : xs[-1]].reshape(len(ys) - 1, tile_size, xs[-1] - left)
        column_sums = rows.view(np.uint8).sum(axis=1, dtype=np.uint16)
        return column_sums.reshape(*tile_mask.shape, tile_size).sum(axis=2)[tile_mask]

    true_counts = count_pixels_per_tile(true_mask)
    is_predicted = count_pixels_per_tile(predicted_mask) > 0
    class_masks = true_counts == 0, true_counts >= _MIN_POSITIVE_TILE_FRACTION * tile_size**2
    return np.array([np.bincount(is_predicted[mask], minlength=2) for mask in class_masks])
