import re
from pathlib import Path, PurePosixPath

import pytest
from batch_helpers import run_inline
from hypothesis import given
from hypothesis import strategies as st

from funduscope.batch.discovery import discover_inputs, get_relative_path, read_path_list
from funduscope.core.errors import InputError
from funduscope.io.formats import mark_generated_directory
from funduscope.storage.image_names import generate_image_names

DICOM = bytes(128) + b"DICM"


def create_files(root, names, content=b""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def discover_names(paths, output_directory):
    inputs = discover_inputs(paths, output_directory)
    return {get_relative_path(path, inputs.base_directory) for path in inputs.files}


def test_images_are_discovered_and_system_files_skipped(tmp_path):
    images = {
        "a.JPG",
        "a.png",
        "x/a.JPG",
        "x/y/眼 底.v2.Tif",
        ".hidden.jpg",
        "phone.heic",
        "stream.j2c",
        "old/b.bmp",
    }
    dicoms = {"d/IM0001", "d/1.2.840.5", "d/scan.ima"}
    create_files(
        tmp_path, [*images, "._a.JPG", "Thumbs.db", "notes.txt", "README", "__MACOSX/a.jpg"]
    )
    create_files(tmp_path, ["old/cohort.sqlite", "old/images/a.JPG/overlay.jpg", "out/dicom/a.dcm"])
    create_files(tmp_path, [*dicoms, "d/DICOMDIR"], DICOM)
    assert discover_names([tmp_path, tmp_path / "a.png"], tmp_path / "out") == images | dicoms


def test_results_next_to_inputs_are_skipped(tmp_path):
    create_files(tmp_path, ["a.jpg", "cohort.sqlite", "images/a.jpg/overlay.jpg"])
    assert discover_names([tmp_path], tmp_path) == {"a.jpg"}


@pytest.mark.parametrize("output_directory", [".", "another"])
def test_exports_in_an_output_directory_are_skipped(tmp_path, output_directory):
    create_files(
        tmp_path, ["cohort.sqlite", "dicom/mine.dcm", "dicom/a/report.dcm", "dataset/labels.csv"]
    )
    create_files(
        tmp_path, ["dicom/a/segmentation.dcm", "dataset/dataset.json", "dataset/images/p.png"]
    )
    assert discover_names([tmp_path], tmp_path / output_directory) == {"dicom/mine.dcm"}
    assert discover_names([tmp_path / "dataset"], tmp_path / "another") == {"images/p.png"}


def test_results_are_not_written_among_the_inputs(tmp_path):
    create_files(tmp_path, ["images/a.jpg"])
    with pytest.raises(InputError, match="another --output"):
        discover_inputs([tmp_path], tmp_path)


def test_symlinks_are_followed_without_cycles(tmp_path):
    create_files(tmp_path, ["in/a.jpg", "elsewhere/b.jpg"])
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    (tmp_path / "in/more").symlink_to(tmp_path / "elsewhere")
    assert discover_names([tmp_path / "in"], tmp_path / "out") == {"a.jpg", "more/b.jpg"}


def test_path_list_is_relative_to_its_directory_and_keeps_missing_files(tmp_path):
    create_files(tmp_path, ["x/a b.jpg", "y/c.jpg"])
    (tmp_path / "list.txt").write_bytes(b'\xef\xbb\xbfx/a b.jpg\r\n\r\n"x/gone.jpg"\r\ny\r\n')
    paths = read_path_list(tmp_path / "list.txt")
    assert discover_names(paths, tmp_path / "out") == {"x/a b.jpg", "x/gone.jpg", "y/c.jpg"}


def test_directory_without_images_is_rejected(tmp_path):
    with pytest.raises(InputError, match="No photographs"):
        run_inline([tmp_path], tmp_path / "out")
    create_files(tmp_path, ["scan.FDA", "scan.e2e"])
    with pytest.raises(InputError, match=r"not read: 2\. Export them"):
        run_inline([tmp_path], tmp_path / "out")


def test_generated_directories_are_skipped(tmp_path):
    create_files(tmp_path, ["a.jpg", "changes/1/pair.jpg"])
    mark_generated_directory(tmp_path / "changes")
    assert discover_names([tmp_path], tmp_path / "out") == {"a.jpg"}


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("visit 1/眼.v2.JPG", "visit 1/眼.v2.JPG"),
        ("2024/1.jpg", "2024/1.jpg"),
        ("1.2.840.5", "1.2.840.5"),
        ("=SUM(A1).jpg", "_=SUM(A1).jpg"),
        ("<b>.jpg", "_b_.jpg"),
        ("0001", "_0001"),
        ("NA", "_NA"),
        ("x./nul.png", "x_/_nul.png"),
    ],
)
def test_image_name_is_minimally_sanitized(path, name):
    assert next(generate_image_names(Path(path))) == name


@given(st.text(st.characters(exclude_characters="/"), min_size=1), st.integers(1, 100))
def test_any_file_name_yields_a_valid_directory_name(text, repeat_count):
    names = generate_image_names(PurePosixPath(text * repeat_count + ".jpg"))
    first, second = next(names), next(names)
    assert first != second
    for name in (first, second):
        assert len(name.encode()) <= 255
        assert not re.search(r'^[=+\-@]|[<>:"\\|?*\x00-\x1f]|[. ]$', name)
