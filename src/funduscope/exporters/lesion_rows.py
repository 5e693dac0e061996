"""Lesions as table rows, with their size and position in every known unit."""

from funduscope.clinical.grid import EtdrsGrid, compute_distance
from funduscope.clinical.units import UnitConverter, round_values
from funduscope.core.analysis import Analysis, CellValue
from funduscope.core.findings import Lesion
from funduscope.corrections import Review

COLUMNS = (
    *("image", "gradable", "reviewed", "id", "kind", "confidence", "confirmed", "x_px", "y_px"),
    *("area_px", "area_dd2", "area_mm2", "to_fovea_px", "to_fovea_dd", "to_fovea_mm"),
    *("quadrant", "etdrs"),
)


def build_lesion_rows(
    image: str, analysis: Analysis, review: Review | None
) -> list[dict[str, CellValue]]:
    """Return a row with `COLUMNS` for each lesion of `analysis`."""
    image_properties = get_image_properties(image, analysis, review)
    return [
        image_properties | get_lesion_properties(lesion, analysis) for lesion in analysis.lesions
    ]


def get_image_properties(
    image: str, analysis: Analysis, review: Review | None
) -> dict[str, CellValue]:
    """Return the columns that describe the whole image."""
    return {"image": image, "gradable": analysis.quality.gradable, "reviewed": review is not None}


def get_lesion_properties(lesion: Lesion, analysis: Analysis) -> dict[str, CellValue]:
    """Return the columns that describe `lesion`, with floats rounded to 6 significant digits."""
    disc, fovea, pixel_size_mm = analysis.disc, analysis.fovea, analysis.provenance.pixel_size_mm
    units = UnitConverter(disc.diameter_px if disc else None, pixel_size_mm)
    grid = EtdrsGrid.from_landmarks(analysis.findings.landmarks, pixel_size_mm)
    quadrant, subfield = grid.locate_point(lesion.x, lesion.y) if grid else (None, None)
    values: dict[str, CellValue] = {
        "id": lesion.id,
        "kind": lesion.kind,
        "confidence": lesion.confidence,
        "confirmed": lesion.confirmed,
        "x_px": lesion.x,
        "y_px": lesion.y,
        **units.convert_area("area", lesion.area_px),
        **units.convert_length("to_fovea", compute_distance(fovea, lesion) if fovea else None),
        "quadrant": quadrant,
        "etdrs": subfield,
    }
    return round_values(values)
