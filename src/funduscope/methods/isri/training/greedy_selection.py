"""The default preset's feature selection: greedy minimisation of the joint vote's loss.

The paper scores each feature separately and by recall alone. Here a voter is selected by how much
it reduces the ensemble's false negatives and false positives.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.methods.isri.classifier import IntervalVoter, VotingClassifier
from funduscope.methods.isri.settings import LANDMARK_REGIONS, VOTE_THRESHOLD
from funduscope.methods.isri.training.box_table import BoxTable, concatenate_tables
from funduscope.methods.isri.training.learning_set import LearningSet
from funduscope.methods.isri.training.selection import MIN_RECALL, to_bounds


class _SelectionConfig(NamedTuple):
    voter_count: int
    false_positive_cost: float  # relative to a false negative


_LESION_CONFIG = _SelectionConfig(voter_count=10, false_positive_cost=1.5)
# Where a vote on spots follows, the tiles' vote can afford more false positives.
_VERIFIED_LESION_CONFIG = _SelectionConfig(voter_count=10, false_positive_cost=0.7)
# A landmark's box must outrank thousands of others, which needs a stricter, finer-grained vote.
_LANDMARK_CONFIG = _SelectionConfig(voter_count=20, false_positive_cost=6.0)

_PASS_COUNT = 3  # the first pass selects the voters; each later pass reselects them one by one
_TAIL_FRACTIONS = (0.0, 0.02, 0.05, 0.1, 0.15, 0.22)  # of LS1, excluded at each end of an interval
_WEIGHT_STEP = 0.05
LOSS_TEMPERATURE = 0.08  # of the sigmoid loss, in units of the vote fraction
# Youden's index (true positive rate minus false positive rate) that is required of:
_MIN_BEST_YOUDEN_INDEX = 0.3  # the best candidate, for the region to count as separable
_MIN_YOUDEN_INDEX = 0.02  # each candidate


def fit_greedy_classifier(
    region: str, learning_set: LearningSet, *, is_verified: bool = False
) -> VotingClassifier:
    """Fit the region's classifier. It has no voters if no feature separates the region.

    `is_verified` says whether a vote on spots will follow a lesion's vote on tiles.
    """
    config = _VERIFIED_LESION_CONFIG if is_verified else _LESION_CONFIG
    ls1, ls2 = learning_set.ls1[region], learning_set.ls2[region]
    negatives = learning_set.negatives[region]
    if not negatives.row_count:
        return VotingClassifier(())
    all_rows = concatenate_tables([ls1, ls2, negatives])
    positive_count = ls1.row_count + ls2.row_count
    candidates = list(_generate_candidates(ls1, ls2))
    votes = np.array([candidate.cast_votes(all_rows.features) for candidate in candidates])
    votes = votes.reshape(-1, all_rows.row_count)  # stays 2-D if there are no candidates
    youden_indices = votes[:, :positive_count].mean(axis=1) - votes[:, positive_count:].mean(axis=1)
    if youden_indices.max(initial=0) < _MIN_BEST_YOUDEN_INDEX:
        return VotingClassifier(())
    informative_indices = np.flatnonzero(youden_indices > _MIN_YOUDEN_INDEX)
    voters = _select_voters_greedily(
        [candidates[index] for index in informative_indices],
        votes[informative_indices],
        positive_count,
        _LANDMARK_CONFIG if region in LANDMARK_REGIONS else config,
    )
    voters.sort(key=lambda voter: (-voter.weight, voter.feature_name))
    return VotingClassifier(tuple(voters))


def _generate_candidates(ls1: BoxTable, ls2: BoxTable) -> Iterator[IntervalVoter]:
    """Yield quantile intervals of LS1, each weighted by its recall on LS2."""
    for name, values in ls1.features.items():
        # The range of a small sample underestimates that of its class.
        margin = values.std(axis=0) * 2 / np.sqrt(ls1.box_count)
        lows = np.quantile(values, _TAIL_FRACTIONS, axis=0)
        highs = np.quantile(values, 1 - np.array(_TAIL_FRACTIONS), axis=0)
        for low, high in [(lows[0] - margin, highs[0] + margin), *zip(lows, highs, strict=True)]:
            two_sided = IntervalVoter(name, 1, to_bounds(low.round(6)), to_bounds(high.round(6)))
            one_sided = [replace(two_sided, low=None), replace(two_sided, high=None)]
            for voter in [two_sided, *one_sided] if values.ndim == 1 else [two_sided]:
                if (recall := voter.cast_votes(ls2.features).mean()) > MIN_RECALL:
                    weight = round(round(recall / _WEIGHT_STEP) * _WEIGHT_STEP, 2)
                    yield replace(voter, weight=weight)


def _select_voters_greedily(
    candidates: Sequence[IntervalVoter],
    votes: np.ndarray,
    positive_count: int,
    config: _SelectionConfig,
) -> list[IntervalVoter]:
    """Select at most one voter per feature, by forward selection and then cyclic replacement.

    `votes` is bool (candidates, rows). Its first `positive_count` columns are the positives.
    """
    votes = votes.astype(np.float32)
    weights = np.array([candidate.weight for candidate in candidates], np.float32)
    names = np.array([candidate.feature_name for candidate in candidates])
    # Weights are quantized, so the loss is computed per distinct weight, not per candidate.
    distinct_weights, weight_indices = np.unique(weights, return_inverse=True)
    is_positive = np.arange(votes.shape[1]) < positive_count
    error_signs = np.where(is_positive, -1, 1).astype(np.float32)[:, None]
    negative_cost = config.false_positive_cost / (len(is_positive) - positive_count)
    row_costs = np.where(is_positive, 1 / positive_count, negative_cost).astype(np.float32)[:, None]

    def compute_row_losses(vote_fraction: np.ndarray) -> np.ndarray:
        errors = error_signs * (vote_fraction - VOTE_THRESHOLD)
        return row_costs * apply_sigmoid(errors / LOSS_TEMPERATURE)

    def find_best_addition(selected: list[int]) -> int:
        weighted_vote = (weights[selected] @ votes[selected])[:, None]
        total_weights = weights[selected].sum() + distinct_weights
        loss_without_vote = compute_row_losses(weighted_vote / total_weights)
        loss_with_vote = compute_row_losses((weighted_vote + distinct_weights) / total_weights)
        losses = loss_without_vote.sum(axis=0) + votes @ (loss_with_vote - loss_without_vote)
        losses = losses[np.arange(len(candidates)), weight_indices]
        return int(np.where(np.isin(names, names[selected]), np.inf, losses).argmin())

    voter_count = min(config.voter_count, len(set(names)))
    selected_indices: list[int] = []
    for _ in range(_PASS_COUNT * voter_count):
        if len(selected_indices) == voter_count:
            del selected_indices[0]
        selected_indices.append(find_best_addition(selected_indices))
    return [candidates[index] for index in selected_indices]
