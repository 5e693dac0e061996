"""End-to-end inference and training."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from factories import compute_dice
from PIL import Image
from typer.testing import CliRunner

import funduscope
from funduscope.cli import app
from funduscope.core.findings import Landmarks
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.methods import load_method
from funduscope.methods.ers.settings import PRESETS
from funduscope.methods.ers.training import cross_validation
from funduscope.preprocessing.resampling import ResampledImage


def add_hemorrhages(rgb, seed):
    """Return the image with synthetic blot hemorrhages away from the disc, and their mask."""
    rng, side = np.random.default_rng(seed), len(rgb)
    mask = np.zeros(rgb.shape[:2], np.uint8)
    for x, y in rng.uniform((0.55, 0.25), (0.85, 0.75), (8, 2)) * side:
        cv2.circle(mask, (int(x), int(y)), int(rng.uniform(0.008, 0.016) * side), 1, -1)
    opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), side / 700)[..., None]
    return (rgb * (1 - opacity * (0.1, 0.35, 0.25))).astype(np.uint8), mask > 0


def test_synthetic_hemorrhages_are_segmented_in_red_lesion_layer_only(retina):
    rgb, ground_truth = add_hemorrhages(retina, 0)
    analysis = funduscope.analyze(rgb, method="ers")
    assert analysis.has_red_lesions
    assert list(analysis.masks) == ["field", "red_lesions"]
    assert compute_dice(analysis.masks["red_lesions"], ground_truth) > 0.5
    thresholded = analysis.probabilities["red_lesions"] >= 0.5
    assert compute_dice(thresholded, analysis.masks["red_lesions"]) > 0.97
    assert analysis.screening.referable is not False


def test_healthy_eye_has_few_false_positives_and_all_stage_images(retina):
    analysis = funduscope.analyze(retina, method="ers", stages=True)
    assert analysis.masks["red_lesions"].mean() < 2e-4
    assert analysis.has_red_lesions is False
    assert not analysis.screening.referable
    assert {"equalised", "dark", "superpixels", "candidates"} < set(analysis.stages)
    for image in analysis.stages.values():
        assert image.dtype == np.uint8
        assert image.shape[:2] == analysis.findings.frame.shape
        assert image.any()


def test_paper_model_is_selected_by_name_and_segments_hemorrhages(retina):
    rgb, ground_truth = add_hemorrhages(retina, 0)
    analysis = funduscope.analyze(rgb, method="ers", model="paper")
    assert "area_share" in analysis.findings.details
    assert compute_dice(analysis.masks["red_lesions"], ground_truth) > 0.3


def test_real_hemorrhages_are_segmented(data, diseased_file):
    samples = read_labelled_directory(data / "IDRiD")
    sample = next(sample for sample in samples if sample.image == diseased_file)
    analysis = funduscope.analyze(diseased_file, method="ers")
    ground_truth = sample.read_mask("red_lesions", analysis.shape)
    assert compute_dice(analysis.masks["red_lesions"], ground_truth) > 0.4


@pytest.mark.parametrize("shape", [(300, 300), (2, 900)])
def test_blank_image_has_no_candidates(shape):
    method = load_method("ers", BUNDLED_MODELS_DIRECTORY / "ers")
    resampled = ResampledImage.from_image(
        np.full((*shape, 3), (170, 90, 40), np.uint8), method.diameter
    )
    findings = method.detect(resampled, Landmarks(), {})
    assert (findings.lesions, findings.details["candidates"]) == ((), 0)


def test_model_without_classifier_file_is_rejected(tmp_path):
    shutil.copy(BUNDLED_MODELS_DIRECTORY / "ers/model.json", tmp_path)
    with pytest.raises(funduscope.InputError, match=r"classifier\.json: no readable model"):
        load_method("ers", tmp_path)


@pytest.fixture(scope="module")
def small_retina(retina):
    return cv2.resize(retina, (400, 400), interpolation=cv2.INTER_AREA)


@pytest.fixture
def dataset_directory(small_retina, tmp_path, monkeypatch):
    """Three images with lesion masks and a healthy one; the presets are scaled to their size."""
    for name, settings in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, replace(settings, diameter=400, segments=700))
    monkeypatch.setattr(cross_validation, "HIDDEN_UNITS", (2,))
    monkeypatch.setattr(cross_validation, "PENALTIES", (0.1,))
    directory = tmp_path / "eyes"
    for subdirectory in ("images", "masks/red_lesions"):
        (directory / subdirectory).mkdir(parents=True)
    for index in range(3):
        rgb, mask = add_hemorrhages(small_retina, index)
        Image.fromarray(rgb).save(directory / f"images/{index}.png")
        Image.fromarray(mask).save(directory / f"masks/red_lesions/{index}.png")
    Image.fromarray(small_retina).save(directory / "images/healthy.png")
    (directory / "labels.csv").write_text(
        "image,has_dr\n0.png,1\n1.png,1\n2.png,1\nhealthy.png,0\n"
    )
    return directory


def run_training(directory, output_directory, *options):
    arguments = ["train", "ers", str(directory), "-o", str(output_directory), *options]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    return output_directory


@pytest.mark.parametrize(
    ("preset", "min_dice", "card_text"),
    [("default", 0.4, "uses all"), ("paper", 0.25, "Table 1")],
)
def test_trained_model_segments_unseen_hemorrhages(
    dataset_directory, small_retina, tmp_path, preset, min_dice, card_text
):
    model = run_training(dataset_directory, tmp_path / "model", "--preset", preset)
    rgb, ground_truth = add_hemorrhages(small_retina, 9)
    analysis = funduscope.analyze(rgb, method="ers", model=model)
    assert compute_dice(analysis.masks["red_lesions"], ground_truth) > min_dice
    assert card_text in (model / "card.md").read_text(encoding="utf-8")
    assert Image.open(model / "cross_validation.png").width > 400
    assert load_method("ers", model).settings.penalty == PRESETS[preset].penalty


def test_training_is_deterministic_for_a_seed(dataset_directory, tmp_path):
    first, second = (
        run_training(dataset_directory, tmp_path / name, "--preset", "paper", "--search", "--fcbf")
        for name in "ab"
    )
    assert (first / "classifier.json").read_bytes() == (second / "classifier.json").read_bytes()
    assert "FCBF selected" in (first / "card.md").read_text(encoding="utf-8")


def test_model_labelled_masks_are_learnt_and_declared_in_the_card(dataset_directory, tmp_path):
    model_labelled = shutil.copytree(dataset_directory, tmp_path / "predicted")
    shutil.rmtree(dataset_directory / "masks")
    options = "--preset", "paper", "--model-labelled", str(model_labelled)
    card = run_training(dataset_directory, tmp_path / "model", *options) / "card.md"
    assert "| predicted | 3 | model-labelled lesion masks |" in card.read_text(encoding="utf-8")


def test_too_few_masks_are_rejected_before_writing(dataset_directory, tmp_path):
    for name in ("1.png", "2.png"):
        (dataset_directory / "masks/red_lesions" / name).unlink()
    with pytest.raises(funduscope.InputError, match="masks/red_lesions"):
        run_training(dataset_directory, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_unknown_preset_is_rejected(tmp_path):
    arguments = ["train", "ers", str(tmp_path), "-o", str(tmp_path / "model"), "--preset", "best"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2
    assert "'default'" in result.output and "'paper'" in result.output
