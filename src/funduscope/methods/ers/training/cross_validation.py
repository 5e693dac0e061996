"""Cross-validation over hidden units and penalty (section 3.3.2)."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from funduscope.methods.ers.training.sampling import TrainingRows
from funduscope.methods.ers.training.scg import fit_perceptron

FOLD_COUNT = 10
HIDDEN_UNITS = (1, 4, 12, 60)
PENALTIES = (0.0, 0.3, 0.6, 0.85, 0.95)
_ITERATIONS = 40


@dataclass(frozen=True)
class Trial:
    hidden_units: int
    penalty: float
    accuracy: float
    sensitivity: float
    specificity: float


def cross_validate(
    rows: TrainingRows, folds: np.ndarray, hidden_units: set[int], penalties: set[float], seed: int
) -> list[Trial]:
    """Evaluate each pair of `hidden_units` and `penalties` on class-balanced `rows`.

    `folds` is the (N,) fold index of each row. Returns one trial per pair.
    """
    is_lesion = rows.is_lesion
    trials = []
    for unit_count, penalty in product(sorted(hidden_units), sorted(penalties)):
        is_correct = np.zeros_like(is_lesion)
        for fold in np.unique(folds):
            is_held_out, rng = folds == fold, np.random.default_rng(seed)
            features, targets = rows.features[~is_held_out], is_lesion[~is_held_out]
            perceptron = fit_perceptron(features, targets, unit_count, penalty, _ITERATIONS, rng)
            predictions = perceptron.predict_logits(rows.features[is_held_out]) >= 0
            is_correct[is_held_out] = predictions == is_lesion[is_held_out]
        sensitivity, specificity = is_correct[is_lesion].mean(), is_correct[~is_lesion].mean()
        trials.append(Trial(unit_count, penalty, is_correct.mean(), sensitivity, specificity))
    return trials


def select_best_trial(trials: list[Trial]) -> Trial:
    """Return the most accurate trial. Ties go to fewer hidden units, then to a higher penalty."""
    return max(trials, key=lambda trial: (trial.accuracy, -trial.hidden_units, trial.penalty))
