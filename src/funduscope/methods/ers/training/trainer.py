"""Training pipeline: extract candidates, cross-validate, fit, tune thresholds, validate."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from funduscope.core.errors import InputError
from funduscope.datasets.samples import Sample
from funduscope.datasets.splits import TrainingData
from funduscope.inference.landmarks import LandmarkDetector
from funduscope.methods.ers.classifier import Classifier
from funduscope.methods.ers.features import PAPER_FEATURE_NAMES
from funduscope.methods.ers.model import ErsMethod
from funduscope.methods.ers.preprocessing import ColourMeans
from funduscope.methods.ers.settings import ErsSettings
from funduscope.methods.ers.training import cross_validation, fitting, sampling, tuning
from funduscope.methods.ers.training.cross_validation import Trial
from funduscope.methods.ers.training.examples import (
    TrainingExample,
    compute_colour_means,
    has_red_lesion_mask,
    read_examples,
)
from funduscope.methods.ers.training.fcbf import select_features

logger = logging.getLogger(__name__)

# Called with the samples and their count; yields the same samples.
ProgressWrapper = Callable[[Iterable[Sample], int], Iterable[Sample]]

_MAX_TRAINING_ROWS = 15_000  # rows per class
_MAX_CROSS_VALIDATION_ROWS = 1783  # rows per class, as in the paper
_MIN_PATIENTS = 2  # patients with lesions: one for training and one held out


@dataclass(frozen=True)
class TrainingResult:
    model: ErsMethod
    samples: list[Sample]  # the training samples
    model_labelled: frozenset[Path]  # the images whose masks a model made
    mean_candidate_count: int  # per image
    trials: list[Trial]
    selected_trial: Trial
    metrics: list[tuning.ValidationMetric]


def train(
    data: TrainingData,
    settings: ErsSettings,
    *,
    search: bool = False,
    use_fcbf: bool = False,
    model_labelled: Collection[Path] = (),
    seed: int = 0,
    progress: ProgressWrapper = lambda samples, _: samples,
) -> TrainingResult:
    """Train a model on the samples that have red lesion masks or are labelled healthy.

    Args:
        data: The training and validation samples.
        settings: One of `PRESETS`, or a variant.
        search: Whether cross-validation overrides `settings.hidden_units` and `settings.penalty`.
        use_fcbf: Whether FCBF selects the paper preset's features, instead of Table 1.
        model_labelled: The images whose masks a model made. They are not augmented, and their
            masks neither set a threshold nor enter a metric.
        seed: The random seed.
        progress: Called with samples and their count; must yield the same samples.

    Raises:
        InputError: Fewer than two patients have red lesion masks, or `use_fcbf` is combined with
            `settings.beyond_paper`.
    """
    if use_fcbf and settings.beyond_paper:
        raise InputError("--fcbf requires --preset paper; the default preset uses all features.")
    rng = np.random.default_rng(seed)
    samples = [
        sample for sample in data.train if has_red_lesion_mask(sample) or sample.has_dr is False
    ]
    _validate_patient_count({sample.group for sample in samples if has_red_lesion_mask(sample)})
    means = compute_colour_means(samples)
    logger.info("Finding candidates in %d training photographs.", len(samples))
    hand_labelled = {sample.image for sample in samples}.difference(model_labelled)
    augmented_images = hand_labelled if settings.beyond_paper else ()
    examples = _read_all_examples(samples, settings, means, progress, augmented_images, rng)
    examples = [example for example in examples if len(example.overlaps)]
    _validate_patient_count(
        {example.sample.group for example in examples if example.is_lesion.any()}
    )
    originals = [example for example in examples if not example.is_augmented]

    classifier, settings, trials, selected_trial = _fit_classifier(
        examples, settings, search, use_fcbf, seed
    )

    annotated, graded = _read_validation_examples(data.validation, settings, means, progress)
    annotated = [example for example in annotated if example.sample.image not in model_labelled]
    diseased = [example for example in originals if example.lesion_area]
    diseased = [
        example for example in diseased if example.sample.image in hand_labelled
    ] or diseased
    if settings.beyond_paper:
        has_lesions = any(example.lesion_area for example in annotated)
        classifier = tuning.tune_thresholds(
            classifier, annotated if has_lesions else diseased, graded, settings.diameter
        )
    else:
        # The single perceptron barely overfits, so the training masks reduce the variance.
        classifier = tuning.tune_paper_thresholds(
            classifier, diseased + annotated, graded, settings.diameter
        )
    return TrainingResult(
        ErsMethod(settings, means, classifier),
        samples,
        frozenset(model_labelled),
        sum(len(example.overlaps) for example in originals) // len(samples),
        trials,
        selected_trial,
        tuning.compute_validation_metrics(classifier, annotated, graded, settings.diameter),
    )


def _fit_classifier(
    examples: Sequence[TrainingExample],
    settings: ErsSettings,
    search: bool,
    use_fcbf: bool,
    seed: int,
) -> tuple[Classifier, ErsSettings, list[Trial], Trial]:
    """Return the classifier, `settings` with its hyperparameters, all trials and its own trial."""
    rng = np.random.default_rng(seed)
    feature_names = examples[0].candidates.feature_names
    if settings.beyond_paper:
        rows = sampling.sample_balanced_rows(examples, _MAX_TRAINING_ROWS, rng)
    else:
        rows = sampling.oversample_balanced_rows(examples, _MAX_TRAINING_ROWS, rng)
    if use_fcbf:
        columns = select_features(rows.features, rows.is_lesion)
    else:
        names = feature_names if settings.beyond_paper else PAPER_FEATURE_NAMES
        columns = list(map(feature_names.index, names))
    trials, selected_trial = _select_hyperparameters(examples, columns, settings, search, seed)
    settings = replace(
        settings, hidden_units=selected_trial.hidden_units, penalty=selected_trial.penalty
    )
    logger.info("Fitting the classifier to %d features.", len(columns))
    selected_names = tuple(feature_names[column] for column in columns)
    classifier = fitting.fit_single_perceptron(
        rows.select_columns(columns), selected_names, settings, rng
    )
    if settings.beyond_paper:
        classifier = fitting.fit_ensemble(examples, classifier, settings, rng)
    return classifier, settings, trials, selected_trial


def _validate_patient_count(patients: set[str]) -> None:
    if len(patients) < _MIN_PATIENTS:
        raise InputError(
            f"Training requires red lesion masks from at least {_MIN_PATIENTS} patients, got "
            f"{len(patients)}. Add masks/red_lesions, or both masks/microaneurysms and "
            "masks/hemorrhages, for photographs outside the validation and test splits."
        )


def _read_all_examples(
    samples: Sequence[Sample],
    settings: ErsSettings,
    means: ColourMeans,
    progress: ProgressWrapper,
    augmented_images: Collection[Path] = (),
    rng: np.random.Generator | None = None,
) -> list[TrainingExample]:
    landmark_detector = LandmarkDetector()
    return [
        example
        for sample in progress(samples, len(samples))
        for example in read_examples(
            sample,
            settings,
            means,
            landmark_detector,
            rng if sample.image in augmented_images else None,
        )
    ]


def _read_validation_examples(
    samples: Sequence[Sample], settings: ErsSettings, means: ColourMeans, progress: ProgressWrapper
) -> tuple[list[TrainingExample], list[TrainingExample]]:
    """Return the validation examples with lesion masks, and those with a `has_dr` label."""
    annotated = [sample for sample in samples if has_red_lesion_mask(sample)]
    graded = [sample for sample in samples if sample.has_dr is not None]
    # Exclude data sets without healthy eyes, which do not represent a screening population.
    mixed_datasets = {sample.dataset for sample in graded if not sample.has_dr}
    graded = [sample for sample in graded if sample.dataset in mixed_datasets]
    unique_samples = list({sample.image: sample for sample in annotated + graded}.values())
    logger.info("Finding candidates in %d validation photographs.", len(unique_samples))
    examples = _read_all_examples(unique_samples, settings, means, progress)
    examples_by_image = {example.sample.image: example for example in examples}
    return (
        [examples_by_image[sample.image] for sample in annotated],
        [examples_by_image[sample.image] for sample in graded],
    )


def _select_hyperparameters(
    examples: Sequence[TrainingExample],
    columns: list[int],
    settings: ErsSettings,
    search: bool,
    seed: int,
) -> tuple[list[Trial], Trial]:
    """Return all trials, and the one whose hyperparameters the model uses."""
    logger.info("Cross-validating hidden units and penalty.")
    rng = np.random.default_rng(seed)
    rows = sampling.sample_balanced_rows(examples, _MAX_CROSS_VALIDATION_ROWS, rng)
    rows = rows.select_columns(columns)
    folds = sampling.assign_folds(examples, cross_validation.FOLD_COUNT, rng)[rows.example_indices]
    preset = settings.hidden_units, settings.penalty
    hidden_units = {*cross_validation.HIDDEN_UNITS, preset[0]}
    penalties = {*cross_validation.PENALTIES, preset[1]}
    trials = cross_validation.cross_validate(rows, folds, hidden_units, penalties, seed)
    if search:
        return trials, cross_validation.select_best_trial(trials)
    return trials, next(trial for trial in trials if (trial.hidden_units, trial.penalty) == preset)
