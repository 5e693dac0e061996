"""The models that an evaluation compares."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from funduscope.inference.model_settings import read_model_method
from funduscope.inference.model_store import find_bundled_methods, resolve_model_directory
from funduscope.methods import DEFAULT_METHOD


@dataclass(frozen=True)
class ModelSpec:
    """A method, its model (a directory, a bundled name, or `None` for the default) and a device."""

    method: str
    model: Path | None = None
    device: str = "cpu"

    @property
    def name(self) -> str:
        return f"{self.method} ({self.model})" if self.model else self.method


def resolve_model_specs(
    methods: Sequence[str], models: Sequence[str | PathLike[str]], device: str
) -> list[ModelSpec]:
    """Return the specs of `models`, preceded by the default model of each unmatched method.

    Each spec is matched with one occurrence of its method in `methods`. A bundled model's name
    yields a spec for each of `methods` that has such a model.
    """
    model_specs = [
        ModelSpec(method, Path(model), device)
        for model in models
        for method in _find_model_methods(model, methods)
    ]
    requested_methods = Counter(methods or ([] if models else [DEFAULT_METHOD]))
    default_methods = requested_methods - Counter(spec.method for spec in model_specs)
    default_specs = [ModelSpec(method, None, device) for method in default_methods]
    return [*default_specs, *dict.fromkeys(model_specs)]


def _find_model_methods(model: str | PathLike[str], methods: Sequence[str]) -> list[str]:
    bundled_methods = [method for method in find_bundled_methods(model) if method in methods]
    return bundled_methods or [read_model_method(resolve_model_directory(DEFAULT_METHOD, model))]
