import pytest

from funduscope import InputError
from funduscope.evaluation.model_spec import resolve_model_specs
from funduscope.inference import model_store
from funduscope.inference.model_store import resolve_model_directory


@pytest.fixture
def bundled_directory(tmp_path, monkeypatch):
    directory = tmp_path / "bundled"
    for name in ("net", "ers", "ers-paper", "isri", "isri-paper"):
        (directory / name).mkdir(parents=True)
    monkeypatch.setattr(model_store, "BUNDLED_MODELS_DIRECTORY", directory)
    monkeypatch.chdir(tmp_path)
    return directory


def test_name_selects_the_bundled_model_of_the_method(bundled_directory):
    assert resolve_model_directory("ers") == bundled_directory / "ers"
    assert resolve_model_directory("ers", "paper") == bundled_directory / "ers-paper"
    assert resolve_model_directory("isri", "paper") == bundled_directory / "isri-paper"


def test_only_a_model_directory_takes_precedence_over_the_name(bundled_directory, tmp_path):
    (tmp_path / "paper").mkdir()
    assert resolve_model_directory("ers", "paper") == bundled_directory / "ers-paper"
    (tmp_path / "paper/model.json").write_text('{"format": 1, "method": "net"}')
    assert resolve_model_directory("net", "paper") == (tmp_path / "paper").resolve()
    assert [spec.method for spec in resolve_model_specs([], ["paper"], "cpu")] == ["net"]


@pytest.mark.usefixtures("bundled_directory")
@pytest.mark.parametrize(
    ("method", "model", "message"),
    [
        ("net", "paper", "requires --method ers or isri"),
        ("ers", "papre", "papre: no such model directory.*'paper'"),
        ("ers", "./paper", "no such model directory"),
    ],
)
def test_unknown_model_is_refused(method, model, message):
    with pytest.raises(InputError, match=message):
        resolve_model_directory(method, model)


@pytest.mark.usefixtures("bundled_directory")
def test_evaluation_applies_the_name_to_each_method_that_has_it():
    specs = resolve_model_specs(["net", "ers", "ers", "isri"], ["paper"], "cpu")
    assert [spec.name for spec in specs] == ["net", "ers", "ers (paper)", "isri (paper)"]
    with pytest.raises(InputError, match="requires --method"):
        resolve_model_specs([], ["paper"], "cpu")
