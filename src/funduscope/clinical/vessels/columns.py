"""The vessel measurement columns of one image."""

from dataclasses import replace
from enum import StrEnum

import numpy as np

from funduscope.clinical.units import UnitConverter
from funduscope.clinical.vessels import calibre, morphology
from funduscope.clinical.vessels.tree import add_vessel_tree
from funduscope.core.analysis import CellValue
from funduscope.core.findings import Findings
from funduscope.core.layers import ARTERIES, VEINS, VESSELS
from funduscope.core.polylines import Polylines
from funduscope.core.vessel_tree import VesselTree

_COLUMN_PREFIXES = {VESSELS: "vessel", ARTERIES: "artery", VEINS: "vein"}
_ZONE_SUFFIXES = {calibre.ZONE_B: "", calibre.ZONE_C: "_zone_c"}
_MIN_TREE_LENGTH = 0.5  # total centre line length, in field diameters


class EmptyReason(StrEnum):
    """Why a vessel measurement is empty; the values appear in the `*_reason` columns."""

    UNGRADABLE = "ungradable"
    NO_VESSEL_MAP = "the method does not segment vessels"
    NOT_CLASSIFIED = "the model does not classify arteries and veins"
    NO_DISC = "the disc is out of view"
    ZONE_OUT_OF_VIEW = "the zone is out of view"
    TOO_FEW_VESSELS = "too few vessels"
    TOO_FEW_ARTERIES = "too few arteries"
    TOO_FEW_VEINS = "too few veins"


_TOO_FEW_REASONS = {
    VESSELS: EmptyReason.TOO_FEW_VESSELS,
    ARTERIES: EmptyReason.TOO_FEW_ARTERIES,
    VEINS: EmptyReason.TOO_FEW_VEINS,
}


def measure_vessel_columns(
    findings: Findings, units: UnitConverter, is_gradable: bool
) -> dict[str, CellValue]:
    """Return the same columns for any image; the `*_reason` columns explain the empty ones."""
    geometries = _extract_geometries(findings) if is_gradable else {}
    reason = None
    if not is_gradable:
        reason = EmptyReason.UNGRADABLE
    elif not geometries:
        reason = EmptyReason.NO_VESSEL_MAP
    elif ARTERIES not in geometries:
        reason = EmptyReason.NOT_CLASSIFIED

    columns: dict[str, CellValue] = {}
    morphology_reason = None
    for layer in _COLUMN_PREFIXES:
        geometry = geometries.get(layer)
        min_length = _MIN_TREE_LENGTH * findings.frame.diameter
        if geometry is None or geometry.segments.arc_lengths.sum() < min_length:
            morphology_reason = morphology_reason or (
                _TOO_FEW_REASONS[layer] if geometry else reason
            )
            geometry = None
        columns |= _measure_morphology(findings, layer, geometry, units)
    columns["vessel_reason"] = morphology_reason and morphology_reason.value
    for zone in _ZONE_SUFFIXES:
        columns |= _measure_calibres(findings, zone, geometries, units, reason)
    return columns


def _extract_geometries(findings: Findings) -> dict[str, VesselTree]:
    """Return each layer's tree, with its points in the working frame, whose pixels are square."""
    if findings.vessel_tree is None and findings.vessels is not None:
        # A result of release 0.1.0 has no tree, so its widths are those of the vessel map.
        findings = add_vessel_tree(findings, np.dstack([255 - findings.vessels] * 3))
    if (tree := findings.vessel_tree) is None:
        return {}
    points = np.column_stack(findings.frame.to_frame_coordinates(*tree.segments.points.T))
    tree = replace(tree, segments=Polylines(points, tree.segments.point_counts))
    return {layer: tree.select_layer(layer) for layer in tree.layers}


def _measure_morphology(
    findings: Findings, layer: str, geometry: VesselTree | None, units: UnitConverter
) -> dict[str, CellValue]:
    density = mean_width = tortuosity = fractal_dimension = None
    if geometry:
        fov_mask = findings.frame.mask
        density = np.count_nonzero(findings.make_vessel_mask(layer) & fov_mask) / np.count_nonzero(
            fov_mask
        )
        mean_width = morphology.compute_mean_width(geometry.segments, geometry.widths)
        tortuosity = morphology.compute_tortuosity(geometry.segments)
        fractal_dimension = morphology.compute_fractal_dimension(geometry.segments)
    prefix = _COLUMN_PREFIXES[layer]
    return {
        f"{prefix}_density": density,
        **units.convert_length(f"{prefix}_mean_width", mean_width),
        f"{prefix}_tortuosity": tortuosity,
        f"{prefix}_fractal_dimension": fractal_dimension,
    }


def _measure_calibres(
    findings: Findings,
    zone: calibre.Zone,
    geometries: dict[str, VesselTree],
    units: UnitConverter,
    reason: EmptyReason | None,
) -> dict[str, CellValue]:
    """Return the columns of one zone; if `reason` is given, only the coverage has a value."""
    coverage = crae = crve = artery_count = vein_count = None
    if (disc := findings.landmarks.disc) is None:
        reason = reason or EmptyReason.NO_DISC
    else:
        zone_geometry = calibre.ZoneGeometry.from_disc(zone, disc, findings.frame)
        coverage = zone_geometry.compute_coverage()
        if coverage < calibre.MIN_ZONE_COVERAGE:
            reason = reason or EmptyReason.ZONE_OUT_OF_VIEW
    if reason is None:
        (crae, artery_count), (crve, vein_count) = calibre.measure_equivalents(
            geometries[VESSELS], zone_geometry
        )
        if not (crae and crve):
            reason = _TOO_FEW_REASONS[VEINS if crae else ARTERIES if crve else VESSELS]
    suffix = _ZONE_SUFFIXES[zone]
    return {
        **units.convert_length(f"crae{suffix}", crae),
        **units.convert_length(f"crve{suffix}", crve),
        f"avr{suffix}": crae / crve if crae and crve else None,
        f"calibre{suffix}_coverage": coverage,
        f"calibre{suffix}_artery_count": artery_count,
        f"calibre{suffix}_vein_count": vein_count,
        f"calibre{suffix}_reason": reason and reason.value,
    }
