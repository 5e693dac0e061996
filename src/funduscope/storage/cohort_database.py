"""Queries on `cohort.sqlite`.

SQLite provides commits that survive a kill, concurrent writers, and ordered reads in constant
memory. Long reads are paged, because an open cursor would block every writer.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

from funduscope.core.errors import InputError
from funduscope.core.summary import Row
from funduscope.storage.cohort_records import ImageRecord, MissingImage, Property
from funduscope.storage.cohort_schema import DATABASE_FORMAT, encode_path, upgrade_database
from funduscope.storage.image_names import get_collision_key
from funduscope.storage.result_directory import DATABASE_FILE, get_file_stamp

type RecordWithRow = tuple[ImageRecord, Row | None]  # an image that is not yet read has no row

_PAGE_SIZE = 200
_LOCK_TIMEOUT_SECONDS = 600
_RECORD_COLUMNS = tuple(field.name for field in fields(ImageRecord))
_SELECT_RECORDS = f"SELECT {', '.join(_RECORD_COLUMNS)} FROM images"
_SELECT_WITH_ROWS = (
    f"SELECT {', '.join(_RECORD_COLUMNS)}, layout, cells FROM images LEFT JOIN rows USING (image)"
)


class CohortDatabase:
    """One connection, for one thread. Create it with `open_cohort_database`."""

    def __init__(self, connection: sqlite3.Connection, output_directory: Path) -> None:
        self.output_directory = output_directory
        self._connection = connection
        self._layouts: dict[int, list[str]] = {}

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        """Take the file lock once for several queries."""
        with self._connection.execute("BEGIN").connection:
            yield

    @contextmanager
    def write_transaction(self) -> Iterator[None]:
        """Commit all changes or none, exclude other writers, and mark the tables as stale."""
        with self._connection.execute("BEGIN IMMEDIATE").connection:
            initial_change_count = self._connection.total_changes
            yield
            if self._connection.total_changes != initial_change_count:
                change_count = self.get_property(Property.CHANGE_COUNT, 0)
                self.set_property(Property.CHANGE_COUNT, change_count + 1)

    def get_property(self, name: Property, default: Any = None) -> Any:
        values = self._query("SELECT value FROM properties WHERE name = ?", name)
        return json.loads(values[0][0]) if values else default

    def set_property(self, name: Property, value: object) -> None:
        if self.get_property(name) != value:
            self._query("REPLACE INTO properties VALUES (?, ?)", name, json.dumps(value))

    def get_version(self) -> str:
        """Return a cache key that changes with every write, and when the file is replaced."""
        stamp = get_file_stamp(self.output_directory / DATABASE_FILE)
        return f"{stamp} {self.get_property(Property.CHANGE_COUNT, 0)}"

    # Image records

    def get_record(self, image: str) -> ImageRecord | None:
        return next(iter(self.find_records("image", image)), None)

    def find_records(
        self, column: Literal["image", "path", "content_hash", "pixel_hash", "patient"], value: str
    ) -> list[ImageRecord]:
        query = f"{_SELECT_RECORDS} WHERE {column} = ? ORDER BY image"
        return list(map(self._decode_record, self._query(query, self._encode(column, value))))

    def iter_records(self) -> Iterator[ImageRecord]:
        return map(self._decode_record, self._iter_pages(_SELECT_RECORDS))

    def count_records(self) -> int:
        return self._query("SELECT count(*) FROM images")[0][0]

    def count_absent_sources(self) -> int:
        return self._query("SELECT count(*) FROM images WHERE NOT is_present")[0][0]

    def is_name_taken(self, image: str) -> bool:
        query = "SELECT 1 FROM images WHERE collision_key = ?"
        return bool(self._query(query, get_collision_key(image)))

    def insert_record(self, record: ImageRecord) -> None:
        self._query(
            f"INSERT INTO images (collision_key, {', '.join(_RECORD_COLUMNS)}) "
            f"VALUES (?{', ?' * len(_RECORD_COLUMNS)})",
            get_collision_key(record.image),
            *(self._encode(column, getattr(record, column)) for column in _RECORD_COLUMNS),
        )

    def update_record(self, image: str, **values: Any) -> None:
        """Set only the given fields, so that another writer's changes to the others survive."""
        if values:
            assignments = ", ".join(f"{column} = ?" for column in values)
            encoded_values = (self._encode(column, value) for column, value in values.items())
            self._query(f"UPDATE images SET {assignments} WHERE image = ?", *encoded_values, image)

    def delete_record(self, image: str) -> None:
        self._query("DELETE FROM images WHERE image = ?", image)
        self._query("DELETE FROM rows WHERE image = ?", image)
        self._query("DELETE FROM missing_images WHERE supplied_by = ?", image)

    # Summary rows

    def put_row(self, row: Row) -> None:
        columns = json.dumps(list(row))
        self._query("INSERT OR IGNORE INTO layouts (columns) VALUES (?)", columns)
        self._query(
            "REPLACE INTO rows SELECT ?, ?, id, ? FROM layouts WHERE columns = ?",
            *(row["image"], row["status"], json.dumps(list(row.values())), columns),
        )

    def find_row(self, image: str) -> RecordWithRow | None:
        values = self._query(f"{_SELECT_WITH_ROWS} WHERE image = ?", image)
        return self._decode_with_row(values[0]) if values else None

    def find_patient_rows(self, patients: Sequence[str]) -> list[RecordWithRow]:
        """Return the images of `patients`, sorted by patient and name."""
        query = f"{_SELECT_WITH_ROWS} WHERE {_match_patients(patients)} ORDER BY patient, image"
        return list(map(self._decode_with_row, self._query(query, *patients)))

    def iter_rows(
        self, *, only_unassigned: bool = False, include_unlisted: bool = True
    ) -> Iterator[RecordWithRow]:
        condition = "patient ISNULL" if only_unassigned else "1"
        condition += "" if include_unlisted else " AND NOT is_unlisted"
        return map(self._decode_with_row, self._iter_pages(_SELECT_WITH_ROWS, condition))

    def iter_statuses(self) -> Iterator[tuple[str, str]]:
        """Yield the name and status of each image that has a row."""
        return self._iter_pages("SELECT image, status FROM rows")

    def get_row_columns(self) -> list[str]:
        """Return every column that some row has, in the order of the widest row."""
        layouts = [
            self._get_layout(key) for (key,) in self._query("SELECT DISTINCT layout FROM rows")
        ]
        layouts.sort(key=lambda columns: (-len(columns), columns))
        return list(dict.fromkeys(column for columns in layouts for column in columns))

    def get_tag_keywords(self) -> list[str]:
        query = "SELECT DISTINCT key FROM images, json_each(tags) ORDER BY key"
        return [keyword for (keyword,) in self._query(query)]

    # Patients

    def has_patients(self) -> bool:
        query = (
            "SELECT 1 FROM images WHERE patient > '' UNION ALL "
            "SELECT 1 FROM missing_images WHERE patient > '' AND +supplied_by ISNULL LIMIT 1"
        )
        return bool(self._query(query))

    def list_visit_labels(self) -> list[tuple[str, str | None]]:
        """Return the patient and the label of every visit, in no particular order."""
        return self._query(
            "SELECT patient, visit FROM images WHERE +patient NOTNULL UNION "
            "SELECT patient, visit FROM missing_images WHERE supplied_by ISNULL"
        )

    def iter_patients(self) -> Iterator[str]:
        query = (
            "SELECT patient FROM images WHERE patient > ?1 UNION "
            "SELECT patient FROM missing_images WHERE patient > ?1 AND +supplied_by ISNULL "
            f"ORDER BY patient LIMIT {_PAGE_SIZE}"
        )
        last_patient = ""
        while page := self._query(query, last_patient):
            yield from (patient for (patient,) in page)
            (last_patient,) = page[-1]

    def get_next_sequence(self) -> int:
        query = "SELECT max(sequence) FROM images UNION SELECT max(sequence) FROM missing_images"
        return 1 + max(sequence or 0 for (sequence,) in self._query(query))

    def find_shared_hashes(self, patient: str | None = None) -> set[str]:
        """Return the hashes that occur in several visits: all, or those of `patient`'s images."""
        return {
            shared_hash
            for column in ("content_hash", "pixel_hash")
            for (shared_hash,) in self._query(
                f"SELECT {column} FROM images WHERE {column} IN (SELECT {column} FROM images WHERE "
                f"{'patient = ?' if patient else 'patient > ?'}) AND +patient NOTNULL "
                f"GROUP BY {column} HAVING count(DISTINCT json_array(patient, visit)) > 1",
                patient or "",
            )
        }

    def erase_identifiers(self) -> None:
        self._query(
            "UPDATE images SET patient = NULL, visit = NULL, listed_eye = NULL, study_key = NULL, "
            "tags = NULL, sequence = 0, is_unlisted = 0"
        )
        self._query("DELETE FROM missing_images")
        query = "DELETE FROM properties WHERE name IN (?, ?)"
        self._query(query, Property.GROUPING_RULE, Property.DATE_SHIFT)

    def vacuum(self) -> None:
        self._query("VACUUM")

    # Missing images

    def has_missing_images(self) -> bool:
        """Return whether there is any entry, including those that were supplied."""
        return bool(self._query("SELECT 1 FROM missing_images LIMIT 1"))

    def find_missing_images(self, *patients: str) -> list[MissingImage]:
        """Return those not yet supplied: of `patients`, or all if none is given."""
        entries = self._query(
            "SELECT name, patient, visit, listed_eye, sequence, base_directory, id "
            f"FROM missing_images WHERE {_match_patients(patients) if patients else '1'} "
            "AND +supplied_by ISNULL ORDER BY id",
            *patients,
        )
        return [
            MissingImage(name, owner, visit, eye, sequence, base and os.fsdecode(base), key)
            for name, owner, visit, eye, sequence, base, key in entries
        ]

    def put_missing_image(self, missing: MissingImage) -> None:
        base_directory = missing.base_directory and os.fsencode(missing.base_directory)
        self._query(
            "REPLACE INTO missing_images VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
            *(missing.id, missing.name, missing.patient, missing.visit, missing.listed_eye),
            *(missing.sequence, base_directory),
        )

    def mark_supplied(self, missing: MissingImage, image: str) -> None:
        self._query("UPDATE missing_images SET supplied_by = ? WHERE id = ?", image, missing.id)

    def reopen_missing_images(self, image: str) -> None:
        """Undo `mark_supplied`, because `image` has been given to another patient or visit."""
        self._query("UPDATE missing_images SET supplied_by = NULL WHERE supplied_by = ?", image)

    def delete_missing_image(self, missing: MissingImage) -> None:
        self._query("DELETE FROM missing_images WHERE id = ?", missing.id)

    def _query(self, statement: str, *parameters: object) -> list[Any]:
        return self._connection.execute(statement, parameters).fetchall()

    def _iter_pages(self, selection: str, condition: str = "1") -> Iterator[Any]:
        """Yield the tuples of `selection`, whose first column is `image`, in its order."""
        query = f"{selection} WHERE {condition} AND image > ? ORDER BY image LIMIT {_PAGE_SIZE}"
        last_image = ""
        while page := self._query(query, last_image):
            yield from page
            last_image = page[-1][0]

    def _encode(self, column: str, value: Any) -> object:
        match column:
            case "path":
                return encode_path(value, self.output_directory)
            case "parts":
                return " ".join(sorted(value))
            case "tags":
                return json.dumps(value) if value else None
        return value

    def _decode_record(self, values: tuple[Any, ...]) -> ImageRecord:
        record: Any = ImageRecord(*values[: len(_RECORD_COLUMNS)])
        record.path = os.fsdecode(record.path)
        if not os.path.isabs(record.path):  # noqa: PTH117  pathlib is slow for 100,000 paths
            record.path = f"{self.output_directory}{os.sep}{record.path}"
        record.parts = _decode_parts(record.parts)
        record.tags = json.loads(record.tags) if record.tags else {}
        return record

    def _decode_with_row(self, values: tuple[Any, ...]) -> RecordWithRow:
        layout, cells = values[-2:]
        row = cells and dict(zip(self._get_layout(layout), json.loads(cells), strict=True))
        return self._decode_record(values), row

    def _get_layout(self, key: int) -> list[str]:
        if key not in self._layouts:
            ((columns,),) = self._query("SELECT columns FROM layouts WHERE id = ?", key)
            self._layouts[key] = json.loads(columns)
        return self._layouts[key]


@contextmanager
def open_cohort_database(output_directory: Path) -> Iterator[CohortDatabase]:
    """Open the database in `output_directory`, creating or migrating it first if necessary.

    Raises:
        InputError: It is damaged, of a newer format, or cannot be written.
    """
    output_directory = output_directory.resolve()
    path = output_directory / DATABASE_FILE
    try:
        with ExitStack() as stack:
            connection = stack.enter_context(closing(_connect(path)))
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA secure_delete = ON")  # overwrites a deleted patient ID
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > DATABASE_FORMAT:
                raise InputError(
                    f"{path}: format {version} is from a newer Funduscope. Upgrade to open it."
                )
            if version < DATABASE_FORMAT:
                try:
                    _upgrade(connection, output_directory)
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_READONLY:
                        raise
                    connection = stack.enter_context(_upgrade_copy(connection, output_directory))
            yield CohortDatabase(connection, output_directory)
    except sqlite3.OperationalError as error:
        raise make_write_error(output_directory, error) from error
    except sqlite3.IntegrityError, sqlite3.ProgrammingError:  # a bug, not a damaged file
        raise
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path}: damaged, or not a cohort database ({error}). Restore it from a backup; or "
            "move it away and analyse the same inputs again, which keeps the reviews."
        ) from error


def make_write_error(output_directory: Path, error: Exception) -> InputError:
    return InputError(
        f"{output_directory}: cannot write there ({error}). Free disk space, allow writing or "
        "close its tables, then run the same command to resume."
    )


def _match_patients(patients: Sequence[str]) -> str:
    """Return an SQL condition with one parameter for each of `patients`."""
    return f"patient IN ({', '.join('?' * len(patients))})"


def _connect(path: Path | str) -> sqlite3.Connection:
    # The rollback journal stays: write-ahead logging fails on network file systems.
    return sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)


def _upgrade(connection: sqlite3.Connection, output_directory: Path) -> None:
    with connection.execute("BEGIN IMMEDIATE").connection:
        upgrade_database(connection, output_directory)


@contextmanager
def _upgrade_copy(
    connection: sqlite3.Connection, output_directory: Path
) -> Iterator[sqlite3.Connection]:
    """Migrate a temporary copy, so that an archived, read-only cohort can still be read."""
    with closing(_connect("")) as copy:
        connection.backup(copy)
        _upgrade(copy, output_directory)
        copy.execute("PRAGMA query_only = ON")
        yield copy


@cache
def _decode_parts(text: str) -> frozenset[str]:
    return frozenset(text.split())
