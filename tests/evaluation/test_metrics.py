import numpy as np
import pytest
from factories import FRAME, make_lesion
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special
from sklearn import metrics

from funduscope.core.region import paint_regions
from funduscope.evaluation.bootstrap import BootstrapAccumulator, make_mean_statistic
from funduscope.evaluation.histogram import (
    build_score_histogram,
    compute_average_precision,
    compute_roc_auc,
)
from funduscope.evaluation.mask_metrics import count_tiles, match_lesions
from funduscope.evaluation.metrics import compute_quadratic_kappa


def make_scores(seed, shift=0.0, size=20_000):
    rng = np.random.default_rng(seed)
    labels = rng.random(size) < 0.03
    return special.expit(rng.normal(shift + 4 * labels, 2)).astype(np.float32), labels


@given(st.integers(0, 1000), st.floats(-12, 12))
def test_aupr_and_auc_match_scikit_learn_for_saturated_scores(seed, shift):
    scores, labels = make_scores(seed, shift)
    histogram = build_score_histogram(scores, labels)
    expected = (
        metrics.average_precision_score(labels, scores),
        metrics.roc_auc_score(labels, scores),
    )
    assert (compute_average_precision(histogram), compute_roc_auc(histogram)) == pytest.approx(
        expected, abs=1e-4
    )


@given(st.lists(st.floats(0, 1, width=32), min_size=2, max_size=2).map(sorted))
def test_bin_index_is_monotonic_in_score(pair):
    lower_bin, upper_bin = build_score_histogram(np.array(pair), np.array([False, True])).argmax(
        axis=1
    )
    assert lower_bin <= upper_bin


def test_out_of_range_scores_are_clamped():
    assert build_score_histogram(np.array([np.nan, -1, 2, np.inf]), np.ones(4, bool)).sum() == 4


@given(st.integers(0, 1000))
def test_kappa_matches_scikit_learn(seed):
    labels, predictions = np.random.default_rng(seed).integers(4, size=(2, 60))
    matrix = metrics.confusion_matrix(labels, predictions, labels=range(4))
    expected = metrics.cohen_kappa_score(labels, predictions, weights="quadratic", labels=range(4))
    assert compute_quadratic_kappa(matrix[None])[0] == pytest.approx(expected)


def test_pixels_are_pooled_over_images():
    accumulator, images = BootstrapAccumulator(), [make_scores(seed, seed) for seed in range(6)]
    for seed, image in enumerate(images):
        accumulator.add({"scores": build_score_histogram(*image)}, str(seed))
    scores, labels = map(np.concatenate, zip(*images, strict=True))
    estimate = accumulator.estimate_metric(compute_average_precision, "scores")
    assert estimate.value == pytest.approx(
        metrics.average_precision_score(labels, scores), abs=1e-4
    )
    assert estimate.interval[0] < estimate.value < estimate.interval[1]


@pytest.mark.parametrize("images_per_patient", [1, 4])
def test_interval_width_depends_on_patient_count(images_per_patient):
    accumulator, patient_count = BootstrapAccumulator(), 200
    for patient in range(patient_count):
        for _ in range(images_per_patient):
            accumulator.add({"is_correct": make_mean_statistic(patient % 2)}, str(patient))
    lower, upper = accumulator.estimate_metric(
        lambda sums: sums[:, 0] / sums[:, 1], "is_correct"
    ).interval
    assert upper - lower == pytest.approx(2 * 1.96 * 0.5 / patient_count**0.5, rel=0.12)


def test_too_few_patients_give_no_interval():
    accumulator = BootstrapAccumulator()
    for index in range(20):
        accumulator.add({"is_correct": make_mean_statistic(index < 10)}, str(index % 2))
    estimate = accumulator.estimate_metric(lambda sums: sums[:, 0] / sums[:, 1], "is_correct")
    assert (estimate.value, estimate.interval, estimate.sample_size) == (0.5, None, 20)


def test_one_overlapping_pixel_matches_whole_region():
    true_regions = [
        make_lesion("hemorrhages", 20, 20).region,
        make_lesion("hemorrhages", 60, 60, side=3).region,
    ]
    predicted = [
        make_lesion("hemorrhages", 25, 25, 0.9, side=7),
        make_lesion("hemorrhages", 90, 90, 0.6),
    ]
    histogram, areas = match_lesions(
        paint_regions(true_regions, (100, 100)), true_regions, predicted
    )
    assert areas.tolist() == [25, 25 + 9, 49, 49 + 25]
    assert (histogram == build_score_histogram(np.array([0.9, 0, 0.6]), np.array([1, 1, 0]))).all()


def test_tile_counts_match_reference_loop():
    rng = np.random.default_rng(0)
    labels = ndimage.maximum_filter(rng.random((1000, 1000)) < 3e-4, 7)
    predicted = np.roll(labels, 9, axis=0)
    tile_size, fov_mask, expected = 46, FRAME.field.to_mask(), np.zeros((2, 2), int)
    for top in range(0, 1000 - tile_size, tile_size):
        for left in range(0, 1000 - tile_size, tile_size):
            tile = np.s_[top : top + tile_size, left : left + tile_size]
            if fov_mask[tile].all() and not 0 < labels[tile].mean() < 0.03:
                expected[int(labels[tile].any()), int(predicted[tile].any())] += 1
    assert expected[:, 1].all()
    assert np.abs(count_tiles(labels, predicted, FRAME.field) - expected).sum() <= 2  # edge tiles
