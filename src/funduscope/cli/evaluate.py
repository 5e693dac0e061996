"""`funduscope evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from funduscope.cli import label_options, options
from funduscope.cli.options import Jobs
from funduscope.cli.progress import track_progress
from funduscope.methods import METHODS

Methods = Annotated[
    list[str] | None,
    typer.Option("--method", help=f"One of: {', '.join(METHODS)}. Repeat it to compare."),
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model", metavar=options.MODEL_METAVAR, help=f"{options.MODEL_HELP} Repeat it to compare."
    ),
]
Output = Annotated[
    Path,
    typer.Option(
        "--output", "-o", file_okay=False, help="Directory for the JSON and HTML reports."
    ),
]
Split = Annotated[
    str | None,
    typer.Option(
        help="test, validation, train or all. By default test, if any; with --labels, all."
    ),
]
Limit = Annotated[
    int | None, typer.Option(min=1, help="Maximum photographs per data set, evenly spaced.")
]


def evaluate(
    data: label_options.Data,
    labels: label_options.Labels = None,
    columns: label_options.Columns = None,
    output: Output = Path("evaluation"),
    methods: Methods = None,
    models: Models = None,
    split: Split = None,
    validation: options.ValidationTable = None,
    healthy: options.HealthyPaths = None,
    limit: Limit = None,
    jobs: Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Audit stored results against --labels, or evaluate methods on labelled directories."""
    import funduscope
    from funduscope.core.threads import get_cpu_count, get_default_thread_count, set_thread_count
    from funduscope.evaluation import audit_report, dataset_evaluation, formatting
    from funduscope.evaluation.output import HTML_FILENAME

    set_thread_count(1 if jobs else max(1, get_cpu_count() // get_default_thread_count()))
    evaluation = funduscope.evaluate(
        data,
        labels,
        columns=label_options.parse_columns(columns),
        output=output,
        split=split,
        methods=methods or (),
        models=models or (),
        validation=validation,
        healthy=healthy or (),
        limit=limit,
        jobs=jobs,
        device=device,
        track_progress=track_progress,
    )
    if labels:
        formatting.print_tables(audit_report.build_audit_tables(evaluation))
        typer.echo("\n".join(audit_report.describe_coverage(evaluation)))
        typer.echo(audit_report.describe_audit(evaluation))
    else:
        formatting.print_tables(formatting.build_console_tables(evaluation))
    typer.echo(f"All metrics, and the errors with pictures: {output / HTML_FILENAME}")
    if not labels and dataset_evaluation.has_failed_images(evaluation):
        raise typer.Exit(1)
