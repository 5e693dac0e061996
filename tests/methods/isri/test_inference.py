import json

import cv2
import numpy as np
import pytest

import funduscope
from funduscope.core.findings import Landmarks
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.methods.isri import load
from funduscope.methods.isri.classifier import IntervalVoter, VotingClassifier
from funduscope.methods.isri.planes import FeaturePlanes
from funduscope.methods.isri.settings import FIELD_DIAMETER, REGIONS, IsriSettings
from funduscope.methods.isri.voting import compute_vote_maps
from funduscope.preprocessing.resampling import ResampledImage


@pytest.fixture(scope="module")
def method():
    return load(BUNDLED_MODELS_DIRECTORY / "isri", "cpu")


@pytest.fixture(scope="module")
def analysis(held_out_image):
    return funduscope.analyze(held_out_image[0], method="isri", stages=True)


def test_bundled_model_detects_landmarks_and_synthetic_lesions(analysis, held_out_image):
    centres = held_out_image[1]
    for label, point in (("disc", analysis.disc), ("macula", analysis.fovea)):
        assert np.hypot(*(centres[label].mean(axis=0) - (point.x, point.y))) < 40
    x, y = centres["exudate"].T
    assert analysis.masks["hard_exudates"][y, x].all()
    x, y = centres["hemorrhage"][[0, 5, 8, 9]].T  # the others touch vessels, and are removed too
    assert analysis.masks["hemorrhages"][y, x].all()
    assert all(0.5 <= lesion.confidence <= 1 for lesion in analysis.lesions)


def test_disc_and_fovea_are_excluded_from_lesions(analysis):
    for point, layer in ((analysis.disc, "hard_exudates"), (analysis.fovea, "hemorrhages")):
        x, y = round(point.x), round(point.y)
        assert not analysis.masks[layer][y - 12 : y + 12, x - 12 : x + 12].any()


def test_result_has_only_supported_layers(analysis):
    assert list(analysis.masks) == ["field", "vessels", "hemorrhages", "hard_exudates"]
    assert not analysis.probabilities


def test_box_votes_and_areas_are_consistent(analysis, method):
    details = json.loads(json.dumps(analysis.findings.details))
    for label, layer in (("exudate", "hard_exudates"), ("hemorrhage", "hemorrhages")):
        boxes, classifier = details[label]["boxes"], method.model.classifiers[label]
        area = analysis.masks[layer].sum()
        assert sum(box["area_px"] for box in boxes) == details[label]["area_px"] == area
        percent = 100 * area / analysis.masks["field"].sum()
        assert details[label]["area_percent"] == pytest.approx(percent, rel=0.01)
        for box in boxes:
            weight = sum(
                voter.weight for voter in classifier.voters if voter.feature_name in box["for"]
            )
            assert box["vote"] == pytest.approx(weight / classifier.total_weight, abs=0.001)
            assert sorted(box["for"] + box["against"]) == sorted(classifier.feature_names)
    disc = details["disc"]
    assert disc["left"] + disc["width"] / 2 == pytest.approx(analysis.disc.x, abs=1.5)


def test_stage_images_are_uint8_with_frame_shape(analysis):
    assert {"input", "vessels", "without_vessels", "disc_votes"} < set(analysis.stages)
    formats = {(image.shape[:2], image.dtype.name) for image in analysis.stages.values()}
    assert formats == {(analysis.findings.frame.shape, "uint8")}


def test_vessels_are_inpainted_for_hemorrhage_classification(analysis):
    vessels = analysis.stages["vessels"] > 200
    before, after = (analysis.stages[name][..., 1] for name in ("input", "without_vessels"))
    assert np.median(after[vessels]) > np.median(before[vessels]) + 12


@pytest.mark.parametrize(
    ("settings", "expected_regions"),
    [
        (IsriSettings(), list(REGIONS)),
        (IsriSettings("paper"), ["macula", "exudate"]),  # each size's highest fraction
        (IsriSettings("paper", is_legacy=True), ["disc"]),  # the highest sum of weights
    ],
)
def test_regions_compete_by_the_rule_of_the_preset(settings, expected_regions):
    voter_counts = {"disc": (8, 2), "macula": (1, 0), "exudate": (2, 0), "hemorrhage": (3, 1)}
    supporting, opposing = (IntervalVoter("ImG", 1, (low,), None) for low in (0, 1))
    classifiers = {
        region: VotingClassifier((supporting,) * for_count + (opposing,) * against_count)
        for region, (for_count, against_count) in voter_counts.items()
    }
    green = np.zeros((240, 240), np.uint8)
    planes = FeaturePlanes({"G": green}, {"G": green}, green == 0, green)
    vote_maps = compute_vote_maps(classifiers, planes, settings)
    assert [region for region in REGIONS if vote_maps[region].is_accepted.any()] == expected_regions


def test_bundled_model_lists_few_lesions_in_the_healthy_sample(retina):
    analysis = funduscope.analyze(retina, method="isri")
    assert len(analysis.lesions) <= 2
    assert not analysis.has_red_lesions
    assert not analysis.screening.referable


def test_bundled_paper_model_follows_the_papers_rule(held_out_image):
    model = load(BUNDLED_MODELS_DIRECTORY / "isri-paper", "cpu").model
    assert model.settings == IsriSettings("paper")
    assert not model.spot_classifiers
    rgb, centres = held_out_image
    disc = funduscope.analyze(rgb, method="isri", model="paper").disc
    assert np.hypot(*(centres["disc"].mean(axis=0) - (disc.x, disc.y))) < 55


@pytest.mark.parametrize("shape", [(300, 300), (20, 900), (900, 3)])
def test_blank_image_of_any_shape_has_no_findings(method, shape):
    blank = np.full((*shape, 3), (180, 90, 40), np.uint8)
    findings = method.detect(ResampledImage.from_image(blank, FIELD_DIAMETER), Landmarks(), {})
    assert findings.lesions == ()
    assert findings.landmarks == Landmarks()


def test_landmarks_are_invariant_to_brightness_and_mirroring(method, analysis, held_out_image):
    augmented = cv2.convertScaleAbs(held_out_image[0][:, ::-1], alpha=0.55)
    landmarks = method.detect(
        ResampledImage.from_image(augmented, FIELD_DIAMETER), Landmarks(), None
    ).landmarks
    for mirrored, point in ((landmarks.disc, analysis.disc), (landmarks.fovea, analysis.fovea)):
        assert np.hypot(augmented.shape[1] - 1 - mirrored.x - point.x, mirrored.y - point.y) < 25
