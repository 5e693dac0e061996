"""Mask metrics of accepted candidates, pooled over examples, in the working frame.

`accepted` has a bool (N,) array for each example.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from funduscope.methods.ers.training.examples import TrainingExample


def compute_pooled_dice(
    examples: Sequence[TrainingExample], accepted: Sequence[np.ndarray]
) -> float:
    """Return the pixel Dice coefficient."""
    intersection, total = 0.0, 0.0
    for example, is_accepted in zip(examples, accepted, strict=True):
        areas = example.candidates.areas[is_accepted]
        intersection += (areas * example.overlaps[is_accepted]).sum()
        total += areas.sum() + example.lesion_area
    return float(2 * intersection / total) if total else 0.0


def compute_pixel_criterion(
    examples: Sequence[TrainingExample], accepted: Sequence[np.ndarray]
) -> tuple[float, float]:
    """Return sensitivity and PPV by section 3.2: any overlap makes a whole region correct."""
    areas = np.sum(list(map(_sum_matched_areas, examples, accepted, strict=True)), axis=0)
    matched_true, true, matched_predicted, predicted = areas.tolist()
    return matched_true / max(true, 1), matched_predicted / max(predicted, 1)


def _sum_matched_areas(example: TrainingExample, is_accepted: np.ndarray) -> list[int]:
    areas, pairs = example.candidates.areas, example.candidates.neighbours
    pairs = pairs[is_accepted[pairs].all(axis=1)]
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(areas),) * 2)
    _, components = connected_components(graph, directed=False)
    hit_candidates, hit_regions = example.region_hits[is_accepted[example.region_hits[:, 0]]].T
    return [
        example.region_areas[np.unique(hit_regions)].sum(),
        example.region_areas.sum(),
        areas[np.isin(components, components[hit_candidates])].sum(),
        areas[is_accepted].sum(),
    ]
