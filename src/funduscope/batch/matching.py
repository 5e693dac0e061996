"""Image identity: deciding which stored image, if any, a new or changed file is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from funduscope.batch.assignment import contradicts_record
from funduscope.batch.grouping import Assignment
from funduscope.storage.cohort_database import CohortDatabase
from funduscope.storage.cohort_records import ImageRecord
from funduscope.storage.disk_set import DiskSet
from funduscope.storage.result_directory import get_file_stamp, is_same_size_and_mtime


@dataclass(slots=True)
class Source:
    """An input file for which the database must be updated."""

    path: str
    stamp: str
    record: ImageRecord | None = None  # None: a new image, unless a match is found
    content_hash: str | None = None
    pixel_hash: str | None = None
    tags: Mapping[str, str | None] = field(default_factory=dict)
    study_key: str | None = None
    assignment: Assignment = field(default_factory=Assignment)


class RecordMatcher:
    """Gives each stored image to at most one source. `claimed_images` collects their names."""

    def __init__(self, database: CohortDatabase, claimed_images: DiskSet) -> None:
        self._database, self._claimed_images = database, claimed_images

    def match_by_hash(
        self, sources: Sequence[Source], column: Literal["content_hash", "pixel_hash"]
    ) -> None:
        """Match analysed images by their bytes or pixels, preferring the same path."""
        for source in _iter_unmatched(sources):
            for record in self._database.find_records("path", source.path):
                source_hash = getattr(source, column)
                is_same = source_hash and source_hash == getattr(record, column)
                if is_same and record.has_result and self._claim(source, record):
                    break
        candidates_by_hash: dict[str, list[ImageRecord]] = {}
        for source in _iter_unmatched(sources):
            if not (source_hash := getattr(source, column)):
                continue
            if source_hash not in candidates_by_hash:
                candidates_by_hash[source_hash] = self._find_candidates(column, source_hash)
            candidates = candidates_by_hash[source_hash]
            if candidate := _select_candidate(source, candidates):
                candidates.remove(candidate)
                self._claim(source, candidate)

    def match_unanalyzed(self, sources: Sequence[Source], absent: Sequence[ImageRecord]) -> None:
        """Match failed and pending images, which may have been repaired or, if `absent`, moved."""
        moved_records: dict[str, list[ImageRecord]] = {}
        for record in absent:
            moved_records.setdefault(_get_move_key(record.path, record.file_stamp), []).append(
                record
            )
        for source in _iter_unmatched(sources):
            candidates = self._database.find_records("path", source.path)
            if source.stamp:
                candidates += moved_records.get(_get_move_key(source.path, source.stamp), [])
            for record in candidates:
                if may_supersede(source, record) and self._claim(source, record):
                    break

    def _find_candidates(
        self, column: Literal["content_hash", "pixel_hash"], value: str
    ) -> list[ImageRecord]:
        records = [
            record
            for record in self._database.find_records(column, value)
            if record.has_result and record.image not in self._claimed_images
        ]
        absent_records = list(filter(_is_source_gone, records))
        if column == "pixel_hash":  # two existing files with different metadata are two images
            return absent_records
        return absent_records + [record for record in records if not _is_source_gone(record)]

    def _claim(self, source: Source, record: ImageRecord) -> bool:
        if record.image in self._claimed_images:
            return False
        self._claimed_images.add(record.image)
        source.record = record
        return True


def may_supersede(source: Source, record: ImageRecord) -> bool:
    """Return whether `source` may take the place of a failed or pending image.

    Such a record is a gap in its patient's visit, which another patient's file must not close.
    """
    if record.has_result or contradicts_record(source.assignment, record):
        return False
    is_same_content = source.content_hash is not None and source.content_hash == record.content_hash
    was_never_seen = not record.file_stamp and record.path == source.path
    return record.patient in (None, source.assignment.patient) or is_same_content or was_never_seen


def _select_candidate(source: Source, candidates: Sequence[ImageRecord]) -> ImageRecord | None:
    """A file stated to be another patient's, visit's or eye's is an image of its own.

    The exception is a rename, which corrects the statement.
    """
    for record in candidates:
        if not contradicts_record(source.assignment, record):
            return record
    for record in candidates:
        if is_same_size_and_mtime(source.stamp, record.file_stamp) and _is_source_gone(record):
            return record
    return None


def _iter_unmatched(sources: Sequence[Source]) -> Iterator[Source]:
    return (source for source in sources if source.record is None)


def _is_source_gone(record: ImageRecord) -> bool:
    return get_file_stamp(record.path) != record.file_stamp


def _get_move_key(path: str, stamp: str) -> str:
    """A moved file keeps its name, size and mtime."""
    return " ".join([Path(path).name, *stamp.split()[:2]])
