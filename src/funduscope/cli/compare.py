"""`funduscope compare`."""

from typing import Annotated

import typer

from funduscope.cli import options
from funduscope.cli.progress import track_progress

_MAX_PRINTED_ERROR_COUNT = 10


def compare(
    out: options.ResultsDirectory,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Only this patient.")] = None,
    jobs: options.Jobs = None,
) -> None:
    """List each eye's new, resolved and persistent lesions between consecutive visits."""
    from funduscope.batch.tables import write_tables
    from funduscope.cohort import EYES_FILE, open_cohort
    from funduscope.longitudinal.cohort_comparison import compare_cohort

    cohort = open_cohort(out)
    summary = compare_cohort(cohort, patient, jobs, track_progress)
    if summary.counted_eye_count:
        write_tables(cohort)
        typer.echo(
            f"Eyes with several fields whose distinct lesions are now in {EYES_FILE}: "
            f"{summary.counted_eye_count}."
        )
    for error in summary.errors[:_MAX_PRINTED_ERROR_COUNT]:
        typer.echo(f"Skipped: {error}", err=True)
    typer.echo(
        f"Compared {summary.assessed_count} of {summary.pair_count} pairs of an eye's visits."
    )
    if not summary.pair_count:
        typer.echo(
            "No eye has two labelled visits. Give `analyze` a manifest column or pattern group "
            "`visit`, or --visit-tag."
        )
    typer.echo(f"Open {summary.table_path}")
    if summary.errors:
        raise typer.Exit(1)
