"""`funduscope.export`: stale files go, and the user's files stay."""

import json

import pytest
from cohort_helpers import install_stub_pipeline, run_stub, save_grade, write_stub_image

import funduscope
from funduscope.batch.editing import remove_images
from funduscope.cohort import Cohort


@pytest.fixture
def results_directory(monkeypatch, tmp_path):
    install_stub_pipeline(monkeypatch)
    for name in ("a.png", "b.png", "sub/c.png"):
        write_stub_image(tmp_path / "in" / name, "referable")
    run_stub(tmp_path / "in", tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize("output_name", [None, "elsewhere"])
def test_files_of_removed_and_unreadable_results_are_deleted(
    results_directory, output_name, tmp_path
):
    output = output_name and tmp_path / output_name
    directory = funduscope.export(results_directory, "geojson", output).destination
    (directory / "mine.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    remove_images(Cohort(results_directory), ["sub/c.png"])
    (results_directory / "images/b.png/result.json").unlink()
    summary = funduscope.export(results_directory, "geojson", output)
    assert (summary.written_count, list(summary.errors)) == (1, ["b.png"])
    assert {path.name for path in directory.glob("[!.]*")} == {"a.png.geojson", "mine.geojson"}


def test_edited_geojson_is_reported_and_kept(results_directory):
    path = funduscope.export(results_directory, "geojson").destination / "a.png.geojson"
    path.write_text(edited := json.dumps(json.loads(path.read_text())["features"]))
    assert (
        "not as Funduscope wrote it"
        in funduscope.export(results_directory, "geojson").errors["a.png"]
    )
    assert path.read_text() == edited


@pytest.mark.parametrize(
    ("format", "name"), [("lesions", "lesions.csv"), ("dataset", "dataset-key.csv")]
)
def test_table_with_an_added_column_is_not_replaced(results_directory, format, name):
    save_grade(results_directory, "a.png", 2)
    for _ in range(2):  # its own table is replaced
        funduscope.export(results_directory, format)
    path = results_directory / name
    path.write_bytes(edited := path.read_bytes().replace(b"\r\n", b",my notes\r\n"))
    with pytest.raises(funduscope.InputError, match="not as Funduscope wrote it"):
        funduscope.export(results_directory, format)
    assert path.read_bytes() == edited


def test_unknown_format_error_lists_the_formats(results_directory):
    with pytest.raises(
        funduscope.InputError, match="dataset, dicom, geojson, grades, lesions, got 'xml'"
    ):
        funduscope.export(results_directory, "xml")
