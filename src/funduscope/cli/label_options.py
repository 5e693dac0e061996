"""The options with which `evaluate` and `calibrate` take a graders' table."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    list[Path],
    typer.Argument(
        exists=True,
        file_okay=False,
        help="With --labels, an output directory of `analyze`. Otherwise labelled directories, or "
        "IDRiD as distributed.",
    ),
]
Labels = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        dir_okay=False,
        help="The graders' table (CSV or Excel) for the stored results. Nothing is analysed again.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=THEIR_NAME",
        help="The table's heading for image, patient, visit, eye, grade, left_grade, right_grade, "
        "dme_risk, referable, gradable or good_quality. Repeatable.",
    ),
]


def parse_columns(assignments: list[str] | None) -> dict[str, list[str]]:
    """Group the `--column` values by NAME."""
    columns = defaultdict(list)
    for assignment in assignments or ():
        name, _, heading = assignment.partition("=")
        if not (name.strip() and heading.strip()):
            raise typer.BadParameter(
                f"expected NAME=THEIR_NAME, such as grade=DR_Level, got {assignment!r}.",
                param_hint="--column",
            )
        columns[name].append(heading)
    return dict(columns)
