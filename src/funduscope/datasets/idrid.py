"""Reader for the IDRiD data set in its distributed directory layout."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from funduscope.core import layers
from funduscope.datasets.samples import MAX_DME_RISK, MAX_GRADE, TEST, TRAIN, Sample
from funduscope.io.tables import TableRow, read_table

ORIGINAL_WIDTH = 4288  # pixels; papers report landmark errors at this original resolution
SEGMENTATION_DATASET, GRADING_DATASET = "IDRiD A", "IDRiD B"

_PART_PATTERN = re.compile(r"(A).*Segmentation|(B).*Disease.*Grading|(C).*Localization")
_SPLIT_NAMES = {TRAIN: "Training", TEST: "Testing"}
_MASK_SUFFIXES = {
    layers.MICROANEURYSMS: "MA",
    layers.HEMORRHAGES: "HE",
    layers.HARD_EXUDATES: "EX",
    layers.SOFT_EXUDATES: "SE",
    layers.DISC: "OD",
}


def read_idrid(directory: Path) -> list[Sample]:
    """Read the samples of IDRiD's root `directory`, or of one of its parts A, B and C.

    Returns an empty list if `directory` is neither.
    """
    directory = directory.resolve()
    root = directory
    while _PART_PATTERN.fullmatch(root.name):  # unzipping may nest a part in its own name
        root = root.parent
    all_parts = _find_parts(root.iterdir())
    requested_parts = all_parts if root == directory else _find_parts([directory])
    samples: list[Sample] = []
    if "A" in requested_parts:
        samples += _read_segmentation_samples(requested_parts["A"])
    if "B" in requested_parts or "C" in requested_parts:  # C has the landmarks of B's images
        samples += _read_grading_samples(all_parts.get("B"), all_parts.get("C"))
    return samples


def _find_parts(paths: Iterable[Path]) -> dict[str, Path]:
    """Part letter -> directory."""
    return {
        "".join(match.groups("")): path
        for path in sorted(paths)
        if path.is_dir() and (match := _PART_PATTERN.fullmatch(path.name))
    }


def _list_images(part_directory: Path | None, split: str) -> list[Path]:
    pattern = f"*Original Images/*{_SPLIT_NAMES[split]} Set/IDRiD_*.jpg"
    return sorted(part_directory.rglob(pattern)) if part_directory else []


def _read_segmentation_samples(part_directory: Path) -> Iterator[Sample]:
    mask_by_stem = {path.stem: path for path in part_directory.rglob("IDRiD_*.tif")}
    for split in _SPLIT_NAMES:
        for image in _list_images(part_directory, split):
            masks = {
                layer: mask_by_stem.get(f"{image.stem}_{suffix}")
                for layer, suffix in _MASK_SUFFIXES.items()
            }
            # IDRiD has no mask for an absent lesion, but at least one mask for every image.
            if not any(masks.values()):
                masks = {}
            elif masks[layers.DISC] is None:
                del masks[layers.DISC]
            yield Sample(image, SEGMENTATION_DATASET, split, masks, has_dr=True)


def _read_grading_samples(
    grading_directory: Path | None, localization_directory: Path | None
) -> Iterator[Sample]:
    for split, split_name in _SPLIT_NAMES.items():
        grade_rows = _read_rows(grading_directory, f"*{split_name} Labels.csv")
        disc_rows, fovea_rows = (
            _read_rows(localization_directory, f"*{landmark}_Center_{split_name} Set_Markups.csv")
            for landmark in ("OD", "Fovea")
        )
        images = _list_images(grading_directory, split)
        for image in images or _list_images(localization_directory, split):
            row = grade_rows.get(image.stem)
            grade = row.parse_integer("retinopathy_grade", MAX_GRADE) if row else None
            yield Sample(
                image,
                GRADING_DATASET,
                split,
                has_dr=None if grade is None else grade > 0,
                grade=grade,
                dme_risk=row.parse_integer("risk_of_macular_edema", MAX_DME_RISK) if row else None,
                disc=_parse_landmark(disc_rows.get(image.stem)),
                fovea=_parse_landmark(fovea_rows.get(image.stem)),
            )


def _read_rows(part_directory: Path | None, pattern: str) -> dict[str, TableRow]:
    """Image name -> row, over all tables in `part_directory` that match `pattern`."""
    key_columns = ("image_name", "image_no")
    return {
        row.cells[column]: row
        for path in (part_directory.rglob(pattern) if part_directory else ())
        if not path.name.startswith(".")
        for row in read_table(path, key_columns)
        for column in key_columns
        if column in row.cells
    }


def _parse_landmark(row: TableRow | None) -> tuple[float, float] | None:
    return row.parse_point("x_coordinate", "y_coordinate") if row else None
