"""Build an `Edit` for each grading action. A function returns `None` if nothing would change."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from funduscope.core.errors import InputError
from funduscope.core.findings import Findings
from funduscope.core.region_operations import require_inside_field
from funduscope.core.review import Edit, Review, ReviewChanges
from funduscope.core.verdict import SignMark, UngradableReason, Verdict
from funduscope.corrections.signs import compute_min_grade


def set_grade(review: Review, findings: Findings, grade: int) -> Edit | None:
    """Set the grade, and withdraw an edema risk that contradicts it."""
    if grade < (min_grade := compute_min_grade(review.marks, findings)):
        raise InputError(
            f"The marked signs mean grade {min_grade} or more, got {grade}. Remove the marks first."
        )
    old = review.verdict
    risk = None if grade in (0, 1) and old.dme_risk else old.dme_risk
    verdict = Verdict(grade, risk, other_disease=old.other_disease)
    return _arbitrate(review, f"Grade {grade}", verdict)


def set_dme_risk(review: Review, risk: int) -> Edit | None:
    """Set the edema risk. Only a risk above 0 withdraws "ungradable"."""
    old = review.verdict
    verdict = Verdict(old.grade, risk, old.ungradable and not risk, None, old.other_disease)
    return _change_verdict(review, f"Edema risk {risk}", verdict)


def withdraw_grades(review: Review) -> Edit | None:
    verdict = replace(review.verdict, grade=None, dme_risk=None)
    return _change_verdict(review, "Withdraw grades", verdict)


def set_other_disease(review: Review, is_present: bool) -> Edit | None:
    description = f"{'Refer' if is_present else 'Withdraw referral'} for another disease"
    return _change_verdict(review, description, replace(review.verdict, other_disease=is_present))


def mark_ungradable(review: Review, reason: UngradableReason | None = None) -> Edit | None:
    verdict = Verdict(None, None, True, reason, review.verdict.other_disease)
    return _arbitrate(review, f"Ungradable: {reason.label}" if reason else "Ungradable", verdict)


def withdraw_ungradable(review: Review, findings: Findings, edits: Sequence[Edit]) -> Edit | None:
    """Restore the grades that `edits` had set before the image was marked as ungradable."""
    verdicts = (edit.review_changes.get("verdict") for edit in reversed(edits))
    previous = next((item for item in verdicts if item and not item.ungradable), Verdict())
    verdict = replace(previous, other_disease=review.verdict.other_disease)
    verdict = _drop_contradicted_grade(verdict, review.marks, findings)
    return _change_verdict(review, "Withdraw ungradable", verdict)


def toggle_mark(review: Review, findings: Findings, mark: SignMark) -> Edit:
    """Add or remove `mark`. A grade that is too low for a new mark is withdrawn."""
    if mark in review.marks:
        marks = tuple(other for other in review.marks if other != mark)
        return Edit(f"Remove mark of {mark.sign.label}", review_changes={"marks": marks})
    require_inside_field(findings.frame, mark.x, mark.y)
    changes = ReviewChanges(marks=(*review.marks, mark))
    description = f"Mark {mark.sign.label}"
    verdict = _drop_contradicted_grade(review.verdict, changes["marks"], findings)
    if verdict != review.verdict:
        changes["verdict"] = verdict
        description += f", withdraw grade {review.verdict.grade}"
    return Edit(description, review_changes=changes)


def sign_review(review: Review, models: Mapping[str, str]) -> Edit | None:
    """Sign the current state, which the models with the hashes `models` produced."""
    if review.needs_arbitration:
        raise InputError("The graders disagree. Give the final grade, and then sign.")
    if review.finished:
        return None
    return Edit("Sign", review_changes={"finished": True, "models": dict(models)})


def _change_verdict(review: Review, description: str, verdict: Verdict) -> Edit | None:
    if verdict == review.verdict:
        return None
    return Edit(description, review_changes={"verdict": verdict})


def _arbitrate(review: Review, description: str, verdict: Verdict) -> Edit | None:
    """Like `_change_verdict`, but settles a disagreement, even by repeating the verdict."""
    if not review.needs_arbitration:
        return _change_verdict(review, description, verdict)
    changes = ReviewChanges(verdict=verdict, needs_arbitration=False)
    return Edit(f"Arbitrate: {description.lower()}", review_changes=changes)


def _drop_contradicted_grade(
    verdict: Verdict, marks: Sequence[SignMark], findings: Findings
) -> Verdict:
    if verdict.grade is not None and verdict.grade < compute_min_grade(marks, findings):
        return replace(verdict, grade=None)
    return verdict
