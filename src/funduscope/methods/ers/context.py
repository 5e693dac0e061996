"""Second-stage features, computed from the first-stage logits of neighbouring candidates.

A hemorrhage spans many superpixels, which are classified more accurately jointly.
"""

import cv2
import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.methods.ers.describing import Candidates

_GRID_SIZE = 160  # cells per field diameter
_SIGMAS = (1, 2, 4, 8)  # in cells
MIN_LOGIT = -8.0  # logit assigned to pixels outside all candidates
_MAX_PEAK_COUNT = 80
CONTEXT_FEATURE_COUNT = 5 + 3 * len(_SIGMAS)


def compute_context_features(candidates: Candidates, logits: np.ndarray) -> np.ndarray:
    """Return float32 (N, `CONTEXT_FEATURE_COUNT`): logit, log area and neighbourhood statistics."""
    logits = np.maximum(logits, MIN_LOGIT)
    columns = [logits, np.log(candidates.areas), *_compute_adjacency_features(candidates, logits)]
    cells = tuple(np.minimum(candidates.centres * _GRID_SIZE, _GRID_SIZE).astype(np.intp).T)
    grid = np.zeros((_GRID_SIZE + 1, _GRID_SIZE + 1, 3), np.float32)
    cell_values = np.column_stack([np.ones_like(logits), apply_sigmoid(logits), logits])
    np.add.at(grid, cells, cell_values * candidates.areas[:, None])
    for sigma in _SIGMAS:
        area_density, lesion_density, logit_density = cv2.GaussianBlur(grid, (0, 0), sigma)[cells].T
        columns += [
            np.log(area_density),
            np.log(lesion_density / area_density + 1e-3),
            logit_density / area_density,
        ]
    return np.column_stack(columns).astype(np.float32)


def find_peak_candidates(candidates: Candidates, logits: np.ndarray) -> np.ndarray:
    """Return the indices of the highest local maxima of `logits` in the adjacency graph."""
    indices = np.flatnonzero(logits >= _compute_max_adjacent_logits(candidates, logits))
    return indices[np.argsort(-logits[indices], kind="stable")[:_MAX_PEAK_COUNT]]


def _compute_adjacency_features(candidates: Candidates, logits: np.ndarray) -> list[np.ndarray]:
    sources, targets = candidates.neighbours.ravel(), candidates.neighbours[:, ::-1].ravel()
    neighbour_counts = np.bincount(sources, minlength=len(logits))
    logit_sums = np.bincount(sources, logits[targets], len(logits)) + logits
    max_logits = _compute_max_adjacent_logits(candidates, logits)
    return [np.log1p(neighbour_counts), logit_sums / (neighbour_counts + 1), max_logits]


def _compute_max_adjacent_logits(candidates: Candidates, logits: np.ndarray) -> np.ndarray:
    max_logits, pairs = np.full_like(logits, MIN_LOGIT), candidates.neighbours
    np.maximum.at(max_logits, pairs.ravel(), logits[pairs[:, ::-1].ravel()])
    return max_logits
