"""Worklist entries: one for each visit, and one for each image that has no patient."""

import json
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

from funduscope.clinical.aggregation import LEFT, RIGHT, UNKNOWN_EYE, Visit, is_unread
from funduscope.clinical.triage import (
    Action,
    classify_image,
    get_image_sort_key,
    get_visit_sort_key,
)
from funduscope.core.grading import PROLIFERATIVE_GRADE
from funduscope.core.summary import NAME_SEPARATOR, Row

type Entry = dict[str, Any]

# The right eye comes first, as seen when facing the patient.
_EYE_ORDER = (RIGHT, LEFT, UNKNOWN_EYE)
MASKED_RESULT = {
    "category": None,
    "tone": None,
    "headline": "",
    "detail": "",
    "needs_arbitration": False,
    "is_masked": True,
}


class ReviewStatus(StrEnum):
    OPEN = "open"
    BEGUN = "begun"
    DONE = "done"
    FAILED = "failed"  # no image has a result to review


def build_worklist(
    image_rows: Iterable[Row], visits: Iterable[Visit] = (), blind_reader: str | None = None
) -> list[Entry]:
    """Return entries for `image_rows`, which have no patient, and for `visits`, by urgency.

    For a `blind_reader`, the order is kept, and results that they have not read are masked.
    """
    # Images without a patient come first: they may prevent every visit from being cleared.
    ranked = [
        ((0, *get_image_sort_key(row)), make_image_entry(row, blind_reader)) for row in image_rows
    ]
    ranked += [
        ((1, *get_visit_sort_key(visit.row)), make_visit_entry(visit, blind_reader))
        for visit in visits
    ]
    if blind_reader is None:
        ranked.sort(key=lambda pair: pair[0])
    return [entry for _, entry in ranked]


def list_visit_rows(visit: Visit) -> list[tuple[str | None, Row]]:
    """Return the eye, or `None` if it is unknown, and the summary row of each image."""
    return [
        (None if side == UNKNOWN_EYE else side, row)
        for side in _EYE_ORDER
        if side in visit.eyes
        for row in visit.eyes[side].images
    ]


def make_visit_entry(visit: Visit, blind_reader: str | None = None) -> Entry:
    rows = [row for _, row in list_visit_rows(visit)]
    action = Action(visit.row["action"])
    result = {"category": action, "tone": action.tone, "headline": action.label}
    return {
        "id": json.dumps([visit.patient, visit.visit]),
        "patient": visit.patient,
        "visit": visit.visit,
        "images": [row["image"] for row in rows],
    } | _add_review_status(result | {"detail": _describe_grades(visit.row)}, rows, blind_reader)


def make_image_entry(row: Row, blind_reader: str | None = None) -> Entry:
    entry = {"id": json.dumps([row["image"]]), "images": [row["image"]]}
    is_unassigned = "patient" in row  # Only the rows of a grouped cohort have that column.
    return entry | {"is_unassigned": is_unassigned} | describe_row(row, blind_reader)


def describe_row(row: Row, blind_reader: str | None = None) -> Entry:
    """Return the triage category, display texts and review status of a summary row."""
    category = classify_image(row)
    result = {
        "category": category,
        "tone": category.tone,
        "headline": category.label,
        "detail": row.get("reason") or _describe_grades(row),
    }
    return _add_review_status(result, [row], blind_reader)


def _add_review_status(result: Entry, rows: Sequence[Row], blind_reader: str | None) -> Entry:
    rows = [row for row in rows if not is_unread(row)]
    if not rows:
        return result | {"status": ReviewStatus.FAILED}
    if blind_reader is None:
        is_done = all(row["review_finished"] for row in rows)
        is_begun = any(row["reviewed"] for row in rows)
    else:
        is_read = [blind_reader in _list_reviewers(row) for row in rows]
        is_done, is_begun = all(is_read), any(is_read)
    status = ReviewStatus.DONE if is_done else ReviewStatus.BEGUN if is_begun else ReviewStatus.OPEN
    if blind_reader is not None and not is_done:
        return MASKED_RESULT | {"status": status}
    needs_arbitration = any(row.get("needs_arbitration") for row in rows)
    return result | {"status": status, "needs_arbitration": needs_arbitration}


def _list_reviewers(row: Row) -> list[str | None]:
    blind_readers = (row.get("blind_read_by") or "").split(NAME_SEPARATOR)
    return [*blind_readers, row.get("reviewed_by"), row.get("signed_by")]


def _describe_grades(row: Row) -> str:
    grade, min_grade, risk = row.get("grade"), row.get("min_grade"), row.get("dme_risk")
    grade = min_grade if min_grade == PROLIFERATIVE_GRADE else grade
    grade_text = f"grade {grade}" if grade is not None else min_grade and f"grade ≥ {min_grade}"
    return ", ".join(filter(None, [grade_text, risk and f"edema risk {risk}"]))
