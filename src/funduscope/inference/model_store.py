"""Model directories: their files, hashes and the bundled models."""

import hashlib
import os
from pathlib import Path

from funduscope.core.errors import InputError

# Contains `<method>`, each method's default model, and `<method>-<name>`, its named models.
BUNDLED_MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
SETTINGS_FILE = "model.json"
CARD_FILE = "card.md"
CALIBRATION_FILE = "screening.json"
VESSEL_GRAPH_FILE = "vessel_graph.npz"


def resolve_model_directory(method: str, model: str | os.PathLike[str] | None = None) -> Path:
    """Return the absolute directory of `model`: a path, a bundled model's name, or None (default).

    Raises:
        InputError: `model` is neither a directory nor the name of a bundled model of `method`.
    """
    if model is None:
        return BUNDLED_MODELS_DIRECTORY / method
    methods = find_bundled_methods(model)
    if method in methods:
        return BUNDLED_MODELS_DIRECTORY / f"{method}-{model}"
    if methods:
        raise InputError(
            f"The bundled model {str(model)!r} requires --method {' or '.join(methods)}."
        )
    if not Path(model).is_dir():
        names = sorted({name for _, name in _list_named_models()})
        raise InputError(
            f"{model}: no such model directory. Pass a directory written by `funduscope train`"
            + "".join(f", or the bundled model {name!r}" for name in names)
            + "."
        )
    return Path(model).resolve()


def find_bundled_methods(model: str | os.PathLike[str]) -> list[str]:
    """Return the methods with a bundled model named `model`; none if it is a model directory."""
    if Path(model, SETTINGS_FILE).exists():
        return []
    return [method for method, name in _list_named_models() if name == os.fspath(model)]


def _list_named_models() -> list[list[str]]:
    return sorted(path.name.split("-", 1) for path in BUNDLED_MODELS_DIRECTORY.glob("*-*"))


def list_model_files(model_directory: Path) -> list[Path]:
    """Return the files that determine a model's results."""
    return sorted(
        path
        for path in model_directory.glob("*")
        if path.suffix in {".json", ".onnx"} or path.name == VESSEL_GRAPH_FILE
    )


def compute_model_hash(model_directory: Path) -> str:
    digest = hashlib.sha256()
    for path in list_model_files(model_directory):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def compute_network_hash(model_directory: Path) -> str:
    """Hash the model without its calibration: equal hashes mean equal findings."""
    digest = hashlib.sha256()
    for path in list_model_files(model_directory):
        if path.name != CALIBRATION_FILE:
            digest.update(path.read_bytes())
    return digest.hexdigest()
