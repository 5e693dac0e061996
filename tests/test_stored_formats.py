"""Files written by earlier releases must open with all their content."""

import csv
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import funduscope
from funduscope.batch.tables import write_tables
from funduscope.clinical.calibration import read_calibration, write_calibration
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.schema import DocumentSchema
from funduscope.corrections import Verdict, load_reviewed, read_review
from funduscope.storage.results import is_result_complete, save_result
from funduscope.storage.reviews import read_boxes, read_history, write_history

V1 = Path(__file__).parent / "fixtures" / "v1"
IMAGE_PATH = V1 / "photographs" / "0001_OS.jpg"
REVIEWED_DIRECTORY = V1 / "cohort" / "images" / "0001_OS.jpg"
RESULT_DIRECTORIES = {
    "net": REVIEWED_DIRECTORY,
    "ungradable": V1 / "cohort" / "images" / "0001_OD.jpg",
    "ers": V1 / "results" / "ers",
    "isri": V1 / "results" / "isri",
}


def read_json(path):
    return json.loads(path.read_bytes())


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_contains(actual, expected, key_path=""):
    """Assert that `actual` has every value of the JSON `expected`; objects may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            if key not in ("format", "severe_threshold"):
                assert_contains(actual[key], value, f"{key_path}.{key}")
    elif isinstance(expected, list):
        for index, (actual_item, item) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(actual_item, item, f"{key_path}[{index}]")
    else:
        assert actual == expected, key_path


@pytest.mark.parametrize("name", RESULT_DIRECTORIES)
def test_result_keeps_every_value_and_pixel(name, tmp_path):
    directory = RESULT_DIRECTORIES[name]
    analysis = funduscope.load(directory)
    assert is_result_complete(directory, ("masks", "scores"))
    save_result(analysis, tmp_path, ("masks", "scores"))
    expected = read_json(directory / "result.json")
    del expected["version"], expected["files"]
    expected["path"] = str(Path(expected["path"]))
    assert_contains(read_json(tmp_path / "result.json"), expected)
    image_paths = list(directory.glob("*/*.png"))
    assert len(image_paths) >= 3
    for path in image_paths:
        with Image.open(path) as old, Image.open(tmp_path / path.relative_to(directory)) as new:
            assert np.array_equal(old, new), path


def test_review_is_applied_as_by_the_release_that_wrote_it():
    analysis, review = load_reviewed(REVIEWED_DIRECTORY)
    expected = read_json(V1 / "expected.json")["reviewed"]
    assert expected["lesions"] == [
        [lesion.kind, round(lesion.x, 2), round(lesion.y, 2), lesion.area_px, lesion.confirmed]
        for lesion in analysis.lesions
    ]
    assert [analysis.disc.x, analysis.disc.y, analysis.disc.diameter_px] == expected["disc"]
    assert [analysis.fovea.x, analysis.fovea.y] == expected["fovea"]
    assert (analysis.screening.min_grade, analysis.screening.dme_risk) == (3, 1)
    assert (review.verdict, review.finished) == (Verdict(3, 1), True)
    assert review.note == "Painted lesions. Ü, 眼 <b>"
    assert review.confirmed_layers == ("soft_exudates", "fovea", "disc_centre", "disc")
    assert read_review(REVIEWED_DIRECTORY) == review
    assert read_boxes(REVIEWED_DIRECTORY) == [LabelledBox("macula", 350, 348, 130)]


def test_review_keeps_every_edit_when_written_again(tmp_path):
    expected = read_json(REVIEWED_DIRECTORY / "review.json")
    write_history(tmp_path, read_history(REVIEWED_DIRECTORY, expected["content_hash"]))
    assert (len(expected["edits"]), len(expected["undone"])) == (20, 1)
    actual = read_json(tmp_path / "review.json")
    events = [*expected.pop("edits"), *expected.pop("undone"), {"type": "undo"}]
    assert_contains(actual, expected | {"events": events})


@pytest.mark.parametrize("directory", [V1 / "models" / "net", V1 / "bundled_calibration"])
def test_calibration_keeps_every_value_when_written_again(directory, tmp_path):
    expected = read_json(directory / "screening.json")
    write_calibration(tmp_path, read_calibration(directory), expected["fitted_on"])
    assert_contains(read_json(tmp_path / "screening.json"), expected)


@pytest.mark.parametrize("method", ["net", "ers", "isri"])
def test_model_finds_the_same_lesions(method):
    analysis = funduscope.analyze(IMAGE_PATH, method=method, model=V1 / "models" / method)
    expected = read_json(V1 / "expected.json")[method]
    # The tolerances allow for changes to field detection and to the bundled landmark network.
    match_count = sum(
        any(
            lesion.kind == kind and math.dist((lesion.x, lesion.y), (x, y)) < 4
            for lesion in analysis.lesions
        )
        for kind, x, y, *_ in expected["lesions"]
    )
    assert match_count >= 0.8 * max(len(expected["lesions"]), len(analysis.lesions)) > 0
    assert math.dist((analysis.fovea.x, analysis.fovea.y), expected["fovea"]) < 10
    assert bool(analysis.screening.referable) == (method == "net")  # the others are uncalibrated


def test_cohort_keeps_its_rows_and_patients_when_an_image_is_added(tmp_path):
    cohort = shutil.copytree(V1 / "cohort", tmp_path / "cohort")
    for table_path in cohort.glob("*.csv"):
        table_path.unlink()
    expected_rows = read_rows(V1 / "cohort" / "summary.csv")
    write_tables(funduscope.open_cohort(cohort))
    assert_contains(read_rows(cohort / "summary.csv"), expected_rows)
    (tmp_path / "empty.jpg").touch()
    command = [sys.executable, "-m", "funduscope", "analyze", "empty.jpg", "-o", cohort]
    subprocess.run([*command, "--jobs", "1"], cwd=tmp_path, check=False)
    *old_rows, new_row = read_rows(cohort / "summary.csv")
    assert new_row["image"] == "empty.jpg"
    # The copy has new mtimes, so the run applies the review again, with today's measurements.
    assert_contains(old_rows, [expected_rows[0], {"reviewed": "True", "referable": "True"}])
    patients = [(row["patient"], row["result"]) for row in read_rows(cohort / "patients.csv")]
    assert patients == [("0001", "refer"), ("0002", "incomplete")]


@pytest.mark.parametrize(
    ("file_name", "source", "read"),
    [
        ("result.json", REVIEWED_DIRECTORY, funduscope.load),
        ("result.json", REVIEWED_DIRECTORY, read_review),
        ("review.json", REVIEWED_DIRECTORY, load_reviewed),
        ("screening.json", V1 / "models" / "net", read_calibration),
        *(
            (
                "model.json",
                V1 / "models" / method,
                lambda model, method=method: funduscope.analyze(
                    IMAGE_PATH, method=method, model=model
                ),
            )
            for method in ("net", "ers", "isri")
        ),
    ],
)
def test_newer_format_version_is_rejected(file_name, source, read, tmp_path):
    directory = shutil.copytree(source, tmp_path / "copy")
    path = directory / file_name
    path.write_text(json.dumps(read_json(path) | {"format": 99}))
    with pytest.raises(funduscope.InputError, match=f"{file_name}: .*newer Funduscope"):
        read(directory)


class CounterSchema(DocumentSchema):
    FORMAT_VERSION = 3
    DESCRIPTION = "counter"
    REMEDY = "Count again."

    steps: list[int]

    @classmethod
    def migrate(cls, document, version):
        return {"steps": [*document["steps"], version]}


@pytest.mark.parametrize(("version", "expected"), [(1, [1, 2]), (2, [2]), (3, [])])
def test_migrations_run_in_order_from_the_stored_version(version, expected, tmp_path):
    path = tmp_path / "counter.json"
    path.write_text(json.dumps({"format": version, "steps": []}))
    assert CounterSchema.read(path).to_document() == {"format": 3, "steps": expected}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "Expecting value"),
        ("[]", "`format` must be a positive integer, got None"),
        ('{"format": "1"}', "got '1'"),
        ('{"format": 3, "steps": [1, "x"]}', "`steps.1`"),
    ],
)
def test_invalid_document_error_has_path_cause_and_remedy(content, cause, tmp_path):
    path = tmp_path / "counter.json"
    path.write_text(content)
    with pytest.raises(funduscope.InputError, match=f"counter.json: .*{cause}.*Count again"):
        CounterSchema.read(path)


def test_help_does_not_import_pydantic():
    command = [sys.executable, "-X", "importtime", "-m", "funduscope", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "funduscope.cli" in imports
    assert "pydantic" not in imports
