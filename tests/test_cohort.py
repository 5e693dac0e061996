"""`open_cohort`, and the migration of its database."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from cohort_helpers import (
    PATTERN,
    install_stub_pipeline,
    run_stub,
    write_stub_dicom,
    write_stub_image,
)

import funduscope
from funduscope.batch.editing import assign_image
from funduscope.storage import cohort_database

V1 = Path(__file__).parent / "fixtures" / "v1"


@pytest.fixture
def format_1_directory(tmp_path):
    return shutil.copytree(V1 / "cohort", tmp_path / "cohort")


def execute_sql(directory, statement, *parameters):
    with closing(sqlite3.connect(directory / "cohort.sqlite")) as connection, connection:
        connection.execute(statement, parameters)


def test_rows_equal_the_tables(tmp_path, monkeypatch):
    install_stub_pipeline(monkeypatch)
    write_stub_image(tmp_path / "in/A_L.png", "referable")
    write_stub_image(tmp_path / "in/A_R.png")
    (tmp_path / "in/B_L.png").touch()
    run_stub(tmp_path / "in", tmp_path / "out", pattern=PATTERN)
    cohort = funduscope.open_cohort(str(tmp_path / "out"))
    for name, rows in (
        ("summary", cohort.images),
        ("eyes", cohort.eyes),
        ("patients", cohort.patients),
    ):
        pd.DataFrame(rows).to_csv(tmp_path / "frame.csv", index=False)
        expected = pd.read_csv(tmp_path / "out" / f"{name}.csv")
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "frame.csv"), expected)
    lesions = pd.DataFrame(cohort.lesions)
    assert lesions.x_px.tolist() == list(range(300, 600, 50))
    assert set(zip(lesions.patient, lesions.eye, lesions.area_px, strict=True)) == {
        ("A", "left", 225)
    }
    row = funduscope.load(cohort.get_result_directory("A_L.png")).to_dict()
    assert row.items() <= cohort.images[0].items() and row["hemorrhages_count"] == 6
    assert not cohort.are_tables_stale


def test_visits_span_read_batches_and_follow_an_assignment(tmp_path, monkeypatch):
    install_stub_pipeline(monkeypatch)
    monkeypatch.setattr("funduscope.cohort._PATIENT_BATCH_SIZE", 2)
    for name in ("A_L", "B_L", "C_R"):
        write_stub_image(tmp_path / f"in/{name}.png")
    write_stub_image(tmp_path / "in/upload.png", "referable")
    run_stub(tmp_path / "in", tmp_path / "out", pattern=PATTERN)
    cohort = funduscope.open_cohort(tmp_path / "out")
    assert list(cohort.iter_visits()) == [cohort.get_visits(patient)[0] for patient in "ABC"]
    assert "without a patient" in cohort.get_visits("A")[0].row["reason"]
    assign_image(cohort, "upload.png", "C")
    assert "without a patient" not in cohort.get_visits("A")[0].row["reason"]


def test_directory_without_a_cohort_is_rejected(tmp_path):
    with pytest.raises(funduscope.InputError, match="analyze -o"):
        funduscope.open_cohort(tmp_path)
    assert not any(tmp_path.iterdir())


def test_another_programs_database_is_left_unchanged(tmp_path):
    execute_sql(tmp_path, "CREATE TABLE people (name TEXT)")
    content = (tmp_path / "cohort.sqlite").read_bytes()
    with pytest.raises(funduscope.InputError, match="another program"):
        funduscope.open_cohort(tmp_path)
    assert (tmp_path / "cohort.sqlite").read_bytes() == content


def test_format_1_follows_its_moved_photographs_and_keeps_the_review(
    format_1_directory, monkeypatch
):
    install_stub_pipeline(monkeypatch)
    monkeypatch.setattr("cohort_helpers.KINDS", ["healthy"] * 256)
    monkeypatch.setattr("cohort_helpers.SIDES", ["left"] * 256)
    execute_sql(format_1_directory, "INSERT INTO missing VALUES ('0001_OD.jpg', '0001', 'right')")
    assert run_stub(V1 / "photographs", format_1_directory).analyzed_count == 2
    cohort = funduscope.open_cohort(format_1_directory)
    rows = [(row["image"], row["patient"], row["reviewed"]) for row in cohort.images]
    assert rows == [("0001_OD.jpg", "0001", False), ("0001_OS.jpg", "0001", True)]
    assert "missing" not in (cohort.get_visits("0001")[0].row["reason"] or "")
    assert "0002_OD.jpg: missing" in cohort.get_visits("0002")[0].row["reason"]


def test_format_1_keeps_its_patient_tag_and_its_moved_uploads(
    format_1_directory, tmp_path, monkeypatch
):
    install_stub_pipeline(monkeypatch)
    upload = write_stub_image(format_1_directory / "uploads/1.png")
    execute_sql(format_1_directory, """UPDATE entries SET tags = '{"PatientID": "0001"}'""")
    execute_sql(
        format_1_directory,
        "INSERT INTO entries (image, path, parts, folder_key) VALUES (?1, ?2, '', ?1)",
        *("uploads/1.png", os.fsencode(tmp_path / "before/uploads/1.png")),
    )
    run_stub(write_stub_dicom(tmp_path / "new.dcm", "left"), format_1_directory)
    cohort = funduscope.open_cohort(format_1_directory)
    assert cohort.get_row("new.dcm")["patient"] == "QX7731"
    assert cohort.get_source_path("uploads/1.png") == upload


def test_read_only_format_1_opens_without_being_changed(format_1_directory, monkeypatch):
    connect = cohort_database._connect

    def connect_read_only(path):  # file permissions do not restrict the superuser
        if not path:
            return connect(path)
        return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)

    monkeypatch.setattr(cohort_database, "_connect", connect_read_only)
    cohort = funduscope.open_cohort(format_1_directory)
    assert [row["result"] for row in cohort.patients] == ["refer", "incomplete"]
    with pytest.raises(funduscope.InputError, match="cannot write"):
        assign_image(cohort, "0001_OD.jpg", "0002")
