"""Detect and delete reports and letters that no longer match the cohort."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from funduscope.clinical.aggregation import Visit
from funduscope.cohort import Cohort
from funduscope.core.summary import Row
from funduscope.report.paths import LETTERS_DIRECTORY, REPORTS_DIRECTORY, get_letter_stem
from funduscope.report.stamps import Stamp, compute_digest, is_own_document, read_stamp

if TYPE_CHECKING:
    from funduscope.io.managed_directory import ManagedDirectory

REPORT, LETTER = "report", "letter"


def compute_report_fingerprint(row: Row) -> str:
    return compute_digest(_select_shown_values(row))


def compute_letter_fingerprint(history: Sequence[Visit]) -> str:
    """Hash a visit and the patient's earlier ones, since which the letter describes change."""
    return compute_digest(list(map(_list_visit_rows, history)))


def _list_visit_rows(visit: Visit) -> list[Row]:
    image_rows = (row for eye in visit.eyes.values() for row in eye.images)
    return [visit.row, *map(_select_shown_values, image_rows)]


def _select_shown_values(row: Row) -> Row:
    """An unmounted drive, or a new empty column, leaves a document correct."""
    return {
        key: value for key, value in row.items() if key != "source_absent" and value is not None
    }


def iter_histories(visits: Iterable[Visit]) -> Iterator[list[Visit]]:
    """For each of `visits`, ordered by patient and time, yield the patient's visits up to it."""
    for _, patient_visits in groupby(visits, attrgetter("patient")):
        yield from accumulate([visit] for visit in patient_visits)


def make_stamp(kind: str, name: str, fingerprint: str) -> Stamp:
    return Stamp(kind, compute_digest(name), fingerprint)


def open_document_directory(cohort: Cohort, directory: Path) -> ManagedDirectory:
    from funduscope.io.managed_directory import ManagedDirectory  # imports pydantic

    return ManagedDirectory(directory, cohort.output_directory, is_own_document)


def remove_stale_documents(cohort: Cohort, directory: ManagedDirectory) -> int:
    """Delete the cohort's outdated documents in `directory`, and return their number.

    A file that the user edited, renamed or moved is never deleted.
    """

    @cache
    def get_patients_by_stem() -> dict[str, str]:
        with cohort.open_database() as database:
            labels = database.list_visit_labels()
        return {get_letter_stem(patient, visit): patient for patient, visit in labels}

    @cache
    def get_letter_fingerprints(patient: str) -> set[str]:
        return set(map(compute_letter_fingerprint, iter_histories(cohort.get_visits(patient))))

    @cache
    def get_report_fingerprint(image_name: str) -> str | None:
        row = cohort.get_row(image_name)
        return compute_report_fingerprint(row) if row else None

    def should_keep(name: str) -> bool:
        stamp = read_stamp(directory.directory / name)
        if stamp and stamp.name_digest != compute_digest(name):
            return True
        stem = name.rpartition(".")[0]
        if stamp and stamp.kind == LETTER:
            patient = get_patients_by_stem().get(stem)
            return patient is not None and stamp.fingerprint in get_letter_fingerprints(patient)
        fingerprint = get_report_fingerprint(stem)
        # An unstamped file with an image's name is a report of 0.1.0, or fails `is_own_document`.
        return fingerprint == (stamp.fingerprint if stamp else None)

    return directory.remove_stale(should_keep)


def remove_stale_default_documents(cohort: Cohort) -> None:
    """Apply `remove_stale_documents` to the cohort's own report and letter directories."""
    for name in (REPORTS_DIRECTORY, LETTERS_DIRECTORY):
        if (directory := cohort.output_directory / name).is_dir():
            remove_stale_documents(cohort, open_document_directory(cohort, directory))
