"""FCBF, scaled conjugate gradient, the perceptron and the thresholds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, rosen, rosen_der

from funduscope.datasets.samples import Sample
from funduscope.methods.ers.classifier import Classifier
from funduscope.methods.ers.describing import Candidates
from funduscope.methods.ers.mlp import Perceptron
from funduscope.methods.ers.schema import PerceptronSchema
from funduscope.methods.ers.training import cross_validation, sampling, tuning
from funduscope.methods.ers.training.examples import TrainingExample
from funduscope.methods.ers.training.fcbf import compute_symmetrical_uncertainty, select_features
from funduscope.methods.ers.training.mask_scores import compute_pixel_criterion
from funduscope.methods.ers.training.scg import (
    compute_regularized_loss,
    fit_perceptron,
    minimise_objective,
)

# A classifier whose logit approximately equals its single feature.
IDENTITY_CLASSIFIER = Classifier(
    ("score",),
    (Perceptron(*map(np.float32, ([0], [1], [[0.001]], [0], [1000], [0]))),),
)


def create_example(scores, overlaps=None, areas=None, name="a", **labels):
    count = len(scores)
    areas = np.array(areas or [10] * count)
    overlaps = np.array(overlaps or [0.0] * count)
    feature_matrix = np.float32(scores).reshape(count, 1)
    candidates = Candidates(
        ("score",), feature_matrix, areas, np.zeros((count, 2)), np.empty((0, 2), int)
    )
    hits = np.flatnonzero(overlaps)
    return TrainingExample(
        Sample(Path(name), "set", **labels),
        candidates,
        overlaps,
        areas @ overlaps,
        region_areas=(areas * overlaps)[hits],
        region_hits=np.column_stack([hits, np.arange(len(hits))]),
    )


def create_xor_data(count=400):
    """Return an XOR data set, which is not linearly separable."""
    points = np.random.default_rng(0).normal(size=(count, 2)).astype(np.float32)
    return points * np.float32([1000, 0.01]), points.prod(axis=1) > 0


def test_symmetrical_uncertainty_is_0_if_independent_and_1_if_equivalent():
    values = np.array([0, 0, 1, 1])
    assert compute_symmetrical_uncertainty(values, 3 - 3 * values) == pytest.approx(1)
    assert compute_symmetrical_uncertainty(values, np.array([0, 1, 0, 1])) == pytest.approx(0)
    assert compute_symmetrical_uncertainty(values, np.arange(4)) == pytest.approx(2 / 3)


def test_fcbf_drops_redundant_and_irrelevant_features():
    strong, weak, noise = np.random.default_rng(0).normal(size=(3, 4000))
    columns = [noise, weak, strong + 0.5 * noise, strong, np.zeros(4000), np.full(4000, np.nan)]
    assert select_features(np.column_stack(columns), 2 * strong + weak > 0) == [3, 1]


def test_scg_minimises_quadratic_in_one_step_per_dimension():
    scales = np.geomspace(1, 100, 5)
    actual = minimise_objective(
        lambda w: (scales @ (w - 3) ** 2, 2 * scales * (w - 3)), np.zeros(5), 6
    )
    assert actual == pytest.approx(np.full(5, 3), abs=1e-2)


def test_scg_minimises_rosenbrock_function():
    actual = minimise_objective(lambda w: (rosen(w), rosen_der(w)), np.array([-1.2, 1]), 300)
    assert actual == pytest.approx([1, 1], abs=1e-2)


@given(st.integers(0, 100), st.floats(0, 1))
def test_gradient_matches_finite_differences(seed, penalty):
    rng = np.random.default_rng(seed)
    inputs, targets, weights = rng.normal(size=(9, 3)), rng.random(9), rng.normal(size=21)
    numerical_gradient = approx_fprime(
        weights, lambda w: compute_regularized_loss(inputs, targets, penalty, w)[0]
    )
    assert compute_regularized_loss(inputs, targets, penalty, weights)[1] == pytest.approx(
        numerical_gradient, abs=1e-5
    )


def test_perceptron_learns_xor_and_round_trips_through_json():
    points, is_lesion = create_xor_data()
    perceptron = fit_perceptron(points, is_lesion, 6, 0.001, 100, np.random.default_rng(0))
    assert ((perceptron.predict_logits(points) > 0) == is_lesion).mean() > 0.95
    content = PerceptronSchema.from_perceptron(perceptron).model_dump_json()
    loaded = PerceptronSchema.model_validate_json(content).to_perceptron()
    assert np.array_equal(loaded.predict_logits(points), perceptron.predict_logits(points))


def test_nan_feature_is_imputed_with_mean():
    points, is_lesion = create_xor_data()
    points[::3, 0] = np.nan
    perceptron = fit_perceptron(points, is_lesion, 3, 0.01, 20, np.random.default_rng(0))
    nan_logit, mean_logit = perceptron.predict_logits(
        np.float32([[np.nan, 0.01], [np.nanmean(points[:, 0]), 0.01]])
    )
    assert nan_logit == pytest.approx(mean_logit, abs=1e-4)


def test_cross_validation_selects_sufficient_units_and_low_penalty():
    points, is_lesion = create_xor_data()
    rows = sampling.TrainingRows(points, is_lesion * 1.0, np.arange(400))
    trials = cross_validation.cross_validate(
        rows, rows.example_indices % 4, {1, 8}, {0.01, 0.99}, 0
    )
    best = cross_validation.select_best_trial(trials)
    assert (best.hidden_units, best.penalty) == (8, 0.01)
    assert min(best.sensitivity, best.specificity) > 0.85


def test_cross_validation_does_not_reward_overfitting():
    rng = np.random.default_rng(0)
    rows = sampling.TrainingRows(
        rng.normal(size=(100, 30)).astype("f"), np.arange(100) % 2, np.arange(100)
    )
    (trial,) = cross_validation.cross_validate(rows, rows.example_indices // 10, {10}, {0.0}, 0)
    assert trial.accuracy < 0.7


@given(st.integers(2, 14), st.integers(0, 6))
def test_folds_are_grouped_by_patient_and_all_contain_lesions(positive_count, negative_count):
    examples = [
        create_example([0], [float(n < positive_count)], name=f"{n}{eye}", patient=f"p{n}")
        for n in range(positive_count + negative_count)
        for eye in "lr"
    ]
    folds = sampling.assign_folds(examples, 10, np.random.default_rng(0))
    assert np.array_equal(folds[::2], folds[1::2])
    assert set(folds[: 2 * positive_count]) == set(folds) == set(range(min(10, positive_count)))


def test_samples_are_balanced():
    examples = [create_example(range(50), [1.0] * 4 + [0.0] * 46), create_example(range(30))]
    rows = sampling.sample_balanced_rows(examples, 100, np.random.default_rng(0))
    assert np.bincount(rows.is_lesion).tolist() == [4, 4]


def test_hard_negatives_are_oversampled():
    examples = [create_example([0] + [5] * 500 + [-5] * 500, [1.0] + [0.0] * 1000)]
    logits = [examples[0].candidates.features[:, 0]]
    sampled = sampling.sample_hard_negative_rows(
        examples, logits, 100, np.random.default_rng(0)
    ).features
    assert (sampled > 1).sum() > 10 * (sampled < -1).sum()


@pytest.mark.parametrize(
    ("area", "diameter", "expected"), [(29, 1956, 0), (31, 1956, 1), (8, 978, 1)]
)
def test_area_criterion_scales_with_field_area(area, diameter, expected):
    candidates = create_example([1, -1], areas=[area, 500]).candidates
    assert IDENTITY_CLASSIFIER.judge(candidates, diameter).has_red_lesions == expected


def test_tuned_thresholds_separate_validation_images():
    annotated = [create_example([-2, -1, 2], [0.0, 1.0, 1.0])]
    graded = [create_example([score], has_dr=score > 2) for score in [1] * 5 + [3] * 5]
    tuned = tuning.tune_thresholds(IDENTITY_CLASSIFIER, annotated, graded, 1280)
    assert -2 < tuned.lesion_threshold <= -1
    metrics = tuning.compute_validation_metrics(tuned, annotated, graded, 1280)
    assert [value for _, value, _ in metrics] == [1] * 5
    assert (
        tuning.tune_thresholds(IDENTITY_CLASSIFIER, annotated, graded[3:], 1280).image_threshold
        is None
    )


def test_adjacent_candidates_count_as_one_peak():
    disjoint = create_example([4, 3, 0]).candidates
    adjacent = replace(disjoint, neighbours=np.array([(0, 1)]))
    classifier = replace(IDENTITY_CLASSIFIER, image_threshold=3)
    assert classifier.judge(disjoint, 1280).has_red_lesions
    assert not classifier.judge(adjacent, 1280).has_red_lesions


def test_candidate_above_image_threshold_is_reported_as_lesion():
    strict = Classifier(
        IDENTITY_CLASSIFIER.feature_names,
        IDENTITY_CLASSIFIER.perceptrons,
        lesion_threshold=4,
        image_threshold=2,
    )
    prediction = strict.judge(create_example([1.5, 3]).candidates, 1280)
    assert prediction.has_red_lesions
    assert (prediction.logits >= 0).tolist() == [False, True]


def test_verifier_logits_are_averaged_with_first_stage_logits():
    (identity,) = IDENTITY_CLASSIFIER.perceptrons
    negation = replace(identity, output_weights=-3 * identity.output_weights)
    unverified = replace(IDENTITY_CLASSIFIER, image_threshold=0)
    verified = replace(unverified, verifiers=(negation,))
    candidates = create_example([3, 2, 1, 4]).candidates
    assert unverified.judge(candidates, 1280).has_red_lesions
    assert not verified.judge(candidates, 1280).has_red_lesions
    assert verified.compute_image_score(candidates) == pytest.approx(-2, abs=1e-3)


@pytest.mark.parametrize(
    ("scores", "areas", "expected"),
    [([4, 2, 0], [50] * 3, [1, 1, 0]), ([2, 2], [50, 50], [0, 0]), ([4, 2], [5, 50], [0, 0])],
)
def test_lesions_are_listed_only_if_the_area_threshold_is_met(scores, areas, expected):
    classifier = replace(IDENTITY_CLASSIFIER, lesion_threshold=1, area_threshold=3)
    prediction = classifier.judge(create_example(scores, areas=areas).candidates, 1280)
    assert (prediction.logits >= 0).tolist() == expected
    assert prediction.has_red_lesions == any(expected)


def test_paper_thresholds_fit_the_masks_and_the_papers_image_sensitivity():
    annotated = [create_example([-1, 1], [0.0, 1.0])]
    graded = [
        create_example([score], areas=[50], has_dr=score > 0)
        for score in [-1] * 5 + list(np.linspace(2, 5, 25))
    ]
    tuned = tuning.tune_paper_thresholds(IDENTITY_CLASSIFIER, annotated, graded, 1280)
    assert tuned.lesion_threshold == pytest.approx(0, abs=0.1)
    assert sum(tuned.judge(example.candidates, 1280).has_red_lesions for example in graded) == 21


def test_pixel_criterion_credits_whole_connected_detections():
    example = create_example([0] * 4, [0.5, 0.0, 0.0, 1.0], areas=[10, 20, 70, 15])
    example = replace(
        example, candidates=replace(example.candidates, neighbours=np.array([(0, 1)]))
    )
    accepted = np.array([True, True, True, False])
    assert compute_pixel_criterion([example], [accepted]) == pytest.approx((0.25, 0.3))


def test_oversampling_repeats_pure_lesions_and_omits_mixed_negatives():
    example = create_example(range(53), [1.0, 0.5, 0.1] + [0.0] * 50)
    rows = sampling.oversample_balanced_rows([example], 100, np.random.default_rng(0))
    assert [(rows.overlaps == overlap).sum() for overlap in (1, 0.5, 0.1, 0)] == [40, 10, 0, 50]


def test_peak_rows_omit_negatives_that_adjoin_a_lesion():
    example = create_example([1, 2, 3, 4], [1.0, 0.0, 0.0, 0.1])
    example = replace(
        example, candidates=replace(example.candidates, neighbours=np.array([(0, 1)]))
    )
    logits = [example.candidates.features[:, 0]]
    rows = sampling.sample_peak_rows([example], logits, np.random.default_rng(0))
    assert rows.features.ravel().tolist() == [3, 4]
