import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import funduscope
from funduscope.core.findings import Landmarks
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.datasets.samples import Sample
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.methods.isri import load
from funduscope.methods.isri.classifier import LogisticVote
from funduscope.methods.isri.learning import learn_model
from funduscope.methods.isri.model import IsriModel
from funduscope.methods.isri.planes import compute_planes
from funduscope.methods.isri.settings import FIELD_DIAMETER, IsriSettings
from funduscope.methods.isri.spot_voting import (
    CONTEXT_FEATURES,
    SpotClassifier,
    add_tile_votes,
    compute_context_features,
)
from funduscope.methods.isri.spots import SPOT_FEATURES, SpotTable, extract_spots
from funduscope.methods.isri.training import spot_training
from funduscope.methods.isri.training.boosting import fit_logistic_vote
from funduscope.preprocessing.resampling import ResampledImage

LESION_REGIONS = ("exudate", "hemorrhage")


@pytest.fixture(scope="module")
def method():
    return load(BUNDLED_MODELS_DIRECTORY / "isri", "cpu")


def test_features_distinguish_a_dot_from_a_line(method):
    rgb = np.full((FIELD_DIAMETER, FIELD_DIAMETER, 3), (180, 90, 40), np.uint8)
    cv2.circle(rgb, (400, 400), 5, (220, 160, 50), -1)
    cv2.line(rgb, (600, 700), (640, 700), (220, 160, 50), 3)
    resampled, settings = ResampledImage.from_image(rgb, FIELD_DIAMETER), IsriSettings()
    planes = compute_planes(resampled, method.vessel_network, settings)
    _, table = extract_spots(
        planes, "exudate", planes.fov_mask, settings, resampled.frame, Landmarks()
    )
    assert sorted(table.features) == sorted(SPOT_FEATURES)
    centres = [resampled.frame.to_image_coordinates(*centre) for centre in table.centres]
    np.testing.assert_allclose(centres, [(400, 400), (620, 700)], atol=1.5)
    dot_elongation, line_elongation = table.features["Elongation"]
    assert dot_elongation < 1.3 < 5 < line_elongation


def test_context_counts_only_other_spots_in_accepted_tiles():
    centres = np.array([(0, 0), (30, 0), (900, 0), (10, 0)], float)
    features = dict.fromkeys(SPOT_FEATURES, np.zeros(4))
    table = SpotTable(features, centres, np.array([[0, 1, 2, 3], [0, 0, 0, 1]]))
    tables = dict.fromkeys(LESION_REGIONS, add_tile_votes(table, np.array([0.8, 0])))
    votes = {"exudate": LogisticVote(20, ()), "hemorrhage": LogisticVote(-20, ())}
    context = compute_context_features(votes, tables)["exudate"]
    assert sorted(context) == sorted(CONTEXT_FEATURES)
    assert context["OtherExudate"] == pytest.approx([2, 2, 2, 3])
    assert context["AdjacentExudate"][[0, 2]] == pytest.approx([np.exp(-0.5), 0])
    assert not context["OtherHemorrhage"].any()


def test_vote_sets_confidence_and_rejects_without_changing_outlines(method, held_out_image):
    resampled = ResampledImage.from_image(held_out_image[0], FIELD_DIAMETER)

    def detect_lesions(spot_classifiers):
        model = IsriModel(method.model.settings, method.model.classifiers, spot_classifiers)
        return (
            type(method)(model, method.vessel_network).detect(resampled, Landmarks(), None).lesions
        )

    accept, reject = (
        SpotClassifier(vote, vote) for vote in (LogisticVote(2, ()), LogisticVote(-2, ()))
    )
    lesions = detect_lesions({"exudate": reject, "hemorrhage": accept})
    assert {lesion.kind for lesion in lesions} == {"hemorrhages"}
    assert lesions[0].confidence == pytest.approx(1 / (1 + np.exp(-2)))
    expected_area = sum(
        lesion.area_px for lesion in detect_lesions({}) if lesion.kind == "hemorrhages"
    )
    assert sum(lesion.area_px for lesion in lesions) == pytest.approx(expected_area, rel=0.03)


def test_boosting_recovers_an_interval_and_its_probability():
    rng = np.random.default_rng(0)
    features = {"Signal": rng.uniform(0, 3, 4000), "Noise": rng.normal(size=4000)}
    is_positive = rng.random(4000) < np.where(features["Signal"].astype(int) == 1, 0.9, 0.1)
    vote = fit_logistic_vote(features, is_positive, np.ones(4000), 60)
    logits = vote.compute_logits({"Signal": np.array([0.5, 1.5, 2.5]), "Noise": np.zeros(3)})
    assert 1 / (1 + np.exp(-logits)) == pytest.approx([0.1, 0.9, 0.1], abs=0.05)


def test_training_on_masks_adds_votes_on_spots(
    annotated_directory, held_out_image, retina, tmp_path, monkeypatch
):
    monkeypatch.setattr(spot_training, "MIN_SPOTS_PER_CLASS", 1)
    samples, image_path = (
        read_labelled_directory(annotated_directory),
        annotated_directory / "images/0.png",
    )
    painted = np.asarray(Image.open(image_path))[..., 1].astype(float)
    ratio = painted / np.maximum(
        cv2.resize(retina, painted.shape, interpolation=cv2.INTER_AREA)[..., 1], 1
    )
    masks = {}
    for layer, mask in (
        ("hard_exudates", ratio > 1.2),
        ("hemorrhages", (ratio < 0.8) & (painted > 9)),
    ):
        masks[layer] = tmp_path / f"{layer}.png"
        Image.fromarray(mask).save(masks[layer])
    learn_model([*samples, Sample(image_path, "masked", masks=masks)], tmp_path / "model")
    assert tuple(IsriModel.load(tmp_path / "model").spot_classifiers) == LESION_REGIONS
    assert "Votes on spots" in (tmp_path / "model/learning.html").read_text(encoding="utf-8")
    rgb, centres = held_out_image
    x, y = centres["hemorrhage"].T
    analysis = funduscope.analyze(rgb, method="isri", model=tmp_path / "model")
    assert analysis.masks["hemorrhages"][y, x].sum() >= 7


@pytest.mark.parametrize(
    "damage",
    [
        lambda classifiers: classifiers.pop("exudate"),
        lambda classifiers: classifiers["exudate"]["context"]["voters"].append(["Size", 0, 1]),
        lambda classifiers: classifiers["exudate"]["appearance"].update(bias=float("nan")),
    ],
)
def test_invalid_spot_classifier_is_rejected(damage, tmp_path):
    shutil.copytree(BUNDLED_MODELS_DIRECTORY / "isri", tmp_path, dirs_exist_ok=True)
    document = json.loads((tmp_path / "model.json").read_bytes())
    damage(document["spot_classifiers"])
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(funduscope.InputError, match="spot_classifiers"):
        IsriModel.load(tmp_path)
