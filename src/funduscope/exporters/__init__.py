"""Export of stored results for other programs. Each module of `formats` is one format."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from funduscope.core.errors import InputError
from funduscope.exporters import formats

if TYPE_CHECKING:
    from funduscope.exporters.stored_results import OutputSummary, StoredResults

# Listed without importing them, so that the command's help needs no scientific library.
EXPORT_FORMATS = tuple(module.name for module in pkgutil.iter_modules(formats.__path__))


class Exporter(Protocol):
    """The interface of a module in `formats`, whose name is the name of its format."""

    DEFAULT_DESTINATION: str  # relative to the results directory

    def write_export(self, results: StoredResults, destination: Path) -> OutputSummary:
        """Write `results` to the file or directory `destination`."""


def load_exporter(name: str) -> Exporter:
    """Import the exporter of the format `name`. Raises `InputError` if there is none."""
    if name not in EXPORT_FORMATS:
        raise InputError(f"`format` must be one of {', '.join(EXPORT_FORMATS)}, got {name!r}.")
    return cast(Exporter, import_module(f"{formats.__name__}.{name}"))
