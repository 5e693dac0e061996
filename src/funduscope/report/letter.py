"""Build the content of the letter for one patient's visit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from funduscope.clinical.aggregation import SIDES, Eye, Visit, is_unread
from funduscope.clinical.triage import Action, classify_image, get_image_sort_key
from funduscope.cohort import Cohort
from funduscope.core.analysis import Analysis
from funduscope.core.errors import InputError
from funduscope.core.review import Review, Verdict
from funduscope.core.summary import ImageStatus, Row
from funduscope.corrections import load_reviewed
from funduscope.longitudinal.visits import compare_eye, iter_eye_pairs
from funduscope.report import wording
from funduscope.report.documents import DocumentContent
from funduscope.report.illustrations import draw_illustrations

# A clinician faces the patient, so the right eye comes first.
_EYE_TITLES = {"right": "Right eye", "left": "Left eye", "unknown": "Side unknown"}
_DATE_COLUMNS = ("StudyDate", "AcquisitionDate", "ContentDate")  # present only with `--tag`
_OVERLAY_DIAMETER = 720  # pixels; about 350 dpi in the PDF
_URGENCY = {
    Action.REFER_URGENT: "Urgent. These signs may threaten sight: do not wait for a routine slot.",
    Action.REFER: "Not urgent. Refer to an ophthalmologist by the programme's usual route.",
    Action.RETAKE: "Screening is incomplete. Retinopathy is not ruled out until a gradable retake.",
    Action.SUPPLY_MISSING: "Screening is incomplete. Retinopathy is not ruled out.",
    Action.GRADE_MANUALLY: "Screening is incomplete. A grader must read these photographs.",
    Action.ROUTINE: "None. No referable diabetic retinopathy was found; screen again as usual.",
}

type _LabelledText = tuple[str, str]


@dataclass
class _EyeSection:
    """The template variables of one eye. The images are added to the letter's."""

    title: str
    verdict: str
    tone: str
    figures: list[_LabelledText] = field(default_factory=list)  # file name and caption
    close_ups: list[dict[str, str]] = field(default_factory=list)
    facts: list[_LabelledText] = field(default_factory=list)  # beside the figures
    remarks: list[_LabelledText] = field(default_factory=list)  # below them, of any length


def build_letter(cohort: Cohort, history: Sequence[Visit]) -> DocumentContent:
    """Return the letter for the last of one patient's chronological visits, `history`.

    The verdicts are those of patients.csv and eyes.csv.

    Raises `InputError` if a result is unreadable or differs from its row in the cohort.
    """
    visit, changes = history[-1], _describe_changes(cohort, history)
    eyes = {side: visit.eyes[side] for side in _EYE_TITLES if side in visit.eyes}
    images: dict[str, bytes] = {}
    sections, shown_analyses = [], []
    for side, eye in eyes.items():
        section = _EyeSection(_EYE_TITLES[side], *_get_eye_verdict(eye.row))
        shown_row = _select_shown_row(eye)
        if shown_row:
            analysis, review = _load_result(cohort, shown_row)
            shown_analyses.append(analysis)
            images |= _add_shown_image(section, eye, shown_row, analysis, review)
        if eye.row["reason"]:
            section.facts.append(("Incomplete because", _describe_gaps(visit, eye.row)))
        if side in changes:
            section.facts.append(changes[side])
        section.remarks += _describe_images(cohort, eye, shown_row)
        sections.append(section)

    action, rows = Action(visit.row["action"]), [row for eye in eyes.values() for row in eye.images]
    summary = {
        "Urgency": _URGENCY[action],
        **{
            _EYE_TITLES[side]: wording.describe_diagnosis(eye.row)
            for side, eye in eyes.items()
            if eye.row["referable"]
        },
        "Still open": _describe_gaps(visit, visit.row),
    }
    variables: dict[str, Any] = {
        "title": f"Patient {visit.patient}",
        "subtitle": " · ".join([*_describe_visit(visit, rows), _describe_signatures(visit, rows)]),
        "action": action.label,
        "tone": action.tone,
        "summary": [(label, text) for label, text in summary.items() if text],
        "eyes": list(map(vars, sections)),
        "legend": wording.build_legend(shown_analyses, has_vessels=False),
        "not_assessed": _describe_not_assessed(eyes),
        "models": " ".join(dict.fromkeys(map(wording.describe_models, shown_analyses))),
    }
    return DocumentContent("letter", variables, images)


def _describe_gaps(visit: Visit, row: Row) -> str:
    """Return `reason` without the names of unassigned files, which may be another patient's."""
    reason = row["reason"] or ""
    for gap in visit.external_gaps:
        reason = reason.replace(gap.reason, "a referable or unread photograph has no patient yet")
    return reason


def _get_eye_verdict(eye_row: Row) -> tuple[str, str]:
    if eye_row["referable"] is None:
        return "Incomplete", "unknown"
    category = classify_image(eye_row | {"status": ImageStatus.OK})
    return category.label, category.tone


def _select_shown_row(eye: Eye) -> Row | None:
    """Select the image that best supports the eye's verdict: the worst of the gradable ones."""

    def get_priority(row: Row) -> tuple[float, ...]:
        _, *severity = get_image_sort_key(row)
        is_ungradable, is_partial = row["status"] != ImageStatus.OK, row["referable"] is None
        return not row["referable"], is_ungradable, *severity[:-1], is_partial, severity[-1]

    return min(filter(_has_result, eye.images), key=get_priority, default=None)


def _has_result(row: Row) -> bool:
    return not is_unread(row)


def _load_result(cohort: Cohort, row: Row) -> tuple[Analysis, Review | None]:
    analysis, review = load_reviewed(cohort.get_result_directory(row["image"]))
    for column in ("referable", "min_grade", "dme_risk"):
        if (value := getattr(analysis.screening, column, None)) != row[column]:
            raise InputError(
                f"{row['image']}: `{column}` is {value} in its result but {row[column]} in the "
                "cohort's tables. Run `funduscope analyze` again to update them."
            )
    return analysis, review


def _add_shown_image(
    section: _EyeSection, eye: Eye, row: Row, analysis: Analysis, review: Review | None
) -> dict[str, bytes]:
    """Add the figures and facts of the image `row` to `section`, and return the encoded images."""
    verdict = review.verdict if review else Verdict()
    # Vessel centre lines would hide the lesions at this size.
    without_vessels = replace(analysis, findings=replace(analysis.findings, vessel_tree=None))
    illustrations = draw_illustrations(without_vessels, review, diameter=_OVERLAY_DIAMETER)
    prefix = f"{eye.row['eye']}-"
    if illustrations.unmarked is not None:
        section.figures.append((f"{prefix}unmarked.jpg", wording.shorten(row["image"])))
    section.figures.append((f"{prefix}overlay.jpg", "With findings"))
    section.close_ups = wording.build_close_up_captions(illustrations, prefix)
    section.facts += wording.build_grade_rows(eye.row, verdict)
    section.facts.append(("In this photograph", wording.describe_evidence(analysis)))
    if illustrations.warning:
        section.facts.append(("Outlines", illustrations.warning))
    return illustrations.encode(prefix)


def _describe_images(cohort: Cohort, eye: Eye, shown_row: Row | None) -> list[_LabelledText]:
    """Return the result of each image that is not shown, and every reviewer's note."""
    remarks, notes = [], []
    for row in filter(_has_result, eye.images):
        if row is not shown_row:
            detail = wording.capitalize(row["evidence"] or f"{row['reason']}.")
            remarks.append((row["image"], f"{classify_image(row).label}. {detail}"))
        if row["reviewed"] and (review := _load_result(cohort, row)[1]) and review.note:
            notes.append(("Reviewer's note", review.note))
    return remarks + list(dict.fromkeys(notes))


def _describe_visit(visit: Visit, rows: list[Row]) -> list[str]:
    parts = [] if visit.visit is None else [f"Visit {visit.visit}"]
    dates = {next(filter(None, map(row.get, _DATE_COLUMNS)), None) for row in rows} - {None}
    if dates:
        parts.append(f"Photographed {', '.join(sorted(map(_format_date, dates)))}")
    return parts


def _format_date(dicom_date: object) -> str:
    try:
        return date.fromisoformat(str(dicom_date)).isoformat()
    except ValueError:
        return str(dicom_date)


def _describe_signatures(visit: Visit, rows: list[Row]) -> str:
    rows = list(filter(_has_result, rows))
    signed_count = sum(row["review_finished"] for row in rows)
    if visit.row["signed_by"]:
        signing_date = max(row["signed_at"] for row in rows)[:10]
        return f"Reviewed and signed by {visit.row['signed_by']} on {signing_date}"
    if rows and signed_count == len(rows):  # rows of format 1 lack the signer
        return "Reviewed and signed"
    if any(row["reviewed"] for row in rows):
        return f"Review unfinished: {signed_count} of {len(rows)} photographs signed"
    return wording.describe_review(None)


def _describe_not_assessed(eyes: Mapping[str, Eye]) -> str:
    """List what no image of an eye assessed, with the side unless it holds for every eye."""
    omissions = {}
    for side, eye in eyes.items():
        rows = [row for row in eye.images if row["status"] == ImageStatus.OK]
        if lists := [row["not_assessed"].split("; ") for row in rows]:
            omissions[side] = [item for item in lists[0] if all(item in other for other in lists)]
    labels = []
    for item in dict.fromkeys(item for items in omissions.values() for item in items):
        sides = [_EYE_TITLES[side].lower() for side in omissions if item in omissions[side]]
        labels.append(item if len(sides) == len(omissions) else f"{item} ({', '.join(sides)})")
    if omissions:
        labels += [f"the {side} eye" for side in SIDES if side not in omissions]
    return ", ".join(labels) or "everything"


def _describe_changes(cohort: Cohort, history: Sequence[Visit]) -> dict[str, _LabelledText]:
    """Return, by side, the change up to the last visit of `history`, as in changes.csv."""
    changes = {}
    for before, after in iter_eye_pairs(history):
        if after.row["visit"] == history[-1].visit:
            change = compare_eye(cohort, before, after)
            # An error's text holds file paths, which do not belong in a letter.
            text = (
                "Not compared: a photograph is unavailable."
                if change.has_error
                else change.describe()
            )
            changes[after.row["eye"]] = f"Since visit {before.row['visit']}", text
    return changes
