"""Patients, visits and gaps are stored facts."""

import os
import shutil
import sys

import pytest
from batch_helpers import InlineExecutor, read_csv_rows
from cohort_helpers import (
    PATTERN,
    read_results,
    run_stub,
    write_manifest,
    write_stub_dicom,
    write_stub_image,
)

from funduscope.batch import planning
from funduscope.batch.editing import assign_image
from funduscope.batch.uploads import UploadAnalyzer
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError

LINES = ("A_L.png,A,L", "A_R.png,A,R", "B_L.png,B,L", "B_R.png,B,R", "B_L2,B,L")


@pytest.fixture
def manifest(tmp_path):
    return write_manifest(tmp_path / "manifest.csv", *LINES)


def upload(output_directory, name, kind, *assignment):
    path = write_stub_image(output_directory / "uploads" / name, kind)
    return UploadAnalyzer(Cohort(output_directory), InlineExecutor).analyze_file(path, *assignment)


def get_results(output_directory):
    return {row["patient"]: row["result"] for row in Cohort(output_directory).patients}


@pytest.mark.parametrize("repeats_manifest", [False, True])
def test_run_over_one_file_keeps_the_grouping(inbox, output_directory, manifest, repeats_manifest):
    run_stub(inbox, output_directory)
    assert run_stub(inbox, output_directory, manifest=manifest).analyzed_count == 0
    run_stub(
        inbox / "extra/B_L2.png", output_directory, manifest=manifest if repeats_manifest else None
    )
    assert read_results(output_directory) == {"A": "clear", "B": "refer"}


@pytest.mark.parametrize("repeats_manifest", [False, True])
def test_missing_image_stays_a_gap_until_supplied(
    inbox, output_directory, tmp_path, repeats_manifest
):
    manifest = write_manifest(tmp_path / "1.csv", *LINES, "A_L2.png,A,L")
    run_stub(inbox, output_directory, manifest=manifest)
    run_stub(inbox, output_directory, manifest=write_manifest(tmp_path / "2.csv", *LINES))
    row = read_csv_rows(output_directory, "patients.csv")[0]
    assert (row["action"], row["reason"]) == ("supply_missing", "left eye: A_L2.png: missing")
    write_stub_image(inbox / "A_L2.png")
    run_stub(inbox, output_directory, manifest=manifest if repeats_manifest else None)
    assert read_results(output_directory)["A"] == "clear"
    run_stub(inbox, output_directory, manifest=write_manifest(tmp_path / "3.csv", "A_L2.png,B,L"))
    assert read_results(output_directory)["A"] == "incomplete"


def test_new_batch_that_reuses_a_missing_name_does_not_close_the_gap(
    inbox, output_directory, tmp_path
):
    run_stub(inbox, output_directory, manifest=write_manifest(tmp_path / "1.csv", *LINES, "7,A,L"))
    for name in ("7.png", "8.png"):
        write_stub_image(inbox / name)
    run_stub(inbox, output_directory)
    assert read_results(output_directory)["A"] == "incomplete"


def test_dicom_studies_are_visits_without_showing_their_dates(
    stub_pipeline, tmp_path, output_directory
):
    write_stub_dicom(tmp_path / "in/1.dcm", "left", "referable", StudyDate="20250507")
    write_stub_dicom(tmp_path / "in/2.dcm", "left")
    write_stub_dicom(tmp_path / "in/3.dcm", "right")
    run_stub(tmp_path / "in", output_directory, patient_tag="PatientID")
    assert read_results(output_directory) == {"QX7731/1": "clear", "QX7731/2": "refer"}
    write_stub_dicom(tmp_path / "in/4.dcm", "right", StudyDate="20230101")
    run_stub(tmp_path / "in", output_directory)
    assert list(read_results(output_directory)) == ["QX7731/3", "QX7731/1", "QX7731/2"]
    content = b"".join(path.read_bytes() for path in output_directory.rglob("*") if path.is_file())
    assert b"20250507" not in content and b"2025-05-07" not in content
    run_stub(tmp_path / "in", output_directory, visit_tag="StudyDate")
    assert read_results(output_directory)["QX7731/20250507"] == "refer"


def test_pattern_and_manifest_give_visits(stub_pipeline, tmp_path, output_directory):
    for name in ("month10/A_L.png", "month2/A_L.png", "month2/A_R.png"):
        write_stub_image(tmp_path / "in" / name)
    run_stub(tmp_path / "in", output_directory, pattern=rf"(?P<visit>\w+)/{PATTERN}")
    expected = [("A/month2", "clear"), ("A/month10", "incomplete")]
    assert list(read_results(output_directory).items()) == expected
    lines = "month2/A_L,A,screening", "month2/A_R,A,screening", "month10/A_L,A,follow-up"
    manifest = write_manifest(tmp_path / "1.csv", *lines, header="Image,Patient,Visit")
    run_stub(tmp_path / "in", output_directory, manifest=manifest)
    assert list(read_results(output_directory)) == ["A/screening", "A/follow-up"]
    assert upload(output_directory, "late.png", "referable", "A")["visit"] is None
    assert "clear" not in {row["result"] for row in Cohort(output_directory).patients}


def test_upload_is_grouped_by_the_stored_rule(inbox, output_directory):
    run_stub(inbox, output_directory, {"pixel_size_mm": 0.01}, pattern=PATTERN)
    row = upload(output_directory, "A_R2.png", "referable")
    assert (row["image"], row["patient"], row["pixel_size_mm"]) == ("uploads/A_R2.png", "A", 0.01)
    assert (
        get_results(output_directory)["A"] == "refer" and Cohort(output_directory).are_tables_stale
    )


def test_unassigned_referable_upload_prevents_clearing(inbox, output_directory, manifest):
    run_stub(inbox, output_directory, manifest=manifest)
    cohort = Cohort(output_directory)
    upload(output_directory, "harmless.png", "healthy")
    assert get_results(output_directory)["A"] == "clear"
    image = upload(output_directory, "x.png", "referable")["image"]
    assert [row["image"] for row in cohort.get_unassigned_rows()] == ["uploads/harmless.png", image]
    assert get_results(output_directory)["A"] == "incomplete"
    assign_image(cohort, image, "B", eye="OS")
    assert get_results(output_directory) == {"A": "clear", "B": "refer"}


def test_upload_of_known_content_returns_the_existing_row(inbox, output_directory):
    run_stub(inbox, output_directory)
    cohort = Cohort(output_directory)
    path = output_directory / "copy.png"
    shutil.copy(inbox / "A_L.png", path)
    assert UploadAnalyzer(cohort, InlineExecutor).analyze_file(path)["image"] == "A_L.png"
    assert cohort.get_source_path("A_L.png") == inbox / "A_L.png"


def test_image_that_the_manifest_omits_is_listed_but_blocks_nobody(
    inbox, output_directory, manifest
):
    write_stub_image(inbox / "stranger.png", "referable")
    summary = run_stub(inbox, output_directory, manifest=manifest)
    assert summary.patient_counts.example_unassigned == "stranger.png"
    assert read_results(output_directory)["A"] == "clear"


def test_killed_run_or_unreadable_file_prevents_clearing(
    stub_pipeline, tmp_path, output_directory, monkeypatch
):
    for name, side in (("1.dcm", "left"), ("2.dcm", "right"), ("3.dcm", "right")):
        write_stub_dicom(tmp_path / "in" / name, side)
    commit_outcome = planning._commit_outcome

    def commit_two_outcomes(database, job, outcome):
        if len(Cohort(output_directory).images) == 2:
            raise KeyboardInterrupt
        return commit_outcome(database, job, outcome)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(planning, "_commit_outcome", commit_two_outcomes)
        run_stub(tmp_path / "in", output_directory, patient_tag="PatientID")
    assert get_results(output_directory) == {"QX7731": "incomplete"}
    run_stub(tmp_path / "in", output_directory)
    assert get_results(output_directory) == {"QX7731": "clear"}
    (tmp_path / "in/4.dcm").touch()
    run_stub(tmp_path / "in", output_directory, patient_tag="PatientID")
    assert "4.dcm: referable or unread" in Cohort(output_directory).patients[0]["reason"]


def test_one_image_cannot_clear_two_eyes_or_two_patients(inbox, output_directory):
    shutil.copy(inbox / "A_L.png", inbox / "A_R.png")
    for name in ("C_L.png", "C_R.png", "D_L.png"):
        write_stub_image(inbox / name)
    shutil.copy(inbox / "C_R.png", inbox / "D_R.png")
    write_stub_image(inbox / "E_L.png")
    write_stub_image(inbox / "E_R.png", side="left")
    run_stub(inbox, output_directory, pattern=PATTERN)
    assert read_results(output_directory) == dict.fromkeys("ACDE", "incomplete") | {"B": "refer"}
    assert Cohort(output_directory).get_visits("C")[0].row["result"] == "incomplete"


@pytest.mark.parametrize(
    "patient", ["7.56123E+14", '"7,56123E+14"', "#REF!", "#WERT!", "M\ufffdller"]
)
def test_corrupted_patient_id_is_rejected(inbox, output_directory, tmp_path, patient):
    manifest = write_manifest(tmp_path / "1.csv", "A_L.png,A,L", f"A_R.png,{patient},R")
    with pytest.raises(InputError, match=r"line 3.*(spreadsheet|encoding)"):
        run_stub(inbox, output_directory, manifest=manifest)
    assert not output_directory.exists()


@pytest.mark.parametrize(
    "spelling", ["Mu\u0308ller 1", "Müller\xa0\uff11", "\ufeffMül\u200bler 1\u200e"]
)
def test_unicode_forms_of_an_id_are_one_patient(inbox, output_directory, tmp_path, spelling):
    manifest = write_manifest(tmp_path / "1.csv", "A_L.png,Müller 1,L", f"A_R.png,{spelling},R")
    run_stub(inbox, output_directory, manifest=manifest)
    assert read_results(output_directory) == {"Müller 1": "clear"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_latin_1_names_stay_distinct(stub_pipeline, tmp_path, output_directory):
    for name in ("Müller_L.png", "Möller_R.png"):
        write_stub_image(tmp_path / "in" / os.fsdecode(name.encode("latin-1")))
    run_stub(tmp_path / "in", output_directory, pattern=PATTERN)
    assert list(read_results(output_directory)) == [r"M\xf6ller", r"M\xfcller"]


def test_ids_that_differ_in_letter_case_are_rejected(inbox, output_directory, manifest, tmp_path):
    with pytest.raises(InputError, match=r"line 3.*letter case"):
        run_stub(
            inbox, output_directory, manifest=write_manifest(tmp_path / "1.csv", "A_L,P,", "A_R,p,")
        )
    run_stub(inbox, output_directory, manifest=manifest)
    with pytest.raises(InputError, match="letter case"):
        run_stub(inbox, output_directory, manifest=write_manifest(tmp_path / "1.csv", "A_L,a,"))


@pytest.mark.parametrize(
    "lines",
    ["a.png,1,L", "y/a,2,L\nx/a,,L", "x/a.png,1,up", "x/a,1,L\nx/a,2,L", 'x/a,"1,L\ny/a,2,L'],
)
def test_ambiguous_manifest_line_is_rejected(stub_pipeline, tmp_path, output_directory, lines):
    for name in ("x/a.png", "y/a.png"):
        write_stub_image(tmp_path / "in" / name)
    with pytest.raises(InputError, match=r"line \d"):
        run_stub(
            tmp_path / "in", output_directory, manifest=write_manifest(tmp_path / "1.csv", lines)
        )


def test_manifest_names_match_by_their_trailing_components(
    stub_pipeline, tmp_path, output_directory
):
    for name in ("x/1/v/OD.png", "x/11/v/OD.png"):
        write_stub_image(tmp_path / "in" / name)
    lines = "1\\v\\OD.png;01;OS", "11/V/od;=b;", "2/v/OD;c;R"
    manifest = write_manifest(tmp_path / "1.csv", *lines, header="Image;Patient;Eye")
    run_stub(tmp_path / "in", output_directory, manifest=manifest)
    rows = [row for row in read_csv_rows(output_directory, "eyes.csv") if row["images"]]
    assert [(row["patient"], row["eye"], row["images"]) for row in rows] == [
        ("01", "left", "x/1/v/OD.png"),
        ("'=b", "left", "x/11/v/OD.png"),
        ("c", "right", "2/v/OD"),
    ]


def test_manifest_without_a_patient_column_is_rejected(inbox, output_directory, tmp_path):
    manifest = write_manifest(tmp_path / "1.csv", "A_L.png,1", header="image,ID")
    with pytest.raises(InputError, match="no column patient"):
        run_stub(inbox, output_directory, manifest=manifest)


@pytest.mark.parametrize("pattern", ["(", r"\d+", "(?P<patient>z)", "(?P<patient>A)(?P<eye>_)"])
def test_invalid_pattern_is_rejected(inbox, output_directory, pattern):
    with pytest.raises(InputError, match="pattern"):
        run_stub(inbox, output_directory, pattern=pattern)


@pytest.mark.parametrize(
    "line", ["A_L.png,C,L,", "A_L.png,A,R,", "A_L.png,A,L,2", "stray.png,C,L,"]
)
def test_missing_file_of_a_later_batch_does_not_take_an_earlier_image(
    inbox, output_directory, manifest, tmp_path, line
):
    write_stub_image(inbox / "stray.png")
    run_stub(inbox, output_directory, manifest=manifest)
    cohort = Cohort(output_directory)
    expected_rows = cohort.images
    path = write_stub_image(tmp_path / "day2/z.png")
    manifest = write_manifest(
        tmp_path / "2.csv", "z.png,Z,L,", line, header="image,patient,eye,visit"
    )
    run_stub(path, output_directory, manifest=manifest)
    assert cohort.images[:-1] == expected_rows
    assert any("missing" in (row["reason"] or "") for row in cohort.patients)


def test_manifest_assigns_an_upload(inbox, output_directory, tmp_path):
    run_stub(inbox, output_directory, pattern=PATTERN)
    upload(output_directory, "x.png", "referable")
    run_stub(
        inbox, output_directory, manifest=write_manifest(tmp_path / "1.csv", "uploads/x.png,A,L")
    )
    assert read_results(output_directory) == {"A": "refer", "B": "refer"}
