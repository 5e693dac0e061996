"""Build the content of one image's report."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from funduscope.clinical.grid import SUBFIELDS, EtdrsGrid
from funduscope.clinical.triage import classify_image
from funduscope.core import layers
from funduscope.core.analysis import Analysis
from funduscope.core.summary import Row, build_summary_row
from funduscope.corrections import Review, Verdict
from funduscope.report import wording
from funduscope.report.documents import DocumentContent
from funduscope.report.html import render_template
from funduscope.report.illustrations import draw_illustrations

_MISSING_VALUE = "–"
_LESION_COLUMNS = ("Lesion", "Count", "Area", "Share of field", "Nearest to fovea")
# Position of each subfield's count for a right eye, in grid.svg units (outer radius 50).
_RING_RADII = {"inner": 21, "outer": 40}
_DIRECTIONS = {"superior": (0, -1), "inferior": (0, 1), "nasal": (1, 0), "temporal": (-1, 0)}


def build_image_report(
    image_name: str, analysis: Analysis, review: Review | None
) -> DocumentContent:
    """Return the report of `analysis`, to which `review` has already been applied."""
    findings, screening = analysis.findings, analysis.screening
    row, verdict = build_summary_row(image_name, analysis), review.verdict if review else Verdict()
    category = classify_image(row)
    grid = EtdrsGrid.from_landmarks(findings.landmarks, analysis.provenance.pixel_size_mm)
    illustrations = replace(draw_illustrations(analysis, review, grid), unmarked=None)
    kinds = [layer for layer in layers.LESION_LAYERS if layer in findings.kinds]
    grid_svgs = {kind: _render_grid_svg(analysis, kind, grid) for kind in kinds} if grid else {}
    content_hash = analysis.provenance.content_hash
    variables = {
        "image_name": image_name,
        "tone": category.tone,
        "verdict": category.label,
        "evidence": wording.describe_evidence(analysis),
        "not_assessed": ", ".join(screening.not_assessed) if screening else "everything",
        "review": wording.describe_review(review),
        "note": review.note if review else "",
        "screening": _build_screening_rows(row, verdict),
        "measurements": _build_measurement_rows(analysis),
        "overlay": "overlay.jpg",
        "legend": wording.build_legend([analysis]),
        "warning": illustrations.warning,
        "close_ups": wording.build_close_up_captions(illustrations),
        "lesion_columns": _LESION_COLUMNS,
        "lesions": [
            _build_lesion_row(analysis.measurements, layer) for layer in _get_table_layers(analysis)
        ],
        "grids": [
            {"file": f"{kind}.svg", "title": wording.format_layer_label(kind)} for kind in grid_svgs
        ],
        "grid_note": _describe_grid(grid),
        "models": wording.describe_models(analysis)
        + (f" Photograph {content_hash[:12]}." if content_hash else ""),
    }
    images = illustrations.encode() | {
        f"{kind}.svg": svg.encode() for kind, svg in grid_svgs.items()
    }
    return DocumentContent("report", variables, images)


def _build_screening_rows(row: Row, verdict: Verdict) -> list[tuple[str, str]]:
    red_lesions = {True: "yes", False: "no", None: wording.NOT_ASSESSED}[row["has_red_lesions"]]
    rows = [*wording.build_grade_rows(row, verdict), ("Red lesions", red_lesions)]
    probability = row["referable_probability"]
    if probability is not None and verdict.grade is None:  # a reviewed grade has no probability
        percent = round(100 * probability)
        percent_text = {0: "under 1", 100: "over 99"}.get(percent, percent)
        rows.append(("Probability of referable", f"{percent_text} %"))
    return rows


def _build_measurement_rows(analysis: Analysis) -> list[tuple[str, str]]:
    values: Mapping[str, Any] = analysis.measurements
    suffix = " (the picture disagrees)" if values["eye_disagrees"] else ""
    return [
        ("Eye", (analysis.eye or _MISSING_VALUE) + suffix),
        ("Centred on", values["centred_on"] or _MISSING_VALUE),
        ("Disc diameter", _format_size(values, "disc_diameter")),
        ("Disc to fovea", _format_size(values, "disc_to_fovea")),
        ("Vessel density", _format_optional(values["vessel_density"], "{:.1%}")),
        ("Mean vessel width", _format_size(values, "vessel_mean_width")),
        ("Vessel tortuosity", _format_optional(values["vessel_tortuosity"], "{:.3f}")),
        ("Fractal dimension", _format_optional(values["vessel_fractal_dimension"], "{:.2f}")),
        ("Arteriolar calibre (CRAE)", _format_size(values, "crae")),
        ("Venular calibre (CRVE)", _format_size(values, "crve")),
        ("Artery-to-vein ratio", _format_optional(values.get("avr"), "{:.2f}")),
    ]


def _get_table_layers(analysis: Analysis) -> list[str]:
    """Return the table's layers; red lesions replace the red kinds that the method merges."""
    kinds = analysis.findings.kinds
    if layers.RED_LESIONS not in kinds:
        return list(layers.LESION_KINDS)
    separate_kinds = [
        kind for kind in layers.LESION_KINDS if kind in kinds or kind not in layers.RED_KINDS
    ]
    return [layers.RED_LESIONS, *separate_kinds]


def _build_lesion_row(values: Mapping[str, Any], layer: str) -> list[str]:
    return [
        wording.format_layer_label(layer),
        _format_optional(values[f"{layer}_count"], "{}", "not assessed"),
        _format_size(values, f"{layer}_area", is_area=True),
        _format_optional(values[f"{layer}_field_share"], "{:.3%}"),
        _format_size(values, f"{layer}_nearest_to_fovea"),
    ]


def _format_optional(value: float | None, template: str, default: str = _MISSING_VALUE) -> str:
    return default if value is None else template.format(value).replace("%", " %")


def _format_size(values: Mapping[str, Any], name: str, is_area: bool = False) -> str:
    """Format the measurement `name` in the first available unit of mm, DD and px."""
    power, superscript = ("2", "²") if is_area else ("", "")
    for suffix, unit in (
        (f"mm{power}", f"mm{superscript}"),
        (f"dd{power}", f"DD{superscript}"),
        ("px", "px"),
    ):
        if (value := values.get(f"{name}_{suffix}")) is not None:
            digits = 0 if suffix == "px" else 3 if is_area or value < 0.1 else 2
            return f"{value:.{digits}f} {unit}"
    return _MISSING_VALUE


def _render_grid_svg(analysis: Analysis, layer: str, grid: EtdrsGrid) -> str:
    nasal_sign = 1 if grid.nasal_is_right else -1
    counts = []
    for subfield in SUBFIELDS:
        ring, _, direction = subfield.partition("_")
        x, y = (_RING_RADII.get(ring, 0) * step for step in _DIRECTIONS.get(direction, (0, 0)))
        count = analysis.measurements[f"{layer}_etdrs_{subfield}"]
        counts.append((nasal_sign * x, y, _MISSING_VALUE if count is None else count))
    return render_template("grid.svg", counts=counts, nasal_sign=nasal_sign)


def _describe_grid(grid: EtdrsGrid | None) -> str:
    if grid is None:
        return "No grid: the disc or the fovea is not in view."
    radii = (
        "1/3, 1 and 2 DD, assumed because the pixel size is unknown"
        if grid.assumed
        else "0.5, 1.5 and 3 mm"
    )
    sides = "N: nasal; T: temporal" if grid.is_oriented else "The image is rotated: sides unknown"
    return f"Lesions by subfield. Radii {radii}. {sides}."
