"""The effect on screening of marked signs, and of a referral for another disease."""

from collections.abc import Sequence
from dataclasses import replace

from funduscope.clinical.screening import MACULAR_EDEMA, OTHER_DISEASES
from funduscope.core.analysis import Analysis, Screening
from funduscope.core.findings import Findings
from funduscope.core.grading import SEVERE_GRADE
from funduscope.core.review import Review
from funduscope.core.verdict import Sign, SignMark

_IRMA_GAP = "intraretinal microvascular abnormalities"  # its name in `Screening.not_assessed`


def compute_min_grade(marks: Sequence[SignMark], findings: Findings) -> int:
    """Return the lowest ICDR grade that `marks` allow."""
    centre = findings.landmarks.fovea or findings.frame.field
    beaded_quadrants = {
        (mark.x > centre.x, mark.y > centre.y) for mark in marks if mark.sign is Sign.VENOUS_BEADING
    }
    beading_grade = SEVERE_GRADE if len(beaded_quadrants) >= 2 else 0  # ICDR's 4-2-1 rule
    return max([beading_grade, *(mark.sign.min_grade for mark in marks)])


def apply_referral_findings(analysis: Analysis, review: Review) -> Analysis:
    """Refer for the marks and the other disease in `review`, even if the image is ungradable."""
    signs = [sign for sign in Sign if any(mark.sign is sign for mark in review.marks)]
    has_other_disease = review.verdict.other_disease
    if not (signs or has_other_disease):
        return analysis
    screening = analysis.screening or Screening(
        referable_probability=None,
        referable=None,
        min_grade=None,
        dme_risk=None,
        evidence="The photograph is otherwise ungradable.",
        not_assessed=("lesions", MACULAR_EDEMA, OTHER_DISEASES),
    )
    sentences = [screening.evidence]
    assessed = {_IRMA_GAP if sign is Sign.IRMA else sign.label for sign in signs}
    if signs:
        sentences.insert(0, f"Marked on review: {', '.join(sign.label for sign in signs)}.")
    if has_other_disease:
        sentences.insert(0, "Referred on review for another disease.")
        assessed.add(OTHER_DISEASES)
    min_grade = screening.min_grade
    if (marked_grade := compute_min_grade(review.marks, analysis.findings)) > (min_grade or 0):
        min_grade = marked_grade
    screening = replace(
        screening,
        referable=True,
        referable_probability=1.0,
        min_grade=min_grade,
        grade=None if screening.grade is None else max(screening.grade, marked_grade),
        grade_probabilities=None,
        evidence=" ".join(sentences),
        not_assessed=tuple(gap for gap in screening.not_assessed if gap not in assessed),
    )
    return replace(analysis, screening=screening)
