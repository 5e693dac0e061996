"""CSV files and workbooks as records of text cells, before any header is interpreted."""

import csv
import datetime
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from funduscope.core.errors import InputError

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_MAX_EXACT_INTEGER = 1e15  # Excel keeps 15 significant digits


@dataclass(frozen=True, slots=True)
class Record:
    """One row of a table."""

    line: int  # 1-based: the first line of a CSV record, or a sheet's row number
    cells: list[str]
    has_open_quote: bool = False  # a quoted cell that swallowed the following rows


def split_csv(text: str, delimiter: str) -> Iterator[Record]:
    """Yield the records of `text`. One with an unclosed quote is the last."""
    # The appended empty line becomes an empty record, unless a quote is still open.
    lines = [*io.StringIO(text), "\n"]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    while reader.line_num < len(lines):
        start = reader.line_num
        try:
            cells = next(reader)
        except csv.Error:  # the cell exceeds the field size limit
            yield Record(start + 1, [], has_open_quote=True)
            return
        is_unclosed = reader.line_num == len(lines) and bool(cells)
        record_lines = lines[start : reader.line_num]
        yield Record(
            start + 1, cells, is_unclosed or _has_joined_rows(record_lines, cells, delimiter)
        )


def read_sheets(path: Path) -> dict[str, list[Record]]:
    """Read the visible worksheets of the workbook at `path`, by name.

    Raises `InputError` if it is not a readable workbook.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            return {
                sheet.name: _read_sheet(
                    workbook.get_sheet_by_name(sheet.name, load_merged_cells=True)
                )
                for sheet in workbook.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
                and sheet.visible == SheetVisibleEnum.Visible
            }
    except CalamineError as error:
        raise InputError(
            f"{path}: not a readable workbook ({error}). Save it as .xlsx without a password."
        ) from error


def _has_joined_rows(lines: list[str], cells: list[str], delimiter: str) -> bool:
    """Whether two lone quotes joined rows: lines of the record could be rows by themselves."""
    is_row = [line.count(delimiter) >= len(cells) - 1 for line in lines if line.strip()]
    return len(is_row) > 1 and (all(is_row) or any(is_row[1:-1]))


def _read_sheet(sheet: CalamineSheet) -> list[Record]:
    from python_calamine import MergedCellsNotSupported

    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [list(map(_format_cell, row)) for row in values]
    # A cell merged over several rows, such as a patient's ID, applies to each of them.
    with suppress(MergedCellsNotSupported):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    return [Record(line, cells) for line, cells in enumerate(rows, 1)]


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        # The exponent shows that digits were lost, as it does in a CSV file that Excel saved.
        return f"{value:.0f}" if abs(value) < _MAX_EXACT_INTEGER else f"{value:.14E}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(getattr(value, "value", value))  # an error cell has a value such as "#REF!"
