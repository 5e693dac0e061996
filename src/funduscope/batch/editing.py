"""Changes to a cohort that a user asks for. Call `tables.write_tables` afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from funduscope.batch.assignment import (
    check_letter_case,
    get_changed_fields,
    mark_supplied_images,
    store_changed_fields,
)
from funduscope.batch.grouping import Grouping, parse_assignment
from funduscope.cohort import EYES_FILE, SUMMARY_FILE, Cohort
from funduscope.core.errors import InputError
from funduscope.core.identifiers import normalize_identifier
from funduscope.core.summary import Row, build_summary_row
from funduscope.storage.cohort_database import CohortDatabase, make_write_error
from funduscope.storage.cohort_records import ImageRecord, MissingImage
from funduscope.storage.result_directory import delete_result_and_review, get_file_stamp, hash_file

if TYPE_CHECKING:
    from funduscope.core.analysis import Analysis
    from funduscope.core.review import Review


@dataclass(frozen=True)
class Removal:
    """What was removed from a cohort."""

    records: Sequence[ImageRecord]
    missing_images: Sequence[MissingImage]


def refresh_row(
    cohort: Cohort, image: str, reviewed: tuple[Analysis, Review | None] | None = None
) -> Row:
    """Rebuild the row of `image` after an edit. `reviewed` saves the call of `load_reviewed`."""
    from funduscope.corrections import load_reviewed

    with cohort.open_database() as database:
        _require_record(database, image)
        reviewed = reviewed or load_reviewed(cohort.get_result_directory(image))
        with database.write_transaction():
            _require_record(database, image)
            # A run may have replaced the result since it was loaded, so the next run checks.
            database.update_record(image, directory_stamp=None)
            database.put_row(build_summary_row(image, *reviewed))
    return _get_row(cohort, image)


def assign_image(
    cohort: Cohort, image: str, patient: str, visit: str | None = None, eye: str | None = None
) -> Row:
    """Give `image` to a patient. `None` keeps the visit or eye, unless the patient changes.

    Raises:
        InputError: `image` is unknown, or `patient` or `eye` is invalid.
    """
    assignment = parse_assignment(patient, visit, eye)
    grouping = Grouping(is_patient_requested=True, is_visit_requested=True)
    with cohort.open_database() as database, database.write_transaction():
        record = _require_record(database, image)
        check_letter_case(database, [assignment.patient])
        values = get_changed_fields(record, assignment, grouping)
        store_changed_fields(database, record, values, database.get_next_sequence())
        mark_supplied_images(database, replace(record, **values))
    return _get_row(cohort, image)


def remove_images(
    cohort: Cohort,
    images: Sequence[str],
    *,
    include_missing: bool = False,
    patient: str | None = None,
) -> Removal:
    """Remove images with their results and reviews. Source files are never deleted.

    Args:
        images: Names of images, or of the missing images of a manifest.
        include_missing: Also remove every missing image, and every image whose source is absent.
        patient: Consider only this patient's images.

    Raises:
        InputError: A name is unknown or ambiguous. Nothing is removed then.
    """
    patient = patient and normalize_identifier(patient)
    with cohort.open_database() as database:
        records: dict[str, ImageRecord] = {}
        missing_images: dict[int | None, MissingImage] = {}
        known_missing_images = database.find_missing_images(*filter(None, [patient]))
        for name in images:
            match _find_by_name(database, name, known_missing_images, patient):
                case ImageRecord() as record:
                    records[record.image] = record
                case MissingImage() as missing:
                    missing_images[missing.id] = missing
        if include_missing:
            candidates = (
                database.find_records("patient", patient) if patient else database.iter_records()
            )
            records |= {record.image: record for record in candidates if _is_source_absent(record)}
            missing_images |= {missing.id: missing for missing in known_missing_images}
        with database.write_transaction():
            for image in records:
                database.delete_record(image)
            for missing in missing_images.values():
                database.delete_missing_image(missing)
    try:
        for image in records:
            delete_result_and_review(cohort.get_result_directory(image))
    except OSError as error:
        raise make_write_error(cohort.output_directory, error) from error
    return Removal(list(records.values()), list(missing_images.values()))


def erase_identifiers(cohort: Cohort) -> None:
    """Erase all patient IDs, visits, DICOM attributes, missing images and the grouping rule."""
    with cohort.open_database() as database:
        with database.write_transaction():
            database.erase_identifiers()
        database.vacuum()


def _find_by_name(
    database: CohortDatabase, name: str, missing_images: Sequence[MissingImage], patient: str | None
) -> ImageRecord | MissingImage:
    matches: list[ImageRecord | MissingImage] = [
        *(
            record
            for record in database.find_records("image", name)
            if patient in (None, record.patient)
        ),
        *(missing for missing in missing_images if missing.name == name),
    ]
    if not matches:
        raise InputError(
            f"{database.output_directory} has no image {name!r}. Give a name from the `image` "
            f"column of {SUMMARY_FILE}, or from the `images` column of {EYES_FILE}."
        )
    if len(patients := {str(match.patient) for match in matches}) > 1:
        raise InputError(
            f"The name {name!r} stands for images of the patients {', '.join(sorted(patients))}. "
            "Choose one with --patient."
        )
    return matches[-1]  # a missing image before a stored one, because removing it loses no result


def _is_source_absent(record: ImageRecord) -> bool:
    """Check now, because a drive may have returned since the last run."""
    if not (stamp := get_file_stamp(record.path)):
        return True
    if record.is_present or stamp == record.file_stamp:
        return False
    return hash_file(Path(record.path)) != record.content_hash


def _require_record(database: CohortDatabase, image: str) -> ImageRecord:
    if record := database.get_record(image):
        return record
    raise InputError(f"{database.output_directory} has no image {image!r}. See {SUMMARY_FILE}.")


def _get_row(cohort: Cohort, image: str) -> Row:
    if row := cohort.get_row(image, include_pending=True):
        return row
    raise InputError(f"The image {image!r} has just been removed from {cohort.output_directory}.")
