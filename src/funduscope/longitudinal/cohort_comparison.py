"""`funduscope compare`: the change tables and pictures of a whole cohort."""

import hashlib
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from PIL import Image

from funduscope.clinical.aggregation import UNKNOWN_EYE, Eye, Visit
from funduscope.clinical.distinct_counts import encode_distinct_counts
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.core.summary import ImageStatus, Row
from funduscope.core.threads import map_in_threads
from funduscope.io.atomic import translate_write_errors
from funduscope.io.csv_writer import require_own_table, write_csv
from funduscope.io.formats import mark_generated_directory
from funduscope.io.managed_directory import ManagedDirectory
from funduscope.longitudinal import output_files, tables
from funduscope.longitudinal.fields import count_distinct_lesions
from funduscope.longitudinal.rendering import draw_change
from funduscope.longitudinal.visits import (
    ImageComparison,
    compare_eye,
    iter_eye_pairs,
    load_eye_analyses,
)
from funduscope.storage.image_names import generate_image_names

_TABLE_COLUMNS = {
    output_files.CHANGES_FILE: tables.CHANGE_COLUMNS,
    output_files.LESION_CHANGES_FILE: tables.LESION_CHANGE_COLUMNS,
}


@dataclass
class ComparisonSummary:
    table_path: Path  # changes.csv
    pair_count: int = 0  # of one eye's visits
    assessed_count: int = 0
    counted_eye_count: int = 0  # eyes with several fields whose distinct lesions were counted
    errors: list[str] = field(default_factory=list)


@dataclass
class _PatientResult:
    change_rows: list[Row] = field(default_factory=list)
    lesion_rows: list[Row] = field(default_factory=list)
    distinct_counts: dict[str, str] = field(default_factory=dict)  # by the first image of an eye
    errors: list[str] = field(default_factory=list)


def compare_cohort(
    cohort: Cohort,
    patient: str | None = None,
    thread_count: int | None = None,
    track_progress: Callable[[Iterable, int], Iterable] = lambda items, total: items,
) -> ComparisonSummary:
    """Compare consecutive visits of each eye, and write the tables and pictures to OUT/changes.

    Also stores the distinct lesion counts of each eye with several fields; the caller then writes
    eyes.csv again.

    Args:
        cohort: Grouped by patient.
        patient: Compare only this patient, and write the tables next to the patient's pictures.
        thread_count: Patients to process concurrently.
        track_progress: Wraps the iterator over the patients' results; also gets their number.

    Raises:
        InputError: The cohort has no patients or not `patient`, or a file cannot be written.
    """
    patients = _list_patients(cohort, patient)
    directory = output_files.open_changes_directory(cohort.output_directory)
    prefix = "" if patient is None else f"{_make_file_name(patients[0])}/"
    table_directory = directory.directory / prefix
    for name, columns in _TABLE_COLUMNS.items():
        require_own_table(table_directory / name, columns)
    with translate_write_errors(table_directory / output_files.CHANGES_FILE):
        mark_generated_directory(directory.directory)

    compare_patient = partial(_compare_patient, cohort, directory)
    results = list(
        track_progress(map_in_threads(compare_patient, patients, thread_count), len(patients))
    )
    change_rows = [row for result in results for row in result.change_rows]
    lesion_rows = (row for result in results for row in result.lesion_rows)
    for (name, columns), rows in zip(
        _TABLE_COLUMNS.items(), (change_rows, lesion_rows), strict=True
    ):
        with translate_write_errors(table_directory / name):
            write_csv(table_directory / name, columns, rows)
    directory.remove_stale(
        keep=lambda name: not name.startswith(prefix) or name.removeprefix(prefix) in _TABLE_COLUMNS
    )
    with cohort.open_database() as database, database.write_transaction():
        for result in results:
            for image, counts in result.distinct_counts.items():
                database.update_record(image, distinct_counts=counts)
    return ComparisonSummary(
        table_directory / output_files.CHANGES_FILE,
        len(change_rows),
        sum(row["assessed"] for row in change_rows),
        sum(len(result.distinct_counts) for result in results),
        list(dict.fromkeys(error for result in results for error in result.errors)),
    )


def _list_patients(cohort: Cohort, patient: str | None) -> list[str]:
    if not cohort.is_grouped:
        raise InputError(
            f"{cohort.output_directory} has no patients. Run `analyze` with a --manifest or "
            "--pattern that gives `patient` and `visit`, or with --patient-tag."
        )
    visits = cohort.iter_visits() if patient is None else cohort.get_visits(patient)
    patients = list(dict.fromkeys(visit.patient for visit in visits))
    if patient is not None and not patients:
        raise InputError(
            f"{cohort.output_directory} has no patient {patient!r}. Give an ID from patients.csv."
        )
    return patients


def _make_file_name(text: str) -> str:
    """Return `text` if it is a portable file name, and otherwise a distinct one that is."""
    stem = re.sub(r"[^\w-]", "_", text)[:50]
    name = PurePosixPath(next(generate_image_names(PurePosixPath("parent", stem)))).name
    return text if name == text else f"{name}~{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _compare_patient(cohort: Cohort, directory: ManagedDirectory, patient: str) -> _PatientResult:
    visits, result = cohort.get_visits(patient), _PatientResult()
    for before, after in iter_eye_pairs(visits):
        change = compare_eye(cohort, before, after)
        if change.has_error:
            result.errors.append(f"{change.reason}.")
        pictures = []
        for number, comparison in enumerate(change.comparisons, 1):
            stem = f"{after.row['eye']}_{before.row['visit']}_to_{after.row['visit']}_{number}"
            name = f"{_make_file_name(patient)}/{_make_file_name(stem)}.jpg"
            try:
                content = _encode_picture(comparison)
            except InputError as error:
                result.errors.append(str(error))
                continue
            directory.write(name, content)
            pictures.append(name)
        result.change_rows.append(tables.build_change_row(before, after, change, pictures))
        result.lesion_rows += tables.build_lesion_change_rows(before, after, change)
    for eye in _iter_multi_field_eyes(visits):
        try:
            counts = count_distinct_lesions(load_eye_analyses(cohort, eye).values())
        except InputError as error:
            result.errors.append(str(error))
            continue
        if counts is not None:
            first_image = eye.images[0]["image"]
            result.distinct_counts[first_image] = encode_distinct_counts(eye.images, counts)
    return result


def _iter_multi_field_eyes(visits: Sequence[Visit]) -> Iterator[Eye]:
    """Yield each eye of a known side that has several gradable images, with only those."""
    for visit in visits:
        for side, eye in visit.eyes.items():
            images = [row for row in eye.images if row["status"] == ImageStatus.OK]
            if len(images) > 1 and side != UNKNOWN_EYE:
                yield Eye(eye.row, images)


def _encode_picture(comparison: ImageComparison) -> bytes:
    image = Image.fromarray(draw_change(comparison.before, comparison.after, comparison.change))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90, subsampling=0, comment=output_files.JPEG_COMMENT)
    return buffer.getvalue()
