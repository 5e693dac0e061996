import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest
from batch_helpers import read_csv_rows, run_inline, write_image
from cohort_helpers import save_grade
from dicom_helpers import PRIVATE, make_dataset, save_dataset

import funduscope
from funduscope import pipeline
from funduscope.batch.editing import erase_identifiers, refresh_row
from funduscope.batch.grouping import GroupingOptions
from funduscope.batch.run import rescreen_cohort
from funduscope.batch.tables import write_tables
from funduscope.clinical.calibration import read_calibration, write_calibration
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.corrections import REVIEW_FILE
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY


@pytest.fixture
def input_directory(tmp_path, retina):
    return write_image(tmp_path / "in" / "eye.png", retina).parent


@pytest.fixture
def output_directory(tmp_path, input_directory):
    assert run_inline([input_directory], tmp_path / "out").analyzed_count == 1
    return tmp_path / "out"


def test_every_input_gets_a_row_that_pandas_parses(input_directory, tmp_path):
    for name in ("=1+1.jpg", "A?.jpg", "a*.jpg"):
        (input_directory / name).write_bytes(b"")
    run_inline([input_directory], tmp_path / "out")
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert summary.image.tolist() == ["A_.jpg", "_=1+1.jpg", "a_~2.jpg", "eye.png"]
    assert summary.status.tolist() == ["error", "error", "error", "ok"]
    assert summary.reason[0].startswith("The file is empty")
    stored = funduscope.load(tmp_path / "out/images/eye.png")
    assert summary.evidence[3] == stored.screening.evidence
    assert summary.hemorrhages_count[3] == stored.measurements["hemorrhages_count"]
    assert summary.referable[:3].isna().all() and "other eye diseases" in summary.not_assessed[3]


def test_result_is_reused_after_touching_or_moving_the_file(
    input_directory, output_directory, tmp_path
):
    expected_table = (output_directory / "summary.csv").read_bytes()
    (output_directory / "summary.csv").unlink()
    assert run_inline([input_directory], output_directory).analyzed_count == 0
    os.utime(input_directory / "eye.png", (0, 0))
    assert run_inline([input_directory], output_directory).analyzed_count == 0
    moved_directory = input_directory.rename(tmp_path / "moved")
    assert run_inline([moved_directory], output_directory).analyzed_count == 0
    assert (output_directory / "summary.csv").read_bytes() == expected_table
    assert (
        funduscope.load(output_directory / "images/eye.png").provenance.path
        == moved_directory / "eye.png"
    )


def test_changed_file_setting_or_model_is_analyzed_again(
    input_directory, output_directory, tmp_path, retina
):
    write_image(input_directory / "eye.png", retina[:, ::-1])
    assert run_inline([input_directory], output_directory).analyzed_count == 1
    assert run_inline([input_directory], output_directory, pixel_size_mm=0.02).analyzed_count == 1
    rows = [(row["source_absent"], row["pixel_size_mm"]) for row in read_csv_rows(output_directory)]
    assert rows == [("True", ""), ("False", "0.02")]
    model = shutil.copytree(BUNDLED_MODELS_DIRECTORY / "net", tmp_path / "model")
    assert (
        run_inline(
            [input_directory], output_directory, pixel_size_mm=0.02, model=model
        ).analyzed_count
        == 0
    )
    (model / "model.json").write_text(json.dumps(json.loads((model / "model.json").read_text())))
    assert (
        run_inline(
            [input_directory], output_directory, pixel_size_mm=0.02, model=model
        ).analyzed_count
        == 1
    )


@pytest.mark.parametrize(
    "deleted_file",
    ["result.json", "masks/field.png", "scores/vessels.png", "scores/hemorrhages.png"],
)
def test_incomplete_result_is_analyzed_again(deleted_file, input_directory, output_directory):
    (output_directory / "images/eye.png" / deleted_file).unlink()
    assert run_inline([input_directory], output_directory).analyzed_count == 1
    assert (output_directory / "images/eye.png" / deleted_file).exists()


def test_truncated_overlay_is_analyzed_again(input_directory, output_directory):
    (output_directory / "images/eye.png/overlay.jpg").write_bytes(b"")
    assert run_inline([input_directory], output_directory).analyzed_count == 1


def test_review_applies_to_the_row_and_survives_a_new_analysis(input_directory, output_directory):
    cohort = Cohort(output_directory)
    save_grade(output_directory, "eye.png", 4, refresh=False)
    assert refresh_row(cohort, "eye.png") == cohort.get_row("eye.png") == next(cohort.iter_rows())
    assert cohort.get_row("eye.png")["min_grade"] == 4 and cohort.get_row("eye") is None
    review = (cohort.get_result_directory("eye.png") / REVIEW_FILE).read_bytes()
    assert (
        run_inline(
            [input_directory], output_directory, pixel_size_mm=0.02, parts=frozenset()
        ).analyzed_count
        == 1
    )
    assert (cohort.get_result_directory("eye.png") / REVIEW_FILE).read_bytes() == review
    assert (
        read_csv_rows(output_directory)[0]["reviewed"],
        read_csv_rows(output_directory)[0]["min_grade"],
    ) == ("True", "4")


def test_review_missing_from_the_table_is_applied(input_directory, output_directory):
    save_grade(output_directory, "eye.png", 3, refresh=False)
    assert run_inline([input_directory], output_directory).analyzed_count == 0
    assert read_csv_rows(output_directory)[0]["min_grade"] == "3"


def test_parts_can_be_added_after_saving_only_the_table(input_directory, tmp_path):
    output_directory = tmp_path / "out"
    run_inline([input_directory], output_directory, parts=frozenset())
    table_only_rows = read_csv_rows(output_directory)
    assert not (output_directory / "images").exists()
    assert run_inline([input_directory], output_directory, parts=frozenset()).analyzed_count == 0
    run_inline([input_directory], output_directory, parts=frozenset(["result", "overlay"]))
    saved_names = {
        path.name for path in (output_directory / "images/eye.png").rglob("*") if path.is_file()
    }
    assert "overlay.jpg" in saved_names and "field.png" not in saved_names
    assert read_csv_rows(output_directory) == table_only_rows


def test_patient_data_is_stored_only_on_request_and_can_be_erased(tmp_path, retina):
    def find_files_containing(text):
        return {
            p.name
            for p in output_directory.rglob("*")
            if p.is_file() and text.encode() in p.read_bytes()
        }

    output_directory, source = tmp_path / "out", tmp_path / "IM1"
    save_dataset(make_dataset(retina[::2, ::2].copy(), ImageLaterality="R"), source)
    run_inline([source], output_directory)
    assert not any(
        find_files_containing(text[:5]) for text in (PRIVATE["PatientName"], PRIVATE["PatientID"])
    )
    assert not find_files_containing(PRIVATE["PatientBirthDate"]) and not find_files_containing(
        "20240506"
    )
    summary = run_inline(
        [source], output_directory, GroupingOptions(patient_tag="PatientID"), tags=("PatientID",)
    )
    assert summary.analyzed_count == 0
    assert (
        read_csv_rows(output_directory)[0]["PatientID"]
        == read_csv_rows(output_directory, "patients.csv")[0]["patient"]
        == "QX7731"
    )
    assert read_csv_rows(output_directory, "eyes.csv")[1]["images"] == "IM1"
    run_inline([source], output_directory)
    assert find_files_containing("QX7731")
    erase_identifiers(Cohort(output_directory))
    write_tables(Cohort(output_directory))
    assert not find_files_containing("QX7731")


def test_newer_or_damaged_database_is_rejected(input_directory, tmp_path):
    with closing(sqlite3.connect(tmp_path / "cohort.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer"):
        run_inline([input_directory], tmp_path)
    (tmp_path / "cohort.sqlite").write_text("not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        run_inline([input_directory], tmp_path)


def test_new_calibration_is_applied_without_a_network(
    input_directory, output_directory, tmp_path, monkeypatch
):
    model = shutil.copytree(BUNDLED_MODELS_DIRECTORY / "net", tmp_path / "model")
    write_calibration(model, replace(read_calibration(model), referable_threshold=1e-6), {})
    expected_row = funduscope.analyze(input_directory / "eye.png", model=model).to_dict()
    assert expected_row["referable"] and "quality_sharpness" in expected_row
    cohort = Cohort(output_directory)
    original_row = cohort.get_row("eye.png")
    monkeypatch.delattr(pipeline, "analyze")
    summary = run_inline([input_directory], output_directory, model=model)
    assert (summary.job_counts.rescreened, summary.analyzed_count) == (1, 0)
    assert expected_row.items() <= cohort.get_row("eye.png").items()
    assert funduscope.load(cohort.get_result_directory("eye.png")).screening.referable
    shutil.rmtree(input_directory)
    assert (
        rescreen_cohort(output_directory, BUNDLED_MODELS_DIRECTORY / "net", 1).job_counts.rescreened
        == 1
    )
    assert cohort.get_row("eye.png") == original_row
