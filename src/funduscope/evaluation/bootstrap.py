"""Poisson bootstrap over additive statistics.

Each group (patient) gets a Poisson(1) weight in each resample. Unlike sampling with replacement,
this needs no histogram of an image after the image has been added.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from funduscope.evaluation.histogram import BIN_COUNT, coarsen_histogram
from funduscope.evaluation.intervals import MetricEstimate, estimate_proportion

RESAMPLE_COUNT = 1000
_MIN_GROUP_COUNT = 5  # for a bootstrap interval
_MAX_BATCH_ELEMENTS = 2_000_000  # bounds the memory of `bootstrap_contingency_table`

type Statistics = dict[str, np.ndarray]
type Formula = Callable[..., np.ndarray]
type ProportionFormula = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def make_mean_statistic(value: float) -> np.ndarray:
    """Return one image's contribution to a mean, as `[sum, count]`."""
    return np.array([value, 1.0])


class BootstrapAccumulator:
    """Running sums of named statistics, for the observed data and for each resample."""

    def __init__(self) -> None:
        self.totals: Statistics = {}
        self._image_counts: Counter[str] = Counter()
        self._resampled_totals: Statistics = {}  # row 0 holds the observed data
        # Statistic name -> group -> sum. Histograms are too large to keep, and are stored as 0.
        self._group_totals: dict[str, dict[str, np.ndarray | int]] = defaultdict(dict)

    def add(self, statistics: Statistics, group: str) -> None:
        """Add one image's `statistics`. Images with the same `group` are resampled together.

        A statistic whose last axis has the length `BIN_COUNT` is treated as a score histogram.
        """
        weights = np.random.default_rng(zlib.crc32(group.encode())).poisson(1.0, RESAMPLE_COUNT + 1)
        weights[0] = 1
        for name, values in statistics.items():
            is_histogram = values.shape[-1] == BIN_COUNT
            coarse_values = coarsen_histogram(values) if is_histogram else values
            if name not in self.totals:
                self.totals[name] = np.zeros(values.shape)
                self._resampled_totals[name] = np.zeros((RESAMPLE_COUNT + 1, *coarse_values.shape))
            self.totals[name] += values
            self._resampled_totals[name] += np.multiply.outer(weights, coarse_values)
            self._image_counts[name] += 1
            group_totals = self._group_totals[name]
            group_totals[group] = 0 if is_histogram else group_totals.get(group, 0) + values

    def remove(self, name: str) -> None:
        """Remove the statistic `name`."""
        del self.totals[name], self._resampled_totals[name]
        del self._image_counts[name], self._group_totals[name]

    def estimate_metric(self, formula: Formula, *names: str) -> MetricEstimate | None:
        """Apply `formula` to the statistics `names`; return `None` if the result is undefined.

        `formula` receives each statistic with a leading resample axis, and returns one value per
        resample.
        """
        if not all(name in self.totals for name in names):
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            value = float(formula(*(self.totals[name][None] for name in names))[0])
            resampled_values = formula(*(self._resampled_totals[name] for name in names))
        if not np.isfinite(value):
            return None
        group_count = min(len(self._group_totals[name]) for name in names)
        interval = _compute_percentile_interval(resampled_values, group_count)
        # Resamples use coarse histograms, and row 0 measures the resulting bias. The offset is 0
        # except for histogram metrics, which all lie in [0, 1].
        if interval and (binning_offset := value - resampled_values[0]):
            lower, upper = np.clip(np.add(interval, binning_offset), 0, 1).tolist()
            interval = lower, upper
        return MetricEstimate(value, interval, min(self._image_counts[name] for name in names))

    def estimate_proportion(self, formula: ProportionFormula, name: str) -> MetricEstimate | None:
        """Return a proportion with its Wilson interval, or `None` if it is undefined.

        `formula` receives the statistic `name` with a leading group axis, and returns the success
        and trial counts of each group.
        """
        if name not in self.totals:
            return None
        estimate = estimate_proportion(*formula(np.array(list(self._group_totals[name].values()))))
        return estimate and replace(estimate, sample_size=self._image_counts[name])


def bootstrap_contingency_table(
    formula: Formula, indices: tuple[np.ndarray, ...], shape: tuple[int, ...], groups: np.ndarray
) -> MetricEstimate | None:
    """Estimate a metric of a contingency table; return `None` if it is undefined.

    Args:
        formula: Maps (R, *shape) counts to (R,) values.
        indices: For each axis of `shape`, the (N,) integer index of each observation.
        shape: Shape of the table.
        groups: (N,) integer group of each observation. A group is resampled as a whole.
    """
    if not len(groups):
        return None
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    cell_count, group_count = math.prod(shape), len(unique_groups)
    coordinates = np.ravel_multi_index(indices, shape), group_indices
    counts = csr_array((np.ones(len(groups)), coordinates), shape=(cell_count, group_count))
    rng = np.random.default_rng(0)
    batch_size = min(max(_MAX_BATCH_ELEMENTS // max(counts.shape), 1), RESAMPLE_COUNT)

    def apply_formula(weights: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return formula((counts @ weights.T).T.reshape(len(weights), *shape))

    value = float(apply_formula(np.ones((1, group_count)))[0])
    if not np.isfinite(value):
        return None
    resampled_values = np.concatenate(
        [
            apply_formula(rng.poisson(1.0, (min(batch_size, RESAMPLE_COUNT - start), group_count)))
            for start in range(0, RESAMPLE_COUNT, batch_size)
        ]
    )
    interval = _compute_percentile_interval(resampled_values, group_count)
    return MetricEstimate(value, interval, len(groups))


def _compute_percentile_interval(
    resampled_values: np.ndarray, group_count: int
) -> tuple[float, float] | None:
    """Return `None` for too few groups or zero width, where the bootstrap is uninformative."""
    if group_count < _MIN_GROUP_COUNT:
        return None
    finite_values = resampled_values[np.isfinite(resampled_values)]
    lower, upper = np.percentile(finite_values, [2.5, 97.5]).tolist()
    return None if math.isclose(lower, upper) else (lower, upper)
