"""Classifier fitting for both presets."""

from collections.abc import Sequence

import numpy as np

from funduscope.methods.ers.classifier import Classifier
from funduscope.methods.ers.context import compute_context_features
from funduscope.methods.ers.mlp import Perceptron
from funduscope.methods.ers.settings import ErsSettings
from funduscope.methods.ers.training import sampling
from funduscope.methods.ers.training.examples import TrainingExample
from funduscope.methods.ers.training.sampling import TrainingRows
from funduscope.methods.ers.training.scg import fit_perceptron

_ITERATIONS = 150
_ENSEMBLE_SIZE = 4
_POSITIVE_ROW_COUNT = 30_000
_CONTEXT_ROW_COUNT, _CONTEXT_UNITS, _CONTEXT_PENALTY = 80_000, 8, 0.05
_VERIFIER_UNITS, _VERIFIER_PENALTY, _VERIFIER_ITERATIONS = 24, 0.7, 80


def fit_single_perceptron(
    rows: TrainingRows,
    feature_names: tuple[str, ...],
    settings: ErsSettings,
    rng: np.random.Generator,
) -> Classifier:
    """Fit the paper's single perceptron to class-balanced `rows`."""
    perceptron = fit_perceptron(
        rows.features, rows.is_lesion, settings.hidden_units, settings.penalty, _ITERATIONS, rng
    )
    return Classifier(feature_names, (perceptron,))


def fit_ensemble(
    examples: Sequence[TrainingExample],
    initial_classifier: Classifier,
    settings: ErsSettings,
    rng: np.random.Generator,
) -> Classifier:
    """Fit an ensemble with hard-negative mining by `initial_classifier`, then the later stages.

    Each ensemble member leaves out one fold of the images. The context stage and the verifiers are
    fitted to the out-of-fold logits, whose distribution matches that on unseen images.
    """
    logits = [initial_classifier.compute_base_logits(example.candidates) for example in examples]
    rows = sampling.sample_hard_negative_rows(examples, logits, _POSITIVE_ROW_COUNT, rng)
    folds = sampling.assign_folds(examples, _ENSEMBLE_SIZE, rng)
    members = []
    for fold in range(folds.max() + 1):
        fold_rows = rows.select_rows(folds[rows.example_indices] != fold)
        # Soft targets saturate at half overlap, as a superpixel is often larger than its lesion.
        targets = np.minimum(2 * fold_rows.overlaps, 1)
        member = fit_perceptron(
            fold_rows.features, targets, settings.hidden_units, settings.penalty, _ITERATIONS, rng
        )
        members.append(member)

    pairs = list(zip(examples, folds, strict=True))
    logits = [members[fold].predict_logits(example.candidates.features) for example, fold in pairs]
    context_matrices = [
        compute_context_features(example.candidates, example_logits)
        for example, example_logits in zip(examples, logits, strict=True)
    ]
    weights = sampling.compute_hardness_weights(examples, logits)
    row_masks = sampling.sample_row_masks(weights, _CONTEXT_ROW_COUNT, rng)
    rows = TrainingRows.from_examples(examples, row_masks, context_matrices)
    context_perceptron = fit_perceptron(
        rows.features, rows.overlaps, _CONTEXT_UNITS, _CONTEXT_PENALTY, _ITERATIONS, rng
    )
    verifiers = fit_verifiers(sampling.sample_peak_rows(examples, logits, rng), rng)
    return Classifier(
        initial_classifier.feature_names, tuple(members), context_perceptron, verifiers=verifiers
    )


def fit_verifiers(peak_rows: TrainingRows, rng: np.random.Generator) -> tuple[Perceptron, ...]:
    """Fit perceptrons, from different initial weights, to whether a peak contains any lesion."""
    features, targets = peak_rows.features, peak_rows.overlaps > 0
    return tuple(
        fit_perceptron(
            features, targets, _VERIFIER_UNITS, _VERIFIER_PENALTY, _VERIFIER_ITERATIONS, rng
        )
        for _ in range(_ENSEMBLE_SIZE)
    )
