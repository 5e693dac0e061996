"""Render evaluation.html: metrics, curves, confusion matrices and error examples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from funduscope.core.layers import LAYERS
from funduscope.evaluation import error_examples, formatting
from funduscope.evaluation.dataset_scores import DatasetScores
from funduscope.report.html import render_template

_OKABE_ITO_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000")
_AXIS_LABELS = {  # by curve kind, in display order
    "precision_recall": ("Recall", "Precision"),
    "froc": ("False positives per photograph", "Lesion sensitivity"),
    "roc": ("1 − specificity", "Sensitivity"),
    "calibration": ("Predicted probability", "Fraction referable"),
}
_FROC_LOG2_RANGE = (-3, 7)
_CLASS_LABELS = {
    "has_red_lesions": ("no", "yes"),
    "referable": ("no", "yes"),
    "grade": ("0", "1", "2", "3", "4"),
    "min_grade": ("0", "1", "2", "3"),
    "dme_risk": ("0", "1", "2", "none"),
}


@dataclass(frozen=True)
class _Chart:
    title: str
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    has_diagonal: bool
    lines: list[tuple[str, list[tuple[float, float]]]]  # colour, and points in the unit square


def render_evaluation_page(
    evaluation: Mapping[str, Any], scores: Mapping[str, Mapping[str, DatasetScores]]
) -> str:
    """Render the evaluation.json document `evaluation` with the error examples in `scores`."""
    model_colours = dict(zip(evaluation["models"], cycle(_OKABE_ITO_PALETTE)))
    datasets = [
        {
            "name": name,
            "description": formatting.describe_dataset(results),
            "results": results,
            "topics": formatting.group_metrics_by_topic(results),
            "charts": _build_charts(results, model_colours),
            "scores": scores[name],
        }
        for name, results in evaluation["datasets"].items()
    ]
    return render_template(
        "evaluation.html",
        evaluation=evaluation,
        datasets=datasets,
        model_colours=model_colours,
        mask_legend={
            "True positive": error_examples.TRUE_POSITIVE_COLOUR,
            "False negative": error_examples.FALSE_NEGATIVE_COLOUR,
            "False positive": error_examples.FALSE_POSITIVE_COLOUR,
        },
        layers=LAYERS,
        class_labels=_CLASS_LABELS,
        format_title=formatting.format_title,
    )


def _build_charts(results: Mapping[str, Any], model_colours: Mapping[str, str]) -> list[_Chart]:
    charts: dict[tuple[str, str], _Chart] = {}
    for model_name, result in results.items():
        for name, points in result["curves"].items():
            topic, kind = name.split(".")
            if kind == "froc":
                points = [(_to_log_axis(x), y) for x, y in points if _to_log_axis(x) <= 1]
            chart = charts.setdefault((topic, kind), _create_chart(topic, kind))
            chart.lines.append((model_colours[model_name], points))
    return [chart for kind in _AXIS_LABELS for key, chart in charts.items() if key[1] == kind]


def _create_chart(topic: str, kind: str) -> _Chart:
    if kind == "froc":
        ticks = [(_to_log_axis(2**power), f"{2**power:g}") for power in range(*_FROC_LOG2_RANGE, 2)]
        ticks.append((1, f"{2 ** _FROC_LOG2_RANGE[1]}"))
    else:
        ticks = [(step / 5, f"{step / 5}") for step in range(6)]
    has_diagonal = kind in ("roc", "calibration")
    return _Chart(formatting.format_title(topic), *_AXIS_LABELS[kind], ticks, has_diagonal, [])


def _to_log_axis(rate: float) -> float:
    """Map a false-positive rate to its FROC axis position, where [0, 1] is visible."""
    lower, upper = _FROC_LOG2_RANGE
    return (math.log2(max(rate, 2**lower)) - lower) / (upper - lower)
