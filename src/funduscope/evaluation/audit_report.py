"""Present an audit: its headline, console tables and HTML page."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from rich.table import Table

from funduscope.evaluation import formatting
from funduscope.evaluation.disagreements import Disagreement, DisagreementKind
from funduscope.evaluation.units import Outcome
from funduscope.report.html import render_template

type ThumbnailLoader = Callable[[str], np.ndarray | None]  # takes the image name

_MAX_EXAMPLES = dict.fromkeys(DisagreementKind, 6) | {DisagreementKind.MISSED_REFERRAL: 24}
_MAX_IMAGES_PER_EXAMPLE = 4
_CONSOLE_METRIC_PREFIXES = (
    *(
        "referable.",
        "gradable_only.s",
        "workload.",
        "referable_label.",
        "grade.",
        "gradable.",
        "min_grade.k",
    ),
    *("good_quality.", "healthy.", "eye.correct", "grade_4.cleared"),
)
_TOPIC_TITLES = {
    "referable": "Referral, with ungradable counted as referred",
    "gradable_only": "Referral, gradable only",
    "referable_label": "Referable by the graders",
    "not_referable_label": "Not referable by the graders",
    "gradable": "Gradable, against the graders",
    "good_quality": "Gradable, against the graders' good quality",
    "grade": "Estimated grade",
    "min_grade": "Lower bound of the grade",
    "by_grade": "By the graders' grade",
    "healthy": "Graded without retinopathy",
}
_METRIC_TITLES = {
    "referable.auc": "AUC, gradable only",
    "good_quality.auc": "AUC of the quality score",
    "min_grade.too_high": "Above the graders' grade",
}
_DISAGREEMENT_TITLES = {
    DisagreementKind.MISSED_REFERRAL: "Referable by the graders, but not referred",
    DisagreementKind.CLEARED_UNGRADABLE: "Ungradable by the graders, but cleared",
    DisagreementKind.FALSE_REFERRAL: "Not referable by the graders, but referred",
    DisagreementKind.GRADE: "Grades two or more apart",
    DisagreementKind.UNNECESSARY_RETAKE: "Accepted by the graders, but called ungradable",
}


def describe_decision(metrics: Mapping[str, Any], level: str) -> str:
    """Return one sentence on sensitivity and workload, from the serialized `metrics` of `level`."""
    cleared = format_percentage(metrics["workload.cleared"])
    workload = f"{cleared} of {level}s are cleared and need no grading."
    if "referable.sensitivity" not in metrics:
        return f"No {level} is referable by the graders, so sensitivity is unknown; {workload}"
    sensitivity = format_percentage(metrics["referable.sensitivity"])
    return f"At a sensitivity of {sensitivity} by {level}, {workload}"


def format_percentage(estimate: Mapping[str, Any]) -> str:
    """Format a serialized proportion, such as "95.0 % (83.5–98.6)"."""
    lower, upper = estimate["interval"]
    return f"{100 * estimate['value']:.1f} % ({100 * lower:.1f}–{100 * upper:.1f})"


def describe_audit(audit: Mapping[str, Any]) -> str:
    """Return `describe_decision` for the highest level of the audit document that has grades."""
    level, result = list(audit["levels"].items())[-1]
    return describe_decision(result["figures"], level)


def describe_coverage(audit: Mapping[str, Any]) -> list[str]:
    """Return sentences on the columns that were read, and on what was not matched."""
    labels = audit["labels"]
    columns = [f"{name}={' or '.join(headings)}" for name, headings in labels["columns"].items()]
    sentences = [f"Columns read from {labels['table']}: {', '.join(columns)}."]
    if count := len(labels["unmatched_rows"]):
        example = labels["unmatched_rows"][0]
        sentences.append(f"Table rows that match no result: {count}, such as {example}.")
    if count := len(labels["unlabelled_photographs"]):
        example = labels["unlabelled_photographs"][0]
        sentences.append(f"Photographs without a label: {count}, such as {example}.")
    if count := len(audit["unread_photographs"]):
        sentences.append(f"Unreadable or missing photographs, counted as ungradable: {count}.")
    if "patient" not in audit["levels"]:
        sentences.append("For metrics by eye and patient, add a column `patient` to the table.")
    return sentences


def build_audit_tables(audit: Mapping[str, Any]) -> Iterator[Table]:
    """Yield the console tables: counts, then the main metrics with a column per level."""
    outcomes = [formatting.format_title(outcome).lower() for outcome in Outcome]
    counts_table = formatting.create_table("level", "graders", *outcomes)
    for level, result in audit["levels"].items():
        for label, counts in result["counts"].items():
            if any(counts.values()):
                counts_table.add_row(level, label.replace("_", " "), *map(str, counts.values()))
    yield counts_table
    metrics_table = formatting.create_table()
    metrics_table.add_column("metric (95 % interval)", no_wrap=True)
    for level in audit["levels"]:
        metrics_table.add_column(level, overflow="fold")
    for name, estimates in formatting.pivot_metrics(audit["levels"]).items():
        if name.startswith(_CONSOLE_METRIC_PREFIXES):
            cells = (formatting.format_estimate(estimate, name) for estimate in estimates)
            metrics_table.add_row(name, *cells)
    yield metrics_table


def render_audit_page(
    audit: Mapping[str, Any], disagreements: Sequence[Disagreement], load_thumbnail: ThumbnailLoader
) -> str:
    """Render the audit document, with images of the first `disagreements` of each kind."""
    return render_template(
        "audit.html",
        audit=audit,
        headline=describe_audit(audit),
        coverage=describe_coverage(audit),
        outcomes=list(Outcome),
        topics=_group_metrics(audit),
        sections=list(_build_disagreement_sections(disagreements, load_thumbnail)),
        format_title=formatting.format_title,
        topic_titles=_TOPIC_TITLES,
        metric_titles=_METRIC_TITLES,
    )


def _group_metrics(audit: Mapping[str, Any]) -> dict[str, dict[str, list[Any]]]:
    """Return the page's tables by topic, with the per-grade topics merged into the last."""
    topics = formatting.group_metrics_by_topic(audit["levels"])
    grade_topics = sorted(topic for topic in topics if re.fullmatch(r"grade_\d", topic))
    by_grade = {
        f"{topic}_{name}": cells
        for topic in grade_topics
        for name, cells in topics.pop(topic).items()
    }
    return topics | ({"by_grade": by_grade} if by_grade else {})


def _build_disagreement_sections(
    disagreements: Sequence[Disagreement], load_thumbnail: ThumbnailLoader
) -> Iterator[dict[str, Any]]:
    by_kind = defaultdict(list)
    for disagreement in disagreements:
        by_kind[disagreement.kind].append(disagreement)
    for kind, kind_disagreements in by_kind.items():
        examples: list[dict[str, Any]] = []
        shown_images: set[str] = set()
        counts: dict[str, int] = defaultdict(int)
        for disagreement in kind_disagreements:
            counts[disagreement.level] += 1
            image_rows = disagreement.unit.image_rows
            names = {row["image"] for row in image_rows}
            # An eye or photograph of a patient who is already shown would repeat its images.
            if len(examples) < _MAX_EXAMPLES[kind] and shown_images.isdisjoint(names):
                shown_images |= names
                ranked_rows = sorted(
                    image_rows, key=lambda row: -(row.get("referable_probability") or 0)
                )
                images = [
                    (row, load_thumbnail(row["image"]))
                    for row in ranked_rows[:_MAX_IMAGES_PER_EXAMPLE]
                ]
                examples.append({"row": disagreement.to_row(), "images": images})
        yield {"title": _DISAGREEMENT_TITLES[kind], "counts": counts, "examples": examples}
