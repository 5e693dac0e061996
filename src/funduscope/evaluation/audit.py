"""Audit a cohort: score its stored automatic results against a graders' table."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from funduscope.clinical.aggregation import is_unread
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.core.geometry import resize_image
from funduscope.evaluation import audit_metrics, output
from funduscope.evaluation.audit_report import render_audit_page
from funduscope.evaluation.disagreements import DISAGREEMENT_COLUMNS, find_disagreements
from funduscope.evaluation.label_matching import LabelMatch
from funduscope.evaluation.label_table import LabelTable
from funduscope.evaluation.level import Level
from funduscope.evaluation.stored_cohort import read_labelled_cohort
from funduscope.evaluation.units import Unit, build_units
from funduscope.io.atomic import translate_write_errors
from funduscope.io.csv_writer import write_csv
from funduscope.io.photograph import read_photograph
from funduscope.report.illustrations import crop_to_field
from funduscope.storage.results import OVERLAY_FILE, load_without_maps

_THUMBNAIL_SIZE = 720


def audit_cohort(
    cohort: Cohort, table: LabelTable, output_directory: Path | None = None
) -> dict[str, Any]:
    """Return the content of evaluation.json for the automatic results of `cohort`.

    Only the cohort database and the result.json of reviewed images are read. If `output_directory`
    is given, evaluation.json, evaluation.html and disagreements.csv are written there.

    Raises:
        InputError: If no result has a grade in `table`, or a file cannot be written.
    """
    match = read_labelled_cohort(cohort, table)
    units = build_units(match.cohort)
    if output_directory:
        output.prepare_output_directory(output_directory)
    disagreements = find_disagreements(units)
    disagreement_rows = [disagreement.to_row() for disagreement in disagreements]
    rows = match.cohort.rows
    audit = output.build_document_header() | {
        "labels": _describe_labels(table, match, units),
        "methods": sorted({row["method"] for row in rows if row.get("method")}),
        "unread_photographs": [row["image"] for row in rows if is_unread(row)],
        "levels": {level.value: _summarize_level(units[level], level) for level in units},
        "disagreements": disagreement_rows,
    }
    if output_directory:
        page = render_audit_page(audit, disagreements, partial(_load_thumbnail, cohort))
        output.write_evaluation(output_directory, audit, page)
        with translate_write_errors(path := output_directory / output.DISAGREEMENTS_FILENAME):
            write_csv(path, DISAGREEMENT_COLUMNS, disagreement_rows)
    return audit


def _describe_labels(
    table: LabelTable, match: LabelMatch, units: Mapping[Level, Sequence[Unit]]
) -> dict[str, Any]:
    labelled_names = {
        row["image"]
        for level_units in units.values()
        for unit in level_units
        for row in unit.image_rows
    }
    return {
        "table": table.path.name,
        "columns": dict(table.headings),
        "rows": len(table.rows),
        "unmatched_rows": [
            row.image or row.patient or row.location for row in match.unmatched_rows
        ],
        "unlabelled_photographs": [
            row["image"] for row in match.cohort.rows if row["image"] not in labelled_names
        ],
    }


def _summarize_level(units: Sequence[Unit], level: Level) -> dict[str, Any]:
    metrics = audit_metrics.compute_audit_metrics(units, level)
    return {
        "count": len(units),
        "counts": audit_metrics.count_outcomes(units),
        "figures": {name: estimate.to_json() for name, estimate in metrics.items()},
        "confusion": audit_metrics.count_grades(units),
    }


def _load_thumbnail(cohort: Cohort, image_name: str) -> np.ndarray | None:
    """Return the automatic overlay at thumbnail size; `None` if it cannot be read or drawn."""
    directory = cohort.get_result_directory(image_name)
    try:
        analysis = load_without_maps(directory)
        path = directory / OVERLAY_FILE
        overlay = read_photograph(path).rgb if path.exists() else np.asarray(analysis.overlay())
    except InputError:
        return None
    if analysis.quality.gradable:  # cropping would cut the banner that gives the reason
        overlay = crop_to_field(overlay, analysis)
    scale = min(_THUMBNAIL_SIZE / max(overlay.shape), 1)
    height, width = (max(1, round(size * scale)) for size in overlay.shape[:2])
    return resize_image(overlay, (height, width))
