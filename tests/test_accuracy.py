"""Floors under the bundled model's published figures, on the test splits."""

import numpy as np
import pytest
from PIL import Image

import funduscope
from funduscope.evaluation.mask_metrics import count_vessel_kind_agreement

FLOORS = {
    ("IDRiD A", "lesions.mean_aupr"): 0.72,
    ("IDRiD A", "red_lesions.dice"): 0.65,
    ("IDRiD A", "disc.mean_jaccard"): 0.94,
    ("IDRiD B", "photographs.gradable"): 0.97,
    ("IDRiD B", "referable.auc"): 0.91,
    ("IDRiD B", "referable.sensitivity"): 0.88,
    ("IDRiD B", "referable.specificity"): 0.76,
    ("IDRiD B", "grade.kappa"): 0.75,
    ("IDRiD B", "fovea.within_disc_radius"): 0.98,
    ("IDRiD B", "eye.correct"): 0.99,
    ("HRF", "vessels.dice"): 0.775,
    ("HRF", "has_red_lesions.sensitivity"): 0.8,  # five eyes, with the one that is missed
    ("HRF", "has_red_lesions.specificity"): 0.8,
    ("CHASE_DB1", "vessels.dice"): 0.785,
    ("CHASE_DB1", "eye.correct"): 0.85,
}


@pytest.fixture(scope="module")
def datasets(data):
    vessel_sets = funduscope.evaluate([data / "HRF", data / "CHASE_DB1"], limit=10)
    return funduscope.evaluate(data / "IDRiD")["datasets"] | vessel_sets["datasets"]


@pytest.mark.parametrize(("dataset", "metric"), FLOORS)
def test_metric_reaches_its_floor(datasets, dataset, metric):
    assert datasets[dataset]["net"]["figures"][metric]["value"] >= FLOORS[dataset, metric]


ERS_FLOORS = {
    ("ers", "IDRiD A", "red_lesions.dice"): 0.585,
    ("ers", "IDRiD A", "pixel_criterion.sensitivity"): 0.85,
    ("ers", "IDRiD A", "pixel_criterion.ppv"): 0.885,
    ("ers", "IDRiD B", "has_red_lesions.sensitivity"): 0.78,
    ("ers", "IDRiD B", "has_red_lesions.specificity"): 0.76,
    ("ers (paper)", "IDRiD A", "pixel_criterion.sensitivity"): 0.75,
    ("ers (paper)", "IDRiD A", "pixel_criterion.ppv"): 0.62,
    ("ers (paper)", "IDRiD B", "has_red_lesions.sensitivity"): 0.78,
    ("ers (paper)", "IDRiD B", "has_red_lesions.specificity"): 0.44,
}


@pytest.fixture(scope="module")
def ers_datasets(data):
    return funduscope.evaluate(data / "IDRiD", methods=["ers", "ers"], models=["paper"])["datasets"]


@pytest.mark.parametrize(("model", "dataset", "metric"), ERS_FLOORS)
def test_ers_metric_reaches_its_floor(ers_datasets, model, dataset, metric):
    value = ers_datasets[dataset][model]["figures"][metric]["value"]
    assert value >= ERS_FLOORS[model, dataset, metric]


def test_arteries_and_veins_reach_their_floor(data):
    counts = np.zeros(2, int)
    for path in sorted((data / "artery-vein/reference/HRF").glob("*.png"))[:6]:
        labels = np.asarray(Image.open(path))
        masks = funduscope.analyze(data / f"HRF/images/{path.stem}.jpg").masks
        counts += count_vessel_kind_agreement(
            labels == 1, labels == 2, masks["arteries"], masks["veins"]
        )
    assert counts[0] / counts[1] >= 0.90
