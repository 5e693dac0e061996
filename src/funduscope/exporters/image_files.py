"""Exports that consist of separate files for each image."""

from collections.abc import Callable, Mapping
from pathlib import Path

from funduscope.core.analysis import Analysis
from funduscope.core.review import Review
from funduscope.exporters.stored_results import OutputSummary, ResultFunction, StoredResults
from funduscope.io.managed_directory import ManagedDirectory
from funduscope.storage.result_directory import get_result_directory


def write_image_files(
    results: StoredResults,
    destination: Path,
    build_files: ResultFunction[Mapping[str, bytes]],
    suffixes: tuple[str, ...],
    is_own_content: Callable[[bytes], bool],
) -> OutputSummary:
    """Write each result's files to the directory `destination`, and delete stale earlier ones.

    Args:
        results: What to export.
        destination: The output directory.
        build_files: Returns the content for each of `suffixes`.
        suffixes: Appended to an image's name, they give the relative paths of its files.
        is_own_content: Recognizes a file of this export; no other is replaced or deleted.
    """
    directory = ManagedDirectory(destination, results.results_directory, is_own_content)
    image_names = set(results.image_names)

    def write_files(image_name: str, analysis: Analysis, review: Review | None) -> None:
        for suffix, content in build_files(image_name, analysis, review).items():
            directory.write(image_name + suffix, content)

    def is_current(name: str) -> bool:
        """The file of a skipped image, say on an absent drive, stays unless its result is newer."""
        image_name = next((name.removesuffix(end) for end in suffixes if name.endswith(end)), None)
        if image_name not in image_names:
            return False
        result_directory = get_result_directory(results.results_directory, image_name)
        try:
            return (destination / name).stat().st_mtime_ns >= result_directory.stat().st_mtime_ns
        except OSError:
            return False

    try:
        results.for_each(write_files)
    finally:
        directory.remove_stale(keep=is_current)
    return results.summarize(destination)
