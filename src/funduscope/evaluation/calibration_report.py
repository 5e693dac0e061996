"""Present a calibration result: in screening.json, in the model card and on the console."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.table import Table

from funduscope.evaluation.audit_report import describe_decision, format_percentage
from funduscope.evaluation.calibration_search import FOLD_COUNT, CalibrationResult, Metrics
from funduscope.evaluation.formatting import create_table
from funduscope.evaluation.operating_point import count_required_positives
from funduscope.inference.model_store import CARD_FILE
from funduscope.io.atomic import write_output_file

_CARD_HEADING = "## Operating point"
_CARD_SECTION = re.compile(rf"^{_CARD_HEADING}$.*?(?=^##? |\Z)", re.MULTILINE | re.DOTALL)
_METRIC_NAMES = {  # key in screening.json -> metric
    "sensitivity": "referable.sensitivity",
    "specificity": "referable.specificity",
    "gradable_sensitivity": "gradable_only.sensitivity",
    "ppv": "referable.ppv",
    "npv": "referable.npv",
    "cleared": "workload.cleared",
    "retake_rate": "workload.retake_rate",
}
_TABLE_HEADINGS = ("sensitivity", "specificity", "cleared")


def build_calibration_record(result: CalibrationResult) -> dict[str, Any]:
    """Return `fitted_on` for screening.json. It names no patient and no image."""
    return {
        "photographs": dict(result.image_counts),
        "sensitivity": result.target.sensitivity,
        "level": result.target.level.value,
        "weights": "refitted" if result.is_refitted else "kept",
        "before": _serialize_metrics(result.before) if result.before else None,
        "achieved": _serialize_metrics(result.achieved),
        "cross_validated": _serialize_metrics(result.cross_validated),
        "thresholds": [
            {"threshold": threshold}
            | {key: round(metrics[_METRIC_NAMES[key]].value, 4) for key in _TABLE_HEADINGS}
            for threshold, metrics in result.by_threshold.items()
        ],
    }


def describe_calibration(result: CalibrationResult) -> list[str]:
    """Return sentences on what was fitted, any unmet target, and the cross-validated outcome."""
    level, sensitivity = result.target.level, result.target.sensitivity
    datasets = ", ".join(
        f"{count} photographs of {name}" for name, count in result.image_counts.items()
    )
    weights = "The weights were refitted" if result.is_refitted else "The weights were kept"
    sentences = [
        f"Calibrated on {datasets}. {weights}, and the threshold is "
        f"{result.calibration.referable_threshold:g} for a target sensitivity of "
        f"{100 * sensitivity:g} % by {level}."
    ]
    achieved = result.achieved["referable.sensitivity"]
    required_count = count_required_positives(sensitivity)
    if not result.achieved["workload.cleared"].value:
        sentences.append(f"No {level} is cleared with this model and target.")
    if achieved.value < sensitivity:
        sentences.append(f"The target was not reached: some referable {level}s show no evidence.")
    elif achieved.sample_size < required_count and sensitivity < 1:
        sentences.append(
            f"Only {achieved.sample_size} {level}s are referable; verifying the target takes at "
            f"least {required_count}."
        )
    metrics = {name: estimate.to_json() for name, estimate in result.cross_validated.items()}
    return [*sentences, f"{describe_decision(metrics, level)} (Cross-validated.)"]


def build_calibration_tables(result: CalibrationResult) -> Iterator[Table]:
    """Yield the console tables: metrics by threshold, then before and after."""
    level = result.target.level
    for heading, rows in (
        ("threshold", _list_threshold_rows(result)),
        (f"by {level}", _list_comparison_rows(result)),
    ):
        table = create_table(heading, *_TABLE_HEADINGS)
        for row in rows:
            table.add_row(*row)
        yield table


def format_card_section(result: CalibrationResult) -> str:
    """Return the body of the card's operating point section, in Markdown."""
    rows = [(f"By {result.target.level}", *_TABLE_HEADINGS), ("---",) * (len(_TABLE_HEADINGS) + 1)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in [*rows, *_list_comparison_rows(result)])
    return (
        f"{' '.join(describe_calibration(result))}\n\n{table}\n\n"
        f"Intervals are 95 % Wilson intervals. Cross-validation has {FOLD_COUNT} folds, by patient "
        "where known. Ungradable counts as referred."
    )


def update_card(model_directory: Path, body: str) -> None:
    """Replace or append the operating point section of the model's card."""
    path = model_directory / CARD_FILE
    card = path.read_text(encoding="utf-8") if path.exists() else "# Model card\n"
    section = (
        f"{_CARD_HEADING}\n\nThis section describes the model's screening.json. Screening figures "
        f"elsewhere on this card may refer to an earlier one.\n\n{body}\n"
    )
    write_output_file(path, f"{_CARD_SECTION.sub('', card).rstrip()}\n\n{section}".encode())


def _serialize_metrics(metrics: Metrics) -> dict[str, Any]:
    return {
        key: metrics[name].to_json(decimals=4)
        for key, name in _METRIC_NAMES.items()
        if name in metrics
    }


def _list_threshold_rows(result: CalibrationResult) -> list[tuple[str, ...]]:
    selected = result.calibration.referable_threshold
    return [
        (f"{threshold:.3g}{' (selected)' * (threshold == selected)}", *_format_cells(metrics))
        for threshold, metrics in result.by_threshold.items()
    ]


def _list_comparison_rows(result: CalibrationResult) -> list[tuple[str, ...]]:
    rows = {
        "before": result.before,
        "after, cross-validated": result.cross_validated,
        "after, on the same data": result.achieved,
    }
    return [(name, *_format_cells(metrics)) for name, metrics in rows.items() if metrics]


def _format_cells(metrics: Metrics) -> list[str]:
    return [format_percentage(metrics[_METRIC_NAMES[key]].to_json()) for key in _TABLE_HEADINGS]
