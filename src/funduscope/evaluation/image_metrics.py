"""Per-image statistics for landmarks, laterality and screening.

`analysis` is `None` for a failed image, which is scored as incorrect on every metric. An
ungradable image is scored as referred, but is excluded from the AUC and the estimated grade.
"""

import math

import numpy as np

from funduscope.clinical.grid import infer_laterality
from funduscope.core import layers
from funduscope.core.analysis import Analysis
from funduscope.core.findings import Disc, Landmarks, Point
from funduscope.core.grading import REFERABLE_GRADE, SEVERE_GRADE
from funduscope.datasets import idrid
from funduscope.datasets.samples import MAX_GRADE
from funduscope.evaluation.bootstrap import Statistics, make_mean_statistic
from funduscope.evaluation.ground_truth import GroundTruth
from funduscope.evaluation.histogram import build_score_histogram
from funduscope.methods.ers.settings import MIN_LESION_AREA_FRACTION

LANDMARK_NAMES = ("disc", "fovea")
_CALIBRATION_BIN_COUNT = 10
_NO_DME_PREDICTION = 3  # column index in the `dme_risk` confusion matrix


def compute_image_statistics(ground_truth: GroundTruth, analysis: Analysis | None) -> Statistics:
    """Return every image-level statistic for which `ground_truth` has a label."""
    return (
        _score_landmarks(ground_truth, analysis)
        | _score_laterality(ground_truth, analysis)
        | _score_quality(ground_truth, analysis)
        | _score_red_lesions(ground_truth, analysis)
        | _score_referral(ground_truth, analysis)
        | _score_grades(ground_truth, analysis)
    )


def compute_landmark_error(
    ground_truth: GroundTruth, analysis: Analysis | None, name: str
) -> float | None:
    """Return the distance in pixels; infinity if not detected; `None` if unlabelled."""
    true_point, predicted_point = ground_truth.get_landmark(name), getattr(analysis, name, None)
    if true_point is None:
        return None
    if predicted_point is None:
        return math.inf
    return math.dist(true_point, (predicted_point.x, predicted_point.y))


def get_scored_referral(analysis: Analysis | None, is_referable: bool) -> tuple[float, bool]:
    """Return the probability and the decision that are scored against the label `is_referable`."""
    if analysis is None:
        return float(not is_referable), not is_referable
    if analysis.screening is None:
        return 1.0, True
    return analysis.screening.referable_probability or 0.0, bool(analysis.screening.referable)


def _score_landmarks(ground_truth: GroundTruth, analysis: Analysis | None) -> Statistics:
    values: dict[str, float] = {}
    for name in LANDMARK_NAMES:
        if (error := compute_landmark_error(ground_truth, analysis, name)) is None:
            continue
        values[f"{name}.found"] = is_detected = math.isfinite(error)
        values[f"{name}.within_disc_radius"] = error <= ground_truth.disc_radius
        if is_detected:
            values[f"{name}.error_if_found_px"] = error
        penalized_error = error if is_detected else ground_truth.field.diameter / 2
        values[f"{name}.error_px"] = penalized_error
        if ground_truth.sample.dataset in (idrid.SEGMENTATION_DATASET, idrid.GRADING_DATASET):
            full_size_error = penalized_error * idrid.ORIGINAL_WIDTH / ground_truth.shape[1]
            values[f"{name}.error_full_size_px"] = full_size_error
    return {name: make_mean_statistic(value) for name, value in values.items()}


def _score_laterality(ground_truth: GroundTruth, analysis: Analysis | None) -> Statistics:
    disc, fovea = map(ground_truth.get_landmark, LANDMARK_NAMES)
    true_eye = ground_truth.sample.eye
    if true_eye is None and disc and fovea:
        true_eye = infer_laterality(
            Landmarks(Disc(*disc, 2 * ground_truth.disc_radius), Point(*fovea))
        )
    if true_eye is None:
        return {}
    predicted_eye = analysis.eye if analysis else None
    return {
        "eye.correct": make_mean_statistic(predicted_eye == true_eye),
        "eye.incorrect": make_mean_statistic(predicted_eye not in (true_eye, None)),
    }


def _score_quality(ground_truth: GroundTruth, analysis: Analysis | None) -> Statistics:
    label = ground_truth.sample.good_quality
    score = analysis.quality.scores.get("good_quality") if analysis else None
    if label is None or score is None:
        return {}
    return {"good_quality.scores": build_score_histogram(np.array([score]), np.array([label]))}


def _score_red_lesions(ground_truth: GroundTruth, analysis: Analysis | None) -> Statistics:
    """Score `has_red_lesions` and the image criterion against the label `has_dr`."""
    has_dr, grade = ground_truth.has_dr, ground_truth.sample.grade
    if has_dr is None:
        return {}
    if analysis is None:
        is_flagged = meets_criterion = not has_dr
    else:
        field = ground_truth.field
        area = sum(lesion.area_px for lesion in analysis.findings.get_lesions(layers.RED_LESIONS))
        is_flagged = bool(analysis.has_red_lesions) or not analysis.quality.gradable
        field_area = math.pi * field.radius_x * field.radius_y
        meets_criterion = area >= MIN_LESION_AREA_FRACTION * field_area
    statistics = {
        "has_red_lesions": _make_confusion_matrix(has_dr, is_flagged),
        "image_criterion": _make_confusion_matrix(has_dr, meets_criterion),
    }
    if grade is not None:
        statistics[f"grade_{grade}.has_red_lesions"] = make_mean_statistic(is_flagged)
    if analysis and not has_dr:
        statistics["healthy.lesions_per_photograph"] = make_mean_statistic(len(analysis.lesions))
    return statistics


def _score_referral(ground_truth: GroundTruth, analysis: Analysis | None) -> Statistics:
    is_referable, grade = ground_truth.sample.referable, ground_truth.sample.grade
    if is_referable is None:
        return {}
    probability, is_referred = get_scored_referral(analysis, is_referable)
    confusion_matrix = _make_confusion_matrix(is_referable, is_referred)
    histogram = build_score_histogram(np.array([probability]), np.array([is_referable]))
    statistics = {"referable": confusion_matrix, "referable.all_scores": histogram}
    if ground_truth.has_no_exudate:
        statistics["no_exudate"] = confusion_matrix
    if analysis is None or analysis.screening:
        statistics |= {"gradable_only": confusion_matrix, "referable.scores": histogram}
        if ground_truth.has_no_exudate:
            statistics["no_exudate.scores"] = histogram
    if grade is not None:
        statistics[f"grade_{grade}.referred"] = make_mean_statistic(is_referred)
        screening = analysis.screening if analysis else None
        is_cleared = screening is not None and screening.referable is False
        statistics[f"grade_{grade}.cleared"] = make_mean_statistic(is_cleared)
    if analysis and analysis.screening:  # failed and ungradable images have no probability
        bins = np.zeros((3, _CALIBRATION_BIN_COUNT))
        bin_index = min(int(probability * _CALIBRATION_BIN_COUNT), _CALIBRATION_BIN_COUNT - 1)
        bins[:, bin_index] = 1, probability, is_referable
        statistics["referable.calibration"] = bins
        statistics["referable.brier"] = make_mean_statistic((probability - is_referable) ** 2)
    return statistics


def _score_grades(ground_truth: GroundTruth, analysis: Analysis | None) -> Statistics:
    sample, screening = ground_truth.sample, analysis.screening if analysis else None
    statistics = {}
    if sample.grade is not None:
        true_grade = min(sample.grade, SEVERE_GRADE)  # no lesion layer establishes grade 4
        if analysis is None:
            predicted_grade = 0 if true_grade >= REFERABLE_GRADE else SEVERE_GRADE
        else:
            predicted_grade = (screening.min_grade or 0) if screening else REFERABLE_GRADE
        shape = SEVERE_GRADE + 1, SEVERE_GRADE + 1
        statistics["min_grade"] = _make_confusion_matrix(true_grade, predicted_grade, shape)
        if screening and (estimated_grade := screening.grade) is not None:
            shape = MAX_GRADE + 1, MAX_GRADE + 1
            statistics["grade"] = _make_confusion_matrix(sample.grade, estimated_grade, shape)
    if sample.dme_risk is not None:
        predicted_risk = screening.dme_risk if screening else None
        column = _NO_DME_PREDICTION if predicted_risk is None else predicted_risk
        statistics["dme_risk"] = _make_confusion_matrix(sample.dme_risk, column, (3, 4))
    return statistics


def _make_confusion_matrix(
    label: int, prediction: int, shape: tuple[int, int] = (2, 2)
) -> np.ndarray:
    """Return the confusion matrix of a single observation."""
    matrix = np.zeros(shape)
    matrix[int(label), int(prediction)] = 1
    return matrix
