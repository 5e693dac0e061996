"""Input discovery: find the image files in the given files and directories."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, filterfalse, groupby
from pathlib import Path

from funduscope.core.errors import InputError
from funduscope.io.formats import (
    DATASET_FILE,
    GENERATED_MARKER_FILE,
    IMAGE_SUFFIXES,
    REPORT_FILE,
    SEGMENTATION_FILE,
    SIGNATURE_LENGTH,
    VENDOR_SUFFIXES,
    is_dicom,
)
from funduscope.storage.disk_set import DiskSet
from funduscope.storage.result_directory import (
    DATABASE_FILE,
    IMAGES_DIRECTORY,
    RESULT_FILE,
    is_result_directory,
)

logger = logging.getLogger(__name__)

_VENDOR_SUFFIXES = tuple(VENDOR_SUFFIXES)
# The last six formats are unsupported, but their files must get an error row.
_SUFFIXES = (*IMAGE_SUFFIXES, *VENDOR_SUFFIXES, ".gif", ".heic", ".heif", ".avif", ".jxl", ".pgm")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
_EXPORT_FILE_SETS = ({DATASET_FILE, "labels.csv"}, {SEGMENTATION_FILE, REPORT_FILE})
_SYSTEM_FILE_NAMES = frozenset(
    [
        *("thumbs.db", "desktop.ini", ".ds_store", "dicomdir", "__macosx", ".appledouble"),
        *("$recycle.bin", "system volume information", "lost+found", "@eadir", ".thumbnails"),
        *(".snapshot", ".ipynb_checkpoints", ".git"),
    ]
)


@dataclass(frozen=True)
class Inputs:
    base_directory: str  # the common ancestor; image names are relative to it
    files: DiskSet  # absolute paths
    directories: frozenset[Path] = frozenset()  # those that were searched
    vendor_file_count: int = 0  # files in a camera maker's own format, which are not inputs

    def make_empty_error(self, paths: Sequence[Path]) -> InputError:
        examples = ", ".join(map(str, paths[:3])) or "the list"
        remedy = "Give images or a directory."
        if self.vendor_file_count:
            remedy = describe_vendor_files(self.vendor_file_count)
        return InputError(f"No photographs in {examples}. {remedy}")


def describe_vendor_files(count: int) -> str:
    formats = ", ".join(sorted(suffix[1:].upper() for suffix in VENDOR_SUFFIXES))
    return (
        f"Files in a camera maker's own format ({formats}), which were not read: {count}. "
        "Export them from the camera's software as JPEG or DICOM."
    )


def get_relative_path(path: str, base_directory: str) -> str:
    """Return `path` below `base_directory`, which is empty across drives, with forward slashes."""
    if base_directory:
        return path[len(base_directory) :].lstrip(os.sep).replace(os.sep, "/")
    return "/".join(Path(path).parts[1:])


def discover_inputs(paths: Sequence[Path], output_directory: Path) -> Inputs:
    """Find the images in `paths`. The base depends only on `paths`, not on the files found.

    Raises:
        InputError: An input lies where the results go.
    """
    absolute_paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100  keeps links
    directories = {path for path in absolute_paths if path.is_dir()}
    named_files = [path for path in absolute_paths if path not in directories]
    files = DiskSet(str(path) for path in named_files if not is_system_file(path.name))
    vendor_files = DiskSet()
    for directory in directories:
        for batch in batched(_find_files(directory, output_directory), 1000, strict=False):
            vendor_files.update(filter(_is_vendor_file, batch))
            files.update(filterfalse(_is_vendor_file, batch))
    _check_outside_results(files, output_directory)
    roots = {(path if path in directories else path.parent).parts for path in absolute_paths}
    base_parts = os.path.commonprefix(list(roots))  # noqa: RUF071  compares components
    base_directory = str(Path(*base_parts)) if base_parts else ""
    return Inputs(base_directory, files, frozenset(directories), len(vendor_files))


def read_path_list(path: Path) -> list[Path]:
    """Read one path per line. Relative paths are relative to the list's directory."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot read this list ({error}). Save it as UTF-8.") from error
    if any("\0" in line for line in lines):
        raise InputError(f"{path}: not a list of paths. Write one path per line, as UTF-8.")
    return [path.parent / line.strip().strip('"') for line in lines if line.strip()]


def is_system_file(name: str) -> bool:
    return name.casefold() in _SYSTEM_FILE_NAMES or name.startswith(("._", ".Trash"))


def find_images(root: Path) -> Iterator[Path]:
    """Yield the images below `root` in order, visiting each linked directory once."""
    return map(Path, filterfalse(_is_vendor_file, _find_files(root)))


def _find_files(root: Path, output_directory: Path | None = None) -> Iterator[str]:
    """Yield images and vendor files, but nothing that Funduscope generated."""
    visited_directories = (
        {output_directory.resolve()} - {root.resolve()} if output_directory else set()
    )
    output_directories = [parent for parent in root.parents if _is_results_root(root, parent)]
    for name, subdirectories, files in os.walk(root, onerror=_log_walk_error, followlinks=True):
        directory = Path(name)
        if _is_generated(directory, files, output_directories) and directory != root:
            subdirectories.clear()
            continue
        if (real_path := directory.resolve()) in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        if DATABASE_FILE in files:  # it can also contain inputs, so only its results are skipped
            output_directories.append(directory)
        subdirectories[:] = sorted(filterfalse(is_system_file, subdirectories))
        for file in sorted(filterfalse(is_system_file, files)):
            path = os.path.join(name, file)  # noqa: PTH118  pathlib is slow for 100,000 paths
            if file.lower().endswith(_SUFFIXES) or _has_image_signature(Path(path)):
                yield path


def _is_results_root(directory: Path, parent: Path) -> bool:
    return directory.is_relative_to(parent / IMAGES_DIRECTORY) and (parent / DATABASE_FILE).exists()


def _is_generated(
    directory: Path, files: Sequence[str], output_directories: Sequence[Path]
) -> bool:
    if GENERATED_MARKER_FILE in files:
        return True
    for output_directory in filter(directory.is_relative_to, output_directories):
        if any(names.issubset(files) for names in _EXPORT_FILE_SETS):
            return True
        # The user's own photographs may lie in `images` too.
        if output_directory / IMAGES_DIRECTORY in directory.parents and is_result_directory(
            directory
        ):
            return True
    return False


def _check_outside_results(files: DiskSet, output_directory: Path) -> None:
    images_directory = (output_directory / IMAGES_DIRECTORY).resolve()
    has_cohort = (output_directory / DATABASE_FILE).exists()
    for name, _ in groupby(files, os.path.dirname):
        directory = Path(name).resolve()
        if not directory.is_relative_to(images_directory):
            continue
        if not has_cohort or any(
            (path / RESULT_FILE).exists() for path in (directory, directory.parent)
        ):
            raise InputError(
                f"Inputs lie in {directory}, where the results go. Use another --output."
            )


def _is_vendor_file(path: str) -> bool:
    return path.lower().endswith(_VENDOR_SUFFIXES)


def _log_walk_error(error: OSError) -> None:
    logger.warning("%s: not searched (%s).", error.filename, error.strerror)


def _has_image_signature(path: Path) -> bool:
    # DICOM files often have no extension, or a name like 1.2.840.5 that seems to have one.
    lacks_extension = not path.suffix[1:].isalpha()
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            header = file.read(SIGNATURE_LENGTH)
    except OSError:
        return lacks_extension  # the error row will state the cause
    return is_dicom(header, path.suffix) or (lacks_extension and header.startswith(_SIGNATURES))
