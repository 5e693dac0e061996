"""Selection and export of a cohort's stored results."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.core.summary import ImageStatus
from funduscope.exporters import load_exporter
from funduscope.exporters.stored_results import OutputSummary, ProgressTracker, StoredResults


def export(
    results_directory: str | PathLike[str],
    format: str,
    output: str | PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    track_progress: ProgressTracker | None = None,
) -> OutputSummary:
    """Write a cohort's results, with any review applied, for other programs.

    Args:
        results_directory: A directory that `funduscope analyze` wrote.
        format: "lesions", "geojson", "dicom", "dataset" or "grades".
        output: The file or directory to write; by default one in `results_directory`.
        jobs: Images to process at a time; by default one for each core, up to 8.
        track_progress: Called with an iterable and its length; must yield the same items.

    Returns:
        The destination, the number of images written and the error of each skipped image.

    Raises:
        InputError: `format` is unknown, `output` cannot be written, or no result can be exported.
    """
    exporter, directory = load_exporter(format), Path(results_directory)
    results = StoredResults(directory, select_image_names(directory), jobs, track_progress)
    destination = directory / exporter.DEFAULT_DESTINATION if output is None else Path(output)
    return exporter.write_export(results, destination)


def select_image_names(
    results_directory: Path, names: Sequence[str] = (), referable_only: bool = False
) -> list[str]:
    """Return `names`, or else all analysed images; with `referable_only`, the referable ones.

    Raises `InputError` if one of `names` has no result, or if there is no result at all.
    """
    cohort = Cohort(results_directory)
    rows = []
    for name in names:
        row = cohort.get_row(name)
        if row is None or row["status"] == ImageStatus.ERROR:
            raise InputError(
                f"{results_directory} has no result for {name!r}. Give a name from the `image` "
                "column of summary.csv, whose status is not error."
            )
        rows.append(row)
    is_referable_by_name = {
        row["image"]: row["referable"]
        for row in rows or cohort.iter_rows()
        if row["status"] != ImageStatus.ERROR
    }
    if not is_referable_by_name:
        raise InputError(
            f"{results_directory} holds no results. Give the directory that `analyze -o` wrote."
        )
    return [
        name
        for name, is_referable in is_referable_by_name.items()
        if is_referable or not referable_only
    ]
