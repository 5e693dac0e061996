import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dataset_helpers import write_mask
from factories import FRAME, LEFT_EYE, PROVENANCE, make_findings, make_lesion
from sklearn.metrics import cohen_kappa_score

from funduscope.clinical.assessment import assess_findings
from funduscope.core.analysis import Quality
from funduscope.core.errors import InputError
from funduscope.core.findings import Disc, Landmarks
from funduscope.core.region import paint_regions
from funduscope.datasets.samples import Sample
from funduscope.evaluation.dataset_evaluation import score_samples
from funduscope.evaluation.dataset_scores import DatasetScores
from funduscope.evaluation.ground_truth import GroundTruth
from funduscope.evaluation.model_spec import ModelSpec
from funduscope.evaluation.sample_selection import select_samples
from funduscope.evaluation.scoring import score_result

BLACK_IMAGE = np.zeros((1000, 1000, 3), np.uint8)
FAILURE = InputError("truncated file")
HEMORRHAGES = [make_lesion("hemorrhages", x, 300) for x in (300, 400, 500)]


def make_analysis(*lesions, gradable=True, provenance=PROVENANCE, **kwargs):
    return assess_findings(
        make_findings(*lesions, **kwargs), Quality(gradable), provenance, lambda: BLACK_IMAGE
    )


def aggregate_scores(*pairs):
    scores = DatasetScores()
    for labels, result in pairs:
        sample = Sample(Path("eye.jpg"), **{"dataset": "set", **labels})
        scores.add(sample, score_result(GroundTruth(sample, BLACK_IMAGE, FRAME.field), result))
    return scores


def compute_metric_values(*pairs):
    return {
        name: estimate["value"]
        for name, estimate in aggregate_scores(*pairs).to_json()["figures"].items()
    }


def make_grade_labels(grade, risk=0):
    return {"grade": grade, "has_dr": grade > 0, "dme_risk": risk}


@pytest.fixture
def hemorrhage_labels(tmp_path):
    mask = paint_regions([hemorrhage.region for hemorrhage in HEMORRHAGES], (1000, 1000))
    path = write_mask(tmp_path, "hemorrhages", "eye.png", mask)
    return {"masks": {"hemorrhages": path, "microaneurysms": None}}


def test_correct_predictions_score_one():
    metrics = compute_metric_values(
        (make_grade_labels(0), make_analysis()), (make_grade_labels(2), make_analysis(*HEMORRHAGES))
    )
    perfect_metrics = ["referable.auc", "referable.sensitivity", "no_exudate.specificity"]
    perfect_metrics += ["min_grade.kappa", "dme_risk.accuracy", "has_red_lesions.specificity"]
    perfect_metrics += ["image_criterion.accuracy", "grade_2.referred", "photographs.gradable"]
    assert {metrics[name] for name in perfect_metrics} == {1}
    assert metrics["grade_0.referred"] == 0


def test_calibration_metrics_compare_probabilities_with_labels():
    probability = make_analysis(*HEMORRHAGES).screening.referable_probability
    metrics = compute_metric_values(
        (make_grade_labels(0), make_analysis(*HEMORRHAGES)),
        (make_grade_labels(2), make_analysis(*HEMORRHAGES)),
    )
    assert metrics["referable.calibration_error"] == pytest.approx(abs(probability - 0.5))
    assert metrics["referable.brier"] == pytest.approx(
        (probability**2 + (1 - probability) ** 2) / 2
    )


def test_ungradable_image_counts_as_referred():
    metrics = compute_metric_values(
        *((make_grade_labels(grade), make_analysis(gradable=False)) for grade in (0, 2))
    )
    assert (metrics["referable.sensitivity"], metrics["referable.specificity"]) == (1, 0)
    assert metrics["photographs.gradable"] == metrics["dme_risk.accuracy"] == 0


def test_failure_is_incorrect_for_every_label():
    metrics = compute_metric_values(
        *((make_grade_labels(grade) | {"eye": "left"}, FAILURE) for grade in (0, 2))
    )
    names = ["referable.sensitivity", "referable.specificity", "referable.auc", "eye.correct"]
    assert {metrics[name] for name in [*names, "has_red_lesions.sensitivity"]} == {0}


def test_failure_counts_lesions_as_false_negatives(hemorrhage_labels):
    metrics = compute_metric_values(
        (hemorrhage_labels, make_analysis(*HEMORRHAGES)), (hemorrhage_labels, FAILURE)
    )
    assert metrics["hemorrhages.dice"] == metrics["red_lesions.dice"] == pytest.approx(2 / 3)
    assert (
        metrics["hemorrhages.lesion_sensitivity"] == metrics["pixel_criterion.sensitivity"] == 0.5
    )


def test_failure_adds_no_unsupported_metric(hemorrhage_labels):
    uncalibrated = replace(PROVENANCE, calibration=None)
    red_only = make_analysis(kinds=("red_lesions",), provenance=uncalibrated)
    metrics = compute_metric_values(
        (hemorrhage_labels | make_grade_labels(2), red_only),
        (hemorrhage_labels | make_grade_labels(2), FAILURE),
    )
    topics = {name.partition(".")[0] for name in metrics}
    assert "red_lesions" in topics
    assert not topics & {"hemorrhages", "referable", "min_grade", "dme_risk"}
    assert "red_lesions.aupr" not in metrics


def test_froc_score_averages_sensitivity_over_false_positive_rates(hemorrhage_labels):
    confident, uncertain = (
        replace(HEMORRHAGES[0], confidence=0.9),
        replace(HEMORRHAGES[1], confidence=0.6),
    )
    metrics = compute_metric_values(
        (
            hemorrhage_labels,
            make_analysis(confident, make_lesion("hemorrhages", 500, 700, 0.7), uncertain),
        )
    )
    assert metrics["hemorrhages.froc_score"] == pytest.approx((3 * 1 / 3 + 4 * 2 / 3) / 7)
    assert metrics["hemorrhages.false_per_photograph"] == 1


def test_landmark_error_is_in_pixels_with_field_radius_as_penalty():
    labels = {"disc": (800, 570), "fovea": (500, 420)}  # 0.076 of this field is 76 pixels
    metrics = compute_metric_values((labels, make_analysis()))
    assert (metrics["disc.error_px"], metrics["disc.within_disc_radius"]) == (70, 1)
    assert (metrics["fovea.error_px"], metrics["fovea.within_disc_radius"]) == (80, 0)
    metrics = compute_metric_values(
        (labels, make_analysis(landmarks=Landmarks(Disc(800, 570, 120))))
    )
    assert (metrics["fovea.error_px"], metrics["fovea.found"]) == (500, 0)
    assert "fovea.error_if_found_px" not in metrics
    assert metrics["disc.error_if_found_px"] == 0


def test_missed_disc_scores_zero_and_unsegmented_disc_has_no_overlap_metric(hemorrhage_labels):
    labels = {"masks": {"disc": hemorrhage_labels["masks"]["hemorrhages"]}}
    missed = labels, make_analysis(landmarks=Landmarks())
    assert compute_metric_values(missed)["disc.mean_jaccard"] == 0
    metrics = compute_metric_values(missed, (labels, make_analysis()))
    assert metrics["disc.found"] == 0.5
    assert not {"disc.mean_jaccard", "disc.dice"} & set(metrics)


def test_idrid_errors_are_also_in_full_size_pixels():
    metrics = compute_metric_values(({"dataset": "IDRiD B", "disc": (800, 510)}, make_analysis()))
    assert metrics["disc.error_full_size_px"] == pytest.approx(42.88)


def test_laterality_is_inferred_from_landmarks_and_abstention_is_not_an_error():
    labels = {"disc": (800, 500), "fovea": (500, 500)}
    results = (
        make_analysis(),
        make_analysis(landmarks=LEFT_EYE),
        make_analysis(landmarks=Landmarks()),
    )
    metrics = compute_metric_values(*((labels, result) for result in results))
    assert metrics["eye.correct"] == metrics["eye.incorrect"] == pytest.approx(1 / 3)


def test_only_most_severe_examples_are_retained():
    scores = aggregate_scores(
        *(({"disc": (800, 500 + offset)}, make_analysis()) for offset in (3, 9, 1, 7, 5))
    )
    assert [example.severity for _, example in scores.worst_examples["disc_centre"]] == [9, 7, 5]


def test_memory_grows_only_by_one_row_per_image(hemorrhage_labels):
    pair = (
        hemorrhage_labels | make_grade_labels(2) | {"disc": (800, 510)},
        make_analysis(*HEMORRHAGES[:2]),
    )
    aggregate_scores(pair)  # warm-up: imports and JIT compilation
    retained_bytes = []
    for count in (4, 14):
        tracemalloc.start()
        scores = aggregate_scores(*[pair] * count)
        retained_bytes.append(tracemalloc.get_traced_memory()[0] - 20_000 * len(scores.rows))
        tracemalloc.stop()
    assert retained_bytes[1] < retained_bytes[0]


def test_default_selection_is_test_split_or_all_samples():
    datasets_and_splits = [("a", "train"), ("a", "test"), ("b", "train"), ("b", "train")]
    samples = [
        Sample(Path(str(index)), *pair, grade=0) for index, pair in enumerate(datasets_and_splits)
    ]
    assert select_samples(samples, None, None) == samples[1:]
    assert select_samples(samples, "test", None) == samples[1:2]
    assert select_samples(samples, "all", 1) == samples[::2]
    with pytest.raises(InputError, match="--split all"):
        select_samples(samples, "validation", None)


def test_image_names_are_relative_to_dataset_root(tmp_path):
    locations = [("a/1/left.jpg", "a"), ("a/2/left.jpg", "a"), ("b/left.jpg", "b")]
    samples = [Sample(tmp_path / path, dataset) for path, dataset in locations]
    rows = [score.row for _, (score,) in score_samples(samples, [ModelSpec("net")], 1)]
    assert [row["image"] for row in rows] == ["1/left.jpg", "2/left.jpg", "left.jpg"]
    assert not any(str(tmp_path) in row["reason"] for row in rows)


def test_ungradable_images_are_excluded_from_auc_and_also_reported_as_referred():
    healthy, diseased = make_grade_labels(0), make_grade_labels(2)
    metrics = compute_metric_values(
        (healthy, make_analysis()),
        (healthy, make_analysis(gradable=False)),
        (diseased, make_analysis(*HEMORRHAGES)),
    )
    assert (metrics["referable.auc"], metrics["referable.auc_with_ungradable"]) == (1, 0.5)
    assert (metrics["gradable_only.specificity"], metrics["referable.specificity"]) == (1, 0.5)
    assert (metrics["referable.ppv"], metrics["referable.npv"]) == (0.5, 1)
    assert (metrics["grade_0.cleared"], metrics["grade_2.cleared"]) == (0.5, 0)


def test_two_correct_patients_give_wide_interval():
    pairs = [(make_grade_labels(0) | {"patient": name}, make_analysis()) for name in "aaabbb"]
    estimate = aggregate_scores(*pairs).to_json()["figures"]["referable.specificity"]
    assert estimate["interval"] == pytest.approx((0.342, 1), abs=1e-3)


def test_artery_vein_accuracy_counts_labelled_pixels_that_are_predicted_as_vessel(tmp_path):
    # Rows 100-199 are arteries and 190-299 veins; the prediction has its border at row 220.
    rows = np.broadcast_to(np.arange(1000)[:, None], (1000, 1000))
    true_masks = {"arteries": (rows >= 100) & (rows < 200), "veins": (rows >= 190) & (rows < 300)}
    masks = {name: write_mask(tmp_path, name, "eye.png", mask) for name, mask in true_masks.items()}
    analysis = make_analysis()
    findings = replace(
        analysis.findings,
        vessels=((rows >= 140) & (rows < 400))[::2, ::2] * np.uint8(255),
        vein_probability=(rows >= 220)[::2, ::2] * np.uint8(255),
    )
    metrics = compute_metric_values(({"masks": masks}, replace(analysis, findings=findings)))
    assert metrics["artery_vein.accuracy"] == pytest.approx((50 + 80) / (50 + 100))
    assert "artery_vein.accuracy" not in compute_metric_values(({"masks": masks}, analysis))


def test_estimated_grade_and_quality_score_are_scored():
    def make_scored_analysis(grade, quality_score):
        analysis = make_analysis()
        screening = replace(analysis.screening, grade=grade)
        quality = Quality(True, scores={"good_quality": quality_score})
        return replace(analysis, screening=screening, quality=quality)

    metrics = compute_metric_values(
        (make_grade_labels(0) | {"good_quality": True}, make_scored_analysis(0, 0.9)),
        (make_grade_labels(2) | {"good_quality": True}, make_scored_analysis(2, 0.3)),
        (make_grade_labels(4) | {"good_quality": False}, make_scored_analysis(3, 0.4)),
    )
    expected_kappa = cohen_kappa_score([0, 2, 4], [0, 2, 3], labels=range(5), weights="quadratic")
    assert metrics["grade.kappa"] == pytest.approx(expected_kappa)
    assert (metrics["good_quality.auc"], metrics["grade_4.cleared"]) == (0.5, 1)
