"""Triage order and display labels, shared by the tables, pages, reports and letters.

The functions take rows of summary.csv, eyes.csv or patients.csv. An absent key is not assessed.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Literal, Self

from funduscope.core.grading import CENTRAL_DME_RISK, SEVERE_GRADE

type Tone = Literal["refer", "unknown", "clear"]

GRADE_LABELS = ("none seen", "mild", "moderate", "severe", "proliferative")  # by ICDR grade
DME_RISK_LABELS = ("no definite exudate", "away from the fovea", "near the fovea")  # by `dme_risk`


class _RankedEnum(StrEnum):
    """Members are declared most urgent first, as (value, display label, colour class)."""

    label: str
    tone: Tone
    rank: int  # 0 is the most urgent

    def __new__(cls, value: str, label: str = "", tone: Tone = "unknown") -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.label, member.tone, member.rank = label, tone, len(cls.__members__)
        return member


class TriageCategory(_RankedEnum):
    """The result of one image. An unassessed image may show any disease, so it ranks high."""

    REFERABLE = "referable", "Referable", "refer"
    UNGRADABLE = "ungradable", "Ungradable", "unknown"
    FAILED = "failed", "Failed", "unknown"
    PARTLY_ASSESSED = "partly_assessed", "Not fully assessed", "unknown"
    MILD = "mild", "Mild, not referable", "clear"
    NOT_REFERABLE = "not_referable", "Not referable", "clear"


class Action(_RankedEnum):
    """The next step for an eye or a patient's visit."""

    REFER_URGENT = "refer_urgent", "Refer urgently", "refer"
    REFER = "refer", "Refer", "refer"
    RETAKE = "retake", "Photograph again", "unknown"
    SUPPLY_MISSING = "supply_missing", "Supply missing photographs", "unknown"
    GRADE_MANUALLY = "grade_manually", "Grade manually", "unknown"
    ROUTINE = "routine", "Routine screening", "clear"


def classify_image(row: Mapping[str, Any]) -> TriageCategory:
    """Return the category of a summary.csv row. A row without a result is `FAILED`."""
    if row.get("referable"):
        return TriageCategory.REFERABLE
    if row["status"] == "ungradable":
        return TriageCategory.UNGRADABLE
    if row["status"] != "ok":
        return TriageCategory.FAILED
    if row.get("referable") is None:
        return TriageCategory.PARTLY_ASSESSED
    return TriageCategory.MILD if row.get("min_grade") else TriageCategory.NOT_REFERABLE


def is_sight_threatening(row: Mapping[str, Any]) -> bool:
    """Return whether `row` has at least severe retinopathy, or hard exudates near the fovea."""
    return _get_highest_grade(row) >= SEVERE_GRADE or row.get("dme_risk") == CENTRAL_DME_RISK


def get_image_sort_key(row: Mapping[str, Any]) -> tuple[float, ...]:
    """Return a key that sorts summary.csv rows most urgent first."""
    return classify_image(row).rank, *_get_severity_key(row)


def get_visit_sort_key(row: Mapping[str, Any]) -> tuple[float, ...]:
    """Return a key that sorts patients.csv or eyes.csv rows most urgent first."""
    return Action(row["action"]).rank, *_get_severity_key(row)


def _get_severity_key(row: Mapping[str, Any]) -> tuple[float, ...]:
    columns = "min_grade", "dme_risk", "has_red_lesions", "referable_probability"
    values = [-(row.get(column) or 0) for column in columns]
    return -is_sight_threatening(row), -_get_highest_grade(row), *values


def _get_highest_grade(row: Mapping[str, Any]) -> int:
    return max(row.get("grade") or 0, row.get("min_grade") or 0)
