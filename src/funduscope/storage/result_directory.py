"""The layout of an output directory, and stamps that detect changes without reading a file."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from funduscope.io.formats import MAX_FILE_SIZE

DATABASE_FILE = "cohort.sqlite"  # also identifies an output directory
IMAGES_DIRECTORY = "images"
UPLOADS_DIRECTORY = "uploads"
RESULT_FILE = "result.json"
OVERLAY_FILE = "overlay.jpg"
REVIEW_FILE = "review.json"

_SUBDIRECTORIES = ("masks", "scores", "stages")
_STAGING_SUFFIX = ".partial"


def get_result_directory(output_directory: Path, image: str) -> Path:
    return output_directory / IMAGES_DIRECTORY / image


def get_file_stamp(path: Path | str) -> str:
    """Return size, mtime and ctime (which a copy cannot preserve), or "" if `path` is absent."""
    try:
        status = os.stat(path)  # noqa: PTH116  pathlib is slow for 100,000 paths
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def is_same_size_and_mtime(first_stamp: str, second_stamp: str) -> bool:
    return bool(first_stamp) and first_stamp.split()[:2] == second_stamp.split()[:2]


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 of a regular file; `None` if it is unreadable or too large to analyse."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_FILE_SIZE:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def get_directory_stamp(directory: Path | str) -> str:
    """Hash the names, sizes and mtimes in `directory`, to detect a review or a lost file."""
    try:
        with os.scandir(directory) as entries:
            metadata = sorted(
                (entry.name, entry.stat().st_size, entry.stat().st_mtime_ns)
                for entry in entries
                if not entry.name.startswith(".")
            )
    except OSError:
        return ""
    return hashlib.sha256(ascii(metadata).encode()).hexdigest()[:16]


def is_result_directory(path: Path) -> bool:
    """Return whether `path` is a directory that holds a review, or all or part of a result."""
    try:
        names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
    except OSError:
        return False
    return RESULT_FILE in names or REVIEW_FILE in names or names <= {OVERLAY_FILE, *_SUBDIRECTORIES}


@contextmanager
def stage_result(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files replace the result in `directory` on success.

    The earlier result survives a kill or a full disk while the new one is being written.
    """
    directory.mkdir(parents=True, exist_ok=True)
    _delete_staging_directories(directory)
    with tempfile.TemporaryDirectory(_STAGING_SUFFIX, ".", directory) as name:
        staging_directory = Path(name)
        yield staging_directory
        stale_paths = set(_list_part_files(directory))
        paths = [path for path in staging_directory.rglob("*") if path.is_file()]
        for path in sorted(paths, key=lambda path: path.name == RESULT_FILE):
            destination = directory / path.relative_to(staging_directory)
            destination.parent.mkdir(exist_ok=True)
            stale_paths.discard(path.replace(destination))
    _delete_files(directory, stale_paths)


def delete_result_and_review(directory: Path) -> None:
    """Delete the files that Funduscope wrote in `directory`, and the directory if then empty."""
    _delete_staging_directories(directory)
    review_paths = [
        *directory.glob("review*.json"),
        *directory.glob(".*.lock"),
        *directory.glob(".*.partial"),
    ]
    _delete_files(
        directory, {*directory.glob(RESULT_FILE), *_list_part_files(directory), *review_paths}
    )
    with suppress(OSError):
        directory.rmdir()


def find_relocated_source(path: Path, content_hash: str | None, directory: Path) -> Path:
    """Return where `path` is now, if it lay in the output directory and that has been moved.

    `directory` is the result directory.
    """
    if content_hash is None or get_file_stamp(path):
        return path
    for output_directory in directory.absolute().parents:
        if (output_directory / DATABASE_FILE).exists():
            tails = (path.parts[index:] for index in range(1, len(path.parts)))
            candidates = (output_directory.joinpath(*tail) for tail in tails)
            return next((file for file in candidates if hash_file(file) == content_hash), path)
    return path


def _list_part_files(directory: Path) -> list[Path]:
    patterns = (OVERLAY_FILE, "scores/*.json", *(f"{name}/*.png" for name in _SUBDIRECTORIES))
    return [path for pattern in patterns for path in directory.glob(pattern)]


def _delete_files(directory: Path, paths: set[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
    for name in _SUBDIRECTORIES:
        with suppress(OSError):
            (directory / name).rmdir()


def _delete_staging_directories(directory: Path) -> None:
    for path in directory.glob(f".*{_STAGING_SUFFIX}/"):
        shutil.rmtree(path, ignore_errors=True)
