"""The central retinal artery and vein equivalents (CRAE, CRVE) of a zone around the disc.

The formulas are those of Knudtson et al. (Curr Eye Res 27(3), 2003). They are applied to the six
widest vessels on each of several circles that span the zone, and the results are averaged, so that
a trunk and its own branches never count together. All lengths are pixels of the working frame.
"""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from funduscope.core.findings import Disc
from funduscope.core.frame import WorkingFrame
from funduscope.core.vessel_tree import VesselTree

ARTERY_COEFFICIENT = 0.88
VEIN_COEFFICIENT = 0.95
MIN_ZONE_COVERAGE = 0.7

_VESSEL_COUNT = 6
_MIN_VESSEL_COUNT = 4  # on one circle
_CIRCLE_COUNT = 11
_MIN_CIRCLE_COUNT = 4  # with enough vessels
# Averaging over these thresholds counts a doubtful vessel in part as each kind.
_VEIN_THRESHOLDS = (0.125, 0.375, 0.625, 0.875)
_RIM_MARGINS = (0.025, 0.01)  # of the innermost and outermost circle, in field diameters


@dataclass(frozen=True)
class Zone:
    """An annulus around the disc. The radii are disc diameters from its centre."""

    inner_radius: float
    outer_radius: float


ZONE_B = Zone(1.0, 1.5)
ZONE_C = Zone(1.0, 2.5)


@dataclass(frozen=True)
class ZoneGeometry:
    """A zone in a working frame."""

    frame: WorkingFrame
    centre: tuple[float, float]
    radii: np.ndarray  # of the circles

    @classmethod
    def from_disc(cls, zone: Zone, disc: Disc, frame: WorkingFrame) -> ZoneGeometry:
        disc_diameter = disc.diameter_px / math.sqrt(frame.pixel_area)
        radii = np.linspace(zone.inner_radius, zone.outer_radius, _CIRCLE_COUNT) * disc_diameter
        return cls(frame, frame.to_frame_coordinates(disc.x, disc.y), radii)

    def compute_coverage(self) -> float:
        """Return the fraction of the zone's area that is in the field of view."""
        angles = np.linspace(0, 2 * math.pi, 360, endpoint=False)
        x = self.centre[0] + np.outer(self.radii, np.cos(angles))
        y = self.centre[1] + np.outer(self.radii, np.sin(angles))
        is_visible = self.compute_rim_distance(x, y) > 0
        return float(np.average(is_visible.mean(axis=1), weights=self.radii))

    def compute_rim_distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the distance of points to the edge of the field of view; negative outside."""
        frame = self.frame
        centre_x, centre_y = frame.to_frame_coordinates(frame.field.x, frame.field.y)
        circle_distance = frame.diameter / 2 - np.hypot(x - centre_x, y - centre_y)
        return np.minimum.reduce([circle_distance, x, y, frame.shape[1] - x, frame.shape[0] - y])


class Equivalent(NamedTuple):
    width: float | None  # `None` with too few vessels
    vessel_count: int  # the median on a circle, up to six


def measure_equivalents(tree: VesselTree, zone: ZoneGeometry) -> tuple[Equivalent, Equivalent]:
    """Return CRAE and CRVE in the unit of `tree.widths`. `tree` is classified, and in the frame."""
    artery_sets, vein_sets = [], []
    for vessels in _find_circle_crossings(tree, zone):
        for threshold in _VEIN_THRESHOLDS:
            artery_sets.append([width for width, vein in vessels if vein <= threshold])
            vein_sets.append([width for width, vein in vessels if vein > threshold])
    return (
        _average_equivalents(artery_sets, ARTERY_COEFFICIENT),
        _average_equivalents(vein_sets, VEIN_COEFFICIENT),
    )


def _find_circle_crossings(
    tree: VesselTree, zone: ZoneGeometry
) -> Iterator[list[tuple[float, float]]]:
    """Yield, for each circle, the width and vein probability of its vessels, widest first.

    A vessel that leaves the field of view before it reaches a circle is measured near the rim:
    omitting it would make the equivalent depend on where the camera was aimed.
    """
    assert tree.vein_probabilities is not None
    segments, widths, probabilities = tree.segments, tree.widths, tree.vein_probabilities.tolist()
    disc_distances = abs(segments.complex_points - complex(*zone.centre))
    rim_distances = zone.compute_rim_distance(*segments.points.T)
    rim_margins = np.linspace(*_RIM_MARGINS, len(zone.radii)) * zone.frame.diameter
    is_inside = (disc_distances < zone.radii[:, None]) & (rim_distances > rim_margins[:, None])
    is_measurable = np.isfinite(widths) & (disc_distances > zone.radii[0] / 2)  # off the disc
    is_measurable[segments.last_indices] = False
    for is_crossing in np.diff(is_inside) & is_measurable[:-1]:
        indices = np.flatnonzero(is_crossing)
        # A segment that crosses a circle several times counts once.
        pairs = dict(zip(segments.line_indices[indices], widths[indices].tolist(), strict=True))
        yield sorted(
            ((width, probabilities[index]) for index, width in pairs.items()), reverse=True
        )


def _average_equivalents(width_sets: list[list[float]], coefficient: float) -> Equivalent:
    widest_sets = [tuple(widths[:_VESSEL_COUNT]) for widths in width_sets]
    usable_sets = [widths for widths in widest_sets if len(widths) >= _MIN_VESSEL_COUNT]
    vessel_count = statistics.median_low(map(len, widest_sets))
    if len(usable_sets) < _MIN_CIRCLE_COUNT * len(_VEIN_THRESHOLDS):
        return Equivalent(None, vessel_count)
    equivalents = {widths: combine_widths(widths, coefficient) for widths in set(usable_sets)}
    return Equivalent(statistics.fmean(equivalents[widths] for widths in usable_sets), vessel_count)


def combine_widths(widths: Iterable[float], coefficient: float) -> float:
    """Combine the widest with the narrowest of `widths`, in rounds, until one trunk remains."""
    trunks = sorted(widths)
    while len(trunks) > 1:
        pair_count = len(trunks) // 2
        paired = [coefficient * math.hypot(trunks[i], trunks[-1 - i]) for i in range(pair_count)]
        trunks = sorted(paired + trunks[pair_count:-pair_count])
    return trunks[0]
