"""Read a graders' table: resolve its headings, and parse each row's keys and labels."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from funduscope.core.errors import InputError
from funduscope.core.identifiers import normalize_identifier
from funduscope.datasets.labelled import BOOLEAN_SPELLINGS, SPLIT_SPELLINGS
from funduscope.datasets.samples import MAX_DME_RISK, MAX_GRADE, TRAIN
from funduscope.evaluation.labels import Label
from funduscope.io.tables import (
    EYE_SPELLINGS,
    MissingHeaderError,
    TableRow,
    normalize_column_name,
    read_table,
)

type ColumnMapping = Mapping[str, str | Sequence[str]]

_SIDES = tuple(EYE_SPELLINGS)
_GRADE_HEADINGS = ("grade", "dr_grade", "dr_level", "dr_levels", "retinopathy_grade", "icdr")
_DME_RISK_HEADINGS = ("dme_risk", "risk_of_macular_edema")


def _add_side(side: str, headings: Iterable[str]) -> tuple[str, ...]:
    patterns = (f"{side}_{{}}", f"{side}_eye_{{}}", f"{{}}_{side}", f"{{}}_{side}_eye")
    return tuple(pattern.format(heading) for heading in headings for pattern in patterns)


# Column name -> normalized headings that are recognized without `--column`, by precedence.
_HEADINGS: dict[str, tuple[str, ...]] = {
    "image": ("image", "image_path", "image_name", "image_id", "file", "filename", "file_name"),
    "patient": ("patient", "patient_id"),
    "visit": ("visit",),
    "eye": ("eye", "laterality"),
    "split": ("split",),
    "grade": _GRADE_HEADINGS,
    "dme_risk": _DME_RISK_HEADINGS,
    **{f"{side}_grade": _add_side(side, _GRADE_HEADINGS) for side in _SIDES},
    **{f"{side}_dme_risk": _add_side(side, _DME_RISK_HEADINGS) for side in _SIDES},
    "referable": ("referable",),
    "has_dr": ("has_dr",),
    "gradable": ("gradable",),
    "good_quality": ("good_quality", "overall_quality"),
}
_COLUMN_BY_HEADING = {
    heading: column for column, headings in _HEADINGS.items() for heading in headings
}
_GRADE_NAMES = {
    **dict.fromkeys(("no_dr", "none", "no_apparent_retinopathy"), 0),
    **{
        f"{name}{suffix}": grade
        for grade, name in enumerate(("mild", "moderate", "severe"), 1)
        for suffix in ("", "_dr", "_npdr")
    },
    **dict.fromkeys(("proliferative", "proliferative_dr", "pdr"), 4),
}
_UNGRADABLE_SPELLINGS = ("ungradable", "ungradeable", "u")
_BOOLEAN_WORDS = {  # column -> its words for true and for false, besides `BOOLEAN_SPELLINGS`
    "referable": (("refer", "referable"), ("no_referral", "not_referable", "non_referable")),
    "has_dr": (("dr",), ("no_dr",)),
    "gradable": (("gradable", "gradeable"), _UNGRADABLE_SPELLINGS),
    "good_quality": (("good", "adequate"), ("poor", "bad", "inadequate")),
}
_NUMBERED_NAME = re.compile(r"(\d)[_:.(]+([a-z_]+)\)?")  # such as "2 (moderate)", normalized


@dataclass(frozen=True)
class LabelRow:
    """One row: what it identifies, its own label and the labels of its per-side columns."""

    location: str
    image: str | None
    patient: str | None
    visit: str | None
    eye: str | None
    split: str | None
    label: Label
    side_labels: Mapping[str, Label]  # "left" or "right" -> label; only sides with a value


@dataclass(frozen=True)
class LabelTable:
    """The parsed rows, and the headings from which each column name was read."""

    path: Path
    headings: Mapping[str, Sequence[str]]
    rows: Sequence[LabelRow]

    def select_splits(self, splits: Collection[str]) -> LabelTable:
        """Return the table of the rows in `splits`; a row without a split is in "train".

        Raises:
            InputError: If no row remains.
        """
        if rows := [row for row in self.rows if (row.split or TRAIN) in splits]:
            return replace(self, rows=rows)
        raise InputError(
            f"{self.path}: no row has the split {' or '.join(splits)}. Check its column `split`."
        )


def read_label_table(path: Path, columns: ColumnMapping | None = None) -> LabelTable:
    """Read a CSV or Excel table of labels by image, by eye or by patient.

    Args:
        path: The table.
        columns: Column name -> the table's heading, or several of which each row fills one.

    Raises:
        InputError: If `columns` does not fit the table, a value is invalid, or no row has a grade.
    """
    explicit_headings = _normalize_mapping(columns or {})
    key_headings = [
        heading
        for column in ("image", "patient")
        for heading in explicit_headings.get(column, _HEADINGS[column])
    ]
    try:
        table_rows = read_table(path, key_headings)
    except MissingHeaderError as error:
        raise InputError(f"{error} Or name yours with --column image=HEADING.") from error
    available_headings = list(dict.fromkeys(key for row in table_rows for key in row.cells))
    headings = _resolve_headings(path, available_headings, explicit_headings)
    _reject_ambiguous_none(table_rows, headings)
    rows = [_RowParser(row, headings).parse() for row in table_rows]
    labels = (label for row in rows for label in (row.label, *row.side_labels.values()))
    if all(label.is_referable is None for label in labels):
        raise InputError(
            f"{path}: no row has a grade. Its columns with values are: "
            f"{', '.join(available_headings) or 'none'}. Add a column `grade` (ICDR, 0 to 4) or "
            "`referable`, or name yours with --column grade=HEADING."
        )
    return LabelTable(path, headings, _assign_side_labels(rows, "eye" in headings))


def _normalize_mapping(columns: ColumnMapping) -> dict[str, list[str]]:
    mapping: dict[str, list[str]] = {}
    for name, headings in columns.items():
        if (column := _COLUMN_BY_HEADING.get(normalize_column_name(name))) is None:
            raise InputError(
                f"--column NAME=HEADING: NAME must be one of {', '.join(_HEADINGS)}, got {name!r}."
            )
        heading_list = [headings] if isinstance(headings, str) else headings
        mapping.setdefault(column, []).extend(map(normalize_column_name, heading_list))
    return mapping


def _resolve_headings(
    path: Path, available_headings: Sequence[str], explicit_headings: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    mapped_headings = [heading for headings in explicit_headings.values() for heading in headings]
    for heading in mapped_headings:
        if heading not in available_headings:
            raise InputError(
                f"{path}: no column {heading!r} with values. Pass one of these to --column: "
                f"{', '.join(available_headings)}."
            )
    unmapped_headings = set(available_headings) - set(mapped_headings)
    resolved: dict[str, Sequence[str]] = {}
    for column, known_headings in _HEADINGS.items():
        candidates = [heading for heading in known_headings if heading in unmapped_headings]
        # An explicit `grade` overrides the per-side columns too, and the reverse.
        is_overridden = any(
            column.endswith(f"_{name}") or name.endswith(f"_{column}") for name in explicit_headings
        )
        if column in explicit_headings:
            resolved[column] = explicit_headings[column]
        elif candidates and not is_overridden:
            resolved[column] = candidates[:1]
    return resolved


def _reject_ambiguous_none(rows: Sequence[TableRow], headings: Mapping[str, Sequence[str]]) -> None:
    """Among numeric grades, "None" may be an empty cell as Python prints it."""
    for column in ("grade", *(f"{side}_grade" for side in _SIDES)):
        for heading in headings.get(column, ()):
            rows_by_text = {row.cells.get(heading, "").casefold(): row for row in rows}
            if "none" in rows_by_text and any(map(str.isdecimal, rows_by_text)):
                expected = "0 for no retinopathy, or nothing for no grade"
                raise rows_by_text["none"].make_error(heading, expected)


@dataclass(frozen=True)
class _RowParser:
    row: TableRow
    headings: Mapping[str, Sequence[str]]

    def parse(self) -> LabelRow:
        row, find_heading = self.row, self._find_heading
        label = self._parse_grades("").merge(
            Label(
                referable=self._parse_boolean("referable"),
                has_dr=self._parse_boolean("has_dr"),
                gradable=self._parse_boolean("gradable"),
                good_quality=self._parse_boolean("good_quality"),
            ),
            row.location,
        )
        return LabelRow(
            row.location,
            image=row.cells.get(find_heading("image")),
            patient=normalize_identifier(row.cells.get(find_heading("patient"), "")) or None,
            visit=normalize_identifier(row.cells.get(find_heading("visit"), "")) or None,
            eye=row.parse_choice(find_heading("eye"), EYE_SPELLINGS),
            split=row.parse_choice(find_heading("split"), SPLIT_SPELLINGS),
            label=label,
            side_labels={
                side: side_label
                for side in _SIDES
                if (side_label := self._parse_grades(f"{side}_"))
            },
        )

    def _parse_boolean(self, column: str) -> bool | None:
        spellings = {
            value: (*BOOLEAN_SPELLINGS[value], *words)
            for value, words in zip((True, False), _BOOLEAN_WORDS[column], strict=True)
        }
        return self.row.parse_choice(self._find_heading(column), spellings)

    def _parse_grades(self, prefix: str) -> Label:
        grade_heading = self._find_heading(f"{prefix}grade")
        risk_heading = self._find_heading(f"{prefix}dme_risk")
        grade_text, risk_text = (
            normalize_column_name(self.row.cells.get(heading, ""))
            for heading in (grade_heading, risk_heading)
        )
        dme_risk = None
        if risk_text not in _UNGRADABLE_SPELLINGS:
            dme_risk = self.row.parse_integer(risk_heading, MAX_DME_RISK)
        if grade_text in _UNGRADABLE_SPELLINGS:
            return Label(dme_risk=dme_risk, gradable=False)
        if (match := _NUMBERED_NAME.fullmatch(grade_text)) and _GRADE_NAMES.get(match[2]) == int(
            match[1]
        ):
            grade_text = match[2]
        if grade_text in _GRADE_NAMES:
            return Label(_GRADE_NAMES[grade_text], dme_risk)
        try:
            return Label(self.row.parse_integer(grade_heading, MAX_GRADE), dme_risk)
        except InputError:
            expected = "an ICDR grade from 0 to 4, its name (such as moderate) or ungradable"
            raise self.row.make_error(grade_heading, expected) from None

    def _find_heading(self, column: str) -> str:
        """Return the heading that holds this row's value of `column`; "" if there is none."""
        cells = self.row.cells
        headings = [heading for heading in self.headings.get(column, ()) if heading in cells]
        if len({cells[heading] for heading in headings}) > 1:
            raise InputError(
                f"{self.row.location}: {' and '.join(headings)} are both mapped to {column}, and "
                "differ. For a column per eye, use --column left_grade=HEADING and right_grade."
            )
        return headings[0] if headings else ""


def _assign_side_labels(rows: list[LabelRow], has_eye_column: bool) -> list[LabelRow]:
    """If each image row fills only one side's columns, that side is the image's eye."""
    if has_eye_column or any(row.image and len(row.side_labels) > 1 for row in rows):
        return rows
    return [_take_side_label(row) if row.image and row.side_labels else row for row in rows]


def _take_side_label(row: LabelRow) -> LabelRow:
    ((side, label),) = row.side_labels.items()
    return replace(row, eye=side, label=label.with_defaults(row.label), side_labels={})
