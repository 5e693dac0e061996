"""Derive the screening result from the findings.

A logistic model over the weighted lesion counts and, if the model has one, the image head's score
gives the probability of referable disease. Some signs refer whatever that probability is.
"""

import math
from dataclasses import replace

from funduscope.clinical import evidence_text, icdr_grade, referral
from funduscope.clinical.evidence import (
    CENTRAL_EXUDATES,
    KINDS_BEYOND_MILD,
    RED_SCORE,
    Evidence,
    compute_evidence,
    select_central_exudates,
)
from funduscope.core import layers
from funduscope.core.analysis import Calibration, Screening
from funduscope.core.findings import Findings
from funduscope.core.grading import CENTRAL_DME_RISK, REFERABLE_GRADE, SEVERE_GRADE, is_referable
from funduscope.core.image_scores import ANY_RETINOPATHY

MACULAR_EDEMA = "macular edema"
OTHER_DISEASES = "other eye diseases"

_NEVER_ASSESSED = (
    "venous beading",
    "intraretinal microvascular abnormalities",
    "new vessels",
    OTHER_DISEASES,
)
_CONFIRMED_PROBABILITY = 0.999
_MACULA_RADIUS = 0.75  # in disc diameters; must be in view to assess macular edema


def screen_findings(
    findings: Findings, calibration: Calibration | None, is_macula_obscured: bool = False
) -> tuple[bool | None, Screening]:
    """Return whether the image has red lesions, and its screening result."""
    has_macula = is_macula_visible(findings) and not is_macula_obscured
    gaps = _list_assessment_gaps(findings, has_macula)
    if calibration is None:
        description = (
            f"{evidence_text.describe_lesions(findings)} This model has no calibration for "
            "screening: run `funduscope calibrate`."
        )
        not_assessed = ("referral", *gaps, *_NEVER_ASSESSED)
        screening = Screening(None, None, None, None, description, not_assessed)
        return _decide_red_lesions(findings, None), screening

    evidence = compute_evidence(findings, calibration.confidence_range)
    dme_risk = _grade_dme_risk(findings, evidence, calibration, has_macula)
    probability, is_referred, image_signs = _decide_referral(
        findings, evidence, calibration, dme_risk
    )
    has_red_lesions = _decide_red_lesions(
        findings, evidence[RED_SCORE] >= calibration.red_threshold
    )
    if evidence[layers.RED_LESIONS] > 0 and (is_referred or evidence.get(ANY_RETINOPATHY, -1) >= 0):
        has_red_lesions = True
    min_grade = _compute_min_grade(findings, calibration, is_referred, bool(has_red_lesions))
    grade = None
    if probabilities := icdr_grade.compute_grade_probabilities(evidence, probability):
        grade = max(icdr_grade.estimate_grade(evidence, is_referred, image_signs), min_grade)
    description = (
        evidence_text.explain_referral(findings, image_signs)
        if is_referred
        else evidence_text.explain_non_referral(findings, has_red_lesions)
    )
    # Central exudates decide the edema risk even where part of the macula is hidden.
    open_gaps = (gap for gap in gaps if gap != MACULAR_EDEMA or dme_risk != CENTRAL_DME_RISK)
    not_assessed = (*open_gaps, *_NEVER_ASSESSED)
    screening = Screening(
        probability,
        is_referred,
        min_grade,
        dme_risk,
        description,
        not_assessed,
        grade,
        probabilities,
    )
    return has_red_lesions, _keep_positive_findings(screening) if gaps else screening


def _decide_referral(
    findings: Findings, evidence: Evidence, calibration: Calibration, dme_risk: int | None
) -> tuple[float, bool, list[str]]:
    """Return the probability of referable disease, the decision, and the image signs to name."""
    probability = round(referral.compute_referable_probability(evidence, calibration), 6)
    is_confirmed = any(
        lesion.confirmed and lesion.kind in KINDS_BEYOND_MILD for lesion in findings.lesions
    )
    if is_confirmed:
        probability = max(probability, _CONFIRMED_PROBABILITY)
    image_signs = referral.list_image_signs(evidence, calibration)
    if (
        probability >= calibration.referable_threshold
        or is_confirmed
        or is_referable(None, dme_risk)
        or referral.has_sufficient_lesions(findings, evidence, calibration)
    ):
        # The signs' thresholds are low, so one that decides nothing is named only if probable.
        return probability, True, [name for name in image_signs if evidence[name] >= 0]
    return probability, bool(image_signs), image_signs


def _compute_min_grade(
    findings: Findings, calibration: Calibration, is_referred: bool, has_red_lesions: bool
) -> int:
    """The bound rests on listed lesions: a referral by the image head alone does not raise it."""
    is_by_lesions = findings.image_scores is None or any(
        lesion.kind in KINDS_BEYOND_MILD for lesion in findings.lesions
    )
    if not (is_referred and is_by_lesions):
        return int(has_red_lesions)
    return SEVERE_GRADE if icdr_grade.meets_severe_rule(findings, calibration) else REFERABLE_GRADE


def _keep_positive_findings(screening: Screening) -> Screening:
    """A partial assessment can show disease, but cannot rule it out."""
    return replace(
        screening,
        referable=screening.referable or None,
        min_grade=screening.min_grade or None,
        dme_risk=screening.dme_risk or None,
        grade=screening.grade or None,
    )


def is_macula_visible(findings: Findings) -> bool:
    """Return whether the fovea and the retina within `_MACULA_RADIUS` of it are in view."""
    disc, fovea, frame = findings.landmarks.disc, findings.landmarks.fovea, findings.frame
    if disc is None or fovea is None:
        return False
    radius = _MACULA_RADIUS * disc.diameter_px
    for step in range(8):
        angle = step * math.pi / 4
        point = fovea.x + radius * math.cos(angle), fovea.y + radius * math.sin(angle)
        if not frame.contains_point(*point):
            return False
    return True


def _list_assessment_gaps(findings: Findings, has_macula: bool) -> tuple[str, ...]:
    assessed_kinds = layers.add_components(findings.kinds)
    gaps = [
        layers.REGISTRY[kind].label for kind in layers.LESION_KINDS if kind not in assessed_kinds
    ]
    if layers.HARD_EXUDATES not in assessed_kinds or not has_macula:
        gaps.append(MACULAR_EDEMA)
    return tuple(gaps)


def _decide_red_lesions(findings: Findings, calibrated_decision: bool | None) -> bool | None:
    """The method's own decision takes precedence, then the calibrated one, then any detection."""
    red_lesions = findings.get_lesions(layers.RED_LESIONS)
    decisions = (findings.has_red_lesions, calibrated_decision, True)
    decision = next(decision for decision in decisions if decision is not None)
    if red_lesions and (decision or any(lesion.confirmed for lesion in red_lesions)):
        return True
    return False if layers.RED_LESIONS in findings.lesion_layers else None


def _grade_dme_risk(
    findings: Findings, evidence: Evidence, calibration: Calibration, has_macula: bool
) -> int | None:
    """Risk 2 needs only the fovea in view; risks 0 and 1 need the whole macula."""
    if layers.HARD_EXUDATES not in findings.kinds:
        return None
    if evidence[CENTRAL_EXUDATES] >= calibration.central_exudate_threshold or any(
        lesion.confirmed for lesion in select_central_exudates(findings)
    ):
        return CENTRAL_DME_RISK
    if not has_macula:
        return None
    is_confirmed = any(lesion.confirmed for lesion in findings.get_lesions(layers.HARD_EXUDATES))
    return int(is_confirmed or evidence[layers.HARD_EXUDATES] >= calibration.exudate_threshold)
