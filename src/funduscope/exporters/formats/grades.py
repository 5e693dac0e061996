"""A CSV table of the blind grades, in the form that `evaluate --labels` reads."""

from pathlib import Path

from funduscope.core.errors import InputError
from funduscope.core.summary import Row
from funduscope.corrections import read_review
from funduscope.corrections.blind_reading import get_reference_verdict
from funduscope.exporters.stored_results import OutputSummary, StoredResults
from funduscope.io.atomic import translate_write_errors
from funduscope.io.csv_writer import require_own_table, write_csv
from funduscope.storage.result_directory import get_result_directory

DEFAULT_DESTINATION = "blind-grades.csv"
_COLUMNS = ("image", "grade", "dme_risk", "gradable", "other_disease", "read_by", "arbitrated_by")


def write_export(results: StoredResults, destination: Path) -> OutputSummary:
    """Write the table to the file `destination`. Unsettled disagreements are left out."""
    rows: list[Row] = []
    unsettled_count = 0
    for image in results.image_names:
        review = read_review(get_result_directory(results.results_directory, image))
        if review is None or not review.blind_reads:
            continue
        if (verdict := get_reference_verdict(review)) is None:
            unsettled_count += 1
            continue
        is_arbitrated = any(read.disagreed for read in review.blind_reads)
        rows.append(
            {
                "image": image,
                "grade": verdict.grade,
                "dme_risk": verdict.dme_risk,
                "gradable": int(not verdict.ungradable),
                "other_disease": int(verdict.other_disease),
                "read_by": "; ".join(read.by for read in review.blind_reads),
                "arbitrated_by": review.signed_by if is_arbitrated else None,
            }
        )
    note = f"Left out until arbitrated and signed: {unsettled_count}." if unsettled_count else None
    if not rows:
        raise InputError(
            f"{results.results_directory} has no blind grades. "
            + (note or "Give some with `funduscope review --blind`.")
        )
    with translate_write_errors(destination):
        require_own_table(destination, _COLUMNS)
        write_csv(destination, _COLUMNS, rows)
    return OutputSummary(destination, len(rows), note=note)
