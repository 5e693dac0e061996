"""Writing summary.csv, eyes.csv, patients.csv and index.html."""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from funduscope.clinical.aggregation import (
    PATIENT_COLUMNS,
    Visit,
    get_eye_columns,
    prevents_clearing,
)
from funduscope.cohort import EYES_FILE, PATIENTS_FILE, SUMMARY_FILE, Cohort
from funduscope.core.errors import InputError
from funduscope.core.summary import Row
from funduscope.io.csv_writer import open_csv_writer
from funduscope.report.index import INDEX_FILE, update_index_links, write_index
from funduscope.report.staleness import remove_stale_default_documents
from funduscope.storage.cohort_database import make_write_error
from funduscope.storage.cohort_records import Property

# Words that every release has written at the start of each file, and a user's file lacks.
_SIGNATURES = {
    SUMMARY_FILE: {"image", "status", "not_assessed", "review_finished"},
    EYES_FILE: {"patient", "complete", "eye_disagrees", "images"},
    PATIENTS_FILE: {"patient", "complete", "eye_disagrees", "left"},
    INDEX_FILE: {"doctype", "Cohort", "Funduscope"},
}
_SIGNATURE_LENGTH = 2048  # bytes
_MAX_HEADER_LENGTH = 100_000
_LOCK_FILE = ".tables.lock"


@dataclass
class PatientCounts:
    patient_count: int = 0
    result_counts: Counter[str] = field(default_factory=Counter)  # of visits
    action_counts: Counter[str] = field(default_factory=Counter)
    unassigned_count: int = 0  # images without a patient
    example_unassigned: str | None = None  # a referable or unread one, if there is any


def check_table_paths(cohort: Cohort, manifest: Path | None = None) -> None:
    """Raise `InputError` if writing the tables would replace a file that is the user's own."""
    for name, signature in _SIGNATURES.items():
        path = cohort.output_directory / name
        try:
            with path.open("rb") as file:
                prefix = file.read(_SIGNATURE_LENGTH).decode(errors="replace")
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError as error:
            raise make_write_error(cohort.output_directory, error) from error
        is_truncated = cohort.exists and not prefix  # as after a power cut
        is_ours = is_truncated or signature <= set(re.findall(r"\w+", prefix))
        if not is_ours or (manifest and manifest.samefile(path)):
            cause = "is the manifest" if is_ours else "was not written by Funduscope"
            raise InputError(
                f"{path} {cause}, and the results would replace it. Move or rename it, or use "
                "another --output."
            )
    if cohort.exists:
        _check_added_columns(cohort)


def _check_added_columns(cohort: Cohort) -> None:
    """A column that Funduscope never wrote holds the user's work, such as notes."""
    with cohort.open_database() as database:
        known_columns = database.get_property(Property.TABLE_COLUMNS)
    if known_columns is None:  # format 1 did not record them
        return
    for name, path in _read_header_names(cohort.output_directory).items():
        if name not in known_columns:
            raise InputError(
                f"{path} has a column with {name!r} that Funduscope did not write, and the results "
                "would replace it. Save your table under another name, and delete this one."
            )


def _read_header_names(directory: Path) -> dict[str, Path]:
    """Return the words in the headers of the existing tables, each with its file."""
    names: dict[str, Path] = {}
    for path in (directory / name for name in (SUMMARY_FILE, EYES_FILE, PATIENTS_FILE)):
        with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
            names |= dict.fromkeys(re.findall(r"\w+", file.readline(_MAX_HEADER_LENGTH)), path)
    return names


def write_tables(cohort: Cohort) -> PatientCounts | None:
    """Write the tables and index.html, and delete outdated reports and letters.

    Returns counts of the patients, if the cohort has any.

    Raises:
        InputError: A file cannot be written, or is the user's own.
    """
    directory, counts = cohort.output_directory, PatientCounts()
    try:
        with FileLock(directory / _LOCK_FILE), cohort.open_database() as database:
            check_table_paths(cohort)
            change_count = database.get_property(Property.CHANGE_COUNT, 0)
            remove_stale_default_documents(cohort)
            columns = cohort.get_columns()
            eye_columns = get_eye_columns(columns)
            known_columns = {*database.get_property(Property.TABLE_COLUMNS, ()), *columns}
            known_columns.update(eye_columns, PATIENT_COLUMNS, _read_header_names(directory))
            database.set_property(Property.TABLE_COLUMNS, sorted(known_columns))
            # Decoding the rows dominates, so the tables are written as the page consumes them.
            with (
                closing(_write_summary(cohort, columns)) as rows,
                closing(_write_visits(cohort, eye_columns, counts)) as visits,
            ):
                write_index(directory, rows, visits, _count_unassigned(cohort, counts))
            database.set_property(Property.TABLES_CHANGE_COUNT, change_count)
    except OSError as error:
        raise make_write_error(directory, error) from error
    return counts if cohort.is_grouped else None


def write_cohort_index(cohort: Cohort) -> None:
    """Bring only index.html up to date. Raises `InputError` like `write_tables`."""
    try:
        with FileLock(cohort.output_directory / _LOCK_FILE):
            check_table_paths(cohort)
            if not cohort.are_tables_stale and update_index_links(cohort.output_directory):
                return
            visits, unassigned_rows = cohort.iter_visits(), cohort.iter_unassigned_rows()
            write_index(cohort.output_directory, cohort.iter_rows(), visits, unassigned_rows)
    except OSError as error:
        raise make_write_error(cohort.output_directory, error) from error


def _write_summary(cohort: Cohort, columns: Sequence[str]) -> Generator[Row]:
    """Write summary.csv, yielding each row. The file is replaced when the last one is consumed."""
    with open_csv_writer(cohort.output_directory / SUMMARY_FILE, columns) as write_row:
        for row in cohort.iter_rows():
            write_row(row)
            yield row


def _write_visits(
    cohort: Cohort, eye_columns: Sequence[str], counts: PatientCounts
) -> Generator[Visit]:
    """Write eyes.csv and patients.csv in the same way, and add each visit to `counts`."""
    directory, previous_patient = cohort.output_directory, None
    if not cohort.is_grouped:  # the identifiers may have been erased
        for name in (EYES_FILE, PATIENTS_FILE):
            (directory / name).unlink(missing_ok=True)
        return
    with (
        open_csv_writer(directory / EYES_FILE, eye_columns) as write_eye,
        open_csv_writer(directory / PATIENTS_FILE, PATIENT_COLUMNS) as write_patient,
    ):
        for visit in cohort.iter_visits():
            write_patient(visit.row)
            for eye in visit.eyes.values():
                write_eye(eye.build_full_row())
            counts.patient_count += visit.patient != previous_patient
            counts.result_counts[visit.row["result"]] += 1
            counts.action_counts[visit.row["action"]] += 1
            previous_patient = visit.patient
            yield visit


def _count_unassigned(cohort: Cohort, counts: PatientCounts) -> Iterator[Row]:
    for row in cohort.iter_unassigned_rows():
        counts.unassigned_count += 1
        if counts.example_unassigned is None or prevents_clearing(row):
            counts.example_unassigned = row["image"]
        yield row
