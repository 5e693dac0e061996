"""Arguments and options that several subcommands share."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from funduscope.methods import METHODS

DatasetDirectories = Annotated[
    list[Path],
    typer.Argument(
        exists=True, file_okay=False, help="Labelled directories, or IDRiD as distributed."
    ),
]
ResultsDirectory = Annotated[
    Path, typer.Argument(exists=True, file_okay=False, help="An output directory of `analyze`.")
]
ModelOutputDirectory = Annotated[
    Path, typer.Option("--output", "-o", file_okay=False, help="Output directory for the model.")
]
MethodName = Annotated[str, typer.Option("--method", help=f"One of: {', '.join(METHODS)}.")]
MODEL_METAVAR = "DIRECTORY|paper"
MODEL_HELP = "A model directory, or `paper`: ers or isri as published."
Model = Annotated[str | None, typer.Option("--model", metavar=MODEL_METAVAR, help=MODEL_HELP)]
Device = Annotated[str, typer.Option(help="cpu, or a GPU: cuda or directml.")]
ValidationTable = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        dir_okay=False,
        help="A table whose `image` column lists the validation photographs.",
    ),
]
HealthyPaths = Annotated[
    list[Path] | None,
    typer.Option(exists=True, help="A directory or photograph in DATA without retinopathy."),
]
Seed = Annotated[int, typer.Option(min=0, help="Random seed.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, help="Threads; by default one per core, up to 8."),
]


def format_command_line() -> str:
    """Return the command line for a model card, with absolute paths reduced to their base name."""
    arguments = (Path(value).name if Path(value).is_absolute() else value for value in sys.argv[1:])
    return shlex.join(["funduscope", *arguments])
