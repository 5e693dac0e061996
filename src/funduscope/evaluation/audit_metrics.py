"""Metrics of the automatic decisions on the units of one level."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from funduscope.clinical.triage import Action
from funduscope.core import layers
from funduscope.core.grading import SEVERE_GRADE
from funduscope.core.summary import ImageStatus
from funduscope.datasets.samples import MAX_DME_RISK, MAX_GRADE
from funduscope.evaluation.bootstrap import Formula, bootstrap_contingency_table
from funduscope.evaluation.histogram import compute_roc_auc
from funduscope.evaluation.intervals import MetricEstimate, estimate_proportion
from funduscope.evaluation.level import Level
from funduscope.evaluation.metrics import compute_quadratic_kappa
from funduscope.evaluation.units import GOOD_QUALITY_COLUMN, Outcome, Unit

_GRADE_COUNT = MAX_GRADE + 1
_DME_RISK_COUNT = MAX_DME_RISK + 1
_LABEL_NAMES = {True: "referable", False: "not_referable", None: "ungraded"}

type _NamedEstimates = Iterator[tuple[str, MetricEstimate | None]]


class _Columns:
    """The units' values as float arrays, with NaN for `None`, and estimators over subsets."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self._units = units
        self._groups = np.unique([unit.group for unit in units], return_inverse=True)[1]
        outcomes = np.array([unit.outcome for unit in units])
        self.is_referred = outcomes == Outcome.REFERRED
        self.is_cleared = outcomes == Outcome.CLEARED
        self.is_gradable = outcomes != Outcome.UNGRADABLE
        self.true_referable = self.collect(lambda unit: unit.label.is_referable)

    def collect(self, get_value: Callable[[Unit], Any]) -> np.ndarray:
        return np.array([get_value(unit) for unit in self._units], float)

    def get_predictions(self, column: str) -> np.ndarray:
        """Return `column` of each unit's row; NaN for an ungradable unit."""
        return np.where(self.is_gradable, self.collect(lambda unit: unit.row.get(column)), np.nan)

    def estimate_proportion(
        self, is_success: np.ndarray, is_trial: np.ndarray | bool = True
    ) -> MetricEstimate | None:
        trials = np.broadcast_to(is_trial, is_success.shape)
        return estimate_proportion(
            np.bincount(self._groups, is_success & trials), np.bincount(self._groups, trials)
        )

    def estimate_agreement(
        self, labels: np.ndarray, predictions: np.ndarray
    ) -> MetricEstimate | None:
        return self.estimate_proportion(labels == predictions, ~np.isnan(labels + predictions))

    def estimate_auc(self, labels: np.ndarray, scores: np.ndarray) -> MetricEstimate | None:
        is_valid = ~np.isnan(labels + scores)
        ranks = np.full(len(scores), np.nan)
        unique_scores, ranks[is_valid] = np.unique(scores[is_valid], return_inverse=True)
        return self.bootstrap(compute_roc_auc, (labels, ranks), (2, len(unique_scores)))

    def bootstrap(
        self, formula: Formula, indices: tuple[np.ndarray, ...], shape: tuple[int, ...]
    ) -> MetricEstimate | None:
        is_valid = ~np.isnan(indices).any(axis=0)
        valid_indices = tuple(index[is_valid].astype(int) for index in indices)
        return bootstrap_contingency_table(formula, valid_indices, shape, self._groups[is_valid])


def compute_audit_metrics(units: Sequence[Unit], level: Level) -> dict[str, MetricEstimate]:
    """Return each metric that the labels and results support, keyed by "topic.name"."""
    columns = _Columns(units)
    estimates = [
        *_estimate_referral_metrics(columns),
        *_estimate_auc_metrics(columns),
        *_estimate_workload_metrics(columns, level),
        *_estimate_grade_metrics(columns),
        *_estimate_quality_metrics(columns),
        *(_estimate_image_metrics(columns) if level is Level.PHOTOGRAPH else ()),
    ]
    estimates.sort(key=lambda pair: not pair[0].startswith("referable."))
    return {name: estimate for name, estimate in estimates if estimate}


def compute_decision_metrics(units: Sequence[Unit], level: Level) -> dict[str, MetricEstimate]:
    """Return the referral and workload proportions only; they need no resampling."""
    columns = _Columns(units)
    estimates = [*_estimate_referral_metrics(columns), *_estimate_workload_metrics(columns, level)]
    return {name: estimate for name, estimate in estimates if estimate}


def count_outcomes(units: Sequence[Unit]) -> dict[str, dict[str, int]]:
    """Return the number of units by label and then by outcome."""
    counts = Counter((unit.label.is_referable, unit.outcome) for unit in units)
    return {
        name: {outcome.value: counts[label, outcome] for outcome in Outcome}
        for label, name in _LABEL_NAMES.items()
    }


def count_grades(units: Sequence[Unit]) -> dict[str, list[list[int]]]:
    """Return confusion matrices by column name. The last column counts units with no prediction."""
    columns = _Columns(units)
    matrices = {}
    for name, labels, predictions, class_count in _get_ordinal_columns(columns):
        is_labelled = ~np.isnan(labels)
        if not np.isnan(labels + predictions).all():
            matrix = np.zeros((class_count, class_count + 1), int)
            column_indices = np.nan_to_num(predictions[is_labelled], nan=class_count).astype(int)
            np.add.at(matrix, (labels[is_labelled].astype(int), column_indices), 1)
            matrices[name] = matrix.tolist()
    return matrices


def _estimate_referral_metrics(columns: _Columns) -> _NamedEstimates:
    is_flagged = columns.is_referred | ~columns.is_gradable
    for topic, is_included in (("referable", True), ("gradable_only", columns.is_gradable)):
        is_positive = (columns.true_referable == 1) & is_included
        is_negative = (columns.true_referable == 0) & is_included
        is_graded = is_positive | is_negative
        yield f"{topic}.sensitivity", columns.estimate_proportion(is_flagged, is_positive)
        yield f"{topic}.specificity", columns.estimate_proportion(~is_flagged, is_negative)
        yield f"{topic}.ppv", columns.estimate_proportion(is_positive, is_graded & is_flagged)
        yield f"{topic}.npv", columns.estimate_proportion(is_negative, is_graded & ~is_flagged)


def _estimate_auc_metrics(columns: _Columns) -> _NamedEstimates:
    probabilities = columns.get_predictions("referable_probability")
    yield "referable.auc", columns.estimate_auc(columns.true_referable, probabilities)
    scores = np.where(columns.is_gradable, probabilities, 1.0)
    if not np.isnan(probabilities).all():
        yield "referable.auc_with_ungradable", columns.estimate_auc(columns.true_referable, scores)


def _estimate_workload_metrics(columns: _Columns, level: Level) -> _NamedEstimates:
    if level is Level.PHOTOGRAPH:
        needs_retake = columns.collect(lambda unit: unit.row["status"] == ImageStatus.UNGRADABLE)
    else:
        needs_retake = columns.collect(lambda unit: unit.row["action"] == Action.RETAKE)
    yield "workload.cleared", columns.estimate_proportion(columns.is_cleared)
    yield "workload.referred", columns.estimate_proportion(columns.is_referred)
    yield "workload.retake_rate", columns.estimate_proportion(needs_retake == 1)
    for topic, label in (("referable_label", 1), ("not_referable_label", 0)):
        has_label = columns.true_referable == label
        yield f"{topic}.referred", columns.estimate_proportion(columns.is_referred, has_label)
        yield f"{topic}.cleared", columns.estimate_proportion(columns.is_cleared, has_label)


def _get_ordinal_columns(columns: _Columns) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """Yield the name, labels, predictions and class count of each ordinal result."""
    true_grades = columns.collect(lambda unit: unit.label.grade)
    yield "grade", true_grades, columns.get_predictions("grade"), _GRADE_COUNT
    yield "min_grade", true_grades, columns.get_predictions("min_grade"), _GRADE_COUNT
    true_risks = columns.collect(lambda unit: unit.label.dme_risk)
    yield "dme_risk", true_risks, columns.get_predictions("dme_risk"), _DME_RISK_COUNT


def _estimate_grade_metrics(columns: _Columns) -> _NamedEstimates:
    for name, labels, predictions, class_count in _get_ordinal_columns(columns):
        if name == "min_grade":
            is_valid = ~np.isnan(labels + predictions)
            yield "min_grade.too_high", columns.estimate_proportion(predictions > labels, is_valid)
            labels = np.minimum(labels, SEVERE_GRADE)  # the highest that lesions can establish
        shape = class_count, class_count
        kappa = columns.bootstrap(compute_quadratic_kappa, (labels, predictions), shape)
        yield f"{name}.kappa", kappa
        yield f"{name}.accuracy", columns.estimate_agreement(labels, predictions)
    true_grades = columns.collect(lambda unit: unit.label.grade)
    for grade in range(_GRADE_COUNT):
        has_grade = true_grades == grade
        yield f"grade_{grade}.referred", columns.estimate_proportion(columns.is_referred, has_grade)
        yield f"grade_{grade}.cleared", columns.estimate_proportion(columns.is_cleared, has_grade)


def _estimate_quality_metrics(columns: _Columns) -> _NamedEstimates:
    is_gradable = columns.is_gradable.astype(float)
    true_gradable = columns.collect(lambda unit: unit.label.gradable)
    if (true_gradable == 0).any():
        # Many tables mark only the ungradable; a grade then implies that the unit is gradable.
        true_gradable[np.isnan(true_gradable) & ~np.isnan(columns.true_referable)] = 1
    true_quality = columns.collect(lambda unit: unit.label.good_quality)
    for topic, labels in (("gradable", true_gradable), ("good_quality", true_quality)):
        yield f"{topic}.agreement", columns.estimate_agreement(labels, is_gradable)
        kappa = columns.bootstrap(compute_quadratic_kappa, (labels, is_gradable), (2, 2))
        yield f"{topic}.kappa", kappa
    scores = columns.collect(lambda unit: unit.row.get(GOOD_QUALITY_COLUMN))
    yield "good_quality.auc", columns.estimate_auc(true_quality, scores)


def _estimate_image_metrics(columns: _Columns) -> _NamedEstimates:
    has_dr = columns.collect(lambda unit: unit.label.has_retinopathy)
    is_flagged = (columns.get_predictions("has_red_lesions") == 1) | ~columns.is_gradable
    yield "has_red_lesions.sensitivity", columns.estimate_proportion(is_flagged, has_dr == 1)
    yield "has_red_lesions.specificity", columns.estimate_proportion(~is_flagged, has_dr == 0)
    lesion_counts = np.where(has_dr == 0, columns.collect(_count_lesions), np.nan)
    counts = np.arange(np.nan_to_num(lesion_counts).max() + 1)
    mean_count = columns.bootstrap(
        lambda histograms: histograms @ counts / histograms.sum(axis=1),
        (lesion_counts,),
        counts.shape,
    )
    yield "healthy.lesions_per_photograph", mean_count
    has_side = columns.collect(lambda unit: unit.label.eye is not None) == 1
    is_correct = columns.collect(lambda unit: unit.row.get("eye") == unit.label.eye) == 1
    is_predicted = columns.collect(lambda unit: unit.row.get("eye") is not None) == 1
    yield "eye.correct", columns.estimate_proportion(is_correct, has_side)
    yield "eye.incorrect", columns.estimate_proportion(is_predicted & ~is_correct, has_side)


def _count_lesions(unit: Unit) -> int | None:
    """Sum the counts of the assessed layers, without components of an assessed composite."""
    counts = {
        layer: count
        for layer in layers.LESION_LAYERS
        if (count := unit.row.get(f"{layer}_count")) is not None
    }
    components = {component for layer in counts for component in layers.get_components(layer)}
    return sum(counts[layer] for layer in counts.keys() - components) if counts else None
