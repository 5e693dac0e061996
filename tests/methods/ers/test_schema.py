"""The stored format of an `ers` model."""

import json
import math
import shutil

import pytest

from funduscope import InputError
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.methods.ers.model import ErsMethod


@pytest.mark.parametrize("directory_name", ["ers", "ers-paper"])
def test_saving_a_bundled_model_reproduces_its_files(tmp_path, directory_name):
    ErsMethod.load(BUNDLED_MODELS_DIRECTORY / directory_name).save(tmp_path)
    for name in ("model.json", "classifier.json"):
        assert (tmp_path / name).read_text() == (
            BUNDLED_MODELS_DIRECTORY / directory_name / name
        ).read_text()


@pytest.mark.parametrize(
    ("file_name", "keys", "value", "message"),
    [
        ("model.json", ["format"], 99, "newer Funduscope"),
        ("model.json", ["settings", "segments"], 0, "settings.segments"),
        ("model.json", ["means", "hue"], "red", "means.hue"),
        ("classifier.json", ["features"], ["area"], "must have 1 inputs"),
        ("classifier.json", ["perceptrons"], [], "perceptrons"),
        ("classifier.json", ["perceptrons", 0, "deviation"], [1.0], "`deviation`"),
        ("classifier.json", ["perceptrons", 1, "hidden_weights", 3], [1.0], "each row"),
        ("classifier.json", ["in_context", "output_bias"], [math.nan], "finite"),
    ],
)
def test_invalid_value_is_reported_with_file_and_key(tmp_path, file_name, keys, value, message):
    shutil.copytree(BUNDLED_MODELS_DIRECTORY / "ers", tmp_path, dirs_exist_ok=True)
    document = parent = json.loads((tmp_path / file_name).read_bytes())
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    (tmp_path / file_name).write_text(json.dumps(document))
    with pytest.raises(InputError, match=f"{file_name}.*{message}"):
        ErsMethod.load(tmp_path)
