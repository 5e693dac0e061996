"""Select the samples to evaluate, and detect leakage between splits."""

import logging
from collections.abc import Sequence

import numpy as np

from funduscope.core.errors import InputError
from funduscope.datasets.duplicates import DuplicatePair, find_duplicates
from funduscope.datasets.samples import TEST, TRAIN, VALIDATION, Sample
from funduscope.datasets.splits import filter_by_split

_logger = logging.getLogger(__name__)

ALL_SPLITS = "all"
_SPLIT_NAMES = (TEST, VALIDATION, TRAIN, ALL_SPLITS)


def validate_split(split: str | None) -> None:
    """Raise `InputError` unless `split` is `None` or a split name."""
    if split not in (None, *_SPLIT_NAMES):
        raise InputError(f"`split` must be one of {', '.join(_SPLIT_NAMES)}, got {split!r}.")


def select_samples(samples: Sequence[Sample], split: str | None, limit: int | None) -> list[Sample]:
    """Return up to `limit` evenly spaced samples of each data set's `split`.

    If `split` is `None`, a data set contributes its test split, or all samples if it has none.

    Raises:
        InputError: If `split` is empty in every data set, or no selected sample has a label.
    """
    selected_samples: list[Sample] = []
    for dataset in dict.fromkeys(sample.dataset for sample in samples):
        dataset_samples = [sample for sample in samples if sample.dataset == dataset]
        subset = (
            dataset_samples
            if split == ALL_SPLITS
            else filter_by_split(dataset_samples, split or TEST)
        )
        if not subset and split is None:
            _logger.warning(f"{dataset} has no test split; evaluating all of its photographs.")
            subset = dataset_samples
        elif not subset:
            _logger.warning(f"Skipping {dataset}: it has no {split} split.")
        count = min(limit or len(subset), len(subset))
        indices = np.linspace(0, len(subset) - 1, count).astype(int)
        selected_samples += [subset[index] for index in indices]
    if not selected_samples:
        raise InputError(f"The split {split!r} contains no photographs. Try --split {ALL_SPLITS}.")
    if not any(map(_has_label, selected_samples)):
        raise InputError(
            f"None of the {len(selected_samples)} selected photographs has a grade, mask or other "
            "label. Add masks/ or labels.csv, or pass --healthy."
        )
    return selected_samples


def _has_label(sample: Sample) -> bool:
    names = "has_dr", "grade", "dme_risk", "good_quality", "eye", "disc", "fovea"
    return bool(sample.masks) or any(getattr(sample, name) is not None for name in names)


def find_leaks(
    samples: Sequence[Sample], selected_samples: Sequence[Sample]
) -> list[DuplicatePair]:
    """Return and log the training or validation images that duplicate a held-out selected one."""
    training_samples = filter_by_split(samples, TRAIN)
    development_samples = training_samples + filter_by_split(samples, VALIDATION)
    duplicates = find_duplicates(development_samples, filter_by_split(selected_samples, TEST))
    duplicates += find_duplicates(training_samples, filter_by_split(selected_samples, VALIDATION))
    for duplicate in duplicates:
        _logger.warning(f"Leak: {duplicate}.")
    return duplicates
