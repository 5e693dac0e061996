import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import funduscope
from funduscope.core.labelled_box import LabelledBox
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.datasets.samples import Sample
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.methods.isri import learning
from funduscope.methods.isri.classifier import VotingClassifier
from funduscope.methods.isri.learning import learn_model
from funduscope.methods.isri.model import IsriModel
from funduscope.methods.isri.settings import FIELD_DIAMETER, REGIONS, IsriSettings
from funduscope.methods.isri.training.sampling import read_lesion_masks, sample_box_centres
from funduscope.methods.isri.training.summary_page import SUMMARY_PAGE_FILE
from funduscope.preprocessing.resampling import ResampledImage


@pytest.fixture(scope="module")
def samples(annotated_directory):
    return read_labelled_directory(annotated_directory)


@pytest.fixture(scope="module")
def training_result(samples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    renamed_samples = [replace(sample, dataset="<script>clinic") for sample in samples]
    return directory, learn_model(renamed_samples, directory)


def test_model_trained_on_20_boxes_per_class_generalises(training_result, held_out_image):
    rgb, centres = held_out_image
    analysis = funduscope.analyze(rgb, method="isri", model=training_result[0])
    for label, layer in (("exudate", "hard_exudates"), ("hemorrhage", "hemorrhages")):
        x, y = centres[label].T
        assert analysis.masks[layer][y, x].sum() >= 7
        assert analysis.masks[layer].sum() < 4000  # under 1 % of the photograph
    for label, point in (("disc", analysis.disc), ("macula", analysis.fovea)):
        assert np.hypot(*(centres[label].mean(axis=0) - (point.x, point.y))) < 40


def test_saved_model_has_the_returned_features(training_result):
    directory, selected = training_result
    classifiers = IsriModel.load(directory).classifiers
    assert {region: classifiers[region].feature_names for region in REGIONS} == selected
    assert tuple(selected) == REGIONS


def test_saving_the_bundled_model_reproduces_its_file(tmp_path):
    IsriModel.load(BUNDLED_MODELS_DIRECTORY / "isri").save(tmp_path)
    expected = (BUNDLED_MODELS_DIRECTORY / "isri/model.json").read_text()
    assert (tmp_path / "model.json").read_text() == expected


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_only_paper_models_of_format_1_keep_the_earlier_rules(preset, tmp_path):
    voters = [{"feature": "ImG", "weight": 1, "low": [0], "high": [1]}]
    settings = {"preset": preset, "box_size": 0.185, "step": 0.011}
    document = {
        "format": 1,
        "method": "isri",
        "settings": settings,
        "classifiers": dict.fromkeys(REGIONS, voters),
    }
    (tmp_path / "model.json").write_text(json.dumps(document))
    model = IsriModel.load(tmp_path)
    assert model.settings.is_legacy == (preset == "paper")
    assert not model.spot_classifiers
    model.save(tmp_path)
    assert IsriModel.load(tmp_path) == model


def test_training_is_deterministic_for_a_seed(training_result, samples, tmp_path):
    learn_model(samples, tmp_path)
    assert IsriModel.load(tmp_path) == IsriModel.load(training_result[0])


def test_summary_page_has_tables_and_escapes_names(training_result):
    page = (training_result[0] / SUMMARY_PAGE_FILE).read_text(encoding="utf-8")
    assert all(f"(Table {number})" in page for number in (4, 5, 6))
    assert all(
        f'<table id="{name}">' in page for names in training_result[1].values() for name in names
    )
    assert "&lt;script&gt;clinic" in page
    assert "<script" not in page and "http" not in page


def test_command_trains_paper_preset_without_pytorch(annotated_directory, held_out_image, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from funduscope.cli import main; main()"
    arguments = ["train", "isri", annotated_directory, "-o", tmp_path, "--preset", "paper"]
    subprocess.run([sys.executable, "-c", script, *arguments, "--step", "0.02"], check=True)
    model = IsriModel.load(tmp_path)
    assert model.settings == IsriSettings("paper", 0.185, 0.02)
    assert "| disc | 10 + 10 |" in (tmp_path / "card.md").read_text(encoding="utf-8")
    assert all(voter.low and voter.high for voter in model.classifiers["exudate"].voters)

    details = funduscope.analyze(held_out_image[0], method="isri", model=tmp_path).findings.details
    assert details["exudate"]["boxes"] or details["hemorrhage"]["boxes"]
    assert all(box["vote"] > 0.7 for region in REGIONS[2:] for box in details[region]["boxes"])


def test_too_few_boxes_are_counted_before_any_photograph_is_read(samples, tmp_path):
    boxes = tuple(box for sample in samples for box in sample.boxes if box.label != "macula")
    sample = Sample(tmp_path / "absent.png", "x", boxes=(*boxes, LabelledBox("macula", 1, 1, 9)))
    with pytest.raises(funduscope.InputError, match=r"Add 19 of macula \(found 1\)\."):
        learn_model([sample], tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_boxes_outside_the_photograph_do_not_count(samples, tmp_path):
    moved = tuple(replace(box, x=9000) if box.label == "disc" else box for box in samples[0].boxes)
    with pytest.raises(funduscope.InputError, match="Add 10 of disc"):
        learn_model([replace(samples[0], boxes=moved), samples[1]], tmp_path)


def test_error_names_inseparable_class(samples, tmp_path, monkeypatch):
    fit_classifier = learning.fit_greedy_classifier
    monkeypatch.setattr(
        learning,
        "fit_greedy_classifier",
        lambda label, boxes, is_verified: (
            VotingClassifier(()) if label == "hemorrhage" else fit_classifier(label, boxes)
        ),
    )
    with pytest.raises(funduscope.InputError, match=r"separates hemorrhage boxes.*Add boxes"):
        learn_model(samples, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_boxes_are_derived_from_masks_and_unlabelled_is_not_background(retina, tmp_path):
    mask = np.zeros(retina.shape[:2], bool)
    mask[400:440, 900:940] = True
    Image.fromarray(mask).save(tmp_path / "mask.png")
    sample = Sample(tmp_path, "x", masks={"hard_exudates": tmp_path / "mask.png"}, fovea=(700, 690))
    frame = ResampledImage.from_image(retina, FIELD_DIAMETER).frame

    def sample_centres(sample):
        masks = read_lesion_masks(sample, frame)
        return sample_box_centres(sample, masks, frame, IsriSettings(), np.random.default_rng(0))

    centres, lesion = sample_centres(sample), frame.to_frame_coordinates(920, 420)
    assert 0 < np.abs(centres.positives["exudate"] - lesion).max() < 48
    assert np.abs(centres.negatives["exudate"] - lesion).max(axis=1).min() > 45
    assert centres.positives["macula"].tolist() == [list(frame.to_frame_coordinates(700, 690))]
    assert len(centres.positives["background"]) == len(centres.negatives["hemorrhage"]) == 0
    assert len(sample_centres(replace(sample, masks={}, has_dr=False)).positives["background"]) > 20


@pytest.mark.parametrize(
    "invalid_values",
    [
        {"feature": "ImZ"},
        {"weight": 0},
        {"low": [0, 1]},
        {"high": "x"},
        {"high": [float("nan")]},
        {"low": None, "high": None},
    ],
)
def test_invalid_model_file_is_rejected(training_result, tmp_path, invalid_values):
    shutil.copytree(training_result[0], tmp_path, dirs_exist_ok=True)
    document = json.loads((tmp_path / "model.json").read_bytes())
    document["classifiers"]["disc"][0] |= invalid_values
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(
        funduscope.InputError, match=r"model\.json: no readable model .*classifiers\.disc"
    ):
        IsriModel.load(tmp_path)


@pytest.mark.parametrize(
    "invalid_values",
    [{"preset": "best"}, {"box_size": 256}, {"box_size": float("nan")}, {"step": 0}],
)
def test_out_of_range_settings_are_rejected(invalid_values):
    with pytest.raises(funduscope.InputError):
        IsriSettings(**invalid_values)
