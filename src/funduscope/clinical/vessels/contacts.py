"""The pairs of vessel segments that meet or are neighbours, and the geometry of each pair."""

import cv2
import numpy as np

from funduscope.clinical.vessels.sampling import find_close_pairs
from funduscope.core.polylines import Polylines

_MAX_END_GAP = 36  # all lengths are pixels of the working frame
_JUNCTION_RADIUS = 20
_CELL_SIZE = 5  # of the grid on which the Voronoi diagram is computed
_MAX_NEIGHBOUR_DISTANCE = 120


def describe_contacts(
    vessels: Polylines, segments: Polylines, log_widths: np.ndarray, disc_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the segments whose ends are close, or that have no other vessel between them.

    Args:
        vessels: Centre lines, traced through their junctions.
        segments: The same points, divided at the junctions.
        log_widths: Float (L,) for each segment.
        disc_offsets: Complex (N,), from the disc's centre to each point, in disc diameters.

    Returns:
        Int (2, E) segment indices, the wider one first, and float (E, F) features.
    """
    points, segment_indices = segments.complex_points, segments.line_indices
    ends = np.unique(np.concatenate([segments.first_indices, segments.last_indices]))
    end_pairs = ends[np.array(find_close_pairs(points[ends], _MAX_END_GAP))]
    pairs = np.hstack([end_pairs, _find_voronoi_neighbours(segments)])
    distances = abs(points[pairs[0]] - points[pairs[1]])
    is_kept = np.not_equal(*segment_indices[pairs]) & (distances < _MAX_NEIGHBOUR_DISTANCE)
    pairs, distances = pairs[:, is_kept], distances[is_kept]

    ranks = np.argsort(np.argsort(-log_widths, kind="stable"))[segment_indices[pairs]]
    pairs = np.where(ranks[0] < ranks[1], pairs, pairs[::-1])
    keys = ranks.min(axis=0) * len(segments) + ranks.max(axis=0)
    order = np.argsort(keys + distances / _MAX_NEIGHBOUR_DISTANCE)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    # For each pair of segments: how long their common border is, and how near they run along it.
    border_lengths = np.diff(starts, append=len(order))
    closeness = np.add.reduceat(np.exp(-distances[order] / 20), starts) if len(order) else distances
    pairs, distances = pairs[:, order[starts]], distances[order[starts]]

    is_at_junction = abs(np.subtract(*points[end_pairs])) < _JUNCTION_RADIUS
    end_counts = np.bincount(end_pairs[:, is_at_junction].ravel(), minlength=len(points))
    edges = segment_indices[pairs]
    is_same_vessel = np.equal(*vessels.line_indices[pairs])
    features = [
        *(np.log1p(border_lengths) - 1.5, np.log1p(closeness), closeness / border_lengths),
        *(np.exp(-distances / 12) * 2, np.log1p(distances) - 3),
        *(is_same_vessel, is_same_vessel & (abs(np.subtract(*pairs)) == 1)),
        *(2 * np.subtract(*log_widths[edges]), np.exp(-2 * abs(disc_offsets[pairs[0]]) ** 2)),
        *(end_counts[pairs] / 2),
        *_describe_directions(vessels, segments, pairs, disc_offsets),
    ]
    return edges, np.column_stack(features)


def _find_voronoi_neighbours(segments: Polylines) -> np.ndarray:
    """Return (2, P) points of different segments, a pair for each grid step between their cells."""
    x, y = ((segments.points - segments.points.min(axis=0)) / _CELL_SIZE).astype(int).T
    background = np.ones((y.max() + 1, x.max() + 1), np.uint8)
    background[y, x] = 0
    _, labels = cv2.distanceTransformWithLabels(
        background, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    point_indices = np.zeros(len(x) + 1, np.int32)
    point_indices[labels[y, x]] = np.arange(len(x))
    nearest_points = point_indices.take(labels)
    nearest_segments = segments.line_indices.astype(np.int32).take(nearest_points)
    pairs = []
    for first, second in ((np.s_[:-1, ::2], np.s_[1:, ::2]), (np.s_[::2, :-1], np.s_[::2, 1:])):
        is_border = nearest_segments[first] != nearest_segments[second]
        pairs.append([nearest_points[first][is_border], nearest_points[second][is_border]])
    return np.hstack(pairs)


def _describe_directions(
    vessels: Polylines, segments: Polylines, pairs: np.ndarray, disc_offsets: np.ndarray
) -> list[np.ndarray]:
    """Return (E,) features of how the segments lie at the (2, E) `pairs` of closest points."""
    points, lines = vessels.complex_points, segments.line_indices[pairs]
    from_first, to_last = (
        pairs - segments.first_indices[lines],
        segments.last_indices[lines] - pairs,
    )
    is_near_last = to_last < from_first
    nearest_ends = np.where(is_near_last, pairs + to_last, pairs - from_first)
    is_free = np.isin(nearest_ends, np.concatenate([vessels.first_indices, vessels.last_indices]))
    # Each direction points out of its segment, through the nearer end.
    backward, forward = (points[vessels.shift_indices(offset)[pairs]] for offset in (-3, 3))
    directions = np.sign(np.where(is_near_last, 1, -1) * (forward - backward))
    gaps = points[pairs[::-1]] - points[pairs]
    local_gaps = gaps * directions.conj()
    turn = directions[0] * directions[1].conj()
    # Two vessels cross if each passes from one side of the other to the opposite side.
    sides = [((end[::-1] - points[pairs]) * directions.conj()).imag for end in (backward, forward)]
    crossing_depths = np.minimum(*map(abs, sides)) * -np.sign(sides[0] * sides[1])
    end_proximity = np.exp(-np.minimum(from_first, to_last) / 1.5)
    return [
        *(turn.real, abs(turn.imag)),
        *end_proximity,
        *(is_free * end_proximity),
        *np.sign(local_gaps).real,
        *np.tanh(abs(local_gaps.imag) / 12),
        *np.tanh(crossing_depths / 6),
        *(directions * np.sign(disc_offsets[pairs]).conj()).real,
    ]
