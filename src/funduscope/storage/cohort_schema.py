"""Schema of `cohort.sqlite`, and the migration from each earlier format."""

import json
import os
import sqlite3
from pathlib import Path

from funduscope.core.identifiers import normalize_identifier
from funduscope.storage.result_directory import UPLOADS_DIRECTORY

DATABASE_FORMAT = 2

# `images` and `missing_images` hold the fields of `ImageRecord` and `MissingImage`. Summary rows
# are stored apart, so that planning reads only the small table; their column names are stored
# once, in `layouts`, because they would be four fifths of each row.
_SCHEMA = """
CREATE TABLE images (
    image TEXT PRIMARY KEY, collision_key TEXT NOT NULL UNIQUE, path BLOB NOT NULL,
    is_present INTEGER NOT NULL DEFAULT 1, file_stamp TEXT NOT NULL DEFAULT '',
    content_hash TEXT, pixel_hash TEXT, result_hash TEXT,
    method TEXT, fingerprint TEXT, network_fingerprint TEXT, parts TEXT NOT NULL DEFAULT '',
    directory_stamp TEXT, tags TEXT,
    patient TEXT, visit TEXT, listed_eye TEXT, study_key TEXT,
    sequence INTEGER NOT NULL DEFAULT 0, is_unlisted INTEGER NOT NULL DEFAULT 0,
    distinct_counts TEXT
);
CREATE INDEX images_by_path ON images (path);
CREATE INDEX images_by_content ON images (content_hash);
CREATE INDEX images_by_pixels ON images (pixel_hash);
CREATE INDEX images_by_patient ON images (patient, image);
CREATE TABLE missing_images (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, patient TEXT NOT NULL, visit TEXT, listed_eye TEXT,
    sequence INTEGER NOT NULL DEFAULT 0, base_directory BLOB, supplied_by TEXT
);
CREATE INDEX missing_images_by_patient ON missing_images (patient);
CREATE INDEX missing_images_by_supplier ON missing_images (supplied_by);
CREATE TABLE IF NOT EXISTS rows (image TEXT PRIMARY KEY, status TEXT, layout INTEGER, cells TEXT);
CREATE TABLE IF NOT EXISTS layouts (id INTEGER PRIMARY KEY, columns TEXT UNIQUE);
CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT NOT NULL)
"""

# In format 1, `method` is cell 13 of every row.
_COPY_FORMAT_1 = """
INSERT INTO images (
    image, collision_key, path, file_stamp, content_hash, result_hash, method, fingerprint, parts,
    directory_stamp, tags, patient, listed_eye
) SELECT
    image, folder_key, convert_path(path, image), coalesce(stamp, ''), content_hash,
    iif(status != 'error', content_hash, NULL), json_extract(cells, '$[13]'), recipe, parts,
    listing, tags, convert_patient(patient), listed_eye
FROM entries LEFT JOIN rows USING (image);
INSERT INTO missing_images (name, patient, listed_eye)
SELECT DISTINCT image, convert_patient(patient), listed_eye FROM missing
"""


def upgrade_database(connection: sqlite3.Connection, output_directory: Path) -> None:
    """Create or migrate the tables. Call inside a write transaction.

    Raises:
        sqlite3.DatabaseError: The file is another program's database.
    """
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version == DATABASE_FORMAT:  # another process has just upgraded it
        return
    if version == 0 and connection.execute("SELECT 1 FROM sqlite_master").fetchall():
        raise sqlite3.DatabaseError("another program's database")
    _execute_statements(connection, _SCHEMA)
    if version == 1:
        _migrate_format_1(connection, output_directory)
    connection.execute(f"PRAGMA user_version = {DATABASE_FORMAT}")


def encode_path(path: str, output_directory: Path) -> bytes:
    """A path below the output directory is stored relative to it, so that the two can move."""
    return os.fsencode(path.removeprefix(f"{output_directory}{os.sep}"))


def _migrate_format_1(connection: sqlite3.Connection, output_directory: Path) -> None:
    def convert_path(stored_path: bytes, image: str) -> bytes:
        path = os.fsdecode(stored_path)
        is_upload = image.startswith(f"{UPLOADS_DIRECTORY}/") and Path(path).match(image)
        if is_upload and (output_directory / image).is_file():  # the directory may have moved
            path = str(output_directory / image)
        return encode_path(path, output_directory)

    def convert_patient(patient: str | None) -> str | None:
        return patient and (normalize_identifier(patient) or patient)

    connection.create_function("convert_path", 2, convert_path)
    connection.create_function("convert_patient", 1, convert_patient)
    _execute_statements(connection, _COPY_FORMAT_1)
    properties: dict[str, object] = {}
    for method, model, device in connection.execute("SELECT * FROM last_run").fetchall():
        model_directory = os.fsdecode(model) or None
        properties["last_run"] = {"method": method, "model": model_directory, "device": device}
    # Format 1 stored no grouping rule, but a tag that equals the patient ID reveals one.
    for (keyword,) in connection.execute(
        "SELECT key FROM entries, json_each(tags) WHERE patient NOTNULL "
        "GROUP BY key HAVING min(value IS patient) LIMIT 1"
    ).fetchall():
        properties["grouping_rule"] = {"patient_tag": keyword}
    for name, value in properties.items():
        connection.execute("INSERT INTO properties VALUES (?, ?)", (name, json.dumps(value)))
    _execute_statements(connection, "DROP TABLE entries; DROP TABLE missing; DROP TABLE last_run")


def _execute_statements(connection: sqlite3.Connection, script: str) -> None:
    for statement in script.split(";"):  # `executescript` would commit the open transaction
        connection.execute(statement)
