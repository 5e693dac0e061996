"""Feature selection by the fast correlation-based filter (section 2.3.2; Yu and Liu 2004)."""

import numpy as np

_BIN_COUNT = 10


def compute_symmetrical_uncertainty(first: np.ndarray, second: np.ndarray) -> float:
    """Return Eq. 16 for two arrays of small non-negative integers: 0 if independent, 1 if
    equivalent.
    """
    marginal_sum = _compute_entropy(first) + _compute_entropy(second)
    joint_entropy = _compute_entropy(first * (second.max() + 1) + second)
    return 2 * (marginal_sum - joint_entropy) / marginal_sum if marginal_sum else 0.0


def select_features(features: np.ndarray, is_lesion: np.ndarray) -> list[int]:
    """Return the selected column indices of (N, F) `features`, in order of decreasing relevance.

    `is_lesion` is bool (N,). A feature is redundant if its symmetrical uncertainty with a selected
    feature is at least that with the class.
    """
    columns, classes = (
        [_discretise_column(column) for column in features.T],
        is_lesion.astype(np.intp),
    )
    relevance = np.array([compute_symmetrical_uncertainty(column, classes) for column in columns])
    selected: list[int] = []
    for index in np.argsort(-relevance, kind="stable").tolist():
        redundancies = (
            compute_symmetrical_uncertainty(columns[index], columns[selected_index])
            for selected_index in selected
        )
        if not selected or relevance[index] > max(redundancies) + 1e-12:
            selected.append(index)
    return selected


def _discretise_column(values: np.ndarray) -> np.ndarray:
    """Return equal-frequency bin indices. NaN has a separate bin."""
    sorted_values = np.sort(values[~np.isnan(values)])
    edges = (
        np.unique(sorted_values[len(sorted_values) * np.arange(1, _BIN_COUNT) // _BIN_COUNT])
        if len(sorted_values)
        else sorted_values
    )
    return np.where(np.isnan(values), _BIN_COUNT, np.searchsorted(edges, values))


def _compute_entropy(values: np.ndarray) -> float:
    counts = np.bincount(values)
    probabilities = counts[counts > 0] / len(values)
    return float(-(probabilities * np.log2(probabilities)).sum())
