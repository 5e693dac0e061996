"""Blind reads: recording them, detecting disagreement, and deriving reference labels."""

from dataclasses import replace

from funduscope.core.analysis import Analysis
from funduscope.core.errors import InputError
from funduscope.core.review import Edit, Review, ReviewChanges
from funduscope.core.verdict import Verdict
from funduscope.corrections.signs import compute_min_grade

_URGENCY_BY_REFERABLE = {False: 0, None: 1, True: 2}


def record_blind_read(review: Review, analysis: Analysis, verdict: Verdict) -> Edit:
    """Record `verdict`, given without seeing `review` or the reviewed `analysis`.

    The first opinion becomes the review's verdict. A later one that agrees changes nothing, so a
    signature stays. One that disagrees requests arbitration; until then the more urgent applies.
    """
    if not verdict.is_complete:
        raise InputError("A blind read needs a grade, or must say that none can be given.")
    standing, changes = review.verdict, ReviewChanges()
    min_grade = compute_min_grade(review.marks, analysis.findings)
    contradicts_marks = verdict.grade is not None and verdict.grade < min_grade
    referable = analysis.screening.referable if analysis.screening else None
    if standing.is_complete:
        disagrees = _are_conflicting(standing, verdict)
    elif review.finished or review.marks or standing.referable:
        # Without a grade, the standing opinion is the outcome that was signed or marked.
        disagrees = referable != verdict.referable or contradicts_marks
    else:
        disagrees = False
        changes["verdict"] = verdict
    if disagrees:
        changes["needs_arbitration"] = True
        if not contradicts_marks:
            changes["verdict"] = _select_more_urgent(standing, referable, verdict)
    return replace(log_blind_read(verdict), review_changes=changes)


def log_blind_read(verdict: Verdict) -> Edit:
    """Record `verdict` without comparing it with the review, or changing that."""
    return Edit(f"Blind read: {verdict.describe()}", blind_verdict=verdict)


def get_reference_verdict(review: Review) -> Verdict | None:
    """Return the first blind read or, after a disagreement, the signed arbitration, if any."""
    if not any(read.disagreed for read in review.blind_reads):
        return review.blind_reads[0].verdict if review.blind_reads else None
    return review.verdict if review.finished and review.verdict.is_complete else None


def _are_conflicting(first: Verdict, second: Verdict) -> bool:
    """An edema risk that one side omitted conflicts only with a risk above 0."""
    return any(
        getattr(first, name) != getattr(second, name)
        for name in ("grade", "ungradable", "other_disease")
    ) or (first.dme_risk or 0) != (second.dme_risk or 0)


def _select_more_urgent(standing: Verdict, referable: bool | None, new: Verdict) -> Verdict:
    """`referable` is the outcome under `standing`, which may have no grade."""
    other_disease = standing.other_disease or new.other_disease
    if standing.grade is not None and new.grade is not None:
        risks = [risk for risk in (standing.dme_risk, new.dme_risk) if risk is not None]
        grade = max(standing.grade, new.grade)
        return Verdict(grade, max(risks, default=None), other_disease=other_disease)
    is_new_more_urgent = _URGENCY_BY_REFERABLE[new.referable] > _URGENCY_BY_REFERABLE[referable]
    return replace(new if is_new_more_urgent else standing, other_disease=other_disease)
