import os

import numpy as np
import pytest
from batch_helpers import read_csv_rows
from PIL import Image
from review_helpers import (
    HEMORRHAGE,
    MICROANEURYSM,
    is_always_visible,
    make_signature,
    make_verdict_edit,
    record_edits,
    store_result,
    write_fundus_image,
)

import funduscope
from funduscope.core.errors import InputError
from funduscope.core.findings import Point
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.region import paint_regions
from funduscope.corrections import edits
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.exporters.formats.dataset import export_dataset
from funduscope.io.photograph import read_photograph

ARTIST, ORIENTATION = 0x013B, 0x0112


@pytest.fixture(scope="module")
def source(retina, tmp_path_factory):
    exif = Image.Exif()
    exif.update({ARTIST: "Confidential", ORIENTATION: 3})
    return write_fundus_image(
        tmp_path_factory.mktemp("eye") / "Confidential.jpg", retina, exif=exif
    )


@pytest.fixture
def result_directory(source, tmp_path):
    return store_result(tmp_path / "images" / source.name, source, MICROANEURYSM, HEMORRHAGE)


def export_samples(results_directory):
    export_dataset(results_directory, results_directory / "dataset")
    return read_labelled_directory(results_directory / "dataset")


def test_only_confirmed_annotations_become_labels(result_directory, tmp_path):
    findings, box = (
        funduscope.load(result_directory).findings,
        LabelledBox("hemorrhage", 600, 700, 46),
    )
    record_edits(
        result_directory,
        edits.accept_lesion(MICROANEURYSM),
        edits.confirm_layers(findings, is_always_visible, (), ["hemorrhages", "soft_exudates"]),
        edits.place_fovea(findings, ["hemorrhages", "soft_exudates"], Point(490, 510)),
        edits.toggle_box(findings, (), box),
        make_signature({}),
    )
    (sample,) = export_samples(tmp_path)
    shape = (1000, 1000)
    assert set(sample.masks) == {"hemorrhages", "soft_exudates"}
    assert np.array_equal(
        sample.read_mask("hemorrhages", shape), paint_regions([HEMORRHAGE.region], shape)
    )
    assert not sample.read_mask("soft_exudates", shape).any()
    assert (sample.has_dr, sample.grade, sample.dme_risk) == (True, None, None)
    assert (sample.fovea, sample.disc, sample.eye) == ((490, 510), None, None)
    assert sample.boxes == (box,)


def test_images_are_upright_and_pseudonymized_with_separate_key(result_directory, source, tmp_path):
    record_edits(result_directory, make_verdict_edit(4), edits.set_note("Confidential"))
    (tmp_path / "summary.csv").write_text(f"image,patient\n{source.name},Confidential-7\n")
    (sample,) = export_samples(tmp_path)
    assert (sample.grade, sample.patient) == (4, "patient_1")
    assert np.array_equal(read_photograph(sample.image).rgb, read_photograph(source).rgb)
    for path in (tmp_path / "dataset").rglob("*.*"):
        assert b"Confidential" not in path.name.encode() + path.read_bytes()
    (key,) = read_csv_rows(tmp_path, "dataset-key.csv")
    assert (key["name"], key["image"]) == (sample.image.name, source.name)


@pytest.mark.parametrize(
    "review_edits",
    [[], [make_signature({})], [make_verdict_edit(2), make_verdict_edit(ungradable=True)]],
)
def test_image_without_labels_is_not_exported(result_directory, tmp_path, review_edits):
    record_edits(result_directory, *review_edits)
    with pytest.raises(InputError, match="no photograph has labels"):
        export_samples(tmp_path)
    assert not (tmp_path / "dataset").exists()


def test_missing_source_is_logged_and_excluded(result_directory, retina, tmp_path, caplog):
    lost = write_fundus_image(tmp_path / "lost.jpg", retina)
    for directory in (result_directory, store_result(tmp_path / "images" / lost.name, lost)):
        record_edits(directory, make_verdict_edit(0))
    lost.unlink()
    assert len(export_samples(tmp_path)) == 1
    assert "lost.jpg is excluded" in caplog.text


def test_reexport_drops_withdrawn_labels_and_rejects_modified_directory(result_directory, tmp_path):
    findings = funduscope.load(result_directory).findings
    record_edits(
        result_directory,
        make_verdict_edit(2),
        edits.confirm_layers(findings, is_always_visible, (), ["hemorrhages"]),
    )
    assert export_samples(tmp_path)[0].masks
    record_edits(result_directory, edits.reopen_layer(["hemorrhages"], "hemorrhages"))
    assert not export_samples(tmp_path)[0].masks
    labels = tmp_path / "dataset" / "labels.csv"
    os.utime(labels, (labels.stat().st_mtime + 60,) * 2)
    for destination in (labels.parent, tmp_path / "images"):
        with pytest.raises(InputError, match="empty or new directory"):
            export_dataset(tmp_path, destination)
    assert labels.exists()


def test_reexport_preserves_file_moved_in_with_old_mtime(result_directory, tmp_path):
    record_edits(result_directory, make_verdict_edit(2))
    export_samples(tmp_path)
    notes = tmp_path / "dataset" / "protocol.txt"
    notes.write_text("the only copy")
    os.utime(notes, (0, 0))
    with pytest.raises(InputError, match="empty or new directory"):
        export_samples(tmp_path)
    assert notes.exists()
