"""Override a screening result with a reviewer's grades."""

from dataclasses import replace

from funduscope.clinical.screening import MACULAR_EDEMA, OTHER_DISEASES, is_macula_visible
from funduscope.core.analysis import Analysis, Screening
from funduscope.core.grading import REFERABLE_GRADE, is_referable
from funduscope.core.verdict import Verdict


def apply_verdict(analysis: Analysis, verdict: Verdict, are_exudates_assessed: bool) -> Analysis:
    """Replace the screening result's grades with those of `verdict`, and update derived values.

    Args:
        analysis: The result computed from the corrected lesions.
        verdict: The reviewer's grades.
        are_exudates_assessed: False if the image quality is too low to rule out hard exudates.
    """
    screening, grade, dme_risk = analysis.screening, verdict.grade, verdict.dme_risk
    if screening is None:
        return analysis
    if grade is None:
        if dme_risk is None:
            return analysis
        return replace(analysis, screening=_override_dme_risk(screening, verdict))

    is_beyond_mild = grade >= REFERABLE_GRADE
    if dme_risk is None and not is_beyond_mild:  # grades 0 and 1 exclude hard exudates
        dme_risk = 0 if is_macula_visible(analysis.findings) else None
    elif dme_risk is None and (screening.dme_risk or are_exudates_assessed):
        dme_risk = screening.dme_risk
    is_referred = bool(is_referable(grade, dme_risk))
    gaps = (MACULAR_EDEMA, OTHER_DISEASES) if dme_risk is None else (OTHER_DISEASES,)
    evidence = _describe_verdict(verdict, screening)
    return replace(
        analysis,
        has_red_lesions=(analysis.has_red_lesions or None) if is_beyond_mild else bool(grade),
        screening=Screening(
            float(is_referred), is_referred, grade, dme_risk, evidence, gaps, grade
        ),
    )


def _override_dme_risk(screening: Screening, verdict: Verdict) -> Screening:
    screening = replace(
        screening,
        dme_risk=verdict.dme_risk,
        evidence=_describe_verdict(verdict, screening),
        not_assessed=tuple(gap for gap in screening.not_assessed if gap != MACULAR_EDEMA),
    )
    if not verdict.dme_risk:
        return screening
    # Any risk above 0 confirms a hard exudate, which sets a lower bound on the grade.
    min_grade = max(REFERABLE_GRADE, screening.min_grade or 0)
    return replace(
        screening,
        min_grade=min_grade,
        grade=None if screening.grade is None else max(screening.grade, min_grade),
        referable=is_referable(min_grade, verdict.dme_risk),
        referable_probability=1.0,
    )


def _describe_verdict(verdict: Verdict, screening: Screening) -> str:
    grades = {"grade": verdict.grade, "edema risk": verdict.dme_risk}
    summary = " and ".join(f"{name} {value}" for name, value in grades.items() if value is not None)
    return f"{summary.capitalize()} given on review. From the lesions: {screening.evidence}"
