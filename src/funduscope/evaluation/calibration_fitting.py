"""Fit a screening `Calibration` to findings and their labels. No file or model is read here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from funduscope.clinical.evidence import CENTRAL_EXUDATES, RED_SCORE, Evidence, compute_evidence
from funduscope.clinical.referral import compute_features, compute_referable_probability
from funduscope.core import layers
from funduscope.core.activation import apply_sigmoid
from funduscope.core.analysis import Calibration
from funduscope.core.findings import Findings
from funduscope.core.image_scores import LASER_SCARS, PROLIFERATIVE, REFERABLE
from funduscope.datasets.samples import Sample

DEFAULT_SENSITIVITY = 0.96

# Candidate logit ranges over which a lesion's weight in a count rises from 0 to 1.
_CONFIDENCE_RANGES = ((0.0, 1.0), (0.0, 2.0), (0.0, 4.0), (1.0, 3.0), (1.0, 5.0), (2.0, 6.0))
_L2_PENALTY = 0.3
_MIN_WEIGHT = 0.1
# An image head is strongest on the cameras that it learnt from, and a plain fit would rely on it
# alone. Lesion counts carry over better, so this fraction of a counts-only model is mixed in.
_COUNT_MODEL_FRACTION = 1 / 2
_NOISE_COUNT = 0.75  # a weighted count up to this value neither refers an eye nor raises its grade
_MIN_CLASS_SIZE = 3  # for fitting a count threshold
_PARTIAL_METHOD_MIN_SPECIFICITY = 0.85
# Weighted counts that refer by themselves. Graded data sets have too few eyes with a single lesion
# kind for the regression to learn this.
_SUFFICIENT_COUNTS = {layers.HEMORRHAGES: 2.5, layers.HARD_EXUDATES: 8.0}
# Probabilities at which an image output refers by itself.
_SIGN_THRESHOLDS = {PROLIFERATIVE: 0.3, LASER_SCARS: 0.12}


@dataclass(frozen=True)
class CalibrationCase:
    """The findings of one image and its ground-truth labels. `sample.referable` is not `None`."""

    findings: Findings
    sample: Sample


def fit_calibration(
    cases: Sequence[CalibrationCase], sensitivity: float = DEFAULT_SENSITIVITY
) -> Calibration:
    """Fit the logistic referral model and the count thresholds.

    Args:
        cases: Gradable images of one method, both referable and non-referable.
        sensitivity: Target image-level sensitivity of `referable_threshold`, in (0, 1].
    """
    kinds, image_scores = cases[0].findings.kinds, cases[0].findings.image_scores
    image_outputs = image_scores.logits.keys() if image_scores else set()
    feature_names = (*kinds, *(image_outputs & {REFERABLE}))
    samples = [case.sample for case in cases]
    is_referable = np.array([bool(sample.referable) for sample in samples])
    fits = []
    for confidence_range in _CONFIDENCE_RANGES:
        evidence = [compute_evidence(case.findings, confidence_range) for case in cases]
        loss, coefficients = _fit_logistic_regression(evidence, is_referable, feature_names)
        fits.append((loss, coefficients, confidence_range, evidence))
    _, coefficients, confidence_range, evidence = min(fits, key=lambda fit: fit[0])
    if REFERABLE in feature_names:
        _, count_coefficients = _fit_logistic_regression(evidence, is_referable, kinds)
        coefficients += _COUNT_MODEL_FRACTION * (np.append(count_coefficients, 0) - coefficients)

    def fit_threshold(name: str, labels: list[bool | None]) -> float | None:
        return _fit_count_threshold([counts[name] for counts in evidence], labels)

    central_exudate_labels = [
        sample.dme_risk == 2 if sample.referable and sample.dme_risk is not None else None
        for sample in samples
    ]
    peripheral_exudate_labels = [
        sample.dme_risk == 1 if is_central is False else None
        for sample, is_central in zip(samples, central_exudate_labels, strict=True)
    ]
    # Verified exudates are reliable, and edema risk 0 beside a list of them would contradict it.
    exudate_threshold = (
        _NOISE_COUNT + 0.05
        if image_scores
        else fit_threshold(layers.HARD_EXUDATES, peripheral_exudate_labels)
    )
    has_all_kinds = _has_all_lesion_kinds(kinds)
    calibration = Calibration(
        confidence_range,
        dict(zip(feature_names, coefficients[1:].round(4).tolist(), strict=True)),
        round(float(coefficients[0]), 4),
        referable_threshold=0.5,
        sure_counts=_SUFFICIENT_COUNTS if has_all_kinds else {},
        red_threshold=fit_threshold(RED_SCORE, [s.has_dr for s in samples]) or 1.0,
        exudate_threshold=exudate_threshold or 1.0,
        central_exudate_threshold=fit_threshold(CENTRAL_EXUDATES, central_exudate_labels) or 1.0,
        sign_thresholds={
            name: value for name, value in _SIGN_THRESHOLDS.items() if name in image_outputs
        },
    )
    threshold = _fit_referable_threshold(evidence, is_referable, calibration, sensitivity)
    return replace(calibration, referable_threshold=threshold)


def _has_all_lesion_kinds(kinds: Iterable[str]) -> bool:
    return set(layers.LESION_KINDS) <= set(kinds)


def _fit_logistic_regression(
    evidence: Sequence[Evidence], is_referable: np.ndarray, feature_names: tuple[str, ...]
) -> tuple[float, np.ndarray]:
    """Return the loss and `[intercept, *weights]`. No weight is below `_MIN_WEIGHT`."""
    features = np.array([compute_features(row, feature_names) for row in evidence])
    # Augmentation: most referable eyes in public data sets have exudates, but many in a clinic do
    # not. Each referable eye with hemorrhages is duplicated with its exudate features set to 0,
    # and both copies get half the sample weight.
    is_duplicated = is_referable & np.array([row[layers.HEMORRHAGES] >= 1 for row in evidence])
    is_retained = [
        name not in (layers.HARD_EXUDATES, layers.SOFT_EXUDATES) for name in feature_names
    ]
    features = np.vstack([features, features[is_duplicated] * is_retained])
    design_matrix = np.column_stack([np.ones(len(features)), features])
    targets = np.concatenate([is_referable, is_referable[is_duplicated]])
    sample_weights = np.r_[np.where(is_duplicated, 0.5, 1), np.full(is_duplicated.sum(), 0.5)]

    def compute_loss(coefficients: np.ndarray) -> float:
        logits = design_matrix @ coefficients
        cross_entropy = np.logaddexp(0, logits) - targets * logits
        return sample_weights @ cross_entropy + _L2_PENALTY * (coefficients[1:] ** 2).sum()

    bounds = [(None, None)] + [(_MIN_WEIGHT, None)] * len(feature_names)
    solution = minimize(compute_loss, np.ones(design_matrix.shape[1]), bounds=bounds)
    return solution.fun, solution.x


def _fit_referable_threshold(
    evidence: Sequence[Evidence],
    is_referable: np.ndarray,
    calibration: Calibration,
    sensitivity: float,
) -> float:
    scores = np.array([compute_referable_probability(counts, calibration) for counts in evidence])
    # Midpoint between the highest permitted false negative and the lowest required true positive.
    positive_scores = np.append(0, np.sort(scores[is_referable]))
    max_false_negatives = int((1 - sensitivity) * is_referable.sum())
    midpoint = positive_scores[max_false_negatives : max_false_negatives + 2].mean()
    threshold = min(float(midpoint), 0.5)
    if not _has_all_lesion_kinds(calibration.weights):
        # A method that omits lesion kinds never clears an eye: its only errors are false positives.
        min_threshold = np.quantile(scores[~is_referable], _PARTIAL_METHOD_MIN_SPECIFICITY)
        threshold = max(threshold, float(min_threshold))
    if REFERABLE not in calibration.weights:
        max_weight = max(calibration.weights.values())
        noise_logit = calibration.intercept + max_weight * np.log1p(_NOISE_COUNT)
        threshold = max(threshold, float(apply_sigmoid(noise_logit)) + 1e-4)
    return max(round(threshold, 4), 1e-4)


def _fit_count_threshold(counts: list[float], labels: list[bool | None]) -> float | None:
    """Return the threshold with the fewest errors; `None` if a class is below `_MIN_CLASS_SIZE`."""
    positive_counts, negative_counts = (
        np.sort([count for count, label in zip(counts, labels, strict=True) if label is expected])
        for expected in (True, False)
    )
    if min(len(positive_counts), len(negative_counts)) < _MIN_CLASS_SIZE:
        return None
    thresholds = np.geomspace(_NOISE_COUNT + 0.05, 200, 120)
    true_negatives = np.searchsorted(negative_counts, thresholds)
    false_negatives = np.searchsorted(positive_counts, thresholds)
    # Smoothing selects the centre of a wide optimum over an isolated peak.
    padded = np.pad(true_negatives - false_negatives, 6, mode="edge")
    return round(float(thresholds[np.convolve(padded, np.hanning(13), "valid").argmax()]), 2)
