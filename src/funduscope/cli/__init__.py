"""Command-line interface. Subcommands defer their heavy imports, so `--help` is fast."""

import logging
import sys
import warnings
from typing import Annotated

import typer

from funduscope import __version__
from funduscope.cli import (
    analyze,
    calibrate,
    compare,
    evaluate,
    export,
    remove,
    report,
    review,
    train_ers,
    train_isri,
    train_net,
)
from funduscope.core.errors import InputError, MissingExtraError

app = typer.Typer(
    help="Find the signs of diabetic retinopathy in colour fundus photographs. For research use.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
train = typer.Typer(help="Train a model on labelled photographs.", no_args_is_help=True)

app.command()(analyze.analyze)
app.command()(analyze.demo)
app.command()(remove.remove)
app.command()(review.review)
app.command()(report.report)
app.command()(export.export)
app.command()(compare.compare)
app.command()(evaluate.evaluate)
app.command()(calibrate.calibrate)
app.add_typer(train, name="train")
train.command("net")(train_net.train_net)
train.command("ers")(train_ers.train_ers)
train.command("isri")(train_isri.train_isri)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"funduscope {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    logger = logging.getLogger("funduscope")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False  # some libraries add a root handler, which would duplicate each line
    # These warnings can contain patient attributes.
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
    try:
        app(prog_name="funduscope")
    except (InputError, MissingExtraError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
