"""Choose the referral threshold at which a target sensitivity is expected on new patients."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from funduscope.core.activation import apply_sigmoid
from funduscope.core.analysis import Calibration
from funduscope.core.layers import LESION_LAYERS
from funduscope.evaluation.level import Level
from funduscope.evaluation.screenable_cohort import ScreenableCohort
from funduscope.evaluation.units import Outcome, Unit

_PRECISION = 1e-6  # of stored probabilities
# The rules alone can meet a target; a near-certain image must be referred even then.
_MAX_THRESHOLD = 0.9


class ThresholdSelector:
    """The score of each unit under one calibration: the highest threshold that refers it.

    The cohort is screened at both extreme thresholds. A unit that is referred at a threshold of 1
    is referred by a rule, and scores infinity. One that is not referred at the lowest threshold
    scores minus infinity. Any other scores the highest probability among its referred images.
    """

    def __init__(self, cohort: ScreenableCohort, calibration: Calibration, level: Level) -> None:
        self.calibration = calibration
        self._min_threshold = get_min_threshold(calibration)
        strict_units, lenient_units = (
            cohort.screen(replace(calibration, referable_threshold=threshold)).get(level, [])
            for threshold in (1.0, self._min_threshold)
        )
        self._groups = [unit.group for unit in strict_units]
        self._labels = np.array([unit.label.is_referable for unit in strict_units], float)
        self._is_clearable = np.array([unit.outcome is Outcome.CLEARED for unit in strict_units])
        # A partly assessed photograph is not cleared, but it is a miss unless it is referred.
        self._can_be_missed = self._is_clearable | np.array(
            [unit.outcome is Outcome.PARTLY_ASSESSED for unit in strict_units]
        )
        self._scores = np.array(list(map(_get_score, strict_units, lenient_units, strict=True)))

    def select(
        self,
        sensitivity: float,
        max_unverified_threshold: float,
        excluded_groups: frozenset[str] = frozenset(),
    ) -> Calibration:
        """Return the calibration with a threshold that is expected to give `sensitivity`.

        The target applies to the gradable units, so it also holds with ungradable units counted as
        referred. A method that never clears keeps its threshold.

        Args:
            sensitivity: The target, in (0, 1].
            max_unverified_threshold: The upper bound if no threshold is expected to reach it.
            excluded_groups: Groups whose units are ignored, for cross-validation.
        """
        if not self._is_clearable.any():
            return self.calibration
        is_included = np.array([group not in excluded_groups for group in self._groups])
        is_positive, is_negative = (is_included & (self._labels == label) for label in (1, 0))
        positive_scores = np.sort(self._scores[is_positive])
        missable_scores = np.sort(self._scores[is_positive & self._can_be_missed])
        finite_scores = missable_scores[np.isfinite(missable_scores)]
        candidates = np.unique(np.minimum([*finite_scores, 1.0], _MAX_THRESHOLD))
        missed_counts = np.searchsorted(missable_scores, candidates)
        referred_counts = len(positive_scores) - np.searchsorted(positive_scores, candidates)
        # The rank of a new positive among n known ones is uniform over n + 1 positions.
        is_sufficient = referred_counts / (referred_counts + missed_counts + 1) >= sensitivity
        upper = float(candidates[is_sufficient].max() if is_sufficient.any() else candidates[0])
        # Any threshold down to the next negative refers the same negatives; take the midpoint.
        negative_scores = self._scores[is_negative & self._can_be_missed & (self._scores < upper)]
        lower = negative_scores.max(initial=self._min_threshold)
        midpoint = float(apply_sigmoid(logit([lower, upper]).mean()))
        # Above even odds, it rises only as far as that gains specificity.
        threshold = min(midpoint + _PRECISION / 2, max(0.5, lower + _PRECISION))
        threshold = min(round(float(threshold), 6), upper)
        if not is_sufficient.any():
            threshold = max(min(threshold, max_unverified_threshold), self._min_threshold)
        return replace(self.calibration, referable_threshold=threshold)


def get_min_threshold(calibration: Calibration) -> float:
    """Return the lowest threshold at which a referral still needs some evidence."""
    if not calibration.weights.keys() <= set(LESION_LAYERS):
        return _PRECISION
    lesion_free_probability = float(apply_sigmoid(calibration.intercept))
    return min(round(lesion_free_probability + 2 * _PRECISION, 6), 1.0)


def count_required_positives(sensitivity: float) -> float:
    """Return the number of referable units below which `sensitivity` cannot be verified."""
    return math.inf if sensitivity == 1 else math.ceil(round(sensitivity / (1 - sensitivity), 6))


def split_into_folds(units: Sequence[Unit], fold_count: int) -> list[frozenset[str]]:
    """Return the `Unit.group`s of each non-empty fold, stratified by label and seeded."""
    referable_groups = {unit.group for unit in units if unit.label.is_referable}
    groups = np.random.default_rng(0).permutation(sorted({unit.group for unit in units})).tolist()
    groups.sort(key=referable_groups.__contains__)
    return [frozenset(groups[index::fold_count]) for index in range(min(fold_count, len(groups)))]


def _get_score(strict_unit: Unit, lenient_unit: Unit) -> float:
    if strict_unit.outcome is Outcome.REFERRED:
        return math.inf
    referred_rows = (row for row in lenient_unit.image_rows if row.get("referable"))
    return max((row["referable_probability"] for row in referred_rows), default=-math.inf)
