"""Storage of uploaded images."""

import filecmp
import tempfile
import threading
from collections.abc import AsyncIterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from funduscope.batch.discovery import find_images
from funduscope.core.errors import InputError
from funduscope.storage.image_names import generate_image_names
from funduscope.storage.result_directory import UPLOADS_DIRECTORY

_naming_lock = threading.Lock()


class Upload(NamedTuple):
    name: str  # as the page sent it
    path: Path
    is_new: bool  # false if an identical file was at `path` already
    is_renamed: bool  # because a different file has `name`


async def receive_upload(
    output_directory: Path, name: str, content: AsyncIterator[bytes]
) -> Upload:
    """Store `content` atomically below `OUT/uploads`, without overwriting another file."""
    relative_path = PurePosixPath(name)
    if relative_path.is_absolute() or ".." in relative_path.parts or not relative_path.name:
        raise InputError(f"`name` must be a relative path without '..', got {name!r}.")
    with tempfile.TemporaryDirectory(prefix=".", dir=output_directory) as temporary_directory:
        temporary_path = (
            Path(temporary_directory)
            / PurePosixPath(next(generate_image_names(relative_path))).name
        )
        with temporary_path.open("wb") as file:
            async for chunk in content:
                file.write(chunk)
        if not any(find_images(temporary_path.parent)):
            raise InputError("Unsupported file type. Upload JPEG, PNG, TIFF or DICOM files.")
        return await run_in_threadpool(
            _move_to_unique_path,
            temporary_path,
            output_directory / UPLOADS_DIRECTORY,
            relative_path,
        )


def _move_to_unique_path(temporary_path: Path, directory: Path, name: PurePosixPath) -> Upload:
    with _naming_lock:
        paths = (directory / candidate for candidate in generate_image_names(name))
        index, path = next(
            (index, path)
            for index, path in enumerate(paths)
            if not path.exists() or filecmp.cmp(temporary_path, path, shallow=False)
        )
        if is_new := not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(path)
    return Upload(str(name), path, is_new, is_renamed=index > 0)
