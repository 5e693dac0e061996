import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from factories import compute_dice
from PIL import Image

import funduscope
from funduscope.datasets.samples import Sample
from funduscope.datasets.splits import TrainingData
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.methods.net import make_network_input
from funduscope.preprocessing.resampling import ResampledImage

torch = pytest.importorskip("torch")

from funduscope.methods.net.training import (  # noqa: E402
    fitting,
    head_fitting,
    landmark_batches,
    landmark_labels,
    lesion_batches,
    lesion_losses,
    loop,
    networks,
    preparation,
    run,
    verification,
)
from funduscope.methods.net.training.records import ImageStore  # noqa: E402

DISC, FOVEA, HEMORRHAGE = (112, 318), (350, 345), (420, 300)


@pytest.fixture(scope="module")
def clinic(retina, tmp_path_factory):
    """A labelled directory with one hemorrhage mask, a grade and landmarks."""
    directory = tmp_path_factory.mktemp("clinic")
    for name in ("images", "masks/hemorrhages"):
        (directory / name).mkdir(parents=True)
    rgb = cv2.resize(retina, (700, 700))
    mask = cv2.circle(np.zeros((700, 700), np.uint8), HEMORRHAGE, 9, 255, -1)
    rgb[mask > 0] = rgb[mask > 0] * (0.85, 0.55, 0.7)
    Image.fromarray(rgb).save(directory / "images/a.png")
    Image.fromarray(mask).save(directory / "masks/hemorrhages/a.png")
    header = "image,grade,disc_x,disc_y,fovea_x,fovea_y"
    (directory / "labels.csv").write_text(f"{header}\na.png,2,{','.join(map(str, DISC + FOVEA))}\n")
    return directory


@pytest.fixture(scope="module")
def record(clinic, tmp_path_factory):
    masks = {"hemorrhages": clinic / "masks/hemorrhages/a.png"}
    sample = Sample(clinic / "images/a.png", "clinic", masks=masks, disc=DISC, fovea=FOVEA)
    return preparation.prepare_records([sample], tmp_path_factory.mktemp("records"))[0]


def load_bundled(network, name):
    network.load_weights(BUNDLED_MODELS_DIRECTORY / "net" / name)
    return network.eval()


def test_fine_tuning_keeps_the_outputs_that_it_has_no_labels_for(clinic, retina, tmp_path):
    model = tmp_path / "model"
    options = ["-o", model, "--steps", "1", "--head-steps", "2", "--landmark-steps", "1"]
    subprocess.run(
        [sys.executable, "-m", "funduscope", "train", "net", clinic, *options], check=True
    )
    tuned, bundled = funduscope.analyze(retina, model=model), funduscope.analyze(retina)
    assert tuned.provenance.models["net"] != bundled.provenance.models["net"]
    assert set(tuned.masks) == set(bundled.masks)
    assert compute_dice(tuned.masks["vessels"], bundled.masks["vessels"]) > 0.85
    assert (tuned.eye, tuned.screening.referable, tuned.screening.grade) == ("left", False, 0)
    assert json.loads((model / "model.json").read_text())["format"] == 1
    card = (model / "card.md").read_text()
    assert "--steps 1" in card
    assert "Licence: CC BY-SA 4.0" in card
    assert str(tmp_path) not in card
    assert not (model / "checkpoints").exists()


def test_training_input_matches_inference_input(clinic, record):
    rgb = np.asarray(Image.open(clinic / "images/a.png"))
    expected = make_network_input(ResampledImage.from_image(rgb, 1280))[..., 1]
    actual = fitting.read_network_input(record, ImageStore("cpu"))[0, 1].numpy()
    margin = 40
    correlations = cv2.matchTemplate(
        actual, np.ascontiguousarray(expected[margin:1200, margin:1200]), cv2.TM_CCOEFF_NORMED
    )
    assert correlations.max() > 0.95
    assert actual.std() == pytest.approx(expected.std(), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_augmented_mask_stays_on_its_lesion(record, seed):
    example = lesion_batches.make_example(record, ImageStore("cpu"), np.random.default_rng(seed))
    assert example.clean_image[0, 1][example.masks[0, 1] > 0.9].mean() < -1
    assert example.is_known.tolist() == [[0, 1, 0, 0, 0]]


def test_landmark_target_stays_on_the_disc(record):
    sampler = landmark_batches.LandmarkSampler([record], [], ImageStore("cpu"))
    batch = sampler.draw_batch(2, np.random.default_rng(0))
    assert batch.image[:, 1][batch.target[:, 0] > 0.5].mean() > 0.5


def test_pseudo_labels_locate_the_landmarks(record):
    teacher = load_bundled(networks.LandmarkNetwork(), "landmarks.npz")
    unlabelled = replace(record, disc=None, fovea=None)
    (labelled,) = landmark_labels.add_landmark_pseudo_labels(
        [unlabelled], teacher, ImageStore("cpu")
    )
    assert (*labelled.disc, *labelled.fovea) == pytest.approx(
        (*record.disc, *record.fovea), abs=0.06
    )


def test_image_head_learns_a_label_and_keeps_the_others(record, tmp_path):
    network, store = load_bundled(networks.LesionNetwork(), "lesions.npz"), ImageStore("cpu")
    labelled = replace(record, labels={"laser_scars": 1.0})
    teacher = lesion_losses.Teacher(network, ("grade_at_least_4",))
    schedule, thresholds = loop.Schedule(8, 0.03, 0), [0.5] * 5
    head_fitting.fit_heads(
        network, teacher, [labelled], store, schedule, thresholds, {"laser_scars"}, tmp_path
    )
    with torch.no_grad():
        logits = network.image_head(torch.load(record.path.with_suffix(".pt")).float())[0]
    assert logits[4] > 0 > logits[3]


def test_verifier_separates_true_detections_without_masks(tmp_path):
    """Both kinds of eye have artefacts; only the diseased ones have lesions too."""
    torch.manual_seed(0)
    is_healthy, is_lesion = torch.arange(900) < 300, torch.arange(900) >= 600
    features, zeros = torch.randn(900, 4) + 3 * is_lesion[:, None], torch.zeros(900)
    labels = torch.where(is_healthy, 0.0, torch.nan)
    cells = verification.DetectedCells(
        features, zeros.long(), zeros + 4, labels, is_healthy, zeros + 1
    )
    verifier = networks.Verifier((4,))
    verification.fit_verifier(verifier, [cells], loop.Schedule(100, 0.02, 0), tmp_path / "v.pt")
    is_accepted = verifier([features[..., None, None]])[:, 0, 0, 0] > -4
    assert (is_accepted == is_lesion)[~is_healthy].float().mean() > 0.95


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({}, {}),
        ({"has_dr": True}, {"grade_at_least_1": 1}),
        ({"artifact": 0, "clarity": 8}, {"artifact": 0, "clarity": 0.8}),
        ({"grade": 2, "has_dr": True}, {f"grade_at_least_{n}": n <= 2 for n in (1, 2, 3, 4)}),
        ({"has_dr": False}, {f"grade_at_least_{n}": 0 for n in (1, 2, 3, 4)} | {"laser_scars": 0}),
    ],
)
def test_image_labels_hold_only_what_is_known(tmp_path, labels, expected):
    assert preparation.get_image_labels(Sample(tmp_path, "clinic", **labels)) == expected


def test_interrupted_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL", 2)
    batches = []

    def fit(checkpoint_name, interrupt_after=None):
        def compute_losses(rng):
            if len(batches) == interrupt_after:
                raise KeyboardInterrupt
            batches.append(torch.from_numpy(rng.standard_normal((2, 4, 8, 8), np.float32)))
            return ((network(batches[-1]) - 1) ** 2).mean()[None]

        torch.manual_seed(0)
        network = networks.ResidualBlock(4, 8)
        loop.fit_network(
            network, compute_losses, loop.Schedule(5, 0.1, 0), tmp_path / checkpoint_name
        )
        return network.state_dict()

    with pytest.raises(KeyboardInterrupt):
        fit("interrupted.pt", interrupt_after=3)
    resumed = fit("interrupted.pt")
    assert len(batches) == 3 + 3
    torch.testing.assert_close(resumed, fit("uninterrupted.pt"))


def test_missing_labels_are_named(clinic, tmp_path):
    data = TrainingData([Sample(clinic / "images/a.png", "clinic")], [])
    config = run.TrainingConfig(loop.Schedule(1, 1e-3, 0), 0, 0, start_directory=None)
    with pytest.raises(funduscope.InputError, match="mask of microaneurysms, hemorrhages"):
        run.train_model(data, tmp_path, config, "cpu", "")
    with pytest.raises(funduscope.InputError, match="Add masks"):
        run.train_model(data, tmp_path, replace(config, start_directory=tmp_path), "cpu", "")
