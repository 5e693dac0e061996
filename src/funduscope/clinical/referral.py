"""The probability of referable disease, and the signs that refer whatever that probability is."""

import math
from collections.abc import Iterable

from funduscope.clinical.evidence import (
    KINDS_BEYOND_MILD,
    Evidence,
    compute_weighted_count,
    estimate_disc_diameter,
)
from funduscope.core import layers
from funduscope.core.activation import apply_sigmoid
from funduscope.core.analysis import Calibration
from funduscope.core.findings import Findings
from funduscope.core.image_scores import IMAGE_OUTPUTS, REFERABLE

_MIN_COUNT_BEYOND_MILD = 0.5  # weighted; with less, microaneurysms are the only lesions
_SUFFICIENT_SOFT_EXUDATE_COUNT = 1.5  # weighted
_LARGE_LESION_DIAMETER = 1 / 3  # of the circle with the lesion's area, in disc diameters
_LARGE_LESION_MIN_WEIGHT = 0.9


def compute_features(evidence: Evidence, names: Iterable[str]) -> list[float]:
    """Return the logistic model's inputs: an image logit as it is, a count as `log1p`.

    Microaneurysms strengthen other signs, but alone they are mild disease at any count. Beside an
    image head one of them counts, because a small hemorrhage is often taken for one.
    """
    values = dict(evidence)
    if sum(evidence[kind] for kind in KINDS_BEYOND_MILD) < _MIN_COUNT_BEYOND_MILD:
        max_count = 1.0 if REFERABLE in evidence else 0.0
        values[layers.MICROANEURYSMS] = min(evidence[layers.MICROANEURYSMS], max_count)
    return [
        values.get(name, 0.0) if name in IMAGE_OUTPUTS else math.log1p(values[name])
        for name in names
    ]


def compute_referable_probability(evidence: Evidence, calibration: Calibration) -> float:
    """Return the calibrated probability of referable disease."""
    features = compute_features(evidence, calibration.weights)
    logit = calibration.intercept + math.sumprod(calibration.weights.values(), features)
    return float(apply_sigmoid(logit))


def list_image_signs(evidence: Evidence, calibration: Calibration) -> list[str]:
    """Return the image outputs, such as laser scars, that reach their threshold for referral."""
    return [
        name
        for name, threshold in calibration.sign_thresholds.items()
        if name in evidence and apply_sigmoid(evidence[name]) >= threshold
    ]


def has_sufficient_lesions(
    findings: Findings, evidence: Evidence, calibration: Calibration
) -> bool:
    """Check the lesions that refer by themselves, but are too rare alone for a fit to learn."""
    sufficient_counts = {layers.SOFT_EXUDATES: _SUFFICIENT_SOFT_EXUDATE_COUNT}
    sufficient_counts |= calibration.sure_counts
    if any(evidence[kind] >= count for kind, count in sufficient_counts.items()):
        return True
    min_area = math.pi * (_LARGE_LESION_DIAMETER * estimate_disc_diameter(findings) / 2) ** 2
    return any(
        compute_weighted_count([lesion], calibration.confidence_range) >= _LARGE_LESION_MIN_WEIGHT
        for lesion in findings.lesions
        if lesion.kind in KINDS_BEYOND_MILD and lesion.area_px >= min_area
    )
