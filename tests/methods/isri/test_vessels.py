import numpy as np
import pytest
from factories import compute_dice
from PIL import Image

import funduscope
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.datasets.samples import Sample
from funduscope.inference.onnx_session import OnnxNetwork


def test_dense_export_equals_patchwise_inference(tmp_path):
    torch = pytest.importorskip("torch")
    from funduscope.methods.isri.training.vessel_network import PatchNetwork, export_dense_network

    torch.manual_seed(0)
    network, green = PatchNetwork().eval(), torch.randn(1, 1, 42, 45)
    export_dense_network(network, tmp_path / "vessels.onnx")
    patches = green[0, 0].unfold(0, 35, 1).unfold(1, 35, 1).reshape(-1, 1, 35, 35)
    expected = network(patches).detach().reshape(8, 11)
    actual = OnnxNetwork(tmp_path / "vessels.onnx")(green.numpy())[0, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_training_learns_vessels_from_masks(retina, retina_file, tmp_path):
    pytest.importorskip("torch")
    from funduscope.methods.isri.training.vessel_training import train_vessels

    mask = funduscope.analyze(retina, method="isri").masks["vessels"]
    Image.fromarray(mask).save(tmp_path / "mask.png")
    samples = [Sample(retina_file, "x", masks={"vessels": tmp_path / "mask.png"})] * 2
    with pytest.raises(funduscope.InputError, match="at least 2"):
        train_vessels(samples[:1], tmp_path, steps=60, seed=0, command="")
    assert train_vessels(samples, tmp_path, steps=60, seed=0, command="the command") > 0.6
    assert "the command" in (tmp_path / "vessels.md").read_text(encoding="utf-8")


def test_bundled_network_segments_real_vessels(data):
    sample = next(
        sample for sample in read_labelled_directory(data / "CHASE_DB1") if sample.split == "train"
    )
    predicted = funduscope.analyze(sample.image, method="isri").masks["vessels"]
    ground_truth = sample.read_mask("vessels", predicted.shape)
    assert compute_dice(predicted, ground_truth) > 0.68
