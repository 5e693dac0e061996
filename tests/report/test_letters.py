"""Letters, and the lifetime of written documents, on a cohort with a stub pipeline."""

import html
import re
import shutil

import pytest
from change_helpers import make_visit_images
from cohort_helpers import (
    PATTERN,
    install_stub_pipeline,
    run_stub,
    save_grade,
    write_manifest,
    write_stub_dicom,
    write_stub_image,
)
from dicom_helpers import PRIVATE
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from report_helpers import list_files, read_pdf_text
from review_helpers import make_signature, record_edits
from typer.testing import CliRunner

from funduscope import InputError, open_cohort, write_reports
from funduscope.batch.editing import refresh_row, remove_images
from funduscope.batch.reporting import render_letter, render_report
from funduscope.batch.tables import write_tables
from funduscope.cli import app
from funduscope.core.review import Edit
from funduscope.report.paths import get_letter_stem
from funduscope.storage.image_names import get_collision_key

IMAGE_KINDS = {
    "A_R.png": "healthy",
    "A_R2.png": "referable",
    "A_L.png": "healthy",
    "B_R.png": "healthy",
    "B_L.png": "healthy",
    "C_R.png": "ungradable",
}


@pytest.fixture(autouse=True)
def stub_pipeline(monkeypatch):
    install_stub_pipeline(monkeypatch)


@pytest.fixture
def output_directory(tmp_path):
    for name, kind in IMAGE_KINDS.items():
        write_stub_image(tmp_path / "in" / name, kind)
    run_stub(tmp_path / "in", tmp_path / "out", pattern=PATTERN)
    return tmp_path / "out"


def read_letter(output_directory, patient, visit=None, file_format="html"):
    """Return a letter's text, with its whitespace collapsed."""
    document = render_letter(open_cohort(output_directory), patient, visit, file_format)
    if file_format == "pdf":
        return " ".join(read_pdf_text(document).split())
    body = document.decode().partition("<main>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def add_note(output_directory, image, note):
    cohort = open_cohort(output_directory)
    record_edits(cohort.get_result_directory(image), Edit("note", review_changes={"note": note}))
    refresh_row(cohort, image)


def test_command_writes_one_page_per_patient_and_links_it(output_directory):
    result = CliRunner().invoke(app, ["report", str(output_directory), "--by-patient"])
    assert (result.exit_code, "3 letters written" in result.output) == (0, True)
    names = list_files(output_directory / "letters")
    assert names == [f"{patient}.{suffix}" for patient in "ABC" for suffix in ("html", "pdf")]
    assert read_pdf_text((output_directory / "letters/A.pdf").read_bytes()).count("\f") == 1
    assert "letters/A.pdf" in (output_directory / "index.html").read_text("utf-8")


@pytest.mark.parametrize("file_format", ["html", "pdf"])
def test_referral_shows_its_evidence_and_every_image(output_directory, file_format):
    text = read_letter(output_directory, "A", file_format=file_format)
    right_eye, left_eye = text.rpartition("Right eye")[2].split("Left eye")
    assert "Right eye: Signs of at least moderate non-proliferative diabetic retinopathy." in text
    assert "Patient A" in text and "Urgency:" in text and "not reviewed" in text
    assert "Referable" in right_eye and "6 hemorrhages" in right_eye
    assert "A_R.png: Not referable" in right_eye
    assert "Not referable" in left_eye and "6 hemorrhages" not in left_eye
    assert "Not assessed: venous beading" in text


def test_incomplete_visit_never_reads_as_healthy(output_directory):
    text = read_letter(output_directory, "C")
    for expected in ("Photograph again", "not ruled out", "blurred", "no photograph"):
        assert expected in text
    for unexpected in ("Not referable", "none seen", "no definite exudate", "Routine"):
        assert unexpected not in text


def test_letter_does_not_name_an_unassigned_file(output_directory, tmp_path):
    run_stub(write_stub_image(tmp_path / "in/Smith.png", "referable"), output_directory)
    text = read_letter(output_directory, "B")
    assert "has no patient yet" in text
    assert "Smith" not in text and "Routine" not in text


def test_letter_follows_the_review(output_directory):
    save_grade(output_directory, "B_L.png", 4)
    add_note(output_directory, "B_L.png", "<b>#read(x)</b>\n" * 90)
    for file_format in ("html", "pdf"):
        text = read_letter(output_directory, "B", file_format=file_format)
        assert "Refer urgently" in text and "4, proliferative (reviewed)" in text
        assert "0 of 2 photographs signed" in text
        assert text.count("<b>#read(x)</b>") == 90


def test_letter_names_the_signer_only_once_every_image_is_signed(output_directory):
    cohort = open_cohort(output_directory)
    for image, expected in [
        ("B_L.png", "1 of 2 photographs"),
        ("B_R.png", "signed by grader on 2"),
    ]:
        record_edits(cohort.get_result_directory(image), make_signature({"net": "stub"}))
        refresh_row(cohort, image)
        assert expected in read_letter(output_directory, "B")


def test_letter_is_refused_while_the_tables_lag_a_review(output_directory):
    save_grade(output_directory, "B_L.png", 4, refresh=False)
    summary = write_reports(output_directory, by_patient=True, formats="html")
    assert "`referable` is True in its result but False" in summary.errors["B"]
    assert list_files(output_directory / "letters") == ["A.html", "C.html"]


def test_each_visit_gets_a_letter(tmp_path):
    for name in ("a.png", "b.png"):
        write_stub_image(tmp_path / "in" / name)
    lines = "a.png,P1,left,2026-01-05", "b.png,P1,left,2027-01-04"
    manifest = write_manifest(tmp_path / "visits.csv", *lines, header="image,patient,eye,visit")
    run_stub(tmp_path / "in", tmp_path / "out", manifest=manifest)
    write_reports(tmp_path / "out", patients="P1", formats="html")
    assert list_files(tmp_path / "out/letters") == ["P1_2026-01-05.html", "P1_2027-01-04.html"]
    assert "Since visit" not in read_letter(tmp_path / "out", "P1", "2026-01-05")


def test_letter_describes_the_change_since_the_earlier_visit(tmp_path, monkeypatch):
    monkeypatch.undo()  # the real pipeline
    (tmp_path / "in").mkdir()
    for year, image in zip((2026, 2027), make_visit_images(), strict=True):
        Image.fromarray(image).save(tmp_path / f"in/P1_L_{year}.bmp")
    run_stub(tmp_path / "in", tmp_path / "out", pattern=PATTERN + r"_(?P<visit>\d+)")
    text = read_letter(tmp_path / "out", "P1", "2027")
    assert "Visit 2027" in text
    assert re.search("Since visit 2026 1 new hemorrhage.* resolved", text)
    (tmp_path / "in/P1_L_2026.bmp").unlink()
    assert str(tmp_path) not in read_letter(tmp_path / "out", "P1", "2027")


@pytest.mark.parametrize("tags", [("PatientID",), ("PatientID", "StudyDate")])
def test_dicom_date_appears_only_on_request(tmp_path, tags):
    write_stub_dicom(tmp_path / "in/a.dcm", "left")
    run_stub(tmp_path / "in", tmp_path / "out", {"tags": tags}, patient_tag="PatientID")
    text = read_letter(tmp_path / "out", PRIVATE["PatientID"], "1")
    assert ("2024" in text) == ("Photographed 2024-05-06" in text) == ("StudyDate" in tags)
    assert "Zzyzx" not in text


@given(st.lists(st.tuples(st.text("aA1_-+/.é"), st.none() | st.text("aA1_")), unique=True))
def test_letter_names_are_portable_and_distinct(keys):
    stems = [get_letter_stem(*key) for key in keys]
    assert len(set(map(get_collision_key, stems))) == len(keys)
    assert all(re.fullmatch(r"[\w+-]+", stem) for stem in stems)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patients": "Z"}, "no patient 'Z'"),
        ({"patients": "A", "images": "A_R.png"}, "cannot be combined"),
        ({"formats": "docx"}, "`formats` must be"),
    ],
)
def test_invalid_selection_is_refused(output_directory, options, message):
    with pytest.raises(InputError, match=message):
        write_reports(output_directory, **options)


def test_letters_require_patients(tmp_path):
    run_stub(write_stub_image(tmp_path / "in/a.png"), tmp_path / "out")
    with pytest.raises(InputError, match="has no patients"):
        write_reports(tmp_path / "out", by_patient=True)


@pytest.mark.parametrize("options", [{}, {"by_patient": True}], ids=["report", "letter"])
def test_cleared_referral_is_removed_from_another_directory(output_directory, tmp_path, options):
    write_reports(output_directory, tmp_path / "post", referable=True, **options)
    assert len(list_files(tmp_path / "post")) == 2
    save_grade(output_directory, "A_R2.png", 0)
    summary = write_reports(output_directory, tmp_path / "post", referable=True, **options)
    assert list_files(tmp_path / "post") == []
    assert "Outdated files removed: 2" in str(summary)


def test_writing_the_tables_removes_exactly_the_outdated_documents(output_directory):
    cohort = open_cohort(output_directory)
    write_reports(output_directory, images=["A_R2.png", "B_L.png"], formats="html")
    write_reports(output_directory, images=["A_L.png", "C_R.png"], formats="html")
    write_reports(output_directory, by_patient=True, formats="html")
    save_grade(output_directory, "A_R2.png", 0)
    remove_images(cohort, ["C_R.png"])
    write_tables(cohort)
    assert list_files(output_directory / "reports") == ["A_L.png.html", "B_L.png.html"]
    assert list_files(output_directory / "letters") == ["B.html"]
    assert "letters/A.html" not in (output_directory / "index.html").read_text("utf-8")


def test_absent_sources_do_not_outdate_documents(output_directory, tmp_path):
    write_reports(output_directory, patients="A", formats="html")
    (tmp_path / "in/A_L.png").unlink()
    run_stub(tmp_path / "in", output_directory)
    assert list_files(output_directory / "letters") == ["A.html"]


def test_files_that_the_user_edited_moved_or_added_are_kept(output_directory):
    write_reports(output_directory, patients="A")
    directory = output_directory / "letters"
    shutil.copy(directory / "A.pdf", directory / "A sent.pdf")
    edited_page = (directory / "A.html").read_bytes().replace(b"Urgency", b"Priority")
    (directory / "A.html").write_bytes(edited_page)
    (directory / "B.html").write_text("the user's own")
    save_grade(output_directory, "A_R2.png", 0)
    write_tables(open_cohort(output_directory))
    assert list_files(directory) == ["A sent.pdf", "A.html", "B.html"]
    summary = write_reports(output_directory, by_patient=True, formats="html")
    assert sorted(summary.errors) == ["A", "B"]
    assert (directory / "A.html").read_bytes() == edited_page


def test_outdated_report_of_the_first_release_is_removed(output_directory):
    cohort = open_cohort(output_directory)
    page = re.sub(
        rb"Funduscope [\d.]+ ", b"Funduscope 0.1.0. ", render_report(cohort, "B_L.png", "html")
    )
    (output_directory / "reports").mkdir()
    (output_directory / "reports/B_L.png.html").write_bytes(page)
    write_reports(output_directory, referable=True, formats="html")
    assert list_files(output_directory / "reports") == ["A_R2.png.html"]
