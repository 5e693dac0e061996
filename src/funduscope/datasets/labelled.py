"""Reader for labelled directories: images/, masks/<layer>/, labels.csv and boxes.csv."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from funduscope.core.errors import InputError
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.layers import LAYERS
from funduscope.datasets.idrid import read_idrid
from funduscope.datasets.samples import (
    MAX_DME_RISK,
    MAX_GRADE,
    MAX_QUALITY_SCORE,
    TEST,
    TRAIN,
    VALIDATION,
    Sample,
)
from funduscope.io.formats import IMAGE_SUFFIXES, WORKBOOK_SUFFIXES
from funduscope.io.path_index import PathIndex
from funduscope.io.tables import EYE_SPELLINGS, TableRow, normalize_column_name, read_table

_logger = logging.getLogger(__name__)

SPLIT_SPELLINGS = {
    TRAIN: ("train", "training"),
    VALIDATION: ("validation", "val", "valid"),
    TEST: ("test", "testing"),
}
BOOLEAN_SPELLINGS = {
    True: ("1", "1.0", "1,0", "true", "yes", "y"),
    False: ("0", "0.0", "0,0", "false", "no", "n"),
}
_BOOLEAN_LABELS = ("laser_scars", "other_disease", "good_quality")
_QUALITY_SCORES = ("clarity", "artifact", "field_definition")
_BOX_CLASS_SPELLINGS = {
    "disc": ("disc", "optic_disc"),
    "macula": ("macula",),
    "exudate": ("exudate", "exudates", "hard_exudates"),
    "hemorrhage": ("hemorrhage", "hemorrhages", "haemorrhage", "haemorrhages"),
    "background": ("background",),
}


def read_labelled_directory(directory: Path) -> list[Sample]:
    """Read the samples of a labelled `directory`, or of IDRiD as distributed, sorted by path.

    Raises `InputError` if there are no images, or if a label is invalid, contradicts another one
    or does not match exactly one image.
    """
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory. Give a labelled directory.")
    if samples := read_idrid(directory):
        return samples
    reader = _LabelledDirectoryReader(directory.resolve())
    masks, labels, boxes = reader.find_masks(), reader.read_labels(), reader.read_boxes()
    return [
        Sample(path, reader.name, masks=masks[path], boxes=tuple(boxes[path]), **labels[path])
        for path in reader.image_paths
    ]


class _LabelledDirectoryReader:
    def __init__(self, directory: Path) -> None:
        self.name = directory.name
        self._entries = {path.name.casefold(): path for path in directory.iterdir()}
        self._image_directory = self._entries.get("images", directory / "images").resolve()
        self.image_paths = _list_images(self._image_directory)
        if not self.image_paths:
            raise InputError(
                f"{directory}: no photographs in {self._image_directory.name}/. Give a directory "
                "with images/ and masks/ or labels.csv, or IDRiD's directory."
            )
        self._path_index = PathIndex(self.image_paths)

    def find_masks(self) -> dict[Path, dict[str, Path | None]]:
        """Image path -> layer -> mask path."""
        masks: dict[Path, dict[str, Path | None]] = defaultdict(dict)
        for layer, layer_directory in self._list_layer_directories():
            for mask_path in _list_images(layer_directory):
                name = mask_path.relative_to(layer_directory).with_suffix("").as_posix()
                image_path = self._resolve_image(name, str(mask_path))
                first_path = masks[image_path].setdefault(layer, mask_path)
                if first_path != mask_path:
                    raise InputError(f"{mask_path}: {first_path} is the same mask. Remove one.")
        return masks

    def read_labels(self) -> dict[Path, dict[str, Any]]:
        """Image path -> keyword arguments of `Sample`. Rows for the same image are merged."""
        labels: dict[Path, dict[str, Any]] = defaultdict(dict)
        for image_path, row in self._read_rows("labels"):
            for name, value in _parse_labels(row).items():
                if value is not None and labels[image_path].setdefault(name, value) != value:
                    raise InputError(
                        f"{row.location}: {name} of {image_path.name} is {value} here "
                        f"and {labels[image_path][name]} in an earlier row. Keep one."
                    )
        return labels

    def read_boxes(self) -> dict[Path, dict[LabelledBox, None]]:
        """Image path -> ordered set of its boxes."""
        boxes: dict[Path, dict[LabelledBox, None]] = defaultdict(dict)
        for image_path, row in self._read_rows("boxes"):
            boxes[image_path][_parse_box(row)] = None
        return boxes

    def _list_layer_directories(self) -> Iterator[tuple[str, Path]]:
        directories = self._entries["masks"].glob("[!.]*") if "masks" in self._entries else ()
        for directory in sorted(directories):
            layer = normalize_column_name(directory.name).replace("haem", "hem")
            if layer in LAYERS:
                yield layer, directory
            else:
                _logger.warning(f"{directory} is skipped. The layers are: {', '.join(LAYERS)}.")

    def _read_rows(self, stem: str) -> Iterator[tuple[Path, TableRow]]:
        """The rows of all tables named `stem`, in any supported format."""
        names = (stem + suffix for suffix in (".csv", ".tsv", *sorted(WORKBOOK_SUFFIXES)))
        paths = [self._entries[name] for name in names if name in self._entries]
        for row in chain.from_iterable(map(read_table, paths)):
            if "image" not in row.cells:
                raise row.make_error("image", "the photograph's name")
            yield self._resolve_image(row.cells["image"], row.location), row

    def _resolve_image(self, name: str, location: str) -> Path:
        matches = self._path_index.find_matches(name, self._image_directory)
        if not matches:
            raise InputError(
                f"{location}: there is no photograph {name!r} in {self._image_directory}. "
                "Correct the name, or remove this label."
            )
        if len(matches) > 1:
            alternatives = " or ".join(
                path.relative_to(self._image_directory).as_posix() for path in matches[:2]
            )
            raise InputError(f"{location}: {name!r} may be {alternatives}. Give the full name.")
        return matches[0]


def _list_images(directory: Path) -> list[Path]:
    suffixes = IMAGE_SUFFIXES | {".gif"}  # some public data sets store masks as GIF
    return sorted(path for path in directory.rglob("[!.]*") if path.suffix.lower() in suffixes)


def _parse_labels(row: TableRow) -> dict[str, Any]:
    has_dr = row.parse_choice("has_dr", BOOLEAN_SPELLINGS)
    grade = row.parse_integer("grade", MAX_GRADE)
    if grade is not None and has_dr not in (None, grade > 0):
        raise row.make_error("has_dr", f"{int(grade > 0)}, as the grade is {grade}")
    return {
        "split": row.parse_choice("split", SPLIT_SPELLINGS),
        "patient": row.cells.get("patient"),
        "eye": row.parse_choice("eye", EYE_SPELLINGS),
        "has_dr": has_dr if grade is None else grade > 0,
        "grade": grade,
        "dme_risk": row.parse_integer("dme_risk", MAX_DME_RISK),
        "disc": row.parse_point("disc_x", "disc_y"),
        "fovea": row.parse_point("fovea_x", "fovea_y"),
        "visit": row.cells.get("visit"),
        **{name: row.parse_choice(name, BOOLEAN_SPELLINGS) for name in _BOOLEAN_LABELS},
        **{name: row.parse_integer(name, MAX_QUALITY_SCORE) for name in _QUALITY_SCORES},
    }


def _parse_box(row: TableRow) -> LabelledBox:
    label = row.parse_choice("class", _BOX_CLASS_SPELLINGS)
    centre, size = row.parse_point("x", "y"), row.parse_number("size")
    if label is None:
        raise row.make_error("class", f"one of: {', '.join(_BOX_CLASS_SPELLINGS)}")
    if centre is None:
        raise row.make_error("x", "the box's centre in the columns x and y")
    if size is None or size <= 0:
        raise row.make_error("size", "the box's side in pixels, above 0")
    return LabelledBox(label, *centre, size)
