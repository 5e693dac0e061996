import pytest
from dataset_helpers import make_synthetic_fundus, write_dataset

from funduscope.core.errors import InputError
from funduscope.datasets.duplicates import find_duplicates
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.datasets.splits import read_samples, read_training_data


def get_stems(samples):
    return [sample.image.stem for sample in samples]


def write_patient_dataset(directory, patient_count):
    names = [f"{patient}{eye}.jpg" for patient in range(patient_count) for eye in "lr"]
    return write_dataset(
        directory, names, "image,patient\n" + "".join(f"{n},{n[:-5]}\n" for n in names)
    )


def test_rescaled_copy_of_held_out_image_is_excluded(tmp_path, caplog):
    write_dataset(tmp_path, ["a.png", "t.png", "v.png"], "image,split\nt,test\nv,validation\n")
    make_synthetic_fundus(1).resize((700, 700)).save(tmp_path / "images/x.jpg", quality=50)
    make_synthetic_fundus(2).resize((160, 160)).save(tmp_path / "images/y.jpg")
    data = read_training_data([tmp_path])
    assert (get_stems(data.train), get_stems(data.validation)) == (["a"], ["v"])
    assert "x.jpg (train) repeats" in caplog.text


def test_blank_and_unreadable_files_have_no_duplicates(tmp_path):
    write_dataset(tmp_path, ["a.png"])
    (tmp_path / "images/broken.jpg").write_text("not an image")
    make_synthetic_fundus(0).point(lambda _: 0).save(tmp_path / "images/blank.png")
    samples = read_labelled_directory(tmp_path)
    assert get_stems(pair.sample for pair in find_duplicates(samples, samples)) == ["a"]


def test_idrid_parts_overlap_only_in_training_splits(data):
    samples = read_labelled_directory(data / "IDRiD")
    duplicates = find_duplicates(samples[:81], samples[81:])
    assert 35 <= len(duplicates) <= 50
    assert {(pair.sample.split, pair.held_out.split) for pair in duplicates} == {("train", "train")}


def test_validation_split_is_drawn_by_patient_and_seed(tmp_path):
    directories = [write_patient_dataset(tmp_path, 15)]
    data = read_training_data(directories)
    assert (len(data.train), len(data.validation)) == (24, 6)
    assert not {s.patient for s in data.train} & {s.patient for s in data.validation}
    assert read_training_data(directories) == data != read_training_data(directories, seed=1)


def test_small_data_sets_and_patients_with_boxes_stay_in_training(tmp_path):
    assert not read_training_data([write_patient_dataset(tmp_path / "few", 9)]).validation
    boxes = "".join(f"{patient}l,disc,5,5,5\n" for patient in range(12))
    (write_patient_dataset(tmp_path / "boxed", 12) / "boxes.csv").write_text(
        "image,class,x,y,size\n" + boxes
    )
    assert not read_training_data([tmp_path / "boxed"]).validation


def test_drawn_validation_split_has_no_duplicate_in_training(tmp_path):
    write_dataset(tmp_path, [f"a{n}.jpg" for n in range(6)])
    write_dataset(tmp_path, [f"b{n}.jpg" for n in range(6)])
    data = read_training_data([tmp_path])
    assert len(data.train + data.validation) == 12
    assert not {s[1] for s in get_stems(data.train)} & {s[1] for s in get_stems(data.validation)}


def test_validation_table_accepts_paths_names_and_unused_data_sets(tmp_path):
    used = write_dataset(tmp_path / "used", ["a.jpg", "b.jpg", "c.jpg"])
    write_dataset(tmp_path / "other", ["a.jpg"])
    (table := tmp_path / "v.csv").write_text("image\nused/images/b.jpg\nC\nother/images/a.jpg\n")
    assert get_stems(read_training_data([used], table).validation) == ["b", "c"]


@pytest.mark.parametrize(("name", "message"), [("z", "path of one"), ("t", "not in a test split")])
def test_validation_table_rejects_unknown_and_test_images(tmp_path, name, message):
    write_dataset(tmp_path, ["a.jpg", "t.jpg"], "image,split\nt,test\n")
    (tmp_path / "v.csv").write_text(f"image\n{name}\n")
    with pytest.raises(InputError, match=message):
        read_training_data([tmp_path], tmp_path / "v.csv")


def test_healthy_paths_set_has_dr_and_reject_contradictions(tmp_path):
    directory = write_dataset(tmp_path / "set", ["a.jpg", "b.jpg"], "image,grade\nb,2\n")
    samples = read_samples([directory], healthy_paths=[directory / "images/a.jpg"])
    assert [sample.has_dr for sample in samples] == [False, True]
    for path, message in ((directory, "labelled with retinopathy"), (tmp_path / "x", "not among")):
        with pytest.raises(InputError, match=message):
            read_samples([directory], healthy_paths=[path])


def test_equal_directory_names_are_qualified_and_repeats_read_once(tmp_path):
    north, south = (write_dataset(tmp_path / n / "data", ["a.jpg"]) for n in ("north", "south"))
    assert [s.dataset for s in read_samples([north, south, north])] == ["north/data", "south/data"]


def test_patient_of_a_held_out_split_is_excluded_with_a_warning(tmp_path, caplog):
    lines = ["a,train,7", "b,test,7", "c,validation,7", "d,train,8", "e,validation,8"]
    lines += ["f,train,9", "g,train,", "h,test,"]
    names = [f"{line[0]}.jpg" for line in lines]
    write_dataset(tmp_path, names, "\n".join(["image,split,patient", *lines]))
    data = read_training_data([tmp_path])
    assert (get_stems(data.train), get_stems(data.validation)) == (["f", "g"], ["e"])
    assert "train split, because their patient is also held out: 2 of 4" in caplog.text
    assert "validation split, because their patient is also held out: 1 of 2" in caplog.text


def test_equal_patient_ids_of_two_data_sets_are_different_patients(tmp_path):
    north = write_dataset(tmp_path / "north", ["a.jpg"], "image,split,patient\na,test,7\n")
    south = write_dataset(tmp_path / "south", ["b.jpg", "c.jpg"], "image,patient\nb,7\nc,7\n")
    assert get_stems(read_training_data([north, south]).train) == ["c"]  # b duplicates a


def test_test_only_data_is_rejected(tmp_path):
    with pytest.raises(InputError, match="every photograph is in a test split"):
        read_training_data([write_dataset(tmp_path, ["a.jpg"], "image,split\na,test\n")])
