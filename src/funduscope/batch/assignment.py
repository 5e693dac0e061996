"""Storing patients, visits and eyes, and the images that a manifest lists but nobody supplied."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from funduscope.batch.grouping import Assignment, Grouping
from funduscope.core.errors import InputError
from funduscope.io.path_index import PathIndex
from funduscope.storage.cohort_database import CohortDatabase
from funduscope.storage.cohort_records import ImageRecord, MissingImage


def contradicts_record(assignment: Assignment, record: ImageRecord) -> bool:
    pairs = (
        (assignment.patient, record.patient),
        (assignment.visit, record.visit),
        (assignment.eye, record.listed_eye),
    )
    return any(stated and stored and stated != stored for stated, stored in pairs)


def get_changed_fields(
    record: ImageRecord, assignment: Assignment, grouping: Grouping
) -> dict[str, Any]:
    """Return the fields of `record` that `assignment` changes.

    An option of this run can replace a stored value; the stored rule only fills empty ones.
    """
    patient, visit, eye = record.patient, record.visit, record.listed_eye
    if assignment.patient not in (None, patient):
        if patient and not grouping.is_patient_requested:
            return {}
        patient, visit, eye = assignment.patient, None, None
    if patient:
        visit = (
            assignment.visit or visit if grouping.is_visit_requested else visit or assignment.visit
        )
        eye = assignment.eye or eye if grouping.is_patient_requested else eye or assignment.eye
    values = {
        "patient": patient,
        "visit": visit,
        "listed_eye": eye,
        "is_unlisted": not patient and bool(record.is_unlisted or grouping.manifest),
    }
    return {name: value for name, value in values.items() if value != getattr(record, name)}


def store_changed_fields(
    database: CohortDatabase, record: ImageRecord, values: dict[str, Any], sequence: int
) -> None:
    """Apply the result of `get_changed_fields`; `sequence` is the entry order of a new visit."""
    if "patient" in values or "visit" in values:
        database.reopen_missing_images(record.image)
        values = values | {"sequence": sequence}
    database.update_record(record.image, **values)


def label_study(database: CohortDatabase, patient: str, study_key: str) -> str:
    """Return the visit of `patient` that has this DICOM study, or else the next unused number."""
    records = [record for record in database.find_records("patient", patient) if record.visit]
    for record in records:
        if record.study_key == study_key:
            return str(record.visit)
    labels = {record.visit for record in records}
    return next(str(number) for number in range(1, len(labels) + 2) if str(number) not in labels)


def check_letter_case(database: CohortDatabase, patients: Iterable[str | None]) -> None:
    """Raise `InputError` if a new patient ID differs from a stored one only in letter case."""
    new_patients = {
        patient.casefold(): patient
        for patient in set(patients)
        if patient and patient.lower() != patient.upper()
        if not database.find_records("patient", patient)
    }
    for stored in database.iter_patients() if new_patients else ():
        if (patient := new_patients.get(stored.casefold(), stored)) != stored:
            raise InputError(
                f"The patient ID {patient!r} differs from the cohort's {stored!r} only in letter "
                f"case. Write {stored!r} for the same person, or a distinct ID for another."
            )


def find_listed_record(
    database: CohortDatabase, name: str, assignment: Assignment, directories: Sequence[Path]
) -> ImageRecord | None:
    """Return the stored image that a manifest's `name` means, when no input has that name.

    Cameras reuse file names, so a name alone matches only within the same patient, visit and eye.
    Anything else needs the file's exact path below one of `directories`.
    """
    assert assignment.patient
    own_records = _filter_by_name(database.find_records("patient", assignment.patient), name)
    candidates = [record for record in own_records if assignment.visit in (None, record.visit)]
    for directory in directories:
        records = database.find_records("path", str(directory / name))
        candidates += [record for record in records if record.is_present]
    return next(
        (record for record in candidates if not contradicts_record(assignment, record)), None
    )


def store_missing_image(database: CohortDatabase, missing: MissingImage) -> None:
    """Add `missing`, or update the entry that an earlier manifest made for it."""
    for stored in database.find_missing_images(missing.patient):
        is_same_visit = None in (stored.visit, missing.visit) or stored.visit == missing.visit
        if stored.name == missing.name and is_same_visit:
            updated = replace(
                stored,
                visit=missing.visit or stored.visit,
                listed_eye=missing.listed_eye or stored.listed_eye,
            )
            if updated != stored:
                database.put_missing_image(updated)
            return
    database.put_missing_image(missing)


def mark_supplied_images(database: CohortDatabase, record: ImageRecord) -> None:
    """Close the gaps that `record`, which has just been added or assigned, fills."""
    for missing in database.find_missing_images(record.patient) if record.patient else ():
        if missing.visit in (None, record.visit) and _filter_by_name([record], missing.name):
            database.mark_supplied(missing, record.image)


def match_missing_images(
    database: CohortDatabase, paths: Sequence[str], *, in_any_directory: bool
) -> dict[str, Assignment]:
    """Return the assignments of new files that an earlier manifest listed as missing.

    Every one of `paths` must match exactly one entry. Otherwise they are a new batch that reuses
    file names, and none is assigned.
    """
    path_index = PathIndex(map(Path, paths))
    assignments: dict[str, Assignment] = {}
    for missing in database.find_missing_images() if paths else ():
        base_directory = missing.base_directory or ""
        matches = [
            str(path)
            for path in path_index.find_matches(missing.name, Path(base_directory))
            if in_any_directory
            or (base_directory and str(path).startswith(base_directory + os.sep))
        ]
        if len(matches) > 1 or assignments.keys() & matches:
            return {}
        for path in matches:
            assignments[path] = Assignment(missing.patient, missing.visit, missing.listed_eye)
    return assignments if len(assignments) == len(paths) else {}


def _filter_by_name(records: Sequence[ImageRecord], name: str) -> list[ImageRecord]:
    """Return the records whose path or image name ends in `name`, as a manifest spells it."""
    return [
        record
        for record in records
        if PathIndex([Path(record.path), Path(record.image)]).find_matches(name, Path())
    ]
