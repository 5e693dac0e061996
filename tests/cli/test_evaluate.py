import json
import shutil

import pytest
from batch_helpers import run_command, write_image
from dataset_helpers import write_mask

import funduscope
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY


@pytest.fixture(scope="module")
def evaluation(retina, tmp_path_factory):
    """Two models on an image labelled by the first, a training duplicate and a corrupt file."""
    directory = tmp_path_factory.mktemp("evaluate")
    data = directory / "clinic & co"
    analysis = funduscope.analyze(write_image(data / "images/a.png", retina, 800))
    write_image(data / "images/duplicate.jpg", retina, 400)
    (data / "images/corrupt.jpg").write_text("not an image")
    for layer in ("field", "disc", "vessels"):
        write_mask(data, layer, "a.png", analysis.masks[layer])
    (data / "labels.csv").write_text("image;split;eye;grade\na;test;L;0\ncorrupt;test;L;3\n")
    model = shutil.copytree(BUNDLED_MODELS_DIRECTORY / "net", directory / "custom")
    (model / "screening.json").unlink()
    model_options = ["--method", "net", "--method", "net", "--model", "custom"]
    exit_code, output = run_command("evaluate", data, *model_options, "-o", "scores", cwd=directory)
    document = json.loads((directory / "scores/evaluation.json").read_bytes())
    return (
        exit_code,
        output,
        document,
        (directory / "scores/evaluation.html").read_text(encoding="utf-8"),
    )


def test_models_are_compared_and_corrupt_file_counts_as_failure(evaluation):
    exit_code, output, document, _ = evaluation
    bundled, custom = (result["figures"] for result in document["datasets"]["clinic & co"].values())
    assert exit_code == 1
    assert "vessels.dice" in output
    for metrics in (bundled, custom):
        for name in ("vessels.dice", "field.lowest_dice", "disc.mean_jaccard"):
            assert metrics[name]["value"] == pytest.approx(1, abs=1e-3)
        assert metrics["eye.correct"]["value"] == metrics["photographs.failed"]["value"] == 0.5
    assert bundled["referable.sensitivity"]["value"] == 0
    assert "referable.sensitivity" not in custom


def test_training_duplicate_is_reported_in_every_output(evaluation):
    _, output, document, page = evaluation
    assert [sample["split"] for sample in document["twins"][0]] == ["train", "test"]
    assert "duplicate.jpg (train) repeats" in output
    assert "duplicate.jpg (train)" in page


def test_page_has_curves_and_failures_and_no_external_resources(evaluation):
    page = evaluation[3]
    assert "<polyline" in page
    assert "corrupt.jpg failed" in page
    assert "clinic &amp; co" in page
    assert "//" not in page.partition("base64")[0]


def test_unknown_method_is_usage_error(retina, tmp_path):
    write_image(tmp_path / "images/a.png", retina)
    (tmp_path / "labels.csv").write_text("image,grade\na,0\n")
    exit_code, output = run_command("evaluate", tmp_path, "--method", "magic", cwd=tmp_path)
    assert (exit_code, "'magic'" in output) == (2, True)
