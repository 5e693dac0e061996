import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from funduscope.evaluation.bootstrap import bootstrap_contingency_table
from funduscope.evaluation.histogram import compute_roc_auc
from funduscope.evaluation.intervals import estimate_proportion

outcomes_strategy = st.lists(st.booleans(), min_size=1, max_size=60).map(np.array)


@given(outcomes_strategy)
def test_independent_trials_match_scipy_wilson_interval(outcomes):
    estimate = estimate_proportion(outcomes.astype(int), np.ones(len(outcomes)))
    expected = binomtest(int(outcomes.sum()), len(outcomes)).proportion_ci(method="wilson")
    assert estimate.interval == pytest.approx(tuple(expected))


@given(outcomes_strategy)
def test_identical_images_of_one_patient_do_not_narrow_interval(outcomes):
    trials = np.ones(len(outcomes))
    single, repeated = (estimate_proportion(count * outcomes, count * trials) for count in (1, 4))
    assert repeated.interval == pytest.approx(single.interval)


def test_wilson_interval_covers_true_value_for_correlated_images():
    rng, trials = np.random.default_rng(0), np.full(40, 4)
    intervals = [
        estimate_proportion(rng.binomial(4, rng.beta(1.8, 0.2, 40)), trials).interval
        for _ in range(1000)
    ]
    assert 0.93 < np.mean([lower <= 0.9 <= upper for lower, upper in intervals]) < 0.99


def test_no_trials_give_no_estimate():
    assert estimate_proportion(np.zeros(3), np.zeros(3)) is None


def test_contingency_table_bootstrap_matches_scikit_learn_and_resamples_groups():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=100)
    ranks, groups = rng.integers(10, size=100) + 4 * labels, np.arange(100)
    single, repeated = (
        bootstrap_contingency_table(
            compute_roc_auc,
            (labels.repeat(count), ranks.repeat(count)),
            (2, 14),
            groups.repeat(count),
        )
        for count in (1, 4)
    )
    assert single.value == pytest.approx(roc_auc_score(labels, ranks))
    assert single.interval[0] < single.value < single.interval[1]
    assert repeated.interval == pytest.approx(single.interval)


def test_perfect_separation_gives_no_zero_width_interval():
    labels = np.arange(20) % 2
    estimate = bootstrap_contingency_table(compute_roc_auc, (labels, labels), (2, 2), np.arange(20))
    assert (estimate.value, estimate.interval) == (1, None)
