"""The reviewer name that each login last entered on the page, kept in the output directory."""

import contextlib
import getpass
from pathlib import Path

from funduscope.core.errors import InputError
from funduscope.core.schema import DocumentSchema
from funduscope.io.atomic import write_atomically

_FILE_NAME = ".reviewers.json"


class ReviewerNamesSchema(DocumentSchema):
    DESCRIPTION = "list of reviewer names"
    REMEDY = "Delete the file."

    names: dict[str, str]  # by login name


def read_reviewer_name(output_directory: Path) -> str:
    """Return the name that this login last entered, or else the login name."""
    login = getpass.getuser()
    return _read_names(output_directory).get(login, login)


def write_reviewer_name(output_directory: Path, name: str) -> None:
    names = _read_names(output_directory) | {getpass.getuser(): name}
    write_atomically(output_directory / _FILE_NAME, ReviewerNamesSchema(names=names).serialize())


def _read_names(output_directory: Path) -> dict[str, str]:
    with contextlib.suppress(InputError):  # The page shows the name, so a default is noticed.
        return ReviewerNamesSchema.read(output_directory / _FILE_NAME).names
    return {}
