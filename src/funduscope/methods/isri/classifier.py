"""Interval classifiers and their weighted vote (the paper's Eq. 10 to 12)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from funduscope.methods.isri.features import BoxFeatures, is_histogram_feature


@dataclass(frozen=True)
class IntervalVoter:
    """Votes for a box whose feature lies in an interval. A histogram has one interval per bin."""

    feature_name: str
    weight: float
    low: tuple[float, ...] | None  # None: unbounded
    high: tuple[float, ...] | None

    def cast_votes(self, features: BoxFeatures) -> np.ndarray:
        """Return a bool array with one vote per box."""
        values = features[self.feature_name]
        if not is_histogram_feature(self.feature_name):
            values = values[..., None]
        is_in_interval = (values >= (self.low or -np.inf)) & (values <= (self.high or np.inf))
        return np.asarray(is_in_interval.all(axis=-1))


@dataclass(frozen=True)
class VotingClassifier:
    """The one-versus-rest classifier of one region."""

    voters: tuple[IntervalVoter, ...]

    @property
    def feature_names(self) -> list[str]:
        return [voter.feature_name for voter in self.voters]

    @property
    def total_weight(self) -> float:
        return sum(voter.weight for voter in self.voters)

    def compute_vote_fraction(self, features: BoxFeatures) -> np.ndarray:
        """Return, for each box, the fraction of the total weight that voted for it."""
        weighted_votes = [voter.weight * voter.cast_votes(features) for voter in self.voters]
        # Rounded, so that floating-point error cannot lift exactly 0.7 above the threshold.
        return np.round(np.sum(weighted_votes, axis=0) / self.total_weight, 9)


class ThresholdVoter(NamedTuple):
    """Adds a signed `weight` to a log-odds if the feature is at least `minimum`."""

    feature_name: str
    minimum: float
    weight: float


@dataclass(frozen=True)
class LogisticVote:
    """A vote whose signed weights add up to a log-odds."""

    bias: float
    voters: tuple[ThresholdVoter, ...]

    def compute_logits(self, features: BoxFeatures) -> np.ndarray:
        logits = np.full(len(next(iter(features.values()))), self.bias)
        for voter in self.voters:
            logits += voter.weight * (features[voter.feature_name] >= voter.minimum)
        return logits
