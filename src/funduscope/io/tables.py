"""The table reader: CSV files and workbooks, with any delimiter, title rows and number format."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from textwrap import shorten

from funduscope.core.errors import InputError
from funduscope.io.formats import WORKBOOK_SUFFIXES
from funduscope.io.table_sources import Record, read_sheets, split_csv

EYE_SPELLINGS = {"left": ("left", "l", "os", "le"), "right": ("right", "r", "od", "re")}

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 50
_MAX_FILE_SIZE = 200_000_000  # bytes
_DECIMAL = re.compile(r" *[+-]?\d+([.,])\d+ *")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # decimals, or grouped thousands
# Grouped thousands that are certain: by a space, or before the other mark as the decimal one.
_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}(?:(\s)\d{3}(?:[.,]\d+)?|(,)\d{3}\.\d+|(\.)\d{3},\d+)")
# Missing values as R, Excel, NumPy and SQL write them.
_MISSING_VALUES = frozenset(["", "na", "n/a", "#n/a", "nan", "null"])


class MissingHeaderError(InputError):
    """No line of a table has one of the key columns."""


@dataclass(frozen=True)
class TableRow:
    """A data row. The parsers return `None` for an empty cell; a bad one raises `InputError`."""

    path: Path
    line: int  # 1-based
    cells: dict[str, str]  # by normalized column name; empty cells are omitted
    columns: tuple[str, ...] = ()  # the table's normalized column names
    decimal_mark: str = "."

    @property
    def location(self) -> str:
        """The file and line, as the prefix of an error message."""
        return f"{self.path}, line {self.line}"

    def parse_number(self, column: str) -> float | None:
        """Parse a finite number with a decimal point or a decimal comma."""
        if column not in self.cells:
            return None
        text = self.cells[column]
        if (match := _AMBIGUOUS_NUMBER.fullmatch(text)) and match[1] != self.decimal_mark:
            raise self.make_error(
                column, "it without a thousands separator, or with fewer decimals"
            )
        if match := _GROUPED_NUMBER.fullmatch(text):
            text = text.replace(match[1] or match[2] or match[3], "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.make_error(column, "a plain number, such as 1234.5")
        return value

    def parse_integer(self, column: str, max_value: int) -> int | None:
        """Parse an integer in [0, `max_value`]."""
        value = self.parse_number(column)
        if value is not None and value not in range(max_value + 1):
            raise self.make_error(column, f"an integer from 0 to {max_value}")
        return None if value is None else int(value)

    def parse_point(self, x_column: str, y_column: str) -> tuple[float, float] | None:
        """Parse non-negative pixel coordinates (x, y)."""
        x, y = self.parse_number(x_column), self.parse_number(y_column)
        if x is None and y is None:
            return None
        if x is None or y is None:
            raise self.make_error(
                x_column if x is None else y_column, "both coordinates or neither"
            )
        if min(x, y) < 0:
            raise self.make_error(
                x_column if x < 0 else y_column, "pixels from the top left corner"
            )
        return x, y

    def parse_choice[T](self, column: str, spellings: Mapping[T, Collection[str]]) -> T | None:
        """Return the key of `spellings` that lists the cell's text, ignoring letter case."""
        if column not in self.cells:
            return None
        for value, value_spellings in spellings.items():
            if normalize_column_name(self.cells[column]) in value_spellings:
                return value
        canonical_spellings = (next(iter(words)) for words in spellings.values())
        raise self.make_error(column, f"one of: {', '.join(canonical_spellings)}")

    def make_error(self, column: str, expected: str) -> InputError:
        """Build an error that names the location, the cell's value and what was `expected`."""
        return InputError(
            f"{self.location}: {column} is {self.cells.get(column, '')!r}. Write {expected}."
        )


def normalize_column_name(name: str) -> str:
    """Convert `name` to snake case: "DME risk" becomes "dme_risk"."""
    return "_".join(name.casefold().replace("-", " ").replace("_", " ").split())


def read_table(
    path: Path, key_columns: Collection[str] = ("image",), columns: Mapping[str, str] | None = None
) -> list[TableRow]:
    """Read the non-empty rows of a UTF-8 CSV file or a workbook.

    Args:
        path: The table. A workbook is recognized by its suffix, and must have exactly one visible
            sheet with a header.
        key_columns: The header is the row that has one of these normalized column names.
        columns: Column name -> the table's own heading for it.

    Raises:
        InputError: The file is unreadable or too large, lacks the header or one of `columns`, or
            has a malformed row.
    """
    headings = {name: normalize_column_name(heading) for name, heading in (columns or {}).items()}
    key_headings = [headings.get(column, column) for column in key_columns]
    try:
        if (file_size := path.stat().st_size) > _MAX_FILE_SIZE:
            raise InputError(
                f"{path}: the table has {file_size // 10**6} MB, over the limit of "
                f"{_MAX_FILE_SIZE // 10**6} MB. Remove unused columns, or split it."
            )
        read = _read_workbook if path.suffix.lower() in WORKBOOK_SUFFIXES else _read_csv
        header, records, delimiter = read(path, key_headings)
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: not a table ({error}). Save it as CSV UTF-8 or .xlsx."
        ) from error
    return list(_parse_rows(path, header, records, delimiter, headings))


def _read_csv(path: Path, key_headings: list[str]) -> tuple[Record, list[Record], str | None]:
    text = path.read_text(encoding="utf-8-sig")
    headers = {
        delimiter: header
        for delimiter in _DELIMITERS
        if (header := _find_header(split_csv(text, delimiter), key_headings))
    }
    # A title may contain a key column's name too, but it has fewer cells or a rarer delimiter.
    delimiter = max(
        headers or _DELIMITERS,
        key=lambda mark: (_count_cells(headers[mark]) if headers else 0, text.count(mark)),
    )
    records = list(split_csv(text, delimiter))
    header_line = headers[delimiter].line if headers else 1
    for record in records:
        if record.has_open_quote and record.line >= header_line:
            raise InputError(
                f'{path}, line {record.line}: a quotation mark (") is not closed on this line, so '
                "the following rows would be lost. Remove it, or the line break inside the cell."
            )
    if not headers:
        raise _make_header_error(path, key_headings, records)
    return headers[delimiter], records, delimiter


def _read_workbook(path: Path, key_headings: list[str]) -> tuple[Record, list[Record], str | None]:
    sheets = read_sheets(path)
    headers = {
        name: header
        for name, records in sheets.items()
        if (header := _find_header(records, key_headings))
    }
    if not headers:
        raise _make_header_error(path, key_headings, next(iter(sheets.values()), []))
    if len(headers) > 1:
        raise InputError(
            f"{path}: the sheets {', '.join(map(repr, headers))} each have a column "
            f"{' or '.join(key_headings)}. Merge them, or hide all but one."
        )
    ((name, header),) = headers.items()
    return header, sheets[name], None


def _find_header(records: Iterable[Record], key_headings: list[str]) -> Record | None:
    candidates = (
        record
        for record in islice(records, _MAX_HEADER_LINE)
        if any(normalize_column_name(cell) in key_headings for cell in record.cells)
    )
    return max(candidates, key=_count_cells, default=None)


def _count_cells(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record.cells)


def _make_header_error(path: Path, key_headings: list[str], records: list[Record]) -> InputError:
    widest = max(records[:_MAX_HEADER_LINE], key=_count_cells, default=Record(1, []))
    cells = shorten(", ".join(filter(None, widest.cells)), 200) or "nothing"
    return MissingHeaderError(
        f"{path}: no header with a column {' or '.join(key_headings)}; line {widest.line} has "
        f"{cells}. Add or rename the column."
    )


def _parse_rows(
    path: Path,
    header: Record,
    records: list[Record],
    delimiter: str | None,
    heading_by_name: Mapping[str, str],
) -> Iterator[TableRow]:
    headings = tuple(map(normalize_column_name, header.cells))
    for name, heading in heading_by_name.items():
        if heading not in headings:
            raise InputError(
                f"{path}: no column {heading} for {name}. Give one of: "
                f"{', '.join(filter(None, headings))}."
            )
    # The names of each position: its own heading, unless that is remapped, and those mapped to it.
    names_by_index = [
        [
            name
            for name in {heading, *heading_by_name}
            if name and heading_by_name.get(name, name) == heading
        ]
        for heading in headings
    ]
    columns = tuple(dict.fromkeys(filter(None, [*headings, *heading_by_name])))
    records = [record for record in records if record.line > header.line]
    decimal_mark = _infer_decimal_mark(records, delimiter)
    for record in records:
        cells = [cell.strip() for cell in record.cells]
        if all(map(operator.eq, map(normalize_column_name, cells), headings, strict=False)):
            continue  # concatenated tables repeat their header
        if any(cells[len(headings) :]):
            raise InputError(
                f"{path}, line {record.line}: more cells than the header has. "
                f"Quote any value that contains {delimiter!r}."
            )
        row = TableRow(path, record.line, {}, columns, decimal_mark)
        for names, cell in zip(names_by_index, cells, strict=False):
            for name in names if cell.casefold() not in _MISSING_VALUES else ():
                if row.cells.setdefault(name, cell) != cell:
                    raise row.make_error(name, f"one such column only: the other has {cell!r}")
        if row.cells:
            yield row


def _infer_decimal_mark(records: list[Record], delimiter: str | None) -> str:
    """The mark of the table's unambiguous decimals; else the comma where semicolons delimit."""
    marks = {
        match[1]
        for record in records
        for cell in record.cells
        if (match := _DECIMAL.fullmatch(cell)) and not _AMBIGUOUS_NUMBER.fullmatch(cell.strip())
    }
    if len(marks) == 1 and delimiter:  # a workbook's numeric cells always have a point
        return marks.pop()
    return "," if delimiter == ";" else "."
