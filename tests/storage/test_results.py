import json
import shutil

import numpy as np
import pytest

import funduscope
from funduscope.storage.results import save_result


@pytest.fixture
def stored(retina_file, tmp_path):
    analysis = funduscope.analyze(shutil.copy(retina_file, tmp_path), pixel_size_mm=0.009)
    save_result(analysis, tmp_path / "result")
    return analysis, tmp_path / "result"


def assert_analyses_equal(loaded, analysis):
    attributes = (
        "lesions",
        "disc",
        "fovea",
        "eye",
        "quality",
        "screening",
        "measurements",
        "provenance",
    )
    for attribute in attributes:
        assert getattr(loaded, attribute) == getattr(analysis, attribute)
    assert list(loaded.masks) == list(analysis.masks)
    for layer, mask in analysis.masks.items():
        assert np.array_equal(loaded.masks[layer], mask)
    for layer, probability in analysis.probabilities.items():
        assert np.abs(loaded.probabilities[layer] - probability).max() < 0.003


def test_result_round_trips(stored):
    analysis, directory = stored
    assert_analyses_equal(funduscope.load(directory), analysis)


def test_result_with_many_lesions_round_trips(diseased_file, tmp_path):
    analysis = funduscope.analyze(diseased_file)
    save_result(analysis, tmp_path)
    assert len(analysis.lesions) > 100
    assert_analyses_equal(funduscope.load(tmp_path), analysis)


def test_overlay_is_available_without_source_image(stored):
    analysis, directory = stored
    analysis.provenance.path.unlink()
    assert funduscope.load(directory).overlay().size == (1411, 1411)


def test_saving_again_removes_stale_images_and_keeps_review(stored):
    analysis, directory = stored
    (directory / "review.json").write_text("{}")
    save_result(analysis, directory, parts=())
    assert not list(directory.glob("masks/*"))
    assert (directory / "review.json").exists()


def test_newer_format_is_rejected(stored):
    path = stored[1] / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(funduscope.InputError, match="newer Funduscope"):
        funduscope.load(path.parent)


def test_empty_score_map_raises_with_its_path(stored):
    (stored[1] / "scores" / "vessels.png").write_bytes(b"")
    with pytest.raises(funduscope.InputError, match=r"vessels\.png: no readable result"):
        funduscope.load(stored[1])
