"""The files of `funduscope compare` below OUT/changes. Imports no array library."""

from pathlib import Path

from funduscope.io.managed_directory import ManagedDirectory

CHANGES_DIRECTORY = "changes"
CHANGES_FILE, LESION_CHANGES_FILE = "changes.csv", "lesion_changes.csv"
PAIR_COLUMNS = ("patient", "eye", "visit_before", "visit_after")
JPEG_COMMENT = b"Funduscope change"

_SIGNATURES = (JPEG_COMMENT, ",".join(PAIR_COLUMNS).encode())


def open_changes_directory(results_directory: Path) -> ManagedDirectory:
    return ManagedDirectory(
        results_directory / CHANGES_DIRECTORY, results_directory, _is_own_content
    )


def remove_change_files(results_directory: Path) -> int:
    """Delete the tables and pictures of `funduscope compare`, and return their number."""
    return open_changes_directory(results_directory).remove_stale()


def _is_own_content(content: bytes) -> bool:
    return any(signature in content[:64] for signature in _SIGNATURES)
