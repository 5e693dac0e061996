"""A run only adds, and an image is identified by its content."""

import os
import shutil
import sys

import pydicom
import pytest
from batch_helpers import InlineExecutor, read_csv_rows, read_statuses
from cohort_helpers import (
    PATTERN,
    edit_metadata,
    read_results,
    run_stub,
    save_grade,
    write_manifest,
    write_stub_dicom,
    write_stub_image,
)

import funduscope
from funduscope.batch import planning, registration
from funduscope.batch.uploads import UploadAnalyzer
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.corrections import load_reviewed
from funduscope.storage import results

EXPECTED_RESULTS = {"A": "clear", "B": "refer"}


@pytest.fixture
def cohort(inbox, output_directory):
    run_stub(inbox, output_directory, pattern=PATTERN)
    assert read_results(output_directory) == EXPECTED_RESULTS
    return Cohort(output_directory)


@pytest.mark.parametrize("name", ["patients.csv", "eyes.csv", "summary.csv", "index.html"])
@pytest.mark.parametrize("has_cohort", [False, True])
def test_user_file_in_the_output_directory_is_never_replaced(inbox, tmp_path, name, has_cohort):
    if has_cohort:
        run_stub(inbox, tmp_path)
    manifest = write_manifest(tmp_path / name, "A_L.png,A,L")
    snapshot = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    with pytest.raises(InputError, match=f"{name} was not written by Funduscope"):
        run_stub(inbox, tmp_path, manifest=manifest)
    assert snapshot == {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}


def test_table_with_an_added_column_is_not_replaced(cohort, inbox, output_directory):
    path = output_directory / "patients.csv"
    content = path.read_bytes().replace(b",", b";")  # as a spreadsheet may save it
    path.write_bytes(content)
    run_stub(inbox, output_directory)
    path.write_bytes(content.replace(b";right", b";right;notes", 1))
    with pytest.raises(InputError, match="column with 'notes'"):
        run_stub(inbox, output_directory)


def test_absent_source_keeps_its_row_and_result(cohort, inbox, output_directory, tmp_path):
    (inbox / "extra").rename(tmp_path / "archive")
    assert run_stub(inbox, output_directory, pattern=PATTERN).absent_count == 1
    assert read_results(output_directory) == EXPECTED_RESULTS
    absent = [
        row["image"] for row in read_csv_rows(output_directory) if row["source_absent"] == "True"
    ]
    assert absent == ["extra/B_L2.png"]
    assert funduscope.load(cohort.get_result_directory(absent[0])).screening.referable
    (tmp_path / "archive").rename(inbox / "extra")
    summary = run_stub(inbox, output_directory)
    assert (summary.absent_count, summary.analyzed_count) == (0, 0)


def test_emptied_input_directory_is_reported_as_absent(cohort, inbox, output_directory):
    shutil.rmtree(inbox)
    inbox.mkdir()
    assert run_stub(inbox, output_directory, pattern=PATTERN).absent_count == 5
    assert read_results(output_directory) == EXPECTED_RESULTS


def test_listed_file_that_was_archived_keeps_its_result(cohort, inbox, output_directory):
    (inbox / "extra/B_L2.png").unlink()
    run_stub(inbox / "extra/B_L2.png", output_directory, {"method": "ers"})
    assert set(read_statuses(output_directory).values()) == {"ok"}
    assert read_results(output_directory) == EXPECTED_RESULTS


@pytest.mark.parametrize(("is_renamed", "is_edited"), [(True, False), (False, True), (True, True)])
def test_result_and_review_follow_the_content(
    cohort, inbox, output_directory, is_renamed, is_edited
):
    save_grade(output_directory, "A_L.png", 4)
    path = inbox / "A_L.png"
    if is_renamed:
        path = path.rename(inbox / "extra" / "renamed.png")
    if is_edited:
        edit_metadata(path)
    summary = run_stub(inbox, output_directory)
    assert (summary.analyzed_count, summary.absent_count, len(cohort.images)) == (0, 0, 5)
    assert cohort.get_visits("A")[0].row["action"] == "refer_urgent"
    analysis, review = load_reviewed(cohort.get_result_directory("A_L.png"))
    assert review.verdict.grade == 4 and analysis.provenance.path == path
    assert results.read_source_image(analysis.provenance).shape == (32, 32, 3)


def test_corrected_dicom_laterality_is_analyzed_again_and_keeps_the_review(stub_pipeline, tmp_path):
    path = write_stub_dicom(tmp_path / "in/1.dcm", "left", ImageLaterality="R")
    run_stub(path, tmp_path / "out")
    save_grade(tmp_path / "out", "1.dcm", 3)
    dataset = pydicom.dcmread(path)
    dataset.ImageLaterality = "L"
    dataset.save_as(path)
    assert run_stub(path, tmp_path / "out").analyzed_count == 1
    (row,) = Cohort(tmp_path / "out").images
    assert (row["eye"], row["min_grade"], row["reviewed"]) == ("left", 3, True)


def test_swapped_files_keep_their_results(cohort, inbox, output_directory):
    first, second = inbox / "A_L.png", inbox / "extra/B_L2.png"
    first.rename(inbox / "temporary")
    second.rename(first)
    (inbox / "temporary").rename(second)
    assert run_stub(inbox, output_directory).analyzed_count == 0
    assert cohort.get_source_path("A_L.png") == second
    assert read_results(output_directory) == EXPECTED_RESULTS


def test_renamed_file_corrects_its_patient(cohort, inbox, output_directory, caplog):
    (inbox / "extra/B_L2.png").rename(inbox / "extra/A_L2.png")
    run_stub(inbox, output_directory, pattern=PATTERN)
    assert read_results(output_directory) == {"A": "refer", "B": "clear"}
    assert "another patient: 1" in caplog.text


@pytest.mark.parametrize("second_directory", ["day1", "day2"])
@pytest.mark.parametrize("is_broken", [False, True])
def test_reused_file_name_gets_its_own_row(stub_pipeline, tmp_path, is_broken, second_directory):
    first = write_stub_image(tmp_path / "day1/IMG.png", "referable")
    if is_broken:
        first.write_bytes(first.read_bytes()[:100])
    run_stub(first.parent, tmp_path / "out", manifest=write_manifest(tmp_path / "1.csv", "IMG,A,L"))
    status = first.stat()
    first.unlink()
    second = write_stub_image(tmp_path / second_directory / "IMG.png")
    assert is_broken or second.stat().st_size == status.st_size
    os.utime(second, ns=(status.st_atime_ns, status.st_mtime_ns))
    run_stub(
        second.parent, tmp_path / "out", manifest=write_manifest(tmp_path / "2.csv", "IMG,B,L")
    )
    rows = [
        (row["image"], row["patient"], row["referable"]) for row in Cohort(tmp_path / "out").images
    ]
    assert rows == [("IMG.png", "A", None if is_broken else True), ("IMG~2.png", "B", False)]


def test_repaired_file_replaces_its_error_row(inbox, output_directory):
    content = (inbox / "A_L.png").read_bytes()
    (inbox / "A_L.png").write_bytes(content[:100])
    run_stub(inbox, output_directory, pattern=PATTERN)
    assert read_results(output_directory)["A"] == "incomplete"
    (inbox / "A_L.png").write_bytes(content)
    run_stub(inbox, output_directory)
    assert read_results(output_directory) == EXPECTED_RESULTS


def test_damaged_and_restored_file_never_loses_its_result(cohort, inbox, output_directory):
    path, statuses = inbox / "extra/B_L2.png", read_statuses(output_directory)
    content = path.read_bytes()
    path.write_bytes(content[:100])
    run_stub(inbox, output_directory)
    assert read_statuses(output_directory) == statuses | {"extra/B_L2~2.png": "error"}
    assert read_results(output_directory) == EXPECTED_RESULTS
    path.write_bytes(content)
    assert run_stub(inbox, output_directory).analyzed_count == 0
    assert read_statuses(output_directory) == statuses


def test_failed_save_keeps_the_earlier_result(cohort, inbox, output_directory, monkeypatch):
    def fail_to_write(path, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(results, "write_atomically", fail_to_write)
    with pytest.raises(InputError, match="No space"):
        run_stub(inbox, output_directory, {"method": "ers"})
    assert funduscope.load(cohort.get_result_directory("A_L.png")).provenance.method == "net"


def test_another_method_says_what_it_replaces(cohort, inbox, output_directory, caplog):
    assert (
        run_stub(inbox, output_directory, {"method": "ers", "parts": frozenset()}).analyzed_count
        == 5
    )
    assert "results of `net` with those of this `ers` model: 5" in caplog.text
    assert funduscope.load(cohort.get_result_directory("A_L.png")).provenance.method == "ers"


def test_review_saved_before_the_commit_wins(cohort, inbox, output_directory, monkeypatch):
    commit_outcome = planning._commit_outcome

    def grade_then_commit(database, job, outcome):
        if job.record.image == "A_L.png" and outcome.is_analyzed:
            save_grade(output_directory, "A_L.png", 4)
        return commit_outcome(database, job, outcome)

    monkeypatch.setattr(planning, "_commit_outcome", grade_then_commit)
    run_stub(inbox, output_directory, {"pixel_size_mm": 0.01})
    row = cohort.get_row("A_L.png")
    assert (row["min_grade"], row["pixel_size_mm"]) == (4, 0.01)


def test_review_of_another_input_reaches_the_tables(cohort, inbox, output_directory):
    save_grade(output_directory, "A_L.png", 3, refresh=False)
    run_stub(inbox / "B_L.png", output_directory)
    assert read_results(output_directory)["A"] == "refer"


@pytest.mark.parametrize("second_output", ["clinic", "elsewhere"])
def test_user_images_directory_is_analyzed_and_not_replaced(stub_pipeline, tmp_path, second_output):
    clinic = tmp_path / "clinic"
    write_stub_image(clinic / "inbox/a.png")
    own_file = write_stub_image(clinic / "images/a.png")
    write_stub_image(clinic / "images/2024/b.png")
    content, settings = own_file.read_bytes(), {"parts": frozenset(["result", "masks"])}
    run_stub(clinic / "inbox", clinic, settings)
    run_stub(clinic, tmp_path / second_output, settings)
    cohort = Cohort(tmp_path / second_output)
    sources = {cohort.get_source_path(row["image"]).relative_to(clinic) for row in cohort.images}
    assert {path.as_posix() for path in sources} == {
        "inbox/a.png",
        "images/a.png",
        "images/2024/b.png",
    }
    assert own_file.read_bytes() == content


def test_upload_survives_moving_the_output_directory(cohort, inbox, output_directory, tmp_path):
    path = write_stub_image(output_directory / "uploads/A_L9.png")
    image = UploadAnalyzer(cohort, InlineExecutor).analyze_file(path)["image"]
    moved = Cohort(output_directory.rename(tmp_path / "moved"))
    provenance = funduscope.load(moved.get_result_directory(image)).provenance
    assert provenance.path == moved.get_source_path(image) == tmp_path / "moved/uploads/A_L9.png"
    assert run_stub(inbox, moved.output_directory).absent_count == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_colliding_names_take_linear_time(stub_pipeline, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    for byte in range(128, 192):
        (tmp_path / "in" / os.fsdecode(bytes([byte]) + b".png")).touch()
    checked_names, is_name_free = [], registration._Registration._is_name_free
    monkeypatch.setattr(
        registration._Registration,
        "_is_name_free",
        lambda self, name: checked_names.append(name) or is_name_free(self, name),
    )
    run_stub(tmp_path / "in", tmp_path / "out")
    assert len(read_statuses(tmp_path / "out")) == 64 and len(checked_names) <= 2 * 64
