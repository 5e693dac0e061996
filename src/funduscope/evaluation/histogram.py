"""Score histograms, which give AUPR and ROC AUC in memory independent of the pixel count.

The bin index is derived from the float32 bits of the score's distance to the nearer of 0 and 1.
Two scores share a bin only if those distances agree to 1 part in 2,000, or are both below 2⁻³².
"""

import numpy as np

from funduscope.inference.jit import compile_kernel

_OCTAVE_COUNT = 31  # distances from 2⁻³² to 0.5
_DROPPED_MANTISSA_BITS = 12  # of 23
_BINS_PER_OCTAVE = 1 << (23 - _DROPPED_MANTISSA_BITS)
_MIN_DISTANCE_BITS = (127 - _OCTAVE_COUNT - 1) * _BINS_PER_OCTAVE  # 2⁻³², after the shift
_MIDDLE_BIN = _OCTAVE_COUNT * _BINS_PER_OCTAVE + 1
_LAST_BIN = 2 * _MIDDLE_BIN

BIN_COUNT = _LAST_BIN + 1
# Bin 0 is never merged, because a score of 0 means "not detected".
_COARSE_BIN_STARTS = np.concatenate([[0], np.arange(1, BIN_COUNT, _BINS_PER_OCTAVE // 4)])


def build_score_histogram(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Count `scores` in [0, 1] by their bool `labels`, which have the same shape.

    Returns:
        int64 (2, BIN_COUNT): row 0 counts negatives and row 1 positives, by ascending score.
    """
    histogram = np.zeros((2, BIN_COUNT), np.int64)
    flat_scores = np.asarray(scores, np.float32).ravel()
    _accumulate_histogram(flat_scores, np.asarray(labels, bool).ravel(), histogram)
    return histogram


@compile_kernel
def _accumulate_histogram(scores: np.ndarray, labels: np.ndarray, histogram: np.ndarray) -> None:
    for index in range(scores.size):
        score = scores[index]
        is_high = score > np.float32(0.5)
        distance = np.float32(np.float32(1) - score if is_high else score)
        bits = int(distance.view(np.int32)) >> _DROPPED_MANTISSA_BITS
        # Clamping keeps the index in bounds for any input, including NaN.
        offset = min(max(bits - _MIN_DISTANCE_BITS + 1, 0), _MIDDLE_BIN)
        histogram[np.int64(labels[index]), _LAST_BIN - offset if is_high else offset] += 1


def coarsen_histogram(histogram: np.ndarray) -> np.ndarray:
    """Merge the last axis into about 250 bins, for curves and bootstrap resamples."""
    return np.add.reduceat(histogram, _COARSE_BIN_STARTS, axis=-1)


def count_predicted_positives(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive counts at each threshold, by descending threshold."""
    totals = np.cumsum(histogram[..., ::-1], axis=-1)
    return totals[..., 0, :], totals[..., 1, :]


def compute_average_precision(histogram: np.ndarray) -> np.ndarray:
    """Return the uninterpolated area under the precision-recall curve of (..., 2, bins)."""
    false_positives, true_positives = count_predicted_positives(histogram)
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    return (histogram[..., 1, ::-1] * precision).sum(axis=-1) / true_positives[..., -1]


def compute_roc_auc(histogram: np.ndarray) -> np.ndarray:
    """Return the area under the ROC curve of (..., 2, bins). Ties count as one half."""
    false_positives, true_positives = count_predicted_positives(histogram)
    higher_positives = true_positives - histogram[..., 1, ::-1] / 2
    pair_count = true_positives[..., -1] * false_positives[..., -1]
    return (histogram[..., 0, ::-1] * higher_positives).sum(axis=-1) / pair_count
