"""Format the metrics of evaluation.json as text and as console tables.

`results` maps each model name to its entry under one data set.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNWRAPPED_WIDTH = 240
# Metrics shown on the console. The HTML report and the JSON document contain all of them.
_CONSOLE_METRIC_SUFFIXES = (
    *("gradable", "aupr", ".dice", "lowest_dice", "mean_jaccard", "balanced_accuracy", "_px"),
    *("within_disc_radius", "correct", ".sensitivity", "specificity", "ppv", "npv", "auc", "kappa"),
    *("dme_risk.accuracy", "artery_vein.accuracy", "lesions_per_photograph", "grade_4.cleared"),
)
_DISPLAY_WORDS = {
    word.lower(): word for word in ("AUPR", "AUC", "FROC", "PPV", "NPV", "DME", "Dice")
}
_DISPLAY_WORDS |= {"jaccard": "Jaccard", "px": "(px)"}


def format_title(identifier: str) -> str:
    """Convert a snake-case topic or metric name to a heading."""
    text = " ".join(_DISPLAY_WORDS.get(word, word) for word in identifier.split("_"))
    return text[0].upper() + text[1:]


def describe_dataset(results: Mapping[str, Any]) -> str:
    """Return the image count and splits, such as "27 photographs, test"."""
    rows = next(iter(results.values()))["photographs"]
    splits = " and ".join(dict.fromkeys(row["split"] for row in rows))
    return f"{len(rows)} photograph{'s' * (len(rows) != 1)}, {splits}"


def pivot_metrics(results: Mapping[str, Any]) -> dict[str, list[dict[str, Any] | None]]:
    """Map each metric name, grouped by topic, to one estimate per entry of `results`."""
    columns = [result["figures"] for result in results.values()]
    names = list(dict.fromkeys(name for column in columns for name in column))
    topics = list(dict.fromkeys(name.partition(".")[0] for name in names))
    names.sort(key=lambda name: topics.index(name.partition(".")[0]))
    return {name: [column.get(name) for column in columns] for name in names}


def group_metrics_by_topic(results: Mapping[str, Any]) -> dict[str, dict[str, list[Any]]]:
    """Return `pivot_metrics` by topic and then by name, with values and intervals as text."""
    topics: dict[str, dict[str, list[Any]]] = defaultdict(dict)
    for name, estimates in pivot_metrics(results).items():
        topic, _, metric = name.partition(".")
        topics[topic][metric] = [
            estimate and _format_cell(estimate, name) for estimate in estimates
        ]
    return topics


def _format_cell(estimate: dict[str, Any], metric_name: str) -> dict[str, Any]:
    return estimate | {
        "value": _format_value(estimate["value"], metric_name),
        "interval": _format_interval(estimate, metric_name),
    }


def _format_value(value: float, metric_name: str) -> str:
    return f"{value:.1f}" if metric_name.endswith(("_px", "per_photograph")) else f"{value:.3f}"


def _format_interval(estimate: Mapping[str, Any], metric_name: str) -> str:
    return "–".join(_format_value(bound, metric_name) for bound in estimate["interval"] or ())


def format_estimate(estimate: Mapping[str, Any] | None, metric_name: str) -> str:
    """Return "value (lower–upper)", or an empty string if `estimate` is `None`."""
    if estimate is None:
        return ""
    interval = _format_interval(estimate, metric_name)
    return _format_value(estimate["value"], metric_name) + (f" ({interval})" if interval else "")


def create_table(*headings: str, title: Text | None = None) -> Table:
    """Return an empty console table in the style of every evaluation command."""
    return Table(
        *headings,
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )


def print_tables(tables: Iterable[Table]) -> None:
    """Print `tables` to standard output. In a file or pipe, no cell is wrapped."""
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH)
    for table in tables:
        console.print(table, "")


def build_console_tables(evaluation: Mapping[str, Any]) -> Iterator[Table]:
    """Yield one table per data set, with a column per model."""
    for dataset, results in evaluation["datasets"].items():
        title = Text(f"{dataset}: {describe_dataset(results)}")
        table = create_table(title=title)
        table.add_column("metric (95 % interval)", no_wrap=True)
        for model_name in results:
            table.add_column(Text(model_name), overflow="fold")
        for name, estimates in pivot_metrics(results).items():
            if name.endswith(_CONSOLE_METRIC_SUFFIXES):
                table.add_row(name, *(format_estimate(estimate, name) for estimate in estimates))
        yield table
