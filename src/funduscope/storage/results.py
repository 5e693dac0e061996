"""Save and load the result directory of one image."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from funduscope.core.analysis import Analysis, Provenance
from funduscope.core.errors import InputError
from funduscope.core.layers import VESSELS
from funduscope.core.overlay import make_preview
from funduscope.io.atomic import write_atomically
from funduscope.io.encoding import encode_grayscale_png
from funduscope.io.photograph import read_photograph
from funduscope.storage.result_directory import OVERLAY_FILE, RESULT_FILE, find_relocated_source
from funduscope.storage.result_schema import ResultHeaderSchema, ResultSchema
from funduscope.storage.vessel_schema import VesselTreeSchema

OPTIONAL_PARTS = ("overlay", "masks", "scores")  # optional; RESULT_FILE is always written

_VEIN_PROBABILITY = "vein_probability"
_VESSEL_TREE_FILE = "scores/vessels.json"
_IMAGE_SUBDIRECTORIES = ("masks", "scores", "stages")
_OVERLAY_JPEG_QUALITY = 88


class _ImageFile(NamedTuple):
    part: str
    relative_path: str
    pixels: np.ndarray
    encoder_options: tuple[int, ...] = ()


def save_result(
    analysis: Analysis, directory: Path, parts: Collection[str] = OPTIONAL_PARTS
) -> None:
    """Write `analysis` to `directory`, replacing an earlier result but not its review.

    `RESULT_FILE` is deleted first and written last, so its presence marks a complete result.
    """
    directory.mkdir(parents=True, exist_ok=True)
    stale_paths = [
        path for name in _IMAGE_SUBDIRECTORIES for path in directory.glob(f"{name}/*.png")
    ]
    named_paths = (directory / name for name in (RESULT_FILE, OVERLAY_FILE, _VESSEL_TREE_FILE))
    for path in (*named_paths, *stale_paths):
        path.unlink(missing_ok=True)
    files: dict[str, list[str]] = {part: [] for part in parts}
    for image_file in _render_image_files(analysis, parts):
        _write_image_file(directory, image_file)
        files.setdefault(image_file.part, []).append(image_file.relative_path)
    if tree := analysis.findings.vessel_tree:
        write_atomically(
            directory / _VESSEL_TREE_FILE, VesselTreeSchema.from_tree(tree).serialize()
        )
        files["result"].append(_VESSEL_TREE_FILE)
    write_atomically(
        directory / RESULT_FILE, ResultSchema.from_analysis(analysis, files).serialize()
    )


def load(folder: str | PathLike[str]) -> Analysis:
    """Load the automatic result stored in `OUT/images/<image>`, without any review.

    Probabilities are restored with 8-bit precision.

    Raises:
        InputError: The result is missing, damaged, or of a newer format version.
    """
    directory = Path(folder)
    return _load_with_maps(directory, directory.glob("scores/[a-z]*.png"))


def load_without_probabilities(directory: Path) -> Analysis:
    """Like `load`, but decode only the vessel maps, which measurements need."""
    paths = (directory / f"scores/{name}.png" for name in (VESSELS, _VEIN_PROBABILITY))
    return _load_with_maps(directory, filter(Path.exists, paths))


def _load_with_maps(directory: Path, map_paths: Iterable[Path]) -> Analysis:
    analysis = load_without_maps(directory)
    score_maps = {path.stem: _read_score_map(path) for path in map_paths}
    vessel_map = score_maps.pop(VESSELS, None)
    vein_probability = score_maps.pop(_VEIN_PROBABILITY, None)
    tree_path = directory / _VESSEL_TREE_FILE
    findings = replace(
        analysis.findings,
        probabilities={layer: scores / np.float32(255) for layer, scores in score_maps.items()},
        vessels=vessel_map,
        vein_probability=vein_probability,
        vessel_tree=VesselTreeSchema.read(tree_path).to_tree() if tree_path.exists() else None,
    )
    return replace(analysis, findings=findings)


def load_without_maps(directory: Path) -> Analysis:
    """Like `load`, but read `RESULT_FILE` only: the result has no probabilities or vessels."""
    document = ResultSchema.read(directory / RESULT_FILE)
    if document.path:
        path = find_relocated_source(Path(document.path), document.content_hash, directory)
        document = document.model_copy(update={"path": str(path)})
    load_preview = partial(_load_preview, document.to_provenance(), directory)
    return document.to_analysis(document.to_findings(), load_preview)


def read_result_header(directory: Path) -> ResultHeaderSchema:
    """Read the keys that identify the result in `directory`. Faster than `load`."""
    return ResultHeaderSchema.read(directory / RESULT_FILE)


def is_result_complete(directory: Path, parts: Collection[str]) -> bool:
    """Return whether all `parts` were saved, and each of their files exists and is not empty."""
    try:
        files = read_result_header(directory).files
        return all((directory / name).stat().st_size for part in parts for name in files[part])
    except InputError, OSError, KeyError:
        return False


def update_result(analysis: Analysis, directory: Path) -> None:
    """Rewrite `RESULT_FILE` if `analysis` differs from it. Its findings must be the stored ones."""
    path = directory / RESULT_FILE
    document = ResultSchema.from_analysis(analysis, read_result_header(directory).files)
    if (content := document.serialize()) != path.read_bytes():
        write_atomically(path, content)


def read_source_image(provenance: Provenance) -> np.ndarray:
    """Return the analysed image at full size, as uint8 (H, W, 3) RGB.

    Raises:
        InputError: The image was not a file, or the file is missing or has changed.
    """
    image = read_photograph(get_source_path(provenance))
    require_unchanged_source(provenance, image.content_hash)
    return image.rgb


def get_source_path(provenance: Provenance) -> Path:
    """Return the path of the analysed file. Raises `InputError` if the image was not a file."""
    if provenance.path is None:
        raise InputError("This result was not made from a file, so its photograph is not kept.")
    return provenance.path


def require_unchanged_source(provenance: Provenance, content_hash: str | None) -> None:
    """Raise `InputError` unless `content_hash` is that of the analysed file."""
    if content_hash != provenance.content_hash:
        raise InputError(f"{provenance.path}: changed since it was analysed. Analyse it again.")


def load_source_preview(analysis: Analysis) -> np.ndarray:
    """Like `Analysis.load_preview`, but raise `InputError` rather than substitute the overlay."""
    if getattr(analysis.load_preview, "func", None) is _load_preview:
        return make_preview(read_source_image(analysis.provenance))
    return analysis.load_preview()


def serialize_result(analysis: Analysis) -> dict[str, Any]:
    """Return the content of `RESULT_FILE`, with no files listed."""
    return ResultSchema.from_analysis(analysis, files={}).to_document()


def _render_image_files(analysis: Analysis, parts: Collection[str]) -> Iterator[_ImageFile]:
    findings = analysis.findings
    if "overlay" in parts:
        overlay = analysis.draw_overlay()
        jpeg_options = (cv2.IMWRITE_JPEG_QUALITY, _OVERLAY_JPEG_QUALITY)
        yield _ImageFile("overlay", OVERLAY_FILE, overlay, jpeg_options)
    if "masks" in parts:
        for layer, mask in analysis.iter_masks():
            yield _ImageFile("masks", f"masks/{layer}.png", mask)
    if "scores" in parts:
        for layer, probability in findings.probabilities.items():
            scores = cv2.convertScaleAbs(probability, alpha=255)
            yield _ImageFile("scores", f"scores/{layer}.png", scores)
    if findings.vessels is not None:  # always saved, because applying a review measures it again
        yield _ImageFile("result", f"scores/{VESSELS}.png", findings.vessels)
    if findings.vein_probability is not None:
        yield _ImageFile("result", f"scores/{_VEIN_PROBABILITY}.png", findings.vein_probability)
    for number, (name, stage_image) in enumerate(analysis.stages.items(), 1):
        yield _ImageFile("stages", f"stages/{number:02}_{name}.png", stage_image)


def _write_image_file(directory: Path, image_file: _ImageFile) -> None:
    path, pixels = directory / image_file.relative_path, image_file.pixels
    if pixels.ndim == 2:
        content = encode_grayscale_png(pixels)
    else:
        bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        content = cv2.imencode(path.suffix, bgr, image_file.encoder_options)[1].tobytes()
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, content)


def _read_score_map(path: Path) -> np.ndarray:
    try:
        encoded = np.fromfile(path, np.uint8)
    except OSError as error:
        raise ResultSchema.build_error(path, error) from error
    scores = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE) if encoded.size else None
    if scores is None:
        raise ResultSchema.build_error(path, ValueError("the PNG file is damaged"))
    return scores


def _load_preview(provenance: Provenance, directory: Path) -> np.ndarray:
    """Return a preview of the source image, or the overlay if the source is unavailable."""
    try:
        return make_preview(read_source_image(provenance))
    except InputError:
        if not (directory / OVERLAY_FILE).exists():
            raise
        return read_photograph(directory / OVERLAY_FILE).rgb
