"""`funduscope calibrate`."""

from typing import Annotated

import typer

from funduscope.cli import label_options, options
from funduscope.cli.progress import track_progress
from funduscope.evaluation.level import Level
from funduscope.methods import METHODS

Method = Annotated[
    str | None, typer.Option(help=f"One of: {', '.join(METHODS)}. By default the model's, or net.")
]
Sensitivity = Annotated[
    float | None, typer.Option(help="Target sensitivity, such as 0.95.  [default: 0.96]")
]
CountingLevel = Annotated[
    Level, typer.Option(case_sensitive=False, help="The units by which sensitivity is counted.")
]


def calibrate(
    data: label_options.Data,
    output: options.ModelOutputDirectory,
    labels: label_options.Labels = None,
    columns: label_options.Columns = None,
    sensitivity: Sensitivity = None,
    level: CountingLevel = Level.PHOTOGRAPH,
    method: Method = None,
    model: options.Model = None,
    validation: options.ValidationTable = None,
) -> None:
    """Fit a model's referral decision to your grades, and write the model to OUTPUT.

    Uses the photographs listed in --validation, or else all outside the test split. Use photographs
    that the model was not trained on.
    """
    from funduscope.evaluation import calibration, calibration_report, formatting

    result = calibration.calibrate(
        data,
        output,
        labels=labels,
        columns=label_options.parse_columns(columns),
        sensitivity=sensitivity,
        level=level,
        method=method,
        model=model,
        validation=validation,
        track_progress=track_progress,
    )
    formatting.print_tables(calibration_report.build_calibration_tables(result))
    typer.echo("\n".join(calibration_report.describe_calibration(result)))
    typer.echo(f"The calibrated model is in {output}")
    if labels:
        typer.echo(f"To apply it, repeat `analyze` with --model {output}; no network runs again.")
