"""The files that `evaluate` writes. Only files of an earlier evaluation are replaced."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from funduscope import __version__
from funduscope.evaluation.bootstrap import RESAMPLE_COUNT
from funduscope.io.atomic import make_foreign_file_error, translate_write_errors, write_output_file

EVALUATION_FORMAT = 2
JSON_FILENAME = "evaluation.json"
HTML_FILENAME = "evaluation.html"
DISAGREEMENTS_FILENAME = "disagreements.csv"

_SIGNATURE_LENGTH = 1024
_SIGNATURES = {
    JSON_FILENAME: re.compile(rb'"format": \d+,\s*"version": "[^"]*",\s*"resamples":'),
    HTML_FILENAME: re.compile("· Funduscope</title>".encode()),
    DISAGREEMENTS_FILENAME: re.compile(rb"level,kind,patient,visit,"),
}


def build_document_header() -> dict[str, Any]:
    """Return the first keys of evaluation.json."""
    return {"format": EVALUATION_FORMAT, "version": __version__, "resamples": RESAMPLE_COUNT}


def prepare_output_directory(directory: Path, filenames: Iterable[str] = _SIGNATURES) -> None:
    """Create `directory`, and check that `filenames` can be written before any work starts.

    Raises:
        InputError: If `directory` is not writable, or one of the files is not an evaluation's.
    """
    with translate_write_errors(directory / JSON_FILENAME):
        TemporaryFile(dir=directory).close()
        for filename in filenames:
            if (path := directory / filename).exists():
                with path.open("rb") as file:
                    if not _SIGNATURES[filename].search(file.read(_SIGNATURE_LENGTH)):
                        raise make_foreign_file_error(path)


def write_evaluation(directory: Path, document: Mapping[str, Any], page: str) -> None:
    """Write `document` as evaluation.json and `page` as evaluation.html."""
    write_output_file(directory / JSON_FILENAME, json.dumps(document, indent=1).encode())
    write_output_file(directory / HTML_FILENAME, page.encode())
