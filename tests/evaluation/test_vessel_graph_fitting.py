import shutil

import numpy as np
import pytest
from PIL import Image

import funduscope
from funduscope.datasets.samples import Sample
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY, VESSEL_GRAPH_FILE

pytest.importorskip("torch")

from funduscope.evaluation import vessel_graph_fitting

BUNDLED_DIRECTORY = BUNDLED_MODELS_DIRECTORY / "net"


@pytest.fixture
def model(tmp_path):
    ignore = shutil.ignore_patterns("*.npz")
    return shutil.copytree(BUNDLED_DIRECTORY, tmp_path / "model", ignore=ignore)


def test_fitted_weights_are_used_and_reproduce_the_masks(model, retina, tmp_path, monkeypatch):
    monkeypatch.setattr(vessel_graph_fitting, "MIN_IMAGE_COUNT", 1)
    monkeypatch.setattr(vessel_graph_fitting, "STEP_COUNT", 40)
    monkeypatch.setattr(vessel_graph_fitting, "BATCH_SIZE", 1)
    before = funduscope.analyze(retina, model=model)
    paths = {name: tmp_path / f"{name}.png" for name in ("image", "arteries", "veins")}
    for name, path in paths.items():
        Image.fromarray(retina if name == "image" else before.masks[name]).save(path)
    sample = Sample(paths.pop("image"), "clinic", masks=paths)

    message = vessel_graph_fitting.fit_vessel_graph(model, [sample], None, seed=0)

    after = funduscope.analyze(retina, model=model)
    agreement = np.mean((after.masks["veins"] == before.masks["veins"])[before.masks["vessels"]])
    assert 0.85 < agreement < 1
    assert after.provenance.models["net"] != before.provenance.models["net"]
    assert "fitted on 1 photographs" in message
    assert message in (model / "card.md").read_text(encoding="utf-8")


def test_too_few_masks_keep_the_starting_weights(model):
    message = vessel_graph_fitting.fit_vessel_graph(model, [], BUNDLED_DIRECTORY, seed=0)
    assert "needs 100 photographs" in message
    expected = (BUNDLED_DIRECTORY / VESSEL_GRAPH_FILE).read_bytes()
    assert (model / VESSEL_GRAPH_FILE).read_bytes() == expected
