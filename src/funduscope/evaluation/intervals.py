"""Point estimates with 95 % confidence intervals, for observations clustered by patient."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class MetricEstimate:
    """A point estimate, its 95 % confidence interval and the number of observations."""

    value: float
    interval: tuple[float, float] | None
    sample_size: int

    def to_json(self, decimals: int = 6) -> dict[str, Any]:
        """Return the keys `value`, `interval` and `count`."""
        interval = [round(bound, decimals) for bound in self.interval] if self.interval else None
        return {
            "value": round(self.value, decimals),
            "interval": interval,
            "count": self.sample_size,
        }


def estimate_proportion(successes: np.ndarray, trials: np.ndarray) -> MetricEstimate | None:
    """Return a proportion with its Wilson score interval, or `None` if there is no trial.

    The sample size is divided by the design effect of the clusters, so the images of one patient
    do not count as independent. With one trial per cluster this is the plain Wilson interval.

    Args:
        successes: (N,) success count of each cluster.
        trials: (N,) trial count of each cluster.
    """
    trial_count = float(trials.sum())
    if not trial_count:
        return None
    proportion = float(successes.sum()) / trial_count
    cluster_size = float((trials**2).sum()) / trial_count  # the design effect at full correlation
    # With few failures the correlation cannot be estimated. One fully correlated pseudo-cluster
    # shrinks the design effect towards `cluster_size`, which it equals at a proportion of 0 or 1.
    cluster_variance = float(((successes - proportion * trials) ** 2).sum()) + cluster_size**2
    binomial_variance = trial_count * proportion * (1 - proportion) + cluster_size
    design_effect = min(max(cluster_variance / binomial_variance, 1.0), cluster_size)
    interval = _compute_wilson_interval(proportion, trial_count / design_effect)
    return MetricEstimate(proportion, interval, round(trial_count))


def _compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    shrinkage = _Z**2 / sample_size
    centre = proportion + shrinkage / 2
    margin = math.sqrt(shrinkage * (proportion * (1 - proportion) + shrinkage / 4))
    lower, upper = (centre - margin) / (1 + shrinkage), (centre + margin) / (1 + shrinkage)
    # Rounding must not move a bound past the estimate or outside [0, 1].
    return min(max(lower, 0.0), proportion), max(min(upper, 1.0), proportion)
