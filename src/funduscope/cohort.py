"""Read access to an output directory. Thread-safe, and safe during a run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import batched
from os import PathLike
from pathlib import Path

from funduscope.clinical.aggregation import (
    SIDES,
    Gap,
    Visit,
    aggregate_visit,
    get_eye,
    get_eye_columns,
    prevents_clearing,
)
from funduscope.clinical.distinct_counts import STORED_COUNTS_KEY
from funduscope.clinical.visit_order import VisitKey, sort_visits
from funduscope.core.errors import InputError
from funduscope.core.identifiers import normalize_identifier
from funduscope.core.summary import COLUMNS, ImageStatus, Row, build_error_row
from funduscope.storage.cohort_database import CohortDatabase, RecordWithRow, open_cohort_database
from funduscope.storage.cohort_records import ImageRecord, MissingImage, Property
from funduscope.storage.result_directory import (
    DATABASE_FILE,
    RESULT_FILE,
    get_result_directory,
)

SUMMARY_FILE, EYES_FILE, PATIENTS_FILE = "summary.csv", "eyes.csv", "patients.csv"

_COLUMN_SET = frozenset(COLUMNS)
_PATIENT_BATCH_SIZE = 25  # per read transaction
_GROUPING_COLUMNS = ("patient", "visit", "listed_eye")


def open_cohort(directory: str | PathLike[str]) -> Cohort:
    """Open the output directory of `funduscope analyze`.

    Raises:
        InputError: `directory` holds no cohort, or its database is damaged or of a newer format.
    """
    cohort = Cohort(Path(directory).absolute())
    if not cohort.exists:
        raise InputError(
            f"{directory} has no {DATABASE_FILE}. Give the directory that `analyze -o` wrote."
        )
    with cohort.open_database():
        return cohort


@dataclass(frozen=True)
class Cohort:
    """The current rows of an output directory, with reviews applied; none without a database."""

    output_directory: Path
    # Every visit depends on all unassigned images. Keyed by the database's version.
    _gap_cache: dict[str, list[Gap]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def images(self) -> list[Row]:
        """The rows of summary.csv."""
        empty_row = dict.fromkeys(self.get_columns())
        return [empty_row | row for row in self.iter_rows()]

    @property
    def eyes(self) -> list[Row]:
        """The rows of eyes.csv: one for each eye at each visit."""
        empty_row = dict.fromkeys(get_eye_columns(self.get_columns()))
        eyes = (eye for visit in self.iter_visits() for eye in visit.eyes.values())
        return [empty_row | eye.build_full_row() for eye in eyes]

    @property
    def patients(self) -> list[Row]:
        """The rows of patients.csv: one for each visit."""
        return [visit.row for visit in self.iter_visits()]

    @property
    def lesions(self) -> list[Row]:
        """The rows of the lesion table, with `patient`, `visit` and `eye` in a grouped cohort.

        Raises:
            InputError: An image has no stored result, as after `--save table`.
        """
        from funduscope.corrections.apply import load_reviewed_without_maps
        from funduscope.exporters.lesion_rows import build_lesion_rows

        lesion_rows: list[Row] = []
        for row in self.iter_rows():
            if row["status"] == ImageStatus.ERROR:
                continue
            directory = self.get_result_directory(row["image"])
            if not (directory / RESULT_FILE).exists():
                raise InputError(f"{directory} has no result. Analyse again with `--save result`.")
            grouping: Row = {}
            if "patient" in row:
                grouping = {"patient": row["patient"], "visit": row["visit"], "eye": get_eye(row)}
            analysis, review = load_reviewed_without_maps(directory)
            for lesion_row in build_lesion_rows(row["image"], analysis, review):
                lesion_rows.append(lesion_row | grouping)
        return lesion_rows

    @property
    def exists(self) -> bool:
        return (self.output_directory / DATABASE_FILE).exists()

    @property
    def is_grouped(self) -> bool:
        """Whether images have patients, or were meant to get them from a stored rule."""
        if not self.exists:
            return False
        with self.open_database() as database:
            return _is_grouped(database)

    @property
    def are_tables_stale(self) -> bool:
        """Whether the cohort has changed since its tables were last written completely."""
        if not self.exists:
            return False
        with self.open_database() as database:
            change_count = database.get_property(Property.CHANGE_COUNT, 0)
            is_current = database.get_property(Property.TABLES_CHANGE_COUNT) == change_count
        return not (is_current and (self.output_directory / SUMMARY_FILE).exists())

    def open_database(self) -> AbstractContextManager[CohortDatabase]:
        return open_cohort_database(self.output_directory)

    def get_last_model(self) -> tuple[str, Path | None] | None:
        """Return the latest run's method and its `--model` directory, if there was a run."""
        if not self.exists:
            return None
        with self.open_database() as database:
            last_run = database.get_property(Property.LAST_RUN)
        return last_run and (last_run["method"], last_run["model"] and Path(last_run["model"]))

    def get_result_directory(self, image: str) -> Path:
        return get_result_directory(self.output_directory, image)

    def get_source_path(self, image: str) -> Path | None:
        """Return where the file of `image` was last seen, or `None` for an unknown name."""
        if not self.exists:
            return None
        with self.open_database() as database:
            record = database.get_record(image)
        return Path(record.path) if record else None

    def get_columns(self) -> list[str]:
        """Return the header of summary.csv."""
        if not self.exists:
            return list(COLUMNS)
        with self.open_database() as database:
            grouping_columns = _GROUPING_COLUMNS if _is_grouped(database) else ()
            columns = [*COLUMNS, "source_absent", *grouping_columns, *database.get_tag_keywords()]
            return list(dict.fromkeys([*columns, *database.get_row_columns()]))

    def iter_rows(self) -> Iterator[Row]:
        """Yield the rows of summary.csv, sorted by `image`."""
        if not self.exists:
            return
        with self.open_database() as database:
            is_grouped = _is_grouped(database)
            for record, row in database.iter_rows():
                if row:
                    yield _complete_row(record, row, is_grouped)

    def get_row(self, image: str, *, include_pending: bool = False) -> Row | None:
        if not self.exists:
            return None
        with self.open_database() as database:
            record, row = database.find_row(image) or (None, None)
            if record and (row or include_pending):
                return _complete_row(record, row, _is_grouped(database))
        return None

    def get_unassigned_rows(self) -> list[Row]:
        """Return the images of a grouped cohort that have no patient, including unread ones."""
        return list(self.iter_unassigned_rows())

    def iter_unassigned_rows(self) -> Iterator[Row]:
        if self.is_grouped:
            with self.open_database() as database:
                for record, row in database.iter_rows(only_unassigned=True):
                    yield _complete_row(record, row)

    def iter_visits(self) -> Iterator[Visit]:
        """Yield every visit, sorted by patient and then chronologically."""
        if not self.is_grouped:
            return
        with self.open_database() as database:
            gaps, shared_hashes = self._get_unassigned_gaps(database), database.find_shared_hashes()
            for patients in batched(database.iter_patients(), _PATIENT_BATCH_SIZE, strict=False):
                yield from _read_visits(database, patients, gaps, shared_hashes)

    def get_visits(self, patient: str) -> list[Visit]:
        """Return the visits of `patient` chronologically; none for an unknown ID."""
        if not ((patient := normalize_identifier(patient)) and self.is_grouped):
            return []
        with self.open_database() as database:
            gaps = self._get_unassigned_gaps(database)
            return _read_visits(database, [patient], gaps, database.find_shared_hashes(patient))

    def _get_unassigned_gaps(self, database: CohortDatabase) -> list[Gap]:
        key = database.get_version()
        if (gaps := self._gap_cache.get(key)) is None:
            self._gap_cache.clear()
            gaps = self._gap_cache[key] = _find_unassigned_gaps(database)
        return gaps


def _is_grouped(database: CohortDatabase) -> bool:
    return bool(database.get_property(Property.GROUPING_RULE)) or database.has_patients()


def _complete_row(record: ImageRecord, row: Row | None, is_grouped: bool = True) -> Row:
    """Add the record's columns to its stored row, which is `None` if the image is not yet read."""
    row = row or _build_stub_row(record.image, ImageStatus.PENDING)
    if not row.keys() >= _COLUMN_SET:  # an earlier release stored it
        row = dict.fromkeys(COLUMNS) | row
    row["source_absent"] = not record.is_present
    if is_grouped:
        row |= {"patient": record.patient, "visit": record.visit, "listed_eye": record.listed_eye}
    row |= record.tags
    return row


def _build_stub_row(image: str, status: ImageStatus) -> Row:
    return build_error_row(image, status) | {"status": status}


def _find_unassigned_gaps(database: CohortDatabase) -> list[Gap]:
    """An unassigned image could be anybody's, unless a manifest was given and omitted it."""
    return _summarize_gap(
        [
            record.image
            for record, row in database.iter_rows(only_unassigned=True, include_unlisted=False)
            if row is None or prevents_clearing(row)
        ],
        "without a patient",
    )


def _summarize_gap(images: Sequence[str], description: str) -> list[Gap]:
    if not images:
        return []
    others = f" and {len(images) - 1} more" if len(images) > 1 else ""
    return [Gap(f"{images[0]}{others}: referable or unread, and {description}")]


def _read_visits(
    database: CohortDatabase,
    patients: Sequence[str],
    gaps: Sequence[Gap],
    shared_hashes: Collection[str],
) -> list[Visit]:
    stored_rows: dict[str | None, list[RecordWithRow]] = defaultdict(list)
    missing_images: dict[str, list[MissingImage]] = defaultdict(list)
    with database.read_transaction():
        for record, row in database.find_patient_rows(patients):
            stored_rows[record.patient].append((record, row))
        for missing in database.find_missing_images(*patients):
            missing_images[missing.patient].append(missing)
    return [
        visit
        for patient in patients
        for visit in _build_visits(
            patient, stored_rows[patient], missing_images[patient], gaps, shared_hashes
        )
    ]


def _build_visits(
    patient: str,
    stored_rows: Sequence[RecordWithRow],
    missing_images: Sequence[MissingImage],
    gaps: Sequence[Gap],
    shared_hashes: Collection[str],
) -> list[Visit]:
    rows_by_visit: dict[str | None, list[Row]] = defaultdict(list)
    keys_by_visit: dict[str | None, list[VisitKey]] = defaultdict(list)
    sides_by_hash: dict[str | None, set[str]] = defaultdict(set)
    records_with_rows = [(record, _complete_row(record, row)) for record, row in stored_rows]
    for record, row in records_with_rows:
        rows_by_visit[record.visit].append(row)
        keys_by_visit[record.visit].append(
            VisitKey(record.visit, record.study_key or "", record.sequence)
        )
        for image_hash in _get_hashes(record):
            sides_by_hash[image_hash].add(get_eye(row))
    for record, row in records_with_rows:
        row["is_duplicate"] = any(
            image_hash in shared_hashes or sides_by_hash[image_hash].issuperset(SIDES)
            for image_hash in _get_hashes(record)
        )
        if record.distinct_counts:
            row[STORED_COUNTS_KEY] = record.distinct_counts
    for missing in missing_images:
        row = _build_stub_row(missing.name, ImageStatus.MISSING) | {"source_absent": True}
        row |= {"patient": patient, "visit": missing.visit, "listed_eye": missing.listed_eye}
        rows_by_visit[missing.visit].append(row)
        keys_by_visit[missing.visit].append(VisitKey(missing.visit, "", missing.sequence))
    visit_keys = [
        VisitKey(label, _get_earliest_study(keys), min(key.sequence for key in keys))
        for label, keys in keys_by_visit.items()
    ]
    # An image without a visit could belong to any labelled visit of its patient.
    blocking_images = [
        row["image"] for row in rows_by_visit.get(None, []) if prevents_clearing(row)
    ]
    labelled_gaps = [*gaps, *_summarize_gap(blocking_images, "without a visit")]
    return [
        aggregate_visit(patient, label, rows_by_visit[label], labelled_gaps if label else gaps)
        for label in sort_visits(visit_keys)
    ]


def _get_hashes(record: ImageRecord) -> list[str]:
    return list(filter(None, (record.content_hash, record.pixel_hash)))


def _get_earliest_study(keys: Sequence[VisitKey]) -> str:
    return min(filter(None, (key.study_key for key in keys)), default="")
