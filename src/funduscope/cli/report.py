"""`funduscope report`."""

from pathlib import Path
from typing import Annotated

import typer

from funduscope.cli import options
from funduscope.cli.progress import track_progress
from funduscope.report.formats import DocumentFormat

Images = Annotated[
    list[str] | None, typer.Argument(help="Names from summary.csv's image column; by default all.")
]
Patients = Annotated[
    list[str] | None,
    typer.Option("--patient", metavar="ID", help="Write this patient's letters. Repeatable."),
]
ByPatient = Annotated[
    bool, typer.Option("--by-patient", help="Write a letter for each visit of every patient.")
]
Formats = Annotated[list[DocumentFormat] | None, typer.Option("--format", help="By default both.")]
Referable = Annotated[
    bool, typer.Option("--referable", help="Only the referable photographs or visits.")
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", file_okay=False, help="By default OUT/reports or OUT/letters."),
]


def report(
    out: options.ResultsDirectory,
    images: Images = None,
    patients: Patients = None,
    by_patient: ByPatient = False,
    formats: Formats = None,
    referable: Referable = False,
    output: Output = None,
    jobs: options.Jobs = None,
) -> None:
    """Write a report of each photograph, or a letter for each patient, as HTML and PDF."""
    from funduscope.batch.reporting import write_reports

    summary = write_reports(
        out,
        output,
        images=images or (),
        patients=patients or (),
        by_patient=by_patient,
        referable=referable,
        formats=formats or DocumentFormat,
        jobs=jobs,
        track_progress=track_progress,
    )
    typer.echo(summary)
    if summary.errors:
        raise typer.Exit(1)
