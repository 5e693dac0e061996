"""`export --format dicom` on a cohort of two DICOM files and a JPEG."""

import dicom_helpers
import highdicom as hd
import numpy as np
import pytest
from batch_helpers import run_command, run_inline, write_image
from PIL import Image
from review_helpers import make_signature, record_edits
from typer.testing import CliRunner

from funduscope import InputError, load
from funduscope.cli import app
from funduscope.corrections import edits


@pytest.fixture
def results_directory(retina, tmp_path):
    rgb = np.asarray(Image.open(write_image(tmp_path / "in/a.jpg", retina)))
    for name in ("b.dcm", "c.dcm"):
        dicom_helpers.save_dataset(dicom_helpers.make_dataset(rgb), tmp_path / "in" / name)
    run_inline([tmp_path / "in"], tmp_path / "out")
    return tmp_path / "out"


def run_dicom_export(results_directory):
    return CliRunner().invoke(
        app, ["export", str(results_directory), "--format", "dicom"], catch_exceptions=False
    )


def test_missing_dicom_source_sets_exit_status_1(results_directory):
    (results_directory.parent / "in/b.dcm").unlink()
    result = run_dicom_export(results_directory)
    assert result.exit_code == 1
    assert (
        "1 photograph written" in result.output and "1 not applicable; 1 skipped" in result.output
    )


def test_only_signed_review_is_reported_as_reviewed(results_directory):
    record_edits(results_directory / "images/b.dcm", edits.set_note("Look again"))
    record_edits(
        results_directory / "images/c.dcm",
        make_signature(load(results_directory / "images/c.dcm").provenance.models),
    )
    assert run_dicom_export(results_directory).exit_code == 0
    for name, expected in (("b.dcm", "No"), ("c.dcm", "Yes")):
        content = hd.sr.srread(results_directory / "dicom" / name / "report.dcm").content
        evaluations = content.get_image_measurement_groups()[0].get_qualitative_evaluations()
        assert {item.name.value: item.value.meaning for item in evaluations}["REVIEWED"] == expected


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_warnings_that_quote_header_values_are_suppressed(retina, tmp_path):
    malformed = dicom_helpers.make_dataset(retina[::3, ::3].copy(), StudyInstanceUID="1.2.0195102")
    run_inline([dicom_helpers.save_dataset(malformed, tmp_path / "a.dcm")], tmp_path / "out")
    status, output = run_command("export", tmp_path / "out", "--format", "dicom")
    assert status == 0 and "0195102" not in output


def test_export_of_absent_source_stays_until_its_result_changes(results_directory):
    run_dicom_export(results_directory)
    for name in ("b.dcm", "c.dcm"):
        (results_directory.parent / "in" / name).unlink()
    record_edits(results_directory / "images/c.dcm", edits.set_note("Look again"))
    with pytest.raises(InputError, match="Nothing was written"):
        run_dicom_export(results_directory)
    assert [path.name for path in (results_directory / "dicom").iterdir()] == ["b.dcm"]
