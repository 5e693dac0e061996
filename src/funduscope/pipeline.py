"""Analysis pipeline: decode, detect landmarks, segment, measure, screen."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path

import numpy as np

from funduscope.clinical.assessment import assess_findings
from funduscope.clinical.calibration import read_calibration
from funduscope.clinical.input_checks import diagnose_input
from funduscope.clinical.quality import (
    assess_quality,
    flag_borderline_blur,
    refine_quality,
    require_colour_image,
)
from funduscope.clinical.scale import check_pixel_size, resolve_scale
from funduscope.clinical.vessels.graph_model import GraphWeights, read_graph_weights
from funduscope.clinical.vessels.tree import add_vessel_tree
from funduscope.core.analysis import Analysis, Provenance, Quality
from funduscope.core.findings import Findings, Landmarks
from funduscope.core.overlay import make_preview
from funduscope.core.threads import run_concurrently
from funduscope.inference.landmarks import LANDMARK_NETWORK_FILE, LandmarkDetector
from funduscope.inference.model_store import (
    BUNDLED_MODELS_DIRECTORY,
    compute_model_hash,
    list_model_files,
    resolve_model_directory,
)
from funduscope.io.photograph import ImageSource, Photograph, read_photograph
from funduscope.methods import DEFAULT_METHOD, Method, TwoStageMethod, load_method
from funduscope.preprocessing.resampling import ResampledImage

SHARED_DIAMETER = 1280  # field diameter, in pixels, for landmark detection and quality assessment

_model_lock = threading.Lock()


@dataclass(frozen=True)
class LoadedModel:
    """The contents of a model directory, ready for inference."""

    method: Method
    landmark_detector: LandmarkDetector
    graph_weights: GraphWeights
    provenance: Provenance


def analyze(
    source: ImageSource | Photograph,
    *,
    method: str = DEFAULT_METHOD,
    model: str | PathLike[str] | None = None,
    pixel_size_mm: float | None = None,
    device: str = "cpu",
    stages: bool = False,
) -> Analysis:
    """Analyse one colour fundus photograph. Thread-safe.

    Args:
        source: A path, a file's bytes, a binary file object, a pydicom `Dataset`, a PIL image, or
            an (H, W, 3) RGB array.
        method: "net", "ers" or "isri".
        model: A directory written by `funduscope train` or `funduscope calibrate`, or "paper"
            for the published form of "ers" or "isri". By default the bundled model of `method`.
        pixel_size_mm: Width of a pixel on the retina; overrides DICOM's pixel spacing.
        device: The ONNX Runtime device, such as "cpu" or "cuda".
        stages: Whether to keep an image of each stage in `Analysis.stages`.

    Raises:
        InputError: `source` is unreadable, too large, not in colour or shows more than one field;
            `pixel_size_mm` gives impossible anatomy; or another argument is invalid.
    """
    check_pixel_size(pixel_size_mm)
    loaded_model = load_model(method, model, device)
    photograph = source if isinstance(source, Photograph) else read_photograph(source)
    image = ResampledImage.from_image(photograph.rgb, SHARED_DIAMETER)
    name, field = str(photograph.path or "The image"), image.frame.field
    require_colour_image(image, name)
    method_image = image
    if (diameter := loaded_model.method.diameter) != SHARED_DIAMETER:
        method_image = ResampledImage.from_image(photograph.rgb, diameter, field)
    stage_images: dict[str, np.ndarray] = {}
    findings, landmarks = _detect_findings(
        loaded_model, image, method_image, stage_images if stages else None
    )
    findings, quality, preview = run_concurrently(
        partial(add_vessel_tree, findings, method_image.rgb, loaded_model.graph_weights),
        partial(_check_image, photograph, image, landmarks, loaded_model.landmark_detector, name),
        partial(make_preview, photograph.rgb),
    )
    scale = resolve_scale(
        pixel_size_mm, photograph.pixel_size_mm, field, landmarks.disc, quality.gradable, name
    )
    quality = refine_quality(quality, findings)
    quality = flag_borderline_blur(quality, findings, loaded_model.provenance.calibration)

    provenance = replace(
        loaded_model.provenance,
        path=photograph.path.absolute() if photograph.path else None,
        content_hash=photograph.content_hash,
        stated_eye=photograph.eye,
        pixel_size_mm=scale.pixel_size_mm,
        scale_source=scale.source,
        scale_note=scale.note,
    )
    load_preview = partial(np.asarray, preview)  # picklable, unlike a lambda
    analysis = assess_findings(findings, quality, provenance, load_preview)
    return replace(analysis, stages=stage_images)


def _detect_findings(
    model: LoadedModel,
    image: ResampledImage,
    method_image: ResampledImage,
    stages: dict[str, np.ndarray] | None,
) -> tuple[Findings, Landmarks]:
    """Return the findings, and the detector's landmarks, which a method may replace in them."""
    method, detect_landmarks = model.method, partial(model.landmark_detector.detect, image)
    if not isinstance(method, TwoStageMethod):
        landmarks = detect_landmarks()
        return method.detect(method_image, landmarks, stages), landmarks
    prediction, landmarks = run_concurrently(
        partial(method.predict, method_image), detect_landmarks
    )
    return method.extract_findings(prediction, method_image, landmarks, stages), landmarks


def _check_image(
    photograph: Photograph,
    image: ResampledImage,
    landmarks: Landmarks,
    detector: LandmarkDetector,
    name: str,
) -> Quality:
    quality = assess_quality(image, landmarks)
    return diagnose_input(quality, photograph.rgb, image, landmarks, detector.detect, name)


def rescreen(
    analysis: Analysis, *, method: str = DEFAULT_METHOD, model: str | PathLike[str] | None = None
) -> Analysis:
    """Screen an automatic result again with the calibration of `model`, running no network.

    `model` must differ from the one that made `analysis` in its calibration only.
    """
    calibration = read_calibration(resolve_model_directory(method, model))
    provenance = replace(
        analysis.provenance, models=compute_model_hashes(method, model), calibration=calibration
    )
    quality = flag_borderline_blur(analysis.quality, analysis.findings, calibration)
    return assess_findings(analysis.findings, quality, provenance, analysis.load_preview)


def compute_model_hashes(method: str, model: str | PathLike[str] | None = None) -> dict[str, str]:
    """Return `Provenance.models` for `method` and `model` without loading the networks."""
    directory = resolve_model_directory(method, model)
    landmark_directory = _resolve_landmark_directory(directory)
    return {
        method: compute_model_hash(directory),
        "landmarks": compute_model_hash(landmark_directory),
    }


def load_model(
    method: str, model: str | PathLike[str] | None = None, device: str = "cpu"
) -> LoadedModel:
    """Load a model, cached per process until one of its files changes; see `analyze`."""
    directory = resolve_model_directory(method, model)
    with _model_lock:
        mtimes = tuple((path, path.stat().st_mtime_ns) for path in list_model_files(directory))
        return _load_cached_model(method, directory, device, mtimes)


@lru_cache(maxsize=6)
def _load_cached_model(method: str, directory: Path, device: str, _mtimes: object) -> LoadedModel:
    return LoadedModel(
        load_method(method, directory, device),
        LandmarkDetector(_resolve_landmark_directory(directory), device),
        read_graph_weights(directory),
        Provenance(method, compute_model_hashes(method, directory), read_calibration(directory)),
    )


def _resolve_landmark_directory(model_directory: Path) -> Path:
    has_landmark_network = (model_directory / LANDMARK_NETWORK_FILE).exists()
    return model_directory if has_landmark_network else BUNDLED_MODELS_DIRECTORY / DEFAULT_METHOD
