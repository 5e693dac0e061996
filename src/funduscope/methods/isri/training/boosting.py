"""Gradient boosting of threshold voters, for the votes on spots."""

from collections import defaultdict

import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.methods.isri.classifier import LogisticVote, ThresholdVoter
from funduscope.methods.isri.features import BoxFeatures

_BIN_COUNT = 24
_LEARNING_RATE = 0.3
_L2_PENALTY = 10.0  # on a voter's weight, in units of the summed sample weights
_WEIGHT_DECIMALS = 4


def fit_logistic_vote(
    features: BoxFeatures, is_positive: np.ndarray, sample_weights: np.ndarray, round_count: int
) -> LogisticVote:
    """Fit a logistic model that is a sum of threshold voters.

    Each round takes a Newton step on the threshold that most reduces the weighted log loss.

    Args:
        features: (N,) arrays by name.
        is_positive: Bool (N,). If it has only one class, the vote is a constant.
        sample_weights: (N,), not negative.
        round_count: The maximum number of voters. A threshold that recurs is merged.
    """
    class_weights = [sample_weights[is_positive == label].sum() + 1 for label in (True, False)]
    bias = float(np.log(class_weights[0] / class_weights[1]))
    if is_positive.all() or not is_positive.any():
        return LogisticVote(round(bias, _WEIGHT_DECIMALS), ())
    names = list(features)
    quantiles = np.arange(1, _BIN_COUNT) / _BIN_COUNT
    # Half of the thresholds are quantiles of the positives, which are rare and lie in the tails.
    thresholds = np.array(
        [
            np.sort([*np.quantile(values, quantiles), *np.quantile(values[is_positive], quantiles)])
            for values in features.values()
        ]
    ).round(4)
    bins = [
        np.searchsorted(edges, values, "right")
        for edges, values in zip(thresholds, features.values(), strict=True)
    ]

    def sum_below_thresholds(values: np.ndarray) -> np.ndarray:
        sums = [np.bincount(indices, values, thresholds.shape[1] + 1) for indices in bins]
        return np.cumsum(sums, axis=1)[:, :-1]

    logits = np.full(len(is_positive), bias)
    weights: dict[tuple[str, float], float] = defaultdict(float)
    for _ in range(round_count):
        probabilities = apply_sigmoid(logits)
        residuals = sample_weights * (is_positive - probabilities)
        curvatures = sample_weights * probabilities * (1 - probabilities)
        residual_sums, curvature_sums = (
            np.stack([below := sum_below_thresholds(values), values.sum() - below])
            for values in (residuals, curvatures)
        )
        steps = residual_sums / (curvature_sums + _L2_PENALTY)
        gains = (steps * residual_sums).sum(axis=0)
        index, edge = np.unravel_index(gains.argmax(), gains.shape)
        step_below, step_above = _LEARNING_RATE * steps[:, index, edge]
        logits += np.where(bins[index] > edge, step_above, step_below)
        bias += step_below
        weights[names[index], float(thresholds[index, edge])] += step_above - step_below
    voters = tuple(
        ThresholdVoter(name, threshold, round(float(weight), _WEIGHT_DECIMALS))
        for (name, threshold), weight in sorted(weights.items())
    )
    return LogisticVote(round(float(bias), _WEIGHT_DECIMALS), voters)
