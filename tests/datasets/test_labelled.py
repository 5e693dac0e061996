from collections import Counter

import cv2
import numpy as np
import openpyxl
import pytest
from dataset_helpers import make_synthetic_fundus, write_dataset, write_mask

from funduscope.core.errors import InputError
from funduscope.core.labelled_box import LabelledBox
from funduscope.datasets.labelled import read_labelled_directory

DOT_MASK = np.pad(np.ones((2, 2), np.uint8), 119)


def test_unlabelled_images_default_to_training_split(tmp_path):
    write_dataset(tmp_path, ["b.JPG", "a.png", "._a.png"])
    (tmp_path / "images" / "Thumbs.db").touch()
    samples = read_labelled_directory(tmp_path)
    assert [sample.image.name for sample in samples] == ["a.png", "b.JPG"]
    assert {(s.split, s.has_dr, s.referable, len(s.masks)) for s in samples} == {
        ("train", None, None, 0)
    }


def test_image_names_match_case_insensitively_with_optional_extension(tmp_path):
    labels = (
        "Image;Split;Patient;Eye;Has DR;Grade;DME risk;disc_x;disc_y\n"
        "EYE.1;Testing;007;OS;;3;2;10,5;20\n"
        "images\\Left\\b.jpg;val;;;no\n"
        "eye.1.png;test\n"
    )
    first, second = read_labelled_directory(
        write_dataset(tmp_path, ["eye.1.png", "left/b.jpg"], labels)
    )
    assert (first.split, first.patient, first.eye, first.disc) == (
        "test",
        "007",
        "left",
        (10.5, 20),
    )
    assert (first.has_dr, first.grade, first.dme_risk, first.fovea) == (True, 3, 2, None)
    assert (second.split, second.has_dr, second.referable) == ("validation", False, False)


def test_labels_are_read_from_a_workbook(tmp_path):
    write_dataset(tmp_path, ["a.jpg", "b.jpg"], "image,grade\nb,1\n")
    workbook = openpyxl.Workbook()
    for row in (["Image", "Grade", "Patient", "Laser scars"], ["a.jpg", 3, 17, True]):
        workbook.active.append(row)
    workbook.save(tmp_path / "Labels.xlsx")
    first, second = read_labelled_directory(tmp_path)
    assert (first.grade, first.patient, first.laser_scars, second.grade) == (3, "17", True, 1)


def test_visit_quality_and_other_findings_are_optional_labels(tmp_path):
    labels = {"visit": "2", "laser_scars": False, "other_disease": True, "good_quality": False}
    labels |= {"clarity": 8, "artifact": 0, "field_definition": 10}
    table = f"image,{','.join(labels)}\na,2,0,yes,0,8,0,10\n"
    first, second = read_labelled_directory(write_dataset(tmp_path, ["a.jpg", "b.jpg"], table))
    assert {name: getattr(first, name) for name in labels} == labels
    assert {getattr(second, name) for name in labels} == {None}


@pytest.mark.parametrize("level", [255, 100])
@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_lossy_mask_keeps_its_area(tmp_path, name, level):
    mask = cv2.circle(np.zeros((240, 240), np.uint8), (101, 93), 9, level, -1)
    write_mask(write_dataset(tmp_path, ["a.png"]), "disc", name, mask)
    decoded_mask = read_labelled_directory(tmp_path)[0].read_mask("disc", mask.shape)
    assert np.count_nonzero(decoded_mask != (mask > 0)) <= 2


def test_missing_mask_means_unlabelled(tmp_path):
    write_dataset(tmp_path, ["a.jpg", "b.jpg"])
    write_mask(tmp_path, "Hard Exudates", "A.png", DOT_MASK)
    first, second = read_labelled_directory(tmp_path)
    assert first.read_mask("hard_exudates", (240, 240)).sum() == 4
    assert not second.has_mask("hard_exudates")


def test_equal_stems_are_disambiguated_by_directory_or_extension(tmp_path):
    names = ["a.jpg", "a.png", "b.jpg", "sub/b.jpg"]
    write_dataset(tmp_path, names, "image,grade\na.jpg,1\na.png,2\nb,3\nsub/b,4\n")
    write_mask(tmp_path, "disc", "a.png.png", DOT_MASK)
    samples = read_labelled_directory(tmp_path)
    assert [sample.grade for sample in samples] == [1, 2, 3, 4]
    assert [sample.has_mask("disc") for sample in samples] == [False, True, False, False]


def test_boxes_are_deduplicated_in_order(tmp_path):
    write_dataset(tmp_path, ["a.jpg"])
    (tmp_path / "boxes.csv").write_text(
        "image,class,x,y,size\na,Haemorrhage,5,6,7\na,disc,1,2,3\na,disc,1,2,3\n"
    )
    assert read_labelled_directory(tmp_path)[0].boxes == (
        LabelledBox("hemorrhage", 5, 6, 7),
        LabelledBox("disc", 1, 2, 3),
    )


@pytest.mark.parametrize(
    ("table", "text", "message"),
    [
        ("labels.csv", "image,grade\nc,1", "line 2: there is no photograph 'c'"),
        ("labels.csv", "image,grade\nb,1", "may be b.jpg or b.png"),
        ("labels.csv", "image,grade\na,1\nA.JPG,2", "line 3: grade of a.jpg is 2 here and 1"),
        ("labels.csv", "image,grade\na,5", "from 0 to 4"),
        ("labels.csv", "image,grade\na,1.5", "from 0 to 4"),
        ("labels.csv", "image,grade,has_dr\na,2,0", "as the grade is 2"),
        ("labels.csv", "image,split\na,holdout", "one of: train, validation, test"),
        ("labels.csv", "image,disc_x\na,3", "both coordinates"),
        ("labels.csv", "image,disc_x,disc_y\na,-1,-1", "top left"),
        ("labels.csv", "image,grade\n,2", "the photograph's name"),
        ("boxes.csv", "image,class,x,y,size\na,drusen,1,1,1", "one of: disc, macula"),
        ("boxes.csv", "image,class,x,y,size\na,disc,1,1,0", "side in pixels"),
    ],
)
def test_invalid_label_error_names_line_and_remedy(tmp_path, table, text, message):
    write_dataset(tmp_path, ["a.jpg", "b.jpg", "b.png"])
    (tmp_path / table).write_text(text)
    with pytest.raises(InputError, match=message):
        read_labelled_directory(tmp_path)


def test_unknown_layer_warns_and_unmatched_mask_raises(tmp_path, caplog):
    write_dataset(tmp_path, ["a.jpg"])
    write_mask(tmp_path, "cup", "a.png", DOT_MASK)
    read_labelled_directory(tmp_path)
    assert "cup is skipped" in caplog.text
    write_mask(tmp_path, "disc", "a_mask.png", DOT_MASK)
    with pytest.raises(InputError, match="no photograph 'a_mask'"):
        read_labelled_directory(tmp_path)


def test_mask_with_wrong_size_is_rejected(tmp_path):
    write_mask(write_dataset(tmp_path, ["a.jpg"]), "disc", "a.png", DOT_MASK[1:])
    with pytest.raises(InputError, match="240 × 239"):
        read_labelled_directory(tmp_path)[0].read_mask("disc", (240, 240))


def test_directory_without_images_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no photographs in images/"):
        read_labelled_directory(tmp_path)


def test_nested_idrid_layout_is_read(tmp_path):
    grading = tmp_path / "B.%20Disease%20Grading" / "B. Disease Grading"
    discs = "C. Localization/2. Groundtruths/1. Optic Disc Center Location"
    tables = {
        grading / "2. Groundtruths/b. IDRiD_Disease Grading_Testing Labels.csv": (
            "Image name,Retinopathy grade,Risk of macular edema ,,\nIDRiD_001,4,1,,\n,,,,"
        ),
        tmp_path / discs / "b. IDRiD_OD_Center_Testing Set_Markups.csv": (
            "Image No,X- Coordinate,Y - Coordinate\nIDRiD_001,3,4"
        ),
    }
    for path, text in tables.items():
        path.parent.mkdir(parents=True)
        path.write_text(text)
    (images := grading / "1. Original Images/b. Testing Set").mkdir(parents=True)
    make_synthetic_fundus(0).save(images / "IDRiD_001.jpg")
    for directory in (tmp_path, grading):
        (sample,) = read_labelled_directory(directory)
        assert (sample.split, sample.grade, sample.dme_risk, sample.disc) == ("test", 4, 1, (3, 4))


def test_idrid_has_published_splits_and_masks(data):
    samples = read_labelled_directory(data / "IDRiD")
    sizes = Counter((sample.dataset[-1], sample.split) for sample in samples)
    assert list(sizes.values()) == [54, 27, 391, 100]
    assert all(sample.disc and sample.fovea for sample in samples[81:])
    assert samples[0].masks["soft_exudates"] is None  # labelled, and absent
    with_opaque_background = samples[80].read_mask("hard_exudates", (2848, 4288))
    assert 0 < with_opaque_background.mean() < 0.1
