"""`report` and `export` on a cohort with a JPEG, a reviewed DICOM file and a corrupt file."""

import json
import shutil

import dicom_helpers
import numpy as np
import pytest
from batch_helpers import read_csv_rows, run_inline, write_image
from factories import make_lesion
from PIL import Image
from review_helpers import make_signature, make_verdict_edit
from typer.testing import CliRunner

from funduscope import load
from funduscope.batch.editing import refresh_row
from funduscope.cli import app
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.corrections import edits
from funduscope.storage.reviews import read_history, write_history


@pytest.fixture(scope="module")
def analysed_cohort(retina, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohort")
    rgb = np.asarray(Image.open(write_image(directory / "in/sub/眼.jpg", retina, 800)))
    dicom_helpers.save_dataset(dicom_helpers.make_dataset(rgb), directory / "in/b.dcm")
    (directory / "in/corrupt.jpg").write_text("not an image")
    run_inline([directory / "in"], directory / "out")
    result = directory / "out/images/b.dcm"
    history = read_history(result, load(result).provenance.content_hash)
    added_lesion = edits.accept_lesion(make_lesion("hemorrhages", 400, 300, side=21))
    for edit in (
        added_lesion,
        make_verdict_edit(3),
        make_signature(dict(load(result).provenance.models)),
    ):
        history = history.append(edit, "A. Grader")
    write_history(result, history)
    refresh_row(Cohort(directory / "out"), "b.dcm")
    return directory / "out"


@pytest.fixture
def output_directory(analysed_cohort, tmp_path):
    return shutil.copytree(analysed_cohort, tmp_path / "out")


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    )


def test_each_analysed_image_gets_html_and_pdf(output_directory):
    assert invoke_cli("report", output_directory).exit_code == 0
    assert list_files(output_directory / "reports") == [
        "b.dcm.html",
        "b.dcm.pdf",
        "sub/眼.jpg.html",
        "sub/眼.jpg.pdf",
    ]
    page = (output_directory / "reports/b.dcm.html").read_text(encoding="utf-8")
    assert "3, severe (reviewed)" in page
    assert dicom_helpers.PRIVATE["PatientID"] not in page


@pytest.mark.parametrize("choice", ["b.dcm", "--referable"])
def test_reports_can_be_selected(output_directory, tmp_path, choice):
    invoke_cli("report", output_directory, choice, "--format", "pdf", "-o", tmp_path / "chosen")
    assert list_files(tmp_path / "chosen") == [".funduscope-files.json", "b.dcm.pdf"]


def test_corrupt_result_skips_only_its_report(output_directory):
    (output_directory / "images/b.dcm/result.json").write_text("{")
    result = invoke_cli("report", output_directory, "--format", "html")
    assert (result.exit_code, "1 skipped" in result.output) == (1, True)
    assert list_files(output_directory / "reports") == ["sub/眼.jpg.html"]


def test_invalid_name_or_directory_error_gives_remedy(output_directory):
    with pytest.raises(InputError, match="`image` column"):
        invoke_cli("report", output_directory, "corrupt.jpg")
    with pytest.raises(InputError, match="holds no results"):
        invoke_cli("export", output_directory / "images", "--format", "lesions")
    with pytest.raises(InputError, match="is a directory"):
        invoke_cli("export", output_directory, "--format", "lesions", "-o", ".")


def test_exports_contain_reviewed_lesions(output_directory):
    for export_format in ("lesions", "geojson"):
        assert invoke_cli("export", output_directory, "--format", export_format).exit_code == 0
    (row,) = (
        row for row in read_csv_rows(output_directory, "lesions.csv") if row["confirmed"] == "True"
    )
    assert (row["image"], row["area_px"], row["reviewed"]) == ("b.dcm", "441", "True")
    features = json.loads((output_directory / "geojson/b.dcm.geojson").read_bytes())["features"]
    assert [feature["properties"].get("confirmed") for feature in features].count(True) == 1


def test_failed_export_preserves_previous_file(output_directory):
    invoke_cli("export", output_directory, "--format", "lesions")
    before = read_csv_rows(output_directory, "lesions.csv")
    shutil.rmtree(output_directory / "images")
    with pytest.raises(InputError, match="Nothing was written"):
        invoke_cli("export", output_directory, "--format", "lesions")
    assert read_csv_rows(output_directory, "lesions.csv") == before


def test_dicom_is_exported_for_dicom_sources_only(output_directory):
    assert invoke_cli("export", output_directory, "--format", "dicom").exit_code == 0
    assert list_files(output_directory / "dicom") == ["b.dcm/report.dcm", "b.dcm/segmentation.dcm"]


def test_dataset_export_contains_reviewed_image(output_directory):
    invoke_cli("export", output_directory, "--format", "dataset")
    assert [row["grade"] for row in read_csv_rows(output_directory / "dataset", "labels.csv")] == [
        "3"
    ]
