import shutil

import cv2
import numpy as np
import pytest
from batch_helpers import read_csv_rows
from change_helpers import make_visit_images
from cohort_helpers import install_stub_pipeline, run_stub, write_manifest, write_stub_image
from PIL import Image
from typer.testing import CliRunner

import funduscope
from funduscope.cli import app
from funduscope.longitudinal.visits import iter_eye_pairs

HEADER = "image,patient,eye,visit"


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def analysed_directory(tmp_path_factory):
    """Patient 1/a has one field and then two. Patient 2's second visit shows another eye."""
    directory = tmp_path_factory.mktemp("visits")
    (directory / "in").mkdir()
    before, after = make_visit_images()
    second_field = cv2.warpAffine(after, np.array([[1.0, 0, -60], [0, 1, 30]]), after.shape[1::-1])
    images = {"a": before, "b": after, "c": second_field, "d": before[::-1], "e": before[1:]}
    for name, rgb in images.items():
        Image.fromarray(rgb).save(directory / "in" / f"{name}.bmp")
    lines = "a,1/a,L,2", "b,1/a,L,10", "c,1/a,L,10", "d,2,L,2", "e,2,L,10"
    manifest = write_manifest(directory / "manifest.csv", *lines, header=HEADER)
    run_stub(directory / "in", directory / "out", manifest=manifest)
    assert invoke("compare", directory / "out").exit_code == 0
    return directory


@pytest.fixture
def output_directory(analysed_directory, tmp_path):
    return shutil.copytree(analysed_directory / "out", tmp_path / "out")


def test_each_change_is_counted_once_over_two_fields(output_directory):
    directory = output_directory / "changes"
    row, refused_row = read_csv_rows(directory, "changes.csv")
    assert (row["patient"], row["visit_before"], row["visit_after"]) == ("1/a", "2", "10")
    assert row["hemorrhages_new_count"] == row["hemorrhages_count_change"] == "1"
    assert float(row["red_lesions_area_change_dd2"]) > 0
    assert row["summary"].startswith("1 new hemorrhage, 1 resolved")
    assert [Image.open(directory / name).format for name in row["pictures"].split("; ")] == [
        "JPEG"
    ] * 2
    statuses = [item["status"] for item in read_csv_rows(directory, "lesion_changes.csv")]
    assert (statuses.count("new"), statuses.count("resolved")) == (1, 1)
    assert (refused_row["registered"], refused_row["red_lesions_new_count"]) == ("False", "")


def test_eyes_table_counts_a_lesion_in_two_fields_once(output_directory):
    rows = read_csv_rows(output_directory, "eyes.csv")
    one_field, two_fields = (r for r in rows if (r["patient"], r["eye"]) == ("1/a", "left"))
    assert one_field["hemorrhages_distinct_count"] == one_field["hemorrhages_count"] == "1"
    assert (two_fields["photographs"], two_fields["hemorrhages_distinct_count"]) == ("2", "2")


def test_one_patient_leaves_the_other_files_alone(output_directory):
    paths = [path for path in (output_directory / "changes").rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in paths]
    assert "0 of 1" in invoke("compare", output_directory, "--patient", "2").output
    assert [path.read_bytes() for path in paths] == contents
    assert len(read_csv_rows(output_directory / "changes" / "2", "changes.csv")) == 1
    with pytest.raises(funduscope.InputError, match="no patient '3'"):
        invoke("compare", output_directory, "--patient", "3")


def test_a_missing_photograph_costs_only_its_pair(analysed_directory, output_directory, tmp_path):
    path = analysed_directory / "in" / "a.bmp"
    moved_path = path.rename(tmp_path / path.name)
    try:
        assert invoke("compare", output_directory).exit_code == 1
    finally:
        moved_path.rename(path)
    row, other_row = read_csv_rows(output_directory / "changes", "changes.csv")
    assert "a.bmp" in row["reason"]
    assert (row["assessed"], row["red_lesions_new_count"]) == ("False", "")
    pictures = (output_directory / "changes").rglob("*.jpg")
    assert [path.parent.name for path in pictures] == [other_row["patient"]]


def test_only_own_files_are_replaced_or_removed(output_directory):
    path = output_directory / "changes" / "changes.csv"
    path.write_text("notes")
    with pytest.raises(funduscope.InputError, match=r"changes\.csv"):
        invoke("compare", output_directory)
    invoke("remove", output_directory, "--identifiers")
    assert list(path.parent.rglob("[!.]*")) == [path]
    with pytest.raises(funduscope.InputError, match="has no patients"):
        invoke("compare", output_directory)


def test_the_baseline_is_the_latest_gradable_visit_of_the_eye(tmp_path, monkeypatch):
    install_stub_pipeline(monkeypatch)
    images = [
        ("L", 1, "healthy"),
        ("R", 1, "healthy"),
        ("L", 2, "ungradable"),
        ("L", 3, "healthy"),
        ("R", 3, "healthy"),
        ("L", 4, "healthy"),
    ]
    for eye, visit, kind in images:
        write_stub_image(tmp_path / "in" / f"p_{eye}_{visit}.png", kind)
    run_stub(tmp_path / "in", tmp_path / "out", pattern=r"(?P<patient>p)_(?P<eye>.)_(?P<visit>\d)")
    pairs = iter_eye_pairs(funduscope.open_cohort(tmp_path / "out").get_visits("p"))
    assert [(b.row["eye"], a.row["visit"], b.row["visit"]) for a, b in pairs] == [
        ("left", "1", "2"),
        ("left", "1", "3"),
        ("left", "3", "4"),
        ("right", "1", "3"),
    ]
