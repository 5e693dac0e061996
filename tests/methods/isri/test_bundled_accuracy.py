"""Floors under the published metrics of the bundled `isri` models, on the test splits."""

import pytest

import funduscope

FLOORS = {
    ("default", "IDRiD A", "hard_exudates.dice"): 0.57,
    ("default", "IDRiD A", "hemorrhages.dice"): 0.43,
    ("default", "IDRiD A", "hard_exudates.box_balanced_accuracy"): 0.93,
    ("default", "IDRiD A", "hemorrhages.box_balanced_accuracy"): 0.835,
    ("default", "IDRiD B", "disc.within_disc_radius"): 0.97,
    ("default", "IDRiD B", "fovea.within_disc_radius"): 0.9,
    ("default", "IDRiD B", "referable.auc"): 0.88,
    ("default", "HRF", "has_red_lesions.sensitivity"): 0.8,
    ("default", "HRF", "has_red_lesions.specificity"): 0.85,
    ("paper", "IDRiD A", "hard_exudates.box_balanced_accuracy"): 0.66,
    ("paper", "IDRiD A", "hemorrhages.box_balanced_accuracy"): 0.66,
    ("paper", "IDRiD B", "disc.within_disc_radius"): 0.94,
    ("paper", "IDRiD B", "fovea.within_disc_radius"): 0.7,
}
MAX_LESIONS_PER_HEALTHY_EYE = 10


@pytest.fixture(scope="module")
def metrics(data):
    results = {
        "default": funduscope.evaluate([data / "IDRiD", data / "HRF"], methods=["isri"]),
        "paper": funduscope.evaluate(data / "IDRiD", methods=["isri"], models=["paper"]),
    }
    return {
        (preset, dataset, name): metric["value"]
        for preset, result in results.items()
        for dataset, scores_by_model in result["datasets"].items()
        for model_name, scores in scores_by_model.items()
        if ("paper" in model_name) == (preset == "paper")
        for name, metric in scores["figures"].items()
    }


@pytest.mark.parametrize("key", FLOORS, ids=" ".join)
def test_metric_reaches_its_floor(metrics, key):
    assert metrics[key] >= FLOORS[key]


@pytest.mark.parametrize("dataset", ["IDRiD B", "HRF"])
def test_healthy_eyes_have_few_lesions(metrics, dataset):
    lesion_count = metrics["default", dataset, "healthy.lesions_per_photograph"]
    assert lesion_count <= MAX_LESIONS_PER_HEALTHY_EYE
