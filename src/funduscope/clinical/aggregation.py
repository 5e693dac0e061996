"""Aggregation of image rows to eyes and visits.

The worst finding counts, and `clear` requires positive evidence for both eyes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from funduscope.clinical.eye_measurements import select_eye_measurements
from funduscope.clinical.triage import Action, get_image_sort_key, is_sight_threatening
from funduscope.core.layers import HARD_EXUDATES, LESION_KINDS
from funduscope.core.summary import ImageStatus, Row

LEFT, RIGHT, UNKNOWN_EYE = "left", "right", "unknown"
SIDES = (LEFT, RIGHT)

_READ_STATUSES = frozenset([ImageStatus.OK, ImageStatus.UNGRADABLE])
_OPPOSITE_SIDE = {LEFT: RIGHT, RIGHT: LEFT}
_FINDING_COLUMNS = (
    *("referable", "referable_probability", "has_red_lesions", "grade", "min_grade", "dme_risk"),
)
_SHARED_COLUMNS = (
    *("result", "action", "complete", "reason", "referral_reason", *_FINDING_COLUMNS),
    *("photographs", "eye_disagrees", "signed_by"),
)
EYE_COLUMNS = ("patient", "visit", "eye", *_SHARED_COLUMNS, "images")
PATIENT_COLUMNS = ("patient", "visit", *_SHARED_COLUMNS, *SIDES)


class Result(StrEnum):
    REFER = "refer"
    INCOMPLETE = "incomplete"
    CLEAR = "clear"


class Gap(NamedTuple):
    """A reason why an eye cannot be cleared, and the action that resolves it."""

    reason: str
    action: Action = Action.SUPPLY_MISSING


@dataclass(frozen=True)
class Eye:
    row: Row  # the `EYE_COLUMNS` of eyes.csv
    images: list[Row]  # summary rows, also of missing and unread images

    def build_full_row(self) -> Row:
        """Return `row` with the measurements, which are too costly to select for every reader."""
        return self.row | select_eye_measurements(self.images)


@dataclass(frozen=True)
class Visit:
    patient: str
    visit: str | None
    row: Row  # of patients.csv
    eyes: dict[str, Eye]  # `LEFT`, `RIGHT` and, if it has images, `UNKNOWN_EYE`
    external_gaps: Sequence[Gap] = ()  # as passed to `aggregate_visit`


def get_eye(row: Row) -> str:
    """Return the side under which an image counts: as listed, else as analysed."""
    return row.get("listed_eye") or row.get("eye") or UNKNOWN_EYE


def get_eye_columns(summary_columns: Sequence[str]) -> list[str]:
    """Return the header of eyes.csv, whose measurements depend on those of summary.csv."""
    row = dict.fromkeys(summary_columns) | {"status": ImageStatus.OK}
    return [*EYE_COLUMNS, *select_eye_measurements([row])]


def is_unread(row: Row) -> bool:
    """Return whether the image is missing, pending or unreadable, and so may show anything."""
    return row["status"] not in _READ_STATUSES


def prevents_clearing(row: Row) -> bool:
    """Return whether the eye that this image shows, whichever it is, cannot be clear."""
    return is_unread(row) or bool(row.get("referable"))


def aggregate_visit(
    patient: str, visit: str | None, rows: Iterable[Row], external_gaps: Sequence[Gap] = ()
) -> Visit:
    """Aggregate the summary `rows` of one visit.

    Args:
        patient, visit: Copied to the resulting rows.
        rows: Each needs `image` and `status`; any other absent key counts as `None`. A row with
            `is_duplicate`, whose pixels also stand for another eye, cannot clear its own.
        external_gaps: Gaps that apply to both eyes, such as an unassigned referable image.
    """
    images: dict[str, list[Row]] = {side: [] for side in SIDES}
    for row in rows:
        images.setdefault(get_eye(row), []).append(row)
    gaps = {side: _find_gaps(side, images) for side in images}
    key = {"patient": patient, "visit": visit}
    eye_key, patient_key = (dict.fromkeys(names) | key for names in (EYE_COLUMNS, PATIENT_COLUMNS))
    eyes = {
        side: Eye(
            eye_key | _build_eye_row(side, images[side], [*gaps[side], *external_gaps]),
            images[side],
        )
        for side in images
    }
    return Visit(
        patient,
        visit,
        patient_key | _build_patient_row(eyes, gaps, external_gaps),
        eyes,
        external_gaps,
    )


def _find_gaps(side: str, images: Mapping[str, Sequence[Row]]) -> list[Gap]:
    rows = images[side]
    if not rows:
        return [Gap("no photograph")]
    gaps = [Gap(f"{row['image']}: {row['status']}") for row in rows if is_unread(row)]
    if gaps or side == UNKNOWN_EYE or any(row.get("referable") for row in rows):
        return gaps
    is_pictured = any(
        _get_pictured_side(row) == side and row.get("referable") is not None
        for row in images[_OPPOSITE_SIDE[side]]
    )
    limitations = [_find_limitation(row, side, is_pictured) for row in rows]
    return list(filter(None, limitations)) if all(limitations) else []


def _find_limitation(row: Row, side: str, is_pictured_as_other_eye: bool) -> Gap | None:
    """Return why a readable, non-referable image cannot clear `side` by itself."""
    image = row["image"]
    if row["status"] == ImageStatus.UNGRADABLE:
        return Gap(f"{image}: ungradable", Action.RETAKE)
    if row.get("referable") is None:
        is_fully_screened = row.get("referable_probability") is not None and all(
            row.get(f"{kind}_count") is not None for kind in LESION_KINDS
        )
        if is_fully_screened:
            return Gap(f"{image}: macula not in view", Action.RETAKE)
        return Gap(f"{image}: only partly assessed", Action.GRADE_MANUALLY)
    if row.get("reviewed") and row.get("dme_risk") is None:  # a grade alone shows no macula
        return Gap(f"{image}: macula not found, and no edema risk given", Action.RETAKE)
    if row.get("is_duplicate"):
        return Gap(f"{image}: also given for another eye, visit or patient")
    # Swapped labels are harmless, because both eyes were still seen.
    if _get_pictured_side(row) == _OPPOSITE_SIDE[side] and not is_pictured_as_other_eye:
        return Gap(f"{image}: shows the {_OPPOSITE_SIDE[side]} eye")
    return None


def _get_pictured_side(row: Row) -> str | None:
    """`eye` is DICOM's laterality if there is one, and `eye_disagrees` says that it is wrong."""
    side = row.get("eye")
    return _OPPOSITE_SIDE[side] if side and row.get("eye_disagrees") else side


def _build_eye_row(side: str, rows: Sequence[Row], gaps: Sequence[Gap]) -> Row:
    if side == UNKNOWN_EYE and not gaps and all(row.get("referable") is None for row in rows):
        gaps = [Gap("side unknown, and not assessed", Action.GRADE_MANUALLY)]
    referable_rows = [row for row in rows if row.get("referable")]
    if len(referable_rows) > 1:
        referable_rows.sort(key=get_image_sort_key)
    findings = _combine_findings(rows, gaps)
    uncleared_rows = (row for row in rows if row.get("referable") is not False)
    if findings["dme_risk"] == 0 and any(map(_has_peripheral_exudates, uncleared_rows)):
        findings["dme_risk"] = 1  # 0 would state that the eye has no hard exudate
    return {
        "eye": side,
        **findings,
        "referral_reason": referable_rows[0].get("evidence") if referable_rows else None,
        **_describe_images(rows),
        "images": "; ".join(row["image"] for row in rows),
    }


def _has_peripheral_exudates(row: Row) -> bool:
    return row.get("dme_risk") is None and bool(row.get(f"{HARD_EXUDATES}_count"))


def _build_patient_row(
    eyes: Mapping[str, Eye], gaps: Mapping[str, Sequence[Gap]], external_gaps: Sequence[Gap]
) -> Row:
    eye_gaps = [Gap(f"{side} eye: {gap.reason}", gap.action) for side in eyes for gap in gaps[side]]
    row = _combine_findings([eye.row for eye in eyes.values()], [*eye_gaps, *external_gaps])
    for column in _FINDING_COLUMNS:  # a negative finding in one eye says nothing of the other
        if any(eyes[side].row[column] is None for side in SIDES):
            row[column] = row[column] or None
    referral_reasons = [
        f"{side} eye: {reason}"
        for side, eye in eyes.items()
        if (reason := eye.row["referral_reason"])
    ]
    return {
        **row,
        "referral_reason": " ".join(referral_reasons) or None,
        **_describe_images([image for eye in eyes.values() for image in eye.images]),
        **{side: eyes[side].row["result"] for side in SIDES},
    }


def _combine_findings(rows: Sequence[Row], gaps: Sequence[Gap]) -> Row:
    findings: Row = dict.fromkeys(_FINDING_COLUMNS)
    for row in rows:  # a third of the time of `max` over a generator for each column
        for column, maximum in findings.items():
            if (value := row.get(column)) is not None and (maximum is None or value > maximum):
                findings[column] = value
    if gaps:  # positive findings stand, but nothing is ruled out
        findings = {column: value or None for column, value in findings.items()}
        if not findings["referable"]:
            findings["referable_probability"] = None
    if findings["referable"]:
        result = Result.REFER
        action = Action.REFER_URGENT if is_sight_threatening(findings) else Action.REFER
    elif gaps:
        result, action = Result.INCOMPLETE, min((gap.action for gap in gaps), key=lambda a: a.rank)
    else:
        result, action = Result.CLEAR, Action.ROUTINE
    reason = "; ".join(gap.reason for gap in gaps) or None
    return {"result": result, "action": action, "complete": not gaps, "reason": reason, **findings}


def _describe_images(rows: Sequence[Row]) -> Row:
    signers = [row.get("signed_by") for row in rows if not is_unread(row)]
    is_signed = signers and all(signers)
    return {
        "photographs": sum(row["status"] != ImageStatus.MISSING for row in rows),
        "eye_disagrees": any(
            row.get("eye_disagrees") or row.get("eye") not in (get_eye(row), None) for row in rows
        ),
        "signed_by": "; ".join(sorted(set(map(str, signers)))) if is_signed else None,
    }
