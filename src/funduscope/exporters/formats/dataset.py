"""Reviewed photographs as a labelled directory, with only the labels that a reviewer confirmed."""

import csv
import hashlib
import json
import logging
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from funduscope.clinical.grid import infer_laterality
from funduscope.core import layers
from funduscope.core.analysis import Analysis, CellValue
from funduscope.core.errors import InputError
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.review import DISC_CENTRE, FOVEA, Review
from funduscope.core.threads import map_in_threads
from funduscope.core.verdict import Verdict
from funduscope.corrections.apply import load_reviewed
from funduscope.exporters.stored_results import OutputSummary, StoredResults
from funduscope.io.csv_writer import require_own_table, write_csv
from funduscope.io.formats import DATASET_FILE
from funduscope.storage.result_directory import IMAGES_DIRECTORY
from funduscope.storage.results import read_source_image
from funduscope.storage.reviews import REVIEW_FILE, read_boxes

_logger = logging.getLogger(__name__)

DEFAULT_DESTINATION = "dataset"
DATASET_FORMAT = 1
_TOP_LEVEL_NAMES = {DATASET_FILE, "images", "masks", "labels.csv", "boxes.csv"}
_LABEL_COLUMNS = (
    *("image", "patient", "eye", "has_dr", "grade", "dme_risk"),
    *("disc_x", "disc_y", "fovea_x", "fovea_y"),
)
_BOX_COLUMNS = ("image", "class", "x", "y", "size")
_KEY_COLUMNS = ("name", "image", "path", "patient", "reviewed_by", "reviewed_at")


@dataclass(frozen=True)
class _ExportedImage:
    pseudonym: str  # the file name in the data set
    image_name: str  # in the cohort
    labels: dict[str, CellValue]
    boxes: list[LabelledBox]
    provenance: dict[str, str]  # columns of the key


def write_export(results: StoredResults, destination: Path) -> OutputSummary:
    """Write the labelled directory `destination`; see `export_dataset`."""
    image_count = export_dataset(results.results_directory, destination)
    note = f"The key to their names is {_get_key_path(destination)}; keep it private."
    return OutputSummary(destination, image_count, note=note)


def export_dataset(results_directory: Path, destination: Path) -> int:
    """Write the labelled directory and, beside it, the key to its pseudonyms.

    An earlier export at `destination` is replaced. Returns the number of images.

    Raises `InputError` if no image has labels, or if `destination` is not writable or contains
    files that were added or modified after an export.
    """
    destination = destination.resolve()
    _check_replaceable(destination)
    try:
        require_own_table(_get_key_path(destination), _KEY_COLUMNS)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent) as temporary_name:
            staging_directory = Path(temporary_name) / "dataset"
            images = _export_images(results_directory, staging_directory)
            key_rows = _write_tables(images, _read_patients(results_directory), staging_directory)
            (staging_directory / DATASET_FILE).write_text(json.dumps({"format": DATASET_FORMAT}))
            if destination.exists():
                shutil.rmtree(destination)
            write_csv(_get_key_path(destination), _KEY_COLUMNS, key_rows)
            staging_directory.replace(destination)
    except OSError as error:
        raise InputError(
            f"{destination}: cannot write it ({error}). Choose another --output."
        ) from error
    return len(images)


def _get_key_path(destination: Path) -> Path:
    directory = destination.resolve()
    return directory.with_name(f"{directory.name}-key.csv")


def _check_replaceable(destination: Path) -> None:
    marker_path = destination / DATASET_FILE
    export_time = marker_path.stat().st_mtime_ns if marker_path.exists() else -1
    # A moved file keeps its mtime. Below the top level, its directory's mtime reveals it.
    has_foreign_files = any(path.name not in _TOP_LEVEL_NAMES for path in destination.glob("*"))
    is_modified = any(path.stat().st_mtime_ns > export_time for path in destination.rglob("*"))
    if has_foreign_files or is_modified:
        raise InputError(
            f"{destination}: holds files that no export wrote, or that were changed since. "
            "Give an empty or new directory."
        )


def _export_images(results_directory: Path, staging_directory: Path) -> list[_ExportedImage]:
    root = results_directory / IMAGES_DIRECTORY

    def export_result(directory: Path) -> _ExportedImage | None:
        return _export_image(directory, directory.relative_to(root).as_posix(), staging_directory)

    directories = [path.parent for path in root.rglob(REVIEW_FILE) if path.is_file()]
    images = filter(None, map_in_threads(export_result, directories))
    if sorted_images := sorted(images, key=lambda image: image.pseudonym):
        return sorted_images
    raise InputError(
        f"{results_directory}: no photograph has labels to export. "
        "In `funduscope review`, confirm layers, give grades or mark boxes."
    )


def _export_image(
    result_directory: Path, image_name: str, staging_directory: Path
) -> _ExportedImage | None:
    try:
        analysis, review = load_reviewed(result_directory)
        review, boxes = review or Review("", ""), read_boxes(result_directory)
        mask_layers = [layer for layer in review.confirmed_layers if layer in analysis.masks]
        labels = _build_labels(analysis, review)
        if review.verdict.ungradable or not (mask_layers or labels or boxes):
            return None
        rgb = read_source_image(analysis.provenance)
    except InputError as error:
        _logger.warning(f"{image_name} is excluded. {error}")
        return None
    provenance = analysis.provenance
    # Stable across exports, and not reversible without the original file and its name.
    digest = hashlib.sha256(f"{provenance.content_hash} {image_name}".encode()).hexdigest()
    pseudonym = f"photo_{digest[:12]}.png"
    _write_png(staging_directory / "images" / pseudonym, rgb)
    for layer in mask_layers:
        mask = analysis.mask(layer).view(np.uint8) * 255
        _write_png(staging_directory / "masks" / layer / pseudonym, mask)
    has_landmarks = {DISC_CENTRE, FOVEA} <= set(review.confirmed_layers)
    inferred_eye = infer_laterality(analysis.findings.landmarks) if has_landmarks else None
    labels["eye"] = provenance.stated_eye or inferred_eye
    key_cells = {"path": str(provenance.path), "reviewed_by": review.by, "reviewed_at": review.at}
    return _ExportedImage(pseudonym, image_name, labels, boxes, key_cells)


def _build_labels(analysis: Analysis, review: Review) -> dict[str, CellValue]:
    confirmed_layers, verdict = set(review.confirmed_layers), review.verdict
    if review.needs_arbitration:  # the verdict is then only the more urgent of two opinions
        verdict = Verdict()
    labels: dict[str, CellValue] = {"grade": verdict.grade, "dme_risk": verdict.dme_risk}
    lesion_layers = confirmed_layers.intersection(layers.LESION_LAYERS)
    has_sign = any(mark.sign.min_grade for mark in review.marks)
    is_referred = analysis.screening and analysis.screening.referable
    if verdict.grade is not None:
        labels["has_dr"] = int(verdict.grade > 0)
    elif verdict.dme_risk or has_sign or any(map(analysis.findings.get_lesions, lesion_layers)):
        labels["has_dr"] = 1
    elif lesion_layers.issuperset(layers.LESION_KINDS) and not (review.marks or is_referred):
        labels["has_dr"] = 0
    landmarks = ("disc", DISC_CENTRE, analysis.disc), ("fovea", FOVEA, analysis.fovea)
    for prefix, layer, point in landmarks:
        if point and layer in confirmed_layers:
            labels |= {f"{prefix}_x": round(point.x, 1), f"{prefix}_y": round(point.y, 1)}
    return {name: value for name, value in labels.items() if value is not None}


def _write_png(path: Path, pixels: np.ndarray) -> None:
    """Encoding from pixels alone drops all of the source's metadata."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)


def _read_patients(results_directory: Path) -> dict[str, str | None]:
    """Image name -> patient, so that training can keep a patient's images in one split."""
    summary_path = results_directory / "summary.csv"
    if not summary_path.exists():
        return {}
    with summary_path.open(encoding="utf-8-sig", newline="") as file:
        return {row["image"]: row.get("patient") for row in csv.DictReader(file)}


def _write_tables(
    images: list[_ExportedImage], patients: dict[str, str | None], staging_directory: Path
) -> list[dict[str, str | None]]:
    """Write labels.csv and boxes.csv, and return the rows of the key."""
    aliases: dict[str, str] = {}
    label_rows, key_rows = [], []
    for image in images:
        patient = patients.get(image.image_name)
        alias = patient and aliases.setdefault(patient, f"patient_{len(aliases) + 1}")
        label_rows.append({"image": image.pseudonym, "patient": alias, **image.labels})
        key_rows.append(
            {"name": image.pseudonym, "image": image.image_name, "patient": patient}
            | image.provenance
        )
    write_csv(staging_directory / "labels.csv", _LABEL_COLUMNS, label_rows)
    box_rows = [
        {"image": image.pseudonym, "class": box.label, "x": box.x, "y": box.y, "size": box.size}
        for image in images
        for box in image.boxes
    ]
    if box_rows:
        write_csv(staging_directory / "boxes.csv", _BOX_COLUMNS, box_rows)
    return key_rows
