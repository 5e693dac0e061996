"""`funduscope export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from funduscope.cli import options
from funduscope.cli.progress import track_progress
from funduscope.exporters import EXPORT_FORMATS

ExportFormat = StrEnum("ExportFormat", EXPORT_FORMATS)  # type: ignore[misc]

FormatOption = Annotated[
    ExportFormat,
    typer.Option(
        "--format",
        help="dataset: the reviewed photographs as a labelled directory. dicom: a Segmentation and "
        "a report for each DICOM source. geojson: outlines. lesions: a table.",
    ),
]
OutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="By default OUT/lesions.csv, or OUT/<format>/."),
]


def export(
    out: options.ResultsDirectory,
    export_format: FormatOption,
    output: OutputOption = None,
    jobs: options.Jobs = None,
) -> None:
    """Write the results, with any review applied, for other programs."""
    from funduscope.batch import exporting

    summary = exporting.export(out, export_format, output, jobs=jobs, track_progress=track_progress)
    typer.echo(summary)
    if summary.errors:
        raise typer.Exit(1)
