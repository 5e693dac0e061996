"""Base classes of the stored JSON formats, with the version check that they share.

A schema's field names are the stored keys, so they never change within a format version. Each
schema maps to the in-memory types explicitly, which leaves those free to be renamed.
"""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from funduscope.core.errors import InputError


class Schema(BaseModel):
    """A JSON object nested in a stored document. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class DocumentSchema(Schema):
    """A stored JSON file whose `format` key holds its version. Unknown keys are ignored."""

    model_config = ConfigDict(extra="ignore")

    FORMAT_VERSION: ClassVar[int] = 1  # the version that is written, and the newest that is read
    DESCRIPTION: ClassVar[str]  # the document's name in error messages
    REMEDY: ClassVar[str]  # the sentence that ends an error message

    @classmethod
    def migrate(cls, document: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert `document` from format `version` to `version + 1`."""
        raise NotImplementedError(f"{cls.__name__} has no migration from format {version}.")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read, migrate and validate the file at `path`.

        Raises:
            InputError: The file is missing, invalid, or of a newer format version.
        """
        document, version = cls._parse(path)
        check_format_version(path, version, cls.FORMAT_VERSION)
        try:
            for source_version in range(version, cls.FORMAT_VERSION):
                document = cls.migrate(document, source_version)
            return cls.model_validate(document)
        except (ValueError, KeyError, TypeError) as error:
            raise cls.build_error(path, error) from error

    @classmethod
    def read_header(cls, path: Path) -> Self:
        """Like `read`, for a schema of keys that are the same in every format version."""
        document, _ = cls._parse(path)
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise cls.build_error(path, error) from error

    @classmethod
    def _parse(cls, path: Path) -> tuple[dict[str, Any], int]:
        try:
            document = json.loads(path.read_bytes())
            version = document.get("format") if isinstance(document, dict) else None
            if not isinstance(version, int) or version < 1:
                raise ValueError(f"`format` must be a positive integer, got {version!r}")
        except (OSError, ValueError) as error:
            raise cls.build_error(path, error) from error
        return document, version

    @classmethod
    def build_error(cls, path: Path, cause: Exception) -> InputError:
        """Build the error for an unreadable document, with its path, cause and remedy."""
        return InputError(
            f"{path}: no readable {cls.DESCRIPTION} ({_describe(cause)}). {cls.REMEDY}"
        )

    def to_document(self) -> dict[str, Any]:
        """Return the JSON object, including `format`."""
        return {"format": self.FORMAT_VERSION, **self.model_dump()}

    def serialize(self, indent: int | None = None) -> bytes:
        """Return the content of the file."""
        return json.dumps(self.to_document(), indent=indent).encode() + b"\n"


def check_format_version(path: Path, version: int, supported_version: int) -> None:
    """Raise `InputError` if the file at `path` has a format newer than `supported_version`."""
    if version > supported_version:
        raise InputError(
            f"{path}: written by a newer Funduscope (format version {version}; this release reads "
            f"up to {supported_version}). Upgrade Funduscope to open it."
        )


def _describe(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first_error = error.errors(include_url=False)[0]
        location = ".".join(map(str, first_error["loc"]))
        return f"`{location}`: {first_error['msg']}" if location else first_error["msg"]
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)
