"""Training and validation splits, without leakage from held-out samples."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from funduscope.core.errors import InputError
from funduscope.datasets.duplicates import find_duplicates
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.datasets.samples import TEST, TRAIN, VALIDATION, Sample
from funduscope.io.path_index import PathIndex
from funduscope.io.tables import read_table

_logger = logging.getLogger(__name__)

_VALIDATION_FRACTION = 0.2
_MIN_GROUPS_TO_SPLIT = 10  # per data set; a group is a patient, or an image without one


@dataclass(frozen=True)
class TrainingData:
    """Disjoint training and validation samples."""

    train: list[Sample]
    validation: list[Sample]


def read_training_data(
    directories: Sequence[Path],
    validation_table: Path | None = None,
    healthy_paths: Sequence[Path] = (),
    seed: int = 0,
) -> TrainingData:
    """Read samples for training, excluding test splits and whatever would leak held-out samples.

    A sample is excluded, with a warning, if it shares its patient with a held-out sample or
    duplicates one. The test split is held out from validation, and both from training.

    The first three parameters are those of `read_samples`. If no sample is in the validation
    split, a fraction of each data set's patients is drawn for it, using `seed`.

    Raises `InputError` if no sample remains.
    """
    samples = read_samples(directories, validation_table, healthy_paths)
    train, validation, test = (
        filter_by_split(samples, split) for split in (TRAIN, VALIDATION, TEST)
    )
    train = _remove_held_out_patients(train, test + validation)
    validation = _remove_duplicates(_remove_held_out_patients(validation, test), test)
    train = _remove_duplicates(train, test + validation)
    if not train and not validation:
        raise InputError(
            f"{', '.join(map(str, directories))}: every photograph is in a test split, or "
            "duplicates or shares its patient with one that is. Add photographs with the split "
            "'train' in labels.csv."
        )
    return TrainingData(train, validation) if validation else _draw_validation_split(train, seed)


def read_samples(
    directories: Sequence[Path],
    validation_table: Path | None = None,
    healthy_paths: Sequence[Path] = (),
) -> list[Sample]:
    """Read the samples of all labelled `directories`, each image once.

    The `image` column of `validation_table` lists the validation split, by unique names or by
    paths relative to the table. `healthy_paths` are directories or images known to show no
    diabetic retinopathy.

    Raises `InputError` if either contradicts the labels or matches no sample.
    """
    samples = _read_directories(directories)
    for path in healthy_paths:
        samples = _mark_healthy(samples, path)
    return _mark_validation(samples, validation_table) if validation_table else samples


def filter_by_split(samples: Sequence[Sample], split: str) -> list[Sample]:
    """Return the `samples` that belong to `split`."""
    return [sample for sample in samples if sample.split == split]


def _read_directories(directories: Sequence[Path]) -> list[Sample]:
    unique_directories = list(dict.fromkeys(directory.resolve() for directory in directories))
    name_counts = Counter(directory.name for directory in unique_directories)
    sample_by_image: dict[Path, Sample] = {}
    for directory in unique_directories:
        qualified_name = f"{directory.parent.name}/{directory.name}"
        for sample in read_labelled_directory(directory):
            dataset = qualified_name if name_counts[directory.name] > 1 else sample.dataset
            sample_by_image.setdefault(sample.image, replace(sample, dataset=dataset))
    return list(sample_by_image.values())


def _mark_healthy(samples: list[Sample], path: Path) -> list[Sample]:
    # `path`, or its images directory, may be a symbolic link.
    roots = {path.resolve(), (path / "images").resolve(), path.parent.resolve() / path.name}
    selected = {
        sample.image: sample for sample in samples if any(map(sample.image.is_relative_to, roots))
    }
    if not selected:
        raise InputError(
            f"{path}: given as --healthy, but not among the data. Add its labelled directory."
        )
    if diseased := next((sample for sample in selected.values() if sample.has_dr), None):
        raise InputError(
            f"{diseased.image}: given as --healthy, but labelled with retinopathy. "
            "Correct the label or the healthy path."
        )
    return [
        replace(sample, has_dr=False) if sample.image in selected else sample for sample in samples
    ]


def _mark_validation(samples: list[Sample], table_path: Path) -> list[Sample]:
    sample_by_path = {sample.image.resolve(): sample for sample in samples}
    path_index = PathIndex(sample_by_path)
    table_directory = table_path.parent.resolve()
    validation_images = set()
    for row in read_table(table_path):
        name = row.cells.get("image", "")
        path = (table_directory / name.replace("\\", "/")).resolve()
        if path.is_file() and path not in sample_by_path:
            continue  # the table may also cover data sets that are not in use
        matches = (
            [path] if path in sample_by_path else path_index.find_matches(name, table_directory)
        )
        if len(matches) != 1:
            raise row.make_error("image", "the path of one photograph, relative to this table")
        sample = sample_by_path[matches[0]]
        if sample.split == TEST:
            raise row.make_error("image", "a photograph that is not in a test split")
        validation_images.add(sample.image)
    return [
        replace(sample, split=VALIDATION) if sample.image in validation_images else sample
        for sample in samples
    ]


def _remove_duplicates(samples: list[Sample], held_out: list[Sample]) -> list[Sample]:
    duplicates = find_duplicates(samples, held_out)
    for duplicate in duplicates:
        _logger.warning(f"Excluded: {duplicate}.")
    duplicate_images = {duplicate.sample.image for duplicate in duplicates}
    return [sample for sample in samples if sample.image not in duplicate_images]


def _remove_held_out_patients(samples: list[Sample], held_out: list[Sample]) -> list[Sample]:
    split_by_group = {sample.group: sample.split for sample in held_out}
    excluded, retained = _partition_by_group(samples, split_by_group)
    if excluded:
        example = excluded[0]
        _logger.warning(
            f"Excluded from the {example.split} split, because their patient is also held out: "
            f"{len(excluded)} of {len(samples)} photographs, such as {example.image} (patient "
            f"{example.group} is in the {split_by_group[example.group]} split). Assign each "
            "patient to one split."
        )
    return retained


def _draw_validation_split(samples: list[Sample], seed: int) -> TrainingData:
    """Draw a fraction of each data set's patients, except those with boxes, which are scarce."""
    groups_with_boxes = {sample.group for sample in samples if sample.boxes}
    groups_by_dataset: dict[str, set[str]] = defaultdict(set)
    for sample in samples:
        if sample.group not in groups_with_boxes:
            groups_by_dataset[sample.dataset].add(sample.group)
    validation_groups: set[str] = set()
    for groups in groups_by_dataset.values():
        if len(groups) >= _MIN_GROUPS_TO_SPLIT:
            group_count = round(_VALIDATION_FRACTION * len(groups))
            validation_groups.update(random.Random(seed).sample(sorted(groups), group_count))
    # A group with a duplicate in the training split returns to it, so that no label is lost.
    duplicates = find_duplicates(*_partition_by_group(samples, validation_groups))
    validation_groups -= {duplicate.sample.group for duplicate in duplicates}
    validation, train = _partition_by_group(samples, validation_groups)
    if validation:
        _logger.info(f"Set aside {len(validation)} of {len(samples)} photographs for validation.")
    return TrainingData(train, [replace(sample, split=VALIDATION) for sample in validation])


def _partition_by_group(
    samples: list[Sample], groups: Collection[str]
) -> tuple[list[Sample], list[Sample]]:
    """The samples in `groups`, and the others."""
    return (
        [sample for sample in samples if sample.group in groups],
        [sample for sample in samples if sample.group not in groups],
    )
