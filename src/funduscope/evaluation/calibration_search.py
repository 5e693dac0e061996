"""Find a cohort's calibration: weights and threshold, with cross-validated metrics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from funduscope.core.analysis import Calibration
from funduscope.core.errors import InputError
from funduscope.evaluation.audit_metrics import compute_decision_metrics
from funduscope.evaluation.calibration_fitting import CalibrationCase, fit_calibration
from funduscope.evaluation.intervals import MetricEstimate
from funduscope.evaluation.level import Level
from funduscope.evaluation.operating_point import (
    ThresholdSelector,
    get_min_threshold,
    split_into_folds,
)
from funduscope.evaluation.screenable_cohort import ScreenableCohort
from funduscope.evaluation.units import Unit, build_units

FOLD_COUNT = 5
MIN_CLASS_SIZE = 10  # photographs, for each of the referable and non-referable classes
_MIN_GROUP_COUNT = 3  # patients of each class, so that every training fold has both
_TABLE_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)

type Metrics = Mapping[str, MetricEstimate]


class InsufficientLabelsError(InputError):
    """Too few graded photographs to calibrate."""


@dataclass(frozen=True)
class CalibrationTarget:
    """The sensitivity to reach, and the units by which it is counted.

    `max_unverified_threshold` bounds the threshold if too few units are referable to verify
    `sensitivity`.
    """

    sensitivity: float
    level: Level
    max_unverified_threshold: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.sensitivity <= 1:
            raise InputError(
                f"`sensitivity` must be in (0, 1], such as 0.95, got {self.sensitivity}."
            )


@dataclass(frozen=True)
class CalibrationResult:
    """A calibration and its metrics at `target.level`.

    Attributes:
        is_refitted: Whether the weights are new; otherwise only the threshold is.
        image_counts: The number of readable photographs, by data set.
        before: Metrics of the previous calibration, or `None` if there was none.
        cross_validated: Metrics of each fold under a calibration that did not see it.
        by_threshold: Metrics of the new weights on the same data, by ascending threshold.
    """

    calibration: Calibration
    target: CalibrationTarget
    is_refitted: bool
    image_counts: Mapping[str, int]
    before: Metrics | None
    cross_validated: Metrics
    by_threshold: Mapping[float, Metrics]

    @property
    def achieved(self) -> Metrics:
        return self.by_threshold[self.calibration.referable_threshold]


def search_calibration(
    cohort: ScreenableCohort, current: Calibration | None, target: CalibrationTarget
) -> CalibrationResult:
    """Calibrate on `cohort`, keeping the weights of `current` unless a refit is clearly better.

    Raises:
        InsufficientLabelsError: If either class has too few photographs or patients.
    """
    level = target.level
    units = build_units(cohort.labelled).get(level, [])
    _validate_class_sizes(cohort, units, level)
    cohort = cohort.select_groups({unit.group for unit in units})
    folds = split_into_folds(units, FOLD_COUNT)
    current_units = cohort.screen(current) if current else None
    fold_fits = _fit_folds(cohort, folds, target, is_required=current is None)
    is_refitted = bool(fold_fits)
    if fold_fits and current_units:
        refitted_units = _screen_folds(cohort, folds, fold_fits, Level.PHOTOGRAPH)
        is_refitted = _has_lower_log_loss(refitted_units, current_units[Level.PHOTOGRAPH])
    if current and not is_refitted:
        selector = ThresholdSelector(cohort, current, level)
        fold_selectors = [selector] * len(folds)
    else:
        weights = fit_calibration(cohort.list_cases(), target.sensitivity)
        selector = ThresholdSelector(cohort, weights, level)
        fold_selectors = [ThresholdSelector(cohort, fit, level) for fit in fold_fits]
    calibration = selector.select(target.sensitivity, target.max_unverified_threshold)
    fold_calibrations = [
        fold_selector.select(target.sensitivity, target.max_unverified_threshold, fold)
        for fold_selector, fold in zip(fold_selectors, folds, strict=True)
    ]
    held_out_units = _screen_folds(cohort, folds, fold_calibrations, level)
    names = (row["image"] for row in cohort.labelled.rows)
    return CalibrationResult(
        calibration,
        target,
        is_refitted,
        Counter(cohort.datasets[name] for name in names if name in cohort.analyses),
        before=compute_decision_metrics(current_units[level], level) if current_units else None,
        cross_validated=compute_decision_metrics(held_out_units, level),
        by_threshold=_tabulate_thresholds(cohort, calibration, level),
    )


def _validate_class_sizes(cohort: ScreenableCohort, units: Sequence[Unit], level: Level) -> None:
    if not units and level is not Level.PHOTOGRAPH:
        raise InsufficientLabelsError(
            f"--level {level} requires patients and their eyes. Add the columns `patient` and "
            "`eye` to the labels, or use --level photograph."
        )
    image_counts = Counter(
        unit.label.is_referable
        for unit in units
        for row in unit.image_rows
        if row["image"] in cohort.analyses
    )
    if min(image_counts[True], image_counts[False]) < MIN_CLASS_SIZE:
        raise make_class_size_error(image_counts[True], image_counts[False], "readable")
    labelled_groups = {(unit.label.is_referable, unit.group) for unit in units}
    group_counts = Counter(label for label, _ in labelled_groups)
    if min(group_counts[True], group_counts[False]) < _MIN_GROUP_COUNT:
        raise InsufficientLabelsError(
            f"Calibration requires at least {_MIN_GROUP_COUNT} referable and {_MIN_GROUP_COUNT} "
            f"non-referable patients, got {group_counts[True]} and {group_counts[False]}. Add "
            "graded patients."
        )


def make_class_size_error(
    referable_count: int, other_count: int, qualifier: str
) -> InsufficientLabelsError:
    """Build the error for too few graded photographs; `qualifier` says which were counted."""
    return InsufficientLabelsError(
        f"Calibration requires at least {MIN_CLASS_SIZE} referable and {MIN_CLASS_SIZE} "
        f"non-referable {qualifier} photographs, got {referable_count} and {other_count}. Add "
        "photographs with a `grade`."
    )


def _fit_folds(
    cohort: ScreenableCohort,
    folds: Sequence[frozenset[str]],
    target: CalibrationTarget,
    is_required: bool,
) -> list[Calibration]:
    """Fit weights without each fold; return none if too few images have grades of their own."""
    counts = _count_classes(cohort.list_cases())
    if min(counts) >= MIN_CLASS_SIZE:
        fold_cases = [cohort.list_cases(fold) for fold in folds]
        if all(min(_count_classes(cases)) for cases in fold_cases):
            return [fit_calibration(cases, target.sensitivity) for cases in fold_cases]
    if is_required:
        raise make_class_size_error(*counts, "gradable")
    return []


def _count_classes(cases: Sequence[CalibrationCase]) -> tuple[int, int]:
    referable_count = sum(bool(case.sample.referable) for case in cases)
    return referable_count, len(cases) - referable_count


def _screen_folds(
    cohort: ScreenableCohort,
    folds: Sequence[frozenset[str]],
    calibrations: Sequence[Calibration],
    level: Level,
) -> list[Unit]:
    return [
        unit
        for fold, calibration in zip(folds, calibrations, strict=True)
        for unit in cohort.select_groups(fold).screen(calibration).get(level, [])
    ]


def _has_lower_log_loss(units: Sequence[Unit], baseline_units: Sequence[Unit]) -> bool:
    """Return whether the log loss is below the baseline's by more than one standard error."""
    baseline_losses = {unit.row["image"]: _compute_log_loss(unit) for unit in baseline_units}
    gains: dict[str, float] = {}  # summed by patient, whose images are correlated
    for unit in units:
        gain = baseline_losses[unit.row["image"]] - _compute_log_loss(unit)
        if not np.isnan(gain):
            gains[unit.group] = gains.get(unit.group, 0.0) + gain
    values = np.array(list(gains.values()))
    return len(values) > 1 and bool(values.mean() > values.std(ddof=1) / np.sqrt(len(values)))


def _compute_log_loss(unit: Unit) -> float:
    probability, label = unit.row.get("referable_probability"), unit.label.is_referable
    if probability is None or label is None:
        return np.nan
    return -np.log(max(probability if label else 1 - probability, 1e-6))


def _tabulate_thresholds(
    cohort: ScreenableCohort, calibration: Calibration, level: Level
) -> dict[float, Metrics]:
    min_threshold = get_min_threshold(calibration)
    thresholds = {threshold for threshold in _TABLE_THRESHOLDS if threshold >= min_threshold}
    return {
        threshold: compute_decision_metrics(
            cohort.screen(replace(calibration, referable_threshold=threshold))[level], level
        )
        for threshold in sorted({*thresholds, calibration.referable_threshold})
    }
