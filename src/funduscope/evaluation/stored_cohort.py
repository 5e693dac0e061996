"""Read the automatic results of an output directory, without reviews, and attach labels."""

import logging
from dataclasses import replace
from functools import cache
from pathlib import Path

from funduscope.batch.run import is_rescreenable, read_last_settings
from funduscope.batch.tasks import identify_model
from funduscope.clinical.aggregation import is_unread
from funduscope.cohort import Cohort
from funduscope.core.analysis import Analysis
from funduscope.core.errors import InputError
from funduscope.core.summary import Row, build_error_row, build_summary_row
from funduscope.evaluation.label_matching import LabelMatch, match_labels
from funduscope.evaluation.label_table import LabelTable
from funduscope.evaluation.screenable_cohort import ScreenableCohort, strip_analysis
from funduscope.evaluation.units import LabelledCohort, build_units, trim_row
from funduscope.exporters.stored_results import ProgressTracker
from funduscope.inference.model_store import compute_model_hash
from funduscope.storage.results import load_without_maps

_logger = logging.getLogger(__name__)


def read_labelled_cohort(cohort: Cohort, table: LabelTable) -> LabelMatch:
    """Match `table` to the automatic row of each image, including missing and unread ones.

    Raises:
        InputError: If `cohort` is empty, or no result gets a grade from `table`.
    """
    rows: list[Row] = []
    external_gaps = {}
    for visit in cohort.iter_visits():
        rows += (trim_row(row) for eye in visit.eyes.values() for row in eye.images)
        external_gaps[visit.patient, visit.visit] = visit.external_gaps
    rows += map(
        trim_row, cohort.iter_unassigned_rows() if cohort.is_grouped else cohort.iter_rows()
    )
    if not rows:
        raise InputError(f"{cohort.output_directory} holds no results. Run `funduscope analyze`.")
    for row in rows:
        if row["reviewed"]:
            _load_automatic_result(cohort, row)
    with cohort.open_database() as database:
        source_paths = {record.image: Path(record.path) for record in database.iter_records()}
    match = match_labels(table, LabelledCohort(rows, external_gaps=external_gaps), source_paths)
    if not match.cohort.has_grades:
        raise InputError(
            f"{table.path}: none of the rows that match a result has a grade. Check that the "
            f"table belongs to {cohort.output_directory}."
        )
    return match


def read_screenable_cohort(
    cohort: Cohort,
    table: LabelTable,
    model_directory: Path,
    track_progress: ProgressTracker | None = None,
) -> ScreenableCohort:
    """Load the findings of every labelled unit. An unreadable result counts as ungradable.

    Raises:
        InputError: If a result did not come from the networks of `model_directory`, or none is
            stored.
    """
    match = read_labelled_cohort(cohort, table)
    if match.unmatched_rows:
        _logger.warning("Table rows that match no result: %d.", len(match.unmatched_rows))
    units = (unit for level_units in build_units(match.cohort).values() for unit in level_units)
    rows = {row["image"]: row for unit in units for row in unit.image_rows if not is_unread(row)}
    settings = replace(read_last_settings(cohort), model=model_directory)
    model_hash = compute_model_hash(model_directory)
    get_model_identity = cache(lambda: identify_model(settings))  # loads the networks
    analyses = {}
    with cohort.open_database() as database:
        for name in track_progress(rows, len(rows)) if track_progress else rows:
            record = database.get_record(name)
            if not (record and record.parts):
                raise InputError(
                    f"{name} has no stored result, as after `--save table`. Analyse it again with "
                    "`--save result`."
                )
            if (analysis := _load_automatic_result(cohort, rows[name])) is None:
                continue
            has_same_model = analysis.provenance.models.get(settings.method) == model_hash
            if not (has_same_model or is_rescreenable(record, get_model_identity())):
                raise InputError(
                    f"{name} was not analysed with the networks of {model_directory}. Pass the "
                    "model that analysed it with --model, or analyse it again."
                )
            analyses[name] = strip_analysis(analysis)
    dataset = cohort.output_directory.name
    return ScreenableCohort(match.cohort, analyses, dict.fromkeys(analyses, dataset))


def _load_automatic_result(cohort: Cohort, row: Row) -> Analysis | None:
    """Load the result of `row`, and overwrite `row` with it; on failure, with an error row."""
    name = row["image"]
    try:
        analysis = load_without_maps(cohort.get_result_directory(name))
    except InputError as error:
        _logger.warning("Counted as ungradable: %s", error)
        row |= build_error_row(name, "its stored result is unreadable")
        return None
    row |= trim_row(build_summary_row(name, analysis))
    return analysis
