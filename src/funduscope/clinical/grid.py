"""Retinal topography: laterality, distances, quadrants and the ETDRS grid."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from funduscope.core.field import FieldOfView
from funduscope.core.findings import Landmarks, Lesion, Point

QUADRANTS = ("superior_nasal", "superior_temporal", "inferior_nasal", "inferior_temporal")
_SIDES = ("superior", "nasal", "inferior", "temporal")
CENTRAL, OUTSIDE = "central", "outside"
SUBFIELDS = (CENTRAL, *(f"{ring}_{side}" for ring in ("inner", "outer") for side in _SIDES))

_RADII_MM = (0.5, 1.5, 3.0)
_ASSUMED_RADII_DD = (1 / 3, 1.0, 2.0)


def infer_laterality(landmarks: Landmarks) -> str | None:
    """Return the laterality. The disc is nasal: right of the fovea in a right eye."""
    disc, fovea = landmarks.disc, landmarks.fovea
    if disc is None or fovea is None:
        return landmarks.eye
    if not _is_upright(disc, fovea):
        return None
    return "right" if disc.x > fovea.x else "left"


def _is_upright(disc: Point, fovea: Point) -> bool:
    return abs(disc.x - fovea.x) >= abs(disc.y - fovea.y)


def infer_centring(landmarks: Landmarks, fov: FieldOfView) -> str | None:
    """Return "macula" or "disc", whichever is nearer the centre and within half the radius."""
    eccentricities = {
        name: math.hypot((point.x - fov.x) / fov.radius_x, (point.y - fov.y) / fov.radius_y)
        for name, point in (("macula", landmarks.fovea), ("disc", landmarks.disc))
        if point
    }
    nearest = min(eccentricities, key=eccentricities.__getitem__, default=None)
    return nearest if nearest and eccentricities[nearest] < 0.5 else None


def compute_distance(point: Point, lesion: Lesion) -> float:
    """Return the distance in pixels from `point` to the lesion's nearest pixel."""
    rows, columns = np.nonzero(lesion.region.mask)
    dx, dy = columns + (lesion.region.left - point.x), rows + (lesion.region.top - point.y)
    return math.sqrt((dx * dx + dy * dy).min())


def compute_nearest_distance(point: Point, lesions: list[Lesion]) -> float | None:
    """Return the distance in pixels to the nearest lesion, or `None` if there are none."""
    nearest = math.inf
    for lesion in sorted(lesions, key=lambda lesion: _compute_box_distance(point, lesion)):
        if _compute_box_distance(point, lesion) >= nearest:
            break
        nearest = min(nearest, compute_distance(point, lesion))
    return nearest if lesions else None


def select_within_radius(point: Point, radius: float, lesions: list[Lesion]) -> list[Lesion]:
    """Return the lesions with a pixel within `radius` of `point`."""
    nearby_lesions = (
        lesion for lesion in lesions if _compute_box_distance(point, lesion) <= radius
    )
    return [lesion for lesion in nearby_lesions if compute_distance(point, lesion) <= radius]


def _compute_box_distance(point: Point, lesion: Lesion) -> float:
    """Return the distance to the lesion's bounding box: a lower bound for all its pixels."""
    rows, columns = lesion.region.slices
    dx = max(columns.start - point.x, 0, point.x - columns.stop)
    return math.hypot(dx, max(rows.start - point.y, 0, point.y - rows.stop))


@dataclass(frozen=True)
class EtdrsGrid:
    """The ETDRS grid: axis-aligned and centred on the fovea."""

    centre: Point
    radii_px: tuple[float, ...]
    nasal_is_right: bool
    assumed: bool  # the pixel size is unknown, so the radii derive from the disc diameter
    is_oriented: bool = True  # false in a rotated image, whose sides are unknown

    @classmethod
    def from_landmarks(cls, landmarks: Landmarks, pixel_size_mm: float | None) -> EtdrsGrid | None:
        disc, fovea = landmarks.disc, landmarks.fovea
        if disc is None or fovea is None:
            return None
        if pixel_size_mm:
            radii = tuple(radius / pixel_size_mm for radius in _RADII_MM)
        else:
            radii = tuple(radius * disc.diameter_px for radius in _ASSUMED_RADII_DD)
        return cls(fovea, radii, disc.x > fovea.x, not pixel_size_mm, _is_upright(disc, fovea))

    def locate_point(self, x: float, y: float) -> tuple[str | None, str | None]:
        """Return the quadrant and the subfield or `OUTSIDE`; `None` if it needs unknown sides."""
        subfield = self.get_subfield(x, y) or OUTSIDE
        if self.is_oriented:
            return self.get_quadrant(x, y), subfield
        return None, subfield if subfield in (CENTRAL, OUTSIDE) else None

    def count_lesions(self, lesions: Iterable[Lesion]) -> dict[str, int]:
        """Count `lesions` by their centres, in each identifiable quadrant and subfield."""
        counts = Counter(
            name for lesion in lesions for name in self.locate_point(lesion.x, lesion.y)
        )
        names = (*QUADRANTS, *SUBFIELDS) if self.is_oriented else (CENTRAL,)
        return {name: counts[name] for name in names}

    def get_quadrant(self, x: float, y: float) -> str:
        return "_".join(self._get_sides(x, y))

    def get_subfield(self, x: float, y: float) -> str | None:
        dx, dy = abs(x - self.centre.x), abs(y - self.centre.y)
        distance = math.hypot(dx, dy)
        if distance <= self.radii_px[0]:
            return CENTRAL
        if distance > self.radii_px[2]:
            return None
        ring = "inner" if distance <= self.radii_px[1] else "outer"
        return f"{ring}_{self._get_sides(x, y)[dx > dy]}"

    def _get_sides(self, x: float, y: float) -> tuple[str, str]:
        is_nasal = (x > self.centre.x) == self.nasal_is_right
        return "superior" if y < self.centre.y else "inferior", "nasal" if is_nasal else "temporal"
