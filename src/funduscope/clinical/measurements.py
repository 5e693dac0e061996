"""Compute the measurement columns of one image."""

import math

import numpy as np

from funduscope.clinical import grid
from funduscope.clinical.units import UnitConverter, round_values
from funduscope.clinical.vessels.columns import measure_vessel_columns
from funduscope.core.analysis import CellValue, Provenance
from funduscope.core.findings import Findings
from funduscope.core.layers import LESION_LAYERS


def compute_measurements(
    findings: Findings, provenance: Provenance, gradable: bool = True
) -> dict[str, CellValue]:
    """Return column name -> value. The columns are fixed; an unmeasurable value is `None`."""
    landmarks, fov = findings.landmarks, findings.frame.field
    disc, fovea = landmarks.disc, landmarks.fovea
    units = UnitConverter(disc.diameter_px if disc else None, provenance.pixel_size_mm)
    etdrs_grid = grid.EtdrsGrid.from_landmarks(landmarks, provenance.pixel_size_mm)
    stated_eye, inferred_eye = provenance.stated_eye, grid.infer_laterality(landmarks)
    separation = math.dist((disc.x, disc.y), (fovea.x, fovea.y)) if disc and fovea else None
    values: dict[str, CellValue] = {
        "eye_disagrees": stated_eye != inferred_eye if stated_eye and inferred_eye else None,
        "centred_on": grid.infer_centring(landmarks, fov),
        "pixel_size_mm": provenance.pixel_size_mm,
        "scale_source": provenance.scale_source,
        "scale_note": provenance.scale_note,
        "grid_assumed": etdrs_grid.assumed if etdrs_grid else None,
        **units.convert_length("field_diameter", fov.diameter),
        "disc_x_px": disc.x if disc else None,
        "disc_y_px": disc.y if disc else None,
        "fovea_x_px": fovea.x if fovea else None,
        "fovea_y_px": fovea.y if fovea else None,
        **units.convert_length("disc_diameter", units.disc_diameter_px),
        **units.convert_length("disc_to_fovea", separation),
        **measure_vessel_columns(findings, units, gradable),
    }
    del values["disc_diameter_dd"]
    for layer in LESION_LAYERS:
        columns = _measure_lesion_columns(layer, findings, units, etdrs_grid)
        is_assessed = gradable and layer in findings.lesion_layers
        values |= columns if is_assessed else dict.fromkeys(columns)
    return round_values(values)


def _measure_lesion_columns(
    layer: str, findings: Findings, units: UnitConverter, etdrs_grid: grid.EtdrsGrid | None
) -> dict[str, CellValue]:
    lesions, fovea = findings.get_lesions(layer), findings.landmarks.fovea
    area = sum(lesion.area_px for lesion in lesions)
    fov_area = max(1, int(np.count_nonzero(findings.frame.mask))) * findings.frame.pixel_area
    counts = etdrs_grid.count_lesions(lesions) if etdrs_grid else {}
    fovea_distance = grid.compute_nearest_distance(fovea, lesions) if fovea else None
    return {
        f"{layer}_count": len(lesions),
        **units.convert_area(f"{layer}_area", area),
        f"{layer}_field_share": area / fov_area,
        **units.convert_length(f"{layer}_nearest_to_fovea", fovea_distance),
        **{f"{layer}_quadrant_{name}": counts.get(name) for name in grid.QUADRANTS},
        **{f"{layer}_etdrs_{name}": counts.get(name) for name in grid.SUBFIELDS},
    }
