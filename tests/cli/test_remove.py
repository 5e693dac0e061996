import pytest
from batch_helpers import read_csv_rows, read_statuses
from cohort_helpers import (
    install_stub_pipeline,
    read_results,
    run_stub,
    save_grade,
    write_manifest,
    write_stub_image,
)
from typer.testing import CliRunner

from funduscope.cli import app
from funduscope.core.errors import InputError


@pytest.fixture
def output_directory(tmp_path, monkeypatch):
    """Ann has a mistaken image and a gap; Bob has a gap of the same name."""
    install_stub_pipeline(monkeypatch)
    for name in ("1_L.png", "1_R.png", "2.png"):
        write_stub_image(tmp_path / "in" / name)
    lines = "1_L,Ann77,L", "1_R,Ann77,R", "2,Ann77,L", "gap,Ann77,R", "gap,Bob77,R"
    run_stub(tmp_path / "in", tmp_path / "out", manifest=write_manifest(tmp_path / "1.csv", *lines))
    save_grade(tmp_path / "out", "2.png", 3)
    return tmp_path / "out"


def run_remove(output_directory, *arguments):
    arguments = ["remove", str(output_directory), *arguments]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_image_is_removed_with_its_result_and_review(output_directory, tmp_path):
    assert "Move their files" in run_remove(output_directory, "2.png")
    assert list(read_statuses(output_directory)) == ["1_L.png", "1_R.png"]
    assert not (output_directory / "images/2.png").exists() and (tmp_path / "in/2.png").exists()
    run_remove(output_directory, "gap", "--patient", "Ann77")
    assert read_results(output_directory) == {"Ann77": "clear", "Bob77": "incomplete"}


@pytest.mark.parametrize(("name", "message"), [("typo", "no image 'typo'"), ("gap", "--patient")])
def test_unknown_or_ambiguous_name_removes_nothing(output_directory, name, message):
    with pytest.raises(InputError, match=message):
        run_remove(output_directory, "2.png", name)
    assert (output_directory / "images/2.png/review.json").exists()


def test_missing_removes_gaps_and_only_sources_that_are_absent_now(output_directory, tmp_path):
    (tmp_path / "in/2.png").unlink()
    (tmp_path / "in/1_L.png").rename(tmp_path / "away.png")
    assert run_stub(tmp_path / "in", output_directory).absent_count == 2
    (tmp_path / "away.png").rename(tmp_path / "in/1_L.png")
    run_remove(output_directory, "--missing")
    assert read_results(output_directory) == {"Ann77": "clear"}


def test_identifiers_are_erased_from_every_file(output_directory):
    run_remove(output_directory, "--identifiers")
    paths = [path for path in output_directory.rglob("*") if path.is_file()]
    assert not [
        path for path in paths if b"Ann77" in path.read_bytes() or b"Bob77" in path.read_bytes()
    ]
    assert [row["reviewed"] for row in read_csv_rows(output_directory)] == [
        "False",
        "False",
        "True",
    ]
