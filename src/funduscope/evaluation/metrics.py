"""Metrics and curves computed from accumulated statistics.

Every formula takes statistics with a leading axis of resamples or groups, which it preserves.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from funduscope.core import layers
from funduscope.datasets.samples import MAX_GRADE
from funduscope.evaluation.bootstrap import BootstrapAccumulator, Formula, ProportionFormula
from funduscope.evaluation.histogram import (
    coarsen_histogram,
    compute_average_precision,
    compute_roc_auc,
    count_predicted_positives,
)
from funduscope.evaluation.image_metrics import LANDMARK_NAMES
from funduscope.evaluation.intervals import MetricEstimate

_FROC_FALSE_POSITIVE_RATES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)  # per image


class _Metric(NamedTuple):
    """A metric with a bootstrap interval."""

    name: str
    formula: Formula
    statistic_names: list[str]

    def estimate(self, accumulator: BootstrapAccumulator) -> MetricEstimate | None:
        return accumulator.estimate_metric(self.formula, *self.statistic_names)


class _Proportion(NamedTuple):
    """A proportion of images, with a Wilson interval."""

    name: str
    formula: ProportionFormula
    statistic_name: str

    def estimate(self, accumulator: BootstrapAccumulator) -> MetricEstimate | None:
        return accumulator.estimate_proportion(self.formula, self.statistic_name)


def compute_metrics(accumulator: BootstrapAccumulator) -> dict[str, MetricEstimate]:
    """Return each metric that has both labels and predictions, keyed by "topic.name"."""
    return {
        metric.name: estimate
        for metric in _define_metrics()
        if (estimate := metric.estimate(accumulator))
    }


def _define_metrics() -> Iterator[_Metric | _Proportion]:
    yield from _define_proportions("photographs", "gradable", "failed")
    histogram_names = [f"{kind}.scores" for kind in layers.LESION_KINDS]
    yield _Metric("lesions.mean_aupr", _compute_mean_aupr, histogram_names)
    for layer in layers.LESION_LAYERS:
        yield from _define_lesion_metrics(layer)
    yield _Metric("pixel_criterion.sensitivity", _compute_ratio, ["pixel_criterion"])
    yield _Metric("pixel_criterion.ppv", _compute_area_ppv, ["pixel_criterion"])
    yield from _define_binary_metrics("image_criterion")
    yield _Proportion("image_criterion.accuracy", _count_correct, "image_criterion")
    for layer in layers.LAYERS:
        if layer not in layers.LESION_LAYERS:
            yield _Metric(f"{layer}.dice", _compute_dice, [f"{layer}.overlap"])
            yield from _define_means(layer, "mean_dice")
    yield from _define_means("artery_vein", "accuracy")
    yield from _define_means(layers.DISC, "mean_jaccard")
    for name in LANDMARK_NAMES:
        yield from _define_means(name, "error_px", "error_full_size_px")
        yield from _define_proportions(name, "within_disc_radius", "found")
        yield from _define_means(name, "error_if_found_px")
    yield from _define_proportions("eye", "correct", "incorrect")
    yield _Metric("good_quality.auc", compute_roc_auc, ["good_quality.scores"])
    yield from _define_binary_metrics("has_red_lesions")
    yield from _define_means("healthy", "lesions_per_photograph")
    yield from _define_referral_metrics()
    for name in ("grade", "min_grade"):
        yield _Metric(f"{name}.kappa", compute_quadratic_kappa, [name])
        yield _Proportion(f"{name}.accuracy", _count_correct, name)
    yield _Proportion("dme_risk.accuracy", _count_correct, "dme_risk")
    for grade in range(MAX_GRADE + 1):
        yield from _define_proportions(f"grade_{grade}", "has_red_lesions", "referred", "cleared")


def _define_lesion_metrics(layer: str) -> Iterator[_Metric]:
    froc_names = [f"{layer}.lesions", f"{layer}.photographs"]
    yield _Metric(f"{layer}.aupr", compute_average_precision, [f"{layer}.scores"])
    yield _Metric(f"{layer}.dice", _compute_dice, [f"{layer}.overlap"])
    yield _Metric(f"{layer}.froc_score", _compute_froc_score, froc_names)
    yield _Metric(f"{layer}.lesion_sensitivity", _compute_lesion_sensitivity, froc_names)
    yield _Metric(f"{layer}.false_per_photograph", _compute_false_positive_rate, froc_names)
    yield _Metric(f"{layer}.box_balanced_accuracy", _compute_balanced_accuracy, [f"{layer}.tiles"])
    yield _Metric(f"{layer}.box_accuracy", _compute_accuracy, [f"{layer}.tiles"])


def _define_referral_metrics() -> Iterator[_Metric | _Proportion]:
    yield _Metric("referable.auc", compute_roc_auc, ["referable.scores"])
    yield _Metric("referable.auc_with_ungradable", compute_roc_auc, ["referable.all_scores"])
    yield from _define_binary_metrics("referable", has_predictive_values=True)
    yield from _define_means("referable", "brier")
    calibration_names = ["referable.calibration"]
    yield _Metric("referable.calibration_error", _compute_calibration_error, calibration_names)
    yield from _define_binary_metrics("gradable_only", has_predictive_values=True)
    yield _Metric("no_exudate.auc", compute_roc_auc, ["no_exudate.scores"])
    yield from _define_binary_metrics("no_exudate")


def _define_means(topic: str, *names: str) -> Iterator[_Metric]:
    return (_Metric(f"{topic}.{name}", _compute_ratio, [f"{topic}.{name}"]) for name in names)


def _define_proportions(topic: str, *names: str) -> Iterator[_Proportion]:
    for name in names:
        yield _Proportion(f"{topic}.{name}", lambda sums: tuple(sums.T), f"{topic}.{name}")


def _define_binary_metrics(
    topic: str, has_predictive_values: bool = False
) -> Iterator[_Proportion]:
    yield _Proportion(f"{topic}.sensitivity", partial(_count_by_label, label=1), topic)
    yield _Proportion(f"{topic}.specificity", partial(_count_by_label, label=0), topic)
    if has_predictive_values:
        yield _Proportion(f"{topic}.ppv", lambda cells: _count_by_label(cells.mT, 1), topic)
        yield _Proportion(f"{topic}.npv", lambda cells: _count_by_label(cells.mT, 0), topic)


def _count_by_label(matrices: np.ndarray, label: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the correct and total counts in row `label` of each confusion matrix."""
    return matrices[:, label, label], matrices[:, label].sum(axis=1)


def _count_correct(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.trace(matrices, axis1=1, axis2=2), matrices.sum(axis=(1, 2))


def _compute_ratio(sums: np.ndarray) -> np.ndarray:
    return sums[:, 0] / sums[:, 1]


def _compute_area_ppv(areas: np.ndarray) -> np.ndarray:
    return areas[:, 2] / areas[:, 3]


def _compute_dice(overlap: np.ndarray) -> np.ndarray:
    return 2 * overlap[:, 0] / (overlap[:, 1] + overlap[:, 2])


def _compute_mean_aupr(*histograms: np.ndarray) -> np.ndarray:
    return np.mean([compute_average_precision(histogram) for histogram in histograms], axis=0)


def _compute_balanced_accuracy(matrices: np.ndarray) -> np.ndarray:
    return np.mean([np.divide(*_count_by_label(matrices, label)) for label in (0, 1)], axis=0)


def _compute_accuracy(matrices: np.ndarray) -> np.ndarray:
    return np.divide(*_count_correct(matrices))


def compute_quadratic_kappa(matrices: np.ndarray) -> np.ndarray:
    """Return quadratically weighted Cohen's kappa for each of (N, K, K) confusion matrices."""
    levels = np.arange(matrices.shape[1])
    weights = (levels[:, None] - levels) ** 2
    marginal_products = matrices.sum(axis=2, keepdims=True) * matrices.sum(axis=1, keepdims=True)
    observed = (weights * matrices).sum(axis=(1, 2))
    expected = (weights * marginal_products).sum(axis=(1, 2))
    return 1 - observed * matrices.sum(axis=(1, 2)) / expected


def _compute_calibration_error(bins: np.ndarray) -> np.ndarray:
    return np.abs(bins[:, 1] - bins[:, 2]).sum(axis=1) / bins[:, 0].sum(axis=1)


def _compute_froc(histogram: np.ndarray, image_count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return false positives per image and sensitivity, at each threshold above 0."""
    false_positives, true_positives = count_predicted_positives(histogram)
    sensitivity = true_positives[..., :-1] / true_positives[..., -1:]
    return false_positives[..., :-1] / image_count, sensitivity


def _compute_false_positive_rate(histogram: np.ndarray, image_count: np.ndarray) -> np.ndarray:
    return _compute_froc(histogram, image_count)[0][:, -1]


def _compute_lesion_sensitivity(histogram: np.ndarray, image_count: np.ndarray) -> np.ndarray:
    return _compute_froc(histogram, image_count)[1][:, -1]


def _compute_froc_score(histogram: np.ndarray, image_count: np.ndarray) -> np.ndarray:
    rates, sensitivity = _compute_froc(histogram, image_count)
    sensitivities = [
        (sensitivity * (rates <= max_rate)).max(axis=1) for max_rate in _FROC_FALSE_POSITIVE_RATES
    ]
    return np.mean(sensitivities, axis=0)


def compute_curves(accumulator: BootstrapAccumulator) -> dict[str, list[list[float]]]:
    """Return the [x, y] points of each curve, keyed by "topic.kind"."""
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for name, totals in accumulator.totals.items():
            topic, _, kind = name.partition(".")
            if kind == "scores" and topic in layers.LESION_LAYERS:
                curves[f"{topic}.precision_recall"] = _compute_precision_recall_curve(totals)
            elif kind == "scores":
                curves[f"{topic}.roc"] = _compute_roc_curve(totals)
            elif kind == "lesions":
                image_count = accumulator.totals[f"{topic}.photographs"]
                curves[f"{topic}.froc"] = _compute_froc(coarsen_histogram(totals), image_count)
            elif kind == "calibration":
                curves[name] = totals[1] / totals[0], totals[2] / totals[0]
    return {name: points for name, xy in curves.items() if (points := _list_distinct_points(*xy))}


def _compute_precision_recall_curve(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    false_positives, true_positives = count_predicted_positives(coarsen_histogram(histogram))
    return true_positives / true_positives[-1], true_positives / (true_positives + false_positives)


def _compute_roc_curve(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive rates of a (2, bins) histogram, starting at (0, 0)."""
    false_positives, true_positives = count_predicted_positives(histogram)
    false_positive_rates = np.r_[0, false_positives] / false_positives[-1]
    return false_positive_rates, np.r_[0, true_positives] / true_positives[-1]


def _list_distinct_points(x: np.ndarray, y: np.ndarray) -> list[list[float]]:
    """Return the finite [x, y] points rounded to 3 decimals, without consecutive duplicates."""
    points = np.column_stack([x, y])[np.isfinite(x) & np.isfinite(y)].round(3)
    return points[np.diff(points, axis=0, prepend=np.nan).any(axis=1)].tolist()
