"""Trace the centre lines of whole vessels through their branch points and crossings."""

from dataclasses import dataclass

import cv2
import numpy as np

from funduscope.clinical.vessels.sampling import find_close_pairs, sample_nearest
from funduscope.clinical.vessels.thinning import skeletonize
from funduscope.core.polylines import Polylines

POINT_SPACING = 8  # along a traced vessel; all lengths here are pixels of the working frame

_MIN_SEGMENT_POINT_COUNT = 5  # shorter skeleton segments are spurs, or lie within a crossing
_DIRECTION_POINT_COUNT = 7  # over which the direction of a segment's end is measured
_MAX_GAP = 36
_MAX_LINK_COST = 1.0
_GAP_COST = 0.4  # of a gap of `_MAX_GAP`; the cost of a turn is 1 − cos
_OFFSET_COST = 2.0  # of a gap at a right angle to the segments
_KIND_COST = 0.5  # of linking a certain artery to a certain vein


@dataclass(frozen=True, eq=False)
class TracedVessels:
    """Centre lines and widths in the working frame."""

    vessels: Polylines  # traced through their junctions
    segments: Polylines  # the same points, divided at the junctions; one may have a single point
    widths: np.ndarray  # float (N,), from the image; NaN where not measured
    mask_widths: np.ndarray  # float (N,), from the vessel map


def trace_vessels(
    vessel_mask: np.ndarray, vein_probability: np.ndarray | None = None
) -> tuple[Polylines, np.ndarray]:
    """Skeletonize `vessel_mask`, and link its segments into vessels.

    At a junction or across a short gap, a vessel continues into the segment that turns least.

    Args:
        vessel_mask: Bool (H, W).
        vein_probability: Uint8 (H, W). If given, a link from an artery to a vein costs more.

    Returns:
        The vessels' centre lines, and for each point the index of its skeleton segment.
    """
    segments = _extract_segments(vessel_mask)
    if vein_probability is None:
        vein_scores = np.zeros(len(segments))
    else:
        scores = sample_nearest(vein_probability, segments.points) / 127.5 - 1
        vein_scores = (
            np.bincount(segments.line_indices, scores, len(segments)) / segments.point_counts
        )
    point_indices, point_counts = _chain_segments(segments, _link_ends(segments, vein_scores))
    chains = Polylines(segments.points[point_indices], point_counts).smooth(4)
    vessels, source_indices = chains.resample(POINT_SPACING)
    return vessels, segments.line_indices[point_indices[np.rint(source_indices).astype(int)]]


def _extract_segments(vessel_mask: np.ndarray) -> Polylines:
    """Return the parts of the skeleton between its junctions."""
    # Thinning costs the cube of the scale, and half the scale keeps the course of every vessel.
    half_mask = cv2.pyrDown(vessel_mask.view(np.uint8) * np.uint8(255)) > 80
    skeleton = skeletonize(half_mask).view(np.uint8)
    segment_mask = skeleton * (_count_neighbours(skeleton) <= 2)
    contours, _ = cv2.findContours(segment_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return Polylines(np.empty((0, 2)), np.empty(0, int))
    points = np.concatenate(contours)[:, 0]
    contour_indices = np.repeat(np.arange(len(contours)), [len(contour) for contour in contours])
    # A contour passes along its segment twice. Keep the pass from the first end to the second.
    is_end = _count_neighbours(segment_mask)[points[:, 1], points[:, 0]] == 1
    end_counts = np.bincount(contour_indices[is_end], minlength=len(contours))
    ends_passed = np.cumsum(is_end) - (np.cumsum(end_counts) - end_counts)[contour_indices]
    is_kept = (ends_passed == 1) | (is_end & (ends_passed == 2))
    point_counts = np.bincount(contour_indices[is_kept], minlength=len(contours))
    is_long = point_counts >= _MIN_SEGMENT_POINT_COUNT
    return Polylines(points[is_kept & is_long[contour_indices]] * 2.0, point_counts[is_long])


def _count_neighbours(mask: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(mask, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT) - mask


def _link_ends(segments: Polylines, vein_scores: np.ndarray) -> dict[int, int]:
    """Pair the segment ends that continue each other, greedily by cost.

    End `2 * i` is the first point of segment `i`, and end `2 * i + 1` is its last.
    """
    first, last = segments.first_indices, segments.last_indices
    depths = np.minimum(segments.point_counts - 1, _DIRECTION_POINT_COUNT)
    points = segments.complex_points
    # The last pixels before a junction bend toward it, so an end is taken one point inward.
    ends = points[np.column_stack([first + 1, last - 1]).ravel()]
    directions = np.sign(ends - points[np.column_stack([first + depths, last - depths]).ravel()])
    sources, targets = find_close_pairs(ends, _MAX_GAP)
    gaps = ends[targets] - ends[sources]
    turn_cost = 1 + (directions[sources] * directions[targets].conj()).real
    alignment = ((directions[sources] - directions[targets]) * np.sign(gaps).conj()).real / 2
    kind_conflict = np.maximum(-vein_scores[sources // 2] * vein_scores[targets // 2], 0)
    costs = (
        turn_cost
        + _OFFSET_COST * (1 - alignment)
        + _GAP_COST * abs(gaps) / _MAX_GAP
        + _KIND_COST * kind_conflict
    )
    order = np.argsort(costs, kind="stable")[: np.count_nonzero(costs < _MAX_LINK_COST)]
    links: dict[int, int] = {}
    for source, target in zip(sources[order].tolist(), targets[order].tolist(), strict=True):
        if source not in links and target not in links and source // 2 != target // 2:
            links[source], links[target] = target, source
    return links


def _chain_segments(segments: Polylines, links: dict[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the segments' point indices in the order of the chains, and each chain's count."""
    entries: list[int] = []  # the end at which each segment is entered
    chain_starts = []
    visited: set[int] = set()
    # Free ends come first, so that only a cycle is entered in the middle.
    for start in sorted(range(2 * len(segments)), key=links.__contains__):
        if start // 2 not in visited:
            chain_starts.append(len(entries))
        end: int | None = start
        while end is not None and end // 2 not in visited:
            visited.add(end // 2)
            entries.append(end)
            end = links.get(end ^ 1)
    # The point at a linked end bends toward its junction, and is left out.
    is_linked = np.zeros(2 * len(segments), int)
    is_linked[list(links)] = 1
    end_indices = np.column_stack(
        [segments.first_indices + is_linked[::2], segments.last_indices - is_linked[1::2]]
    ).ravel()
    starts, stops = (end_indices[np.array(entries, int) ^ flip] for flip in (0, 1))
    counts = abs(stops - starts) + 1
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    point_indices = np.repeat(starts, counts) + steps * np.repeat(np.sign(stops - starts), counts)
    return point_indices, np.add.reduceat(counts, np.array(chain_starts, int))
