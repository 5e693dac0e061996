"""Sampling of training candidates, and assignment of cross-validation folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.methods.ers.context import find_peak_candidates
from funduscope.methods.ers.training.examples import MIN_LESION_OVERLAP, TrainingExample

_BASE_WEIGHT = 0.03  # added to each probability, so that easy negatives are sampled too
_MIN_PEAK_OVERLAP = 0.05  # a microaneurysm may fill little of its superpixel
_MAX_POSITIVE_PEAK_COUNT = 25  # per image, so that mild cases are represented


@dataclass(frozen=True)
class TrainingRows:
    """A training matrix with one row per candidate, from multiple images."""

    features: np.ndarray  # float32 (N, F)
    overlaps: np.ndarray
    example_indices: np.ndarray  # the index of each row's example

    @classmethod
    def from_examples(
        cls,
        examples: Sequence[TrainingExample],
        row_masks: Sequence[np.ndarray],
        matrices: Sequence[np.ndarray] = (),
    ) -> TrainingRows:
        """Concatenate the rows selected by the bool `row_masks`, one mask per example.

        `matrices` replaces the examples' feature matrices if it is given.
        """
        matrices = matrices or [example.candidates.features for example in examples]
        features = [matrix[mask] for matrix, mask in zip(matrices, row_masks, strict=True)]
        overlaps = [
            example.overlaps[mask] for example, mask in zip(examples, row_masks, strict=True)
        ]
        example_indices = np.repeat(np.arange(len(row_masks)), [mask.sum() for mask in row_masks])
        return cls(np.concatenate(features), np.concatenate(overlaps), example_indices)

    @property
    def is_lesion(self) -> np.ndarray:
        return self.overlaps > MIN_LESION_OVERLAP

    def select_rows(self, selection: np.ndarray) -> TrainingRows:
        return TrainingRows(
            self.features[selection], self.overlaps[selection], self.example_indices[selection]
        )

    def select_columns(self, column_indices: Sequence[int]) -> TrainingRows:
        return TrainingRows(self.features[:, column_indices], self.overlaps, self.example_indices)


def sample_balanced_rows(
    examples: Sequence[TrainingExample], max_count: int, rng: np.random.Generator
) -> TrainingRows:
    """Uniformly sample equally many positives and negatives, at most `max_count` of each."""
    is_lesion = np.concatenate([example.is_lesion for example in examples])
    class_indices = np.flatnonzero(is_lesion), np.flatnonzero(~is_lesion)
    is_selected = np.zeros_like(is_lesion)
    rows_per_class = min(max_count, *map(len, class_indices))
    for indices in class_indices:
        is_selected[rng.choice(indices, rows_per_class, replace=False)] = True
    end_offsets = np.cumsum([len(example.overlaps) for example in examples])
    return TrainingRows.from_examples(examples, np.split(is_selected, end_offsets[:-1]))


def oversample_balanced_rows(
    examples: Sequence[TrainingExample], count: int, rng: np.random.Generator
) -> TrainingRows:
    """Sample up to `count` lesion-free candidates, and as many lesions, with repetition.

    A lesion's frequency is proportional to its squared overlap: the features of a mixed superpixel
    mostly describe its background. Mixed superpixels below `MIN_LESION_OVERLAP` are left out.
    """
    row_masks = [example.is_lesion | (example.overlaps == 0) for example in examples]
    rows = TrainingRows.from_examples(examples, row_masks)
    negatives = rng.permutation(np.flatnonzero(~rows.is_lesion))[:count]
    # Systematic sampling, which has less variance than independent draws.
    cumulative_weights = np.cumsum(rows.overlaps**2)
    quantiles = (np.arange(len(negatives)) + 0.5) / len(negatives)
    positives = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
    return rows.select_rows(np.concatenate([positives, negatives]))


def sample_hard_negative_rows(
    examples: Sequence[TrainingExample],
    logits: Sequence[np.ndarray],
    positive_count: int,
    rng: np.random.Generator,
) -> TrainingRows:
    """Sample about `positive_count` positives, and twice as many negatives weighted by `logits`."""
    positive_weights = [
        np.sqrt(example.candidates.areas) * example.is_lesion for example in examples
    ]
    # Down-weight images with many lesions, so that mild cases are represented.
    positive_weights = [weights / np.sqrt(weights.sum() + 1) for weights in positive_weights]
    hardness = compute_hardness_weights(examples, logits)
    negative_weights = [
        weights * ~example.is_lesion for example, weights in zip(examples, hardness, strict=True)
    ]
    positive_masks = sample_row_masks(positive_weights, positive_count, rng)
    negative_masks = sample_row_masks(negative_weights, 2 * positive_count, rng)
    row_masks = list(map(np.logical_or, positive_masks, negative_masks, strict=True))
    return TrainingRows.from_examples(examples, row_masks)


def sample_peak_rows(
    examples: Sequence[TrainingExample], logits: Sequence[np.ndarray], rng: np.random.Generator
) -> TrainingRows:
    """Sample the local maxima of `logits` that contain a lesion, or that do not even adjoin one."""
    row_masks = []
    for example, example_logits in zip(examples, logits, strict=True):
        peaks = find_peak_candidates(example.candidates, example_logits)
        pairs, is_near_lesion = example.candidates.neighbours, example.overlaps > 0
        is_near_lesion[pairs[is_near_lesion[pairs].any(axis=1)]] = True
        positives = rng.permutation(peaks[example.overlaps[peaks] > _MIN_PEAK_OVERLAP])
        row_mask = np.zeros_like(is_near_lesion)
        row_mask[positives[:_MAX_POSITIVE_PEAK_COUNT]] = True
        row_mask[peaks[~is_near_lesion[peaks]]] = True
        row_masks.append(row_mask)
    return TrainingRows.from_examples(examples, row_masks)


def compute_hardness_weights(
    examples: Sequence[TrainingExample], logits: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return sampling weights that increase with a candidate's area and logit."""
    return [
        np.sqrt(example.candidates.areas) * (apply_sigmoid(scores) + _BASE_WEIGHT)
        for example, scores in zip(examples, logits, strict=True)
    ]


def sample_row_masks(
    weights: Sequence[np.ndarray], count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return bool masks from Poisson sampling by `weights`, with at most `count` expected rows."""
    total = sum(example_weights.sum() for example_weights in weights)
    return [
        rng.random(len(example_weights)) * total < example_weights * count
        for example_weights in weights
    ]


def assign_folds(
    examples: Sequence[TrainingExample], max_fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a fold index for each example, grouped by patient, or else by image.

    Augmented copies are in their original's fold, and every fold contains lesions.
    """
    positive_groups = {example.sample.group for example in examples if example.is_lesion.any()}
    groups = list(dict.fromkeys(example.sample.group for example in examples))
    shuffled = [groups[index] for index in rng.permutation(len(groups))]
    ordered_groups = sorted(shuffled, key=positive_groups.__contains__)
    fold_count = min(max_fold_count, len(positive_groups))
    folds = {group: index % fold_count for index, group in enumerate(ordered_groups)}
    return np.array([folds[example.sample.group] for example in examples])
