"""A CSV table with one row for each lesion."""

from itertools import chain
from pathlib import Path

from funduscope.core.errors import InputError
from funduscope.exporters.lesion_rows import COLUMNS, build_lesion_rows
from funduscope.exporters.stored_results import OutputSummary, StoredResults
from funduscope.io.atomic import translate_write_errors
from funduscope.io.csv_writer import require_own_table, write_csv

DEFAULT_DESTINATION = "lesions.csv"


def write_export(results: StoredResults, destination: Path) -> OutputSummary:
    """Write the table to the file `destination`."""
    if destination.is_dir():
        raise InputError(
            f"{destination} is a directory. Give a file, such as "
            f"{destination / DEFAULT_DESTINATION}."
        )
    with translate_write_errors(destination):
        require_own_table(destination, COLUMNS)
        rows = chain.from_iterable(results.map(build_lesion_rows, needs_maps=False))
        write_csv(destination, COLUMNS, rows)
    return results.summarize(destination)
