"""CSV output that both Excel and pandas parse correctly."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

from funduscope.io.atomic import atomic_write_path, make_foreign_file_error

_MAX_HEADER_LENGTH = 100_000
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write `rows` to `path`; see `open_csv_writer`."""
    with open_csv_writer(path, columns) as write_row:
        for row in rows:
            write_row(row)


@contextmanager
def open_csv_writer(
    path: Path, columns: Sequence[str]
) -> Iterator[Callable[[Mapping[str, object]], object]]:
    """Yield a function that writes one row below the header `columns`. The file is atomic.

    `None` and missing keys become empty cells. Text that a spreadsheet would evaluate as a formula
    gets a leading apostrophe. The encoding is UTF-8 with the byte order mark that Excel requires.
    """
    with (
        atomic_write_path(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        yield lambda row: writer.writerow(_escape_csv_formulas(list(map(row.get, columns))))


def require_own_table(path: Path, columns: Sequence[str]) -> None:
    """Raise `InputError` if `path` exists and is not a table that `write_csv` wrote with `columns`.

    A table of an earlier release may have fewer columns; one with others holds the user's work.
    """
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = file.readline(_MAX_HEADER_LENGTH).strip().split(",")
    if header[:4] != list(columns[:4]) or not set(header) <= set(columns):
        raise make_foreign_file_error(path)


def _escape_csv_formulas(cells: list[Any]) -> list[Any]:
    text_cells = filter(str.__instancecheck__, cells)  # few, and found without a Python loop
    if not any(map(str.startswith, text_cells, repeat(_FORMULA_PREFIXES))):
        return cells
    return [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
        for cell in cells
    ]
