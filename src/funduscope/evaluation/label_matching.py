"""Match the rows of a label table to the images, eyes and visits of a cohort."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from funduscope.clinical.aggregation import get_eye
from funduscope.core.errors import InputError
from funduscope.core.identifiers import describe_corruption
from funduscope.core.summary import Row
from funduscope.evaluation.label_table import LabelRow, LabelTable
from funduscope.evaluation.labels import Label
from funduscope.evaluation.units import (
    LabelledCohort,
    VisitKey,
    get_visit_key,
    group_rows_by_visit,
)
from funduscope.io.path_index import PathIndex


@dataclass(frozen=True)
class LabelMatch:
    """The labelled cohort, and the table rows that match nothing in it."""

    cohort: LabelledCohort
    unmatched_rows: list[LabelRow]


def match_labels(
    table: LabelTable, cohort: LabelledCohort, source_paths: Mapping[str, Path]
) -> LabelMatch:
    """Add the labels of `table` to `cohort`, in place.

    If no image has a patient, the rows also get the table's patients, visits and eyes.

    Args:
        table: The graders' labels.
        cohort: One row per image, including missing and unreadable images.
        source_paths: Image name -> path of its source file, where it has one.

    Raises:
        InputError: If a row is ambiguous, two rows contradict each other, or no row matches.
    """
    image_rows = cohort.rows
    is_grouped = any(row.get("patient") for row in image_rows)
    image_matcher = _ImageMatcher(table.rows, image_rows, source_paths)
    unmatched_rows = []
    for label_row in table.rows:
        if label_row.image is None:
            continue
        if (image_row := image_matcher.find_image(label_row)) is None:
            unmatched_rows.append(label_row)
            continue
        if not is_grouped:
            _assign_group(image_row, label_row)
        side = label_row.eye or get_eye(image_row)
        label = label_row.side_labels.get(side, Label()).with_defaults(label_row.label)
        label = replace(label, eye=label_row.eye or image_row.get("listed_eye"))
        _add_label(cohort.image_labels, image_row["image"], label, label_row)
        if image_row.get("patient"):
            _add_eye_labels(cohort, get_visit_key(image_row), label_row.side_labels, label_row)
    visits_by_patient = defaultdict(list)
    for patient, visit in group_rows_by_visit(image_rows):
        visits_by_patient[patient].append(visit)
    for label_row in table.rows:
        if label_row.image is not None:
            continue
        if key := _find_visit(label_row, visits_by_patient):
            _add_eye_labels(cohort, key, label_row.side_labels, label_row)
            if label_row.eye:
                _add_eye_labels(cohort, key, {label_row.eye: label_row.label}, label_row)
            else:
                _add_label(cohort.visit_labels, key, label_row.label, label_row)
        else:
            unmatched_rows.append(label_row)
    if len(unmatched_rows) == len(table.rows):
        raise _make_no_match_error(table, image_rows)
    return LabelMatch(cohort, unmatched_rows)


class _ImageMatcher:
    """Finds an image by the longest trailing part of its path, as tables often have other roots."""

    def __init__(
        self,
        label_rows: Sequence[LabelRow],
        image_rows: Sequence[Row],
        source_paths: Mapping[str, Path],
    ) -> None:
        self._rows_by_path: dict[Path, list[Row]] = defaultdict(list)
        for row in image_rows:
            for path in {Path(row["image"]), source_paths.get(row["image"], Path(row["image"]))}:
                self._rows_by_path[path].append(row)
        self._image_index = PathIndex(self._rows_by_path)
        self._table_index = PathIndex(
            {Path(*_split_path(row.image)) for row in label_rows if row.image}
        )

    def find_image(self, label_row: LabelRow) -> Row | None:
        parts = _split_path(label_row.image or "")
        for start in range(len(parts)):
            name = "/".join(parts[start:])
            # A shortened name must be unique in the table: each patient may have an OD.jpg.
            if start and len(self._table_index.find_matches(name, Path("/"))) > 1:
                return None
            if candidates := self._find_candidates(name, label_row):
                if len(candidates) > 1 and not start:
                    raise InputError(
                        f"{label_row.location}: {label_row.image!r} may be "
                        f"{candidates[0]['image']} or {candidates[1]['image']}. Write the name "
                        "from the `image` column of summary.csv."
                    )
                return candidates[0] if len(candidates) == 1 else None
        return None

    def _find_candidates(self, name: str, label_row: LabelRow) -> list[Row]:
        paths = self._image_index.find_matches(name, Path("/"))
        rows = list({id(row): row for path in paths for row in self._rows_by_path[path]}.values())
        if len(rows) > 1 and label_row.patient and all(row.get("patient") for row in rows):
            rows = [row for row in rows if row["patient"] == label_row.patient]
        if len(rows) > 1 and label_row.visit:
            rows = [row for row in rows if row.get("visit") == label_row.visit] or rows
        return [row for row in rows if row["image"] == name] or rows


def _split_path(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/").lstrip("/")).parts


def _get_intact_patient(label_row: LabelRow) -> str | None:
    if label_row.patient and (cause := describe_corruption(label_row.patient)):
        raise InputError(
            f"{label_row.location}: patient is {label_row.patient!r}, and {cause}. Export the "
            "table again, with this column formatted as text."
        )
    return label_row.patient


def _assign_group(image_row: Row, label_row: LabelRow) -> None:
    values = {
        "patient": _get_intact_patient(label_row),
        "visit": label_row.visit,
        "listed_eye": label_row.eye,
    }
    for column, value in values.items():
        if value and image_row.get(column) not in (None, value):
            raise InputError(
                f"{label_row.location}: {image_row['image']} has {column} {value!r} here, but "
                f"{image_row[column]!r} on an earlier line. Keep one, or give whole paths."
            )
        image_row[column] = value or image_row.get(column)


def _find_visit(
    label_row: LabelRow, visits_by_patient: Mapping[str, Sequence[str | None]]
) -> VisitKey | None:
    patient = _get_intact_patient(label_row) or ""
    if patient not in visits_by_patient:
        patient = patient.removesuffix(".0")  # pandas writes a numeric ID as a float
    visits = visits_by_patient.get(patient, [])
    if label_row.visit in visits:
        return patient, label_row.visit
    if label_row.visit is None and len(visits) > 1:
        raise InputError(
            f"{label_row.location}: patient {patient!r} has {len(visits)} visits. Add a column "
            "`visit` with the values of patients.csv, or a column `image`."
        )
    if len(visits) == 1 and None in (label_row.visit, visits[0]):
        return patient, visits[0]
    return None


def _add_eye_labels(
    cohort: LabelledCohort, key: VisitKey, labels: Mapping[str, Label], label_row: LabelRow
) -> None:
    for side, label in labels.items():
        _add_label(cohort.eye_labels.setdefault(key, {}), side, label, label_row)


def _add_label[Key](labels: dict[Key, Label], key: Key, label: Label, label_row: LabelRow) -> None:
    labels[key] = labels[key].merge(label, label_row.location) if key in labels else label


def _make_no_match_error(table: LabelTable, image_rows: Sequence[Row]) -> InputError:
    if image := next((row.image for row in table.rows if row.image), None):
        return InputError(
            f"{table.path}: no row matches an analysed photograph. It has names such as "
            f"{image!r}, and the results such as {image_rows[0]['image']!r}. Choose the column "
            "of file names with --column image=HEADING."
        )
    return InputError(
        f"{table.path}: no row matches an analysed patient. Name the column of file names with "
        "--column image=HEADING, or group the results with `analyze --manifest` and use the IDs "
        "of patients.csv."
    )
