"""Entering a run's inputs in the cohort database. Nothing here deletes a result or a patient."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path, PurePosixPath

from funduscope.batch.assignment import (
    check_letter_case,
    contradicts_record,
    find_listed_record,
    get_changed_fields,
    label_study,
    mark_supplied_images,
    match_missing_images,
    store_changed_fields,
    store_missing_image,
)
from funduscope.batch.discovery import Inputs, get_relative_path
from funduscope.batch.executors import Executor, map_unordered
from funduscope.batch.grouping import (
    STUDY_KEYWORDS,
    Assignment,
    Grouping,
    GroupingRule,
    Tags,
    make_study_key,
)
from funduscope.batch.matching import RecordMatcher, Source, may_supersede
from funduscope.batch.pool import WorkerLostError
from funduscope.batch.tasks import hash_source_pixels, inspect_source
from funduscope.storage.cohort_database import CohortDatabase
from funduscope.storage.cohort_records import ImageRecord, MissingImage, Property
from funduscope.storage.disk_set import DiskSet
from funduscope.storage.image_names import generate_image_names
from funduscope.storage.result_directory import (
    UPLOADS_DIRECTORY,
    get_file_stamp,
    get_result_directory,
    is_result_directory,
)

logger = logging.getLogger(__name__)

_READ_BATCH_SIZE = 500  # inputs per read transaction; a review's edit waits for at most these
_MAX_DATE_SHIFT = 10**8  # days


def register_inputs(
    database: CohortDatabase,
    inputs: Inputs,
    grouping: Grouping,
    executor: Executor,
    *,
    is_upload: bool = False,
) -> DiskSet:
    """Give each input a record, in one transaction, and return the records' image names.

    An upload is named below `UPLOADS_DIRECTORY`, and leaves the other sources unchecked.
    """
    return _Registration(database, inputs, grouping, executor, is_upload).register_inputs()


class _Registration:
    def __init__(
        self,
        database: CohortDatabase,
        inputs: Inputs,
        grouping: Grouping,
        executor: Executor,
        is_upload: bool,
    ) -> None:
        self._database, self._inputs, self._executor = database, inputs, executor
        self._is_upload = is_upload
        stored_rule = GroupingRule.from_document(database.get_property(Property.GROUPING_RULE, {}))
        self._grouping = grouping.inherit_rule(stored_rule)
        self._keywords = {*executor.settings.tags, *self._grouping.keywords}
        self._date_shift = database.get_property(
            Property.DATE_SHIFT, secrets.randbelow(_MAX_DATE_SHIFT)
        )
        self._images = DiskSet()
        self._name_generators: dict[str, Iterator[str]] = {}

    def register_inputs(self) -> DiskSet:
        database, grouping = self._database, self._grouping
        stated = [*grouping.assignments.values(), *(entry[1] for entry in grouping.unmatched)]
        check_letter_case(database, (assignment.patient for assignment in stated))
        change_count = database.get_property(Property.CHANGE_COUNT)
        sources = list(self._find_changed_sources())
        has_candidates = len(self._images) < database.count_records()
        self._inspect_sources(sources, needs_hash=has_candidates)
        presence_changes = self._match_sources(sources) if has_candidates else {}
        self._assign_supplied_sources(sources)
        with database.write_transaction():
            are_records_current = database.get_property(Property.CHANGE_COUNT) == change_count
            for image, is_present in presence_changes.items():
                database.update_record(image, is_present=is_present)
            sequence = database.get_next_sequence() if sources or grouping.unmatched else 0
            self._store_sources(sources, sequence, are_records_current)
            self._store_unmatched_names(sequence)
            if not self._is_upload:
                database.set_property(Property.GROUPING_RULE, grouping.rule.to_document())
            if grouping.rule.patient_tag:
                database.set_property(Property.DATE_SHIFT, self._date_shift)
        return self._images

    def _find_changed_sources(self) -> Iterator[Source]:
        """Claim the records of unchanged files, and yield the inputs that need more than that."""
        for paths in batched(self._inputs.files, _READ_BATCH_SIZE, strict=False):
            stamps = list(map(get_file_stamp, paths))
            with self._database.read_transaction():
                records = list(map(self._find_unchanged_record, paths, stamps, strict=True))
            self._images.update(record.image for record in records if record)
            for path, stamp, record in zip(paths, stamps, records, strict=True):
                if record is None or not self._is_record_current(record, stamp):
                    yield Source(path, stamp, record)

    def _find_unchanged_record(self, path: str, stamp: str) -> ImageRecord | None:
        records = self._database.find_records("path", path)
        if stamp:
            return next((record for record in records if record.file_stamp == stamp), None)
        assignment = self._get_assignment(path, {})  # a listed file that does not exist
        return next(
            (record for record in records if not contradicts_record(assignment, record)), None
        )

    def _is_record_current(self, record: ImageRecord, stamp: str) -> bool:
        assignment = self._get_assignment(record.path, record.tags)
        return (
            record.is_present == bool(stamp)
            and not self._needs_tags(record)
            and not get_changed_fields(record, assignment, self._grouping)
        )

    def _needs_tags(self, record: ImageRecord) -> bool:
        if self._grouping.rule.patient_tag and None in (record.patient, record.study_key):
            return True
        return not record.tags.keys() >= self._keywords

    def _get_assignment(self, path: str, tags: Tags) -> Assignment:
        return self._grouping.get_assignment(path, self._inputs.base_directory, tags)

    def _inspect_sources(self, sources: Sequence[Source], needs_hash: bool) -> None:
        """Have the workers hash the new files and read the DICOM attributes."""
        reads_study = bool(self._grouping.rule.patient_tag)
        keywords = (*self._keywords, *(STUDY_KEYWORDS if reads_study else ()))
        pending_sources = (
            source
            for source in sources
            if source.stamp
            and (self._needs_tags(source.record) if source.record else needs_hash or keywords)
        )
        for source, result in map_unordered(
            self._executor,
            lambda source: partial(
                inspect_source,
                path=Path(source.path),
                keywords=keywords,
                needs_hash=source.record is None,
            ),
            pending_sources,
        ):
            if not isinstance(result, WorkerLostError):
                source.content_hash, tags = result
                source.tags = {keyword: tags[keyword] for keyword in sorted(self._keywords)}
                source.study_key = make_study_key(tags, self._date_shift) if reads_study else None
        for source in sources:
            tags = _merge_tags(source.record, source) if source.record else dict(source.tags)
            source.assignment = self._get_assignment(source.path, tags)

    def _match_sources(self, sources: Sequence[Source]) -> dict[str, bool]:
        """Find the records of moved and edited files; return the changes to `is_present`."""
        matcher = RecordMatcher(self._database, self._images)
        matcher.match_by_hash(sources, "content_hash")
        presence_changes, unanalyzed_records = {}, []
        needs_pixel_hash = self._is_upload
        for record in () if self._is_upload else self._database.iter_records():
            if record.image in self._images:
                continue
            is_present = self._is_source_present(record)
            if is_present != record.is_present:
                presence_changes[record.image] = is_present
            if not is_present:
                needs_pixel_hash |= record.pixel_hash is not None
                if not record.has_result:
                    unanalyzed_records.append(record)
        if needs_pixel_hash:
            for source, pixel_hash in map_unordered(
                self._executor,
                lambda source: partial(hash_source_pixels, path=Path(source.path)),
                (source for source in sources if source.content_hash and not source.record),
            ):
                source.pixel_hash = None if isinstance(pixel_hash, WorkerLostError) else pixel_hash
            matcher.match_by_hash(sources, "pixel_hash")
        matcher.match_unanalyzed(sources, unanalyzed_records)
        return presence_changes

    def _is_source_present(self, record: ImageRecord) -> bool:
        """For a record that no input has claimed. A file of the same size is not read again."""
        stamp = get_file_stamp(record.path)
        if not stamp or record.path in self._inputs.files:
            return False
        is_same_size = stamp.split()[:1] == record.file_stamp.split()[:1]
        return stamp == record.file_stamp or bool(record.is_present and is_same_size)

    def _assign_supplied_sources(self, sources: Sequence[Source]) -> None:
        if self._grouping.manifest:
            return
        new_sources = {
            source.path: source
            for source in sources
            if not (source.record or source.assignment.patient)
        }
        for path, assignment in match_missing_images(
            self._database, list(new_sources), in_any_directory=self._is_upload
        ).items():
            new_sources[path].assignment = assignment

    def _store_sources(
        self, sources: Sequence[Source], sequence: int, are_records_current: bool
    ) -> None:
        """`are_records_current` if nobody has written since each `source.record` was read."""
        database, reassigned_images, studies = self._database, [], []
        has_missing_images = database.has_missing_images()
        for source in sources:
            record = source.record
            if not (record and are_records_current and _needs_only_assignment(record, source)):
                record = self._store_source(source)
            values = get_changed_fields(record, source.assignment, self._grouping)
            if record.patient and "patient" in values:
                reassigned_images.append(record.image)
            store_changed_fields(database, record, values, sequence + source.assignment.line)
            record = replace(record, **values)
            if has_missing_images:
                mark_supplied_images(database, record)
            if record.patient and record.study_key and not record.visit:
                studies.append((record.study_key, record.patient, record.image))
        for study_key, patient, image in sorted(studies):
            database.update_record(image, visit=label_study(database, patient, study_key))
        if reassigned_images:
            message = "Photographs given to another patient: %d, such as %s."
            logger.warning(message, len(reassigned_images), reassigned_images[0])

    def _store_source(self, source: Source) -> ImageRecord:
        """Insert or update the record of `source`, except for its assignment."""
        database = self._database
        # Read again, because the review page may have assigned or removed it meanwhile.
        record = source.record and database.get_record(source.record.image)
        if record is None:
            record = ImageRecord(self._allocate_name(source.path), source.path)
            database.insert_record(record)
            self._images.add(record.image)
        updated = replace(
            record,
            path=source.path,
            is_present=bool(source.stamp),
            file_stamp=source.stamp or record.file_stamp,
            content_hash=source.content_hash or record.content_hash,
            tags=_merge_tags(record, source),
            study_key=record.study_key if source.study_key is None else source.study_key,
        )
        if (updated.path, updated.content_hash) != (record.path, record.content_hash):
            updated = replace(updated, directory_stamp=None)  # the stored result names both
        database.update_record(
            record.image,
            **{
                name: getattr(updated, name)
                for name in ImageRecord.__slots__
                if getattr(updated, name) != getattr(record, name)
            },
        )
        if source.stamp:
            self._release_path(source, updated)
        return updated

    def _release_path(self, source: Source, owner: ImageRecord) -> None:
        """Update the other records that were last seen at the path that `owner` now has."""
        assignment = replace(source.assignment, patient=source.assignment.patient or owner.patient)
        for record in self._database.find_records("path", source.path):
            if record.image in self._images:
                continue
            if may_supersede(replace(source, assignment=assignment), record):
                self._database.delete_record(record.image)  # a damaged copy, since restored
            elif record.is_present:
                self._database.update_record(record.image, is_present=False)

    def _allocate_name(self, path: str) -> str:
        relative_path = PurePosixPath(get_relative_path(path, self._inputs.base_directory))
        if self._is_upload:
            relative_path = UPLOADS_DIRECTORY / relative_path
        names = generate_image_names(relative_path)
        if self._is_name_free(first_name := next(names)):
            return first_name
        # Colliding files share a generator: restarting it for each would take quadratic time.
        names = self._name_generators.setdefault(first_name.casefold(), names)
        return next(filter(self._is_name_free, names))

    def _is_name_free(self, image: str) -> bool:
        """`OUT/images` may also hold the user's own files, which a result must not replace."""
        if self._database.is_name_taken(image):
            return False
        directory = get_result_directory(self._database.output_directory, image)
        return not get_file_stamp(directory) or is_result_directory(directory)

    def _store_unmatched_names(self, sequence: int) -> None:
        """Apply the manifest's lines that name no input: to a stored image, or as a gap."""
        database, grouping, missing_names = self._database, self._grouping, []
        if grouping.manifest is None:
            return
        directories = (
            Path(self._inputs.base_directory),
            grouping.manifest.parent,
            database.output_directory,
        )
        for name, assignment in grouping.unmatched:
            assert assignment.patient
            if record := find_listed_record(database, name, assignment, directories):
                values = get_changed_fields(record, assignment, grouping)
                store_changed_fields(database, record, values, sequence + assignment.line)
                mark_supplied_images(database, replace(record, **values))
                continue
            missing_names.append(name)
            missing = MissingImage(
                *(name, assignment.patient, assignment.visit, assignment.eye),
                *(sequence + assignment.line, self._inputs.base_directory),
            )
            store_missing_image(database, missing)
        # Format 1 also recorded as missing what was in the cohort, but not among a run's inputs.
        for patient in {missing.patient for missing in database.find_missing_images()}:
            for record in database.find_records("patient", patient):
                if record.is_present and record.path in grouping.assignments:
                    mark_supplied_images(database, record)
        if missing_names:
            message = "In the manifest, but neither an input nor in the cohort: %d, such as %s."
            logger.warning(message, len(missing_names), missing_names[0])


def _needs_only_assignment(record: ImageRecord, source: Source) -> bool:
    """Return whether the file is as it was last seen, and nothing new was read from it."""
    is_unchanged = (record.path, record.file_stamp) == (source.path, source.stamp)
    is_inspected = source.content_hash or source.tags or source.study_key is not None
    return bool(record.is_present and source.stamp and is_unchanged and not is_inspected)


def _merge_tags(record: ImageRecord, source: Source) -> dict[str, str | None]:
    """A value that the file no longer has, as after anonymization, stays stored."""
    tags = dict(record.tags)
    for keyword, value in source.tags.items():
        tags[keyword] = value or tags.get(keyword)
    return tags
