"""Measures of a whole vessel tree: mean width, tortuosity and fractal dimension."""

import numpy as np

from funduscope.core.polylines import Polylines

_MIN_TORTUOSITY_LENGTH = 24  # in pixels of the working frame; a shorter segment is mostly noise
_GRID_EXPONENTS = np.arange(2, 8)  # box counting uses grids of 4 to 128 boxes a side


def compute_mean_width(segments: Polylines, widths: np.ndarray) -> float | None:
    """Return the mean of the per-point `widths` over the length of `segments`, ignoring NaN."""
    step_widths = (widths + widths[segments.shift_indices(1)]) / 2
    weights = segments.step_lengths * np.isfinite(step_widths)
    return float(np.nansum(weights * step_widths) / weights.sum()) if weights.any() else None


def compute_tortuosity(segments: Polylines) -> float | None:
    """Return the total arc length of `segments` over their total chord length; 1 is straight.

    This is the distance measure of Hart et al. (Int J Med Inform 53, 1999), pooled by length.
    """
    is_long = segments.arc_lengths >= _MIN_TORTUOSITY_LENGTH
    chord_length = segments.chord_lengths[is_long].sum()
    return float(segments.arc_lengths[is_long].sum() / chord_length) if chord_length else None


def compute_fractal_dimension(segments: Polylines) -> float | None:
    """Return the box-counting dimension of `segments`.

    The grids divide the bounding square exactly. On a fixed grid, partly covered boxes at the ends
    inflate the counts of large boxes, and a straight line measures less than 1.
    """
    if not segments.arc_lengths.any():
        return None
    origin, side = segments.points.min(axis=0), np.ptp(segments.points, axis=0).max()
    box_count = 2 ** _GRID_EXPONENTS[-1]
    dense_segments, _ = segments.resample(side / box_count / 3)
    x, y = (
        ((dense_segments.points - origin) / side * box_count).astype(int).clip(0, box_count - 1).T
    )
    is_occupied = np.zeros((box_count, box_count), bool)
    is_occupied[y, x] = True
    occupied_counts = []
    for _ in _GRID_EXPONENTS:
        occupied_counts.append(np.count_nonzero(is_occupied))
        is_occupied = is_occupied[::2] | is_occupied[1::2]
        is_occupied = is_occupied[:, ::2] | is_occupied[:, 1::2]
    return float(np.polyfit(_GRID_EXPONENTS[::-1], np.log2(occupied_counts), 1)[0])
