"""Atomic file writes: a reader sees either the previous content or the complete new content."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from funduscope.core.errors import InputError


@contextmanager
def atomic_write_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` on success and deleted on an exception."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at `path` with `content` in one rename."""
    with atomic_write_path(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Create the parent directory of `path`, and re-raise `OSError` as `InputError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(
            f"{path}: cannot write the file ({error.strerror}). Close it if it is open, free disk "
            "space, or choose another --output."
        ) from error


def write_output_file(path: Path, content: bytes) -> None:
    with translate_write_errors(path):
        write_atomically(path, content)


def make_foreign_file_error(path: Path) -> InputError:
    """Build the error for an output `path` that holds another program's or the user's file."""
    return InputError(
        f"{path}: it exists, and is not as Funduscope wrote it. Move it, or give another --output."
    )
