"""`compare`: which lesions are new, resolved or persistent between two images of one eye."""

from dataclasses import replace

import cv2
import numpy as np

from funduscope.core.analysis import Analysis
from funduscope.core.errors import InputError
from funduscope.core.findings import Findings
from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import resize_image
from funduscope.core.layers import add_components
from funduscope.longitudinal.change import Change
from funduscope.longitudinal.classification import LesionClassifier
from funduscope.longitudinal.matching import AlignedLesions
from funduscope.longitudinal.photometry import AlignedImage, ImagePair
from funduscope.longitudinal.registration import Registration, register, to_image_points
from funduscope.longitudinal.transform import FRAME_DIAMETER, make_dense_map
from funduscope.storage.results import load_source_preview

UNREGISTERED_REASON = "the photographs show different eyes, or too few vessels in common"

_MIN_COMPARED_FRACTION = 0.05


def compare(before: Analysis, after: Analysis) -> Change:
    """Register two photographs of one eye, and classify their lesions.

    Args:
        before: The analysis of the earlier photograph.
        after: The analysis of the later one, by any method and from any camera.

    Returns:
        The change. Its `is_registered` is false for different eyes or too little overlap.

    Raises:
        InputError: An argument is not an `Analysis`, or is a stored result whose photograph is
            missing or has changed.
    """
    for name, value in (("before", before), ("after", after)):
        if not isinstance(value, Analysis):
            raise InputError(
                f"`{name}` must be an Analysis, got {type(value).__name__}. "
                "Pass the result of `funduscope.analyze` or `funduscope.load`."
            )
    before, after = (
        replace(analysis, findings=ensure_vessel_map(analysis)) for analysis in (before, after)
    )
    return compare_registered(before, after, register(before.findings, after.findings))


def compare_registered(
    before: Analysis, after: Analysis, registration: Registration | None
) -> Change:
    """The part of `compare` that follows registration. `after` must have a vessel map."""
    if registration is None:
        return Change(None, UNREGISTERED_REASON)
    for name, analysis in (("earlier", before), ("later", after)):
        if not analysis.quality.gradable:
            return Change(registration, f"the {name} photograph is ungradable")
    layers = tuple(
        layer for layer in after.findings.lesion_layers if layer in before.findings.lesion_layers
    )
    if not layers:
        return Change(registration, "the two methods assess no lesion layer in common")
    lesions = AlignedLesions.from_lesions(before.lesions, after.lesions, registration)
    previews = load_source_preview(before), load_source_preview(after)
    pair = _align_images(before, after, previews, registration, lesions.frame)
    fraction = min(1.0, float(pair.gradable_mask.mean() / lesions.frame.mask.mean()))
    if fraction < _MIN_COMPARED_FRACTION:
        return Change(registration, "too little retina is gradable in both photographs")
    classifier = LesionClassifier(registration, pair, previews, add_components(layers))
    candidates = AlignedLesions.from_lesions(before.candidates, after.candidates, registration)
    changes = (
        *classifier.classify_lesions(lesions),
        *classifier.classify_candidates(candidates, lesions),
    )
    return Change(registration, None, layers, changes, pair.gradable_mask, fraction)


def ensure_vessel_map(analysis: Analysis) -> Findings:
    """Return the findings, with vessels estimated by morphology if the method segments none."""
    findings = analysis.findings
    if findings.vessels is not None:
        return findings
    preview, frame = (
        load_source_preview(analysis),
        WorkingFrame(findings.frame.field, FRAME_DIAMETER),
    )
    coordinates = _map_frame_to_preview(frame, findings, preview, None)
    green = cv2.GaussianBlur(cv2.extractChannel(preview, 1), (0, 0), preview.shape[1] / 1000)
    log_green = np.log(cv2.remap(green, coordinates, None, cv2.INTER_LINEAR) + np.float32(4))
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13))
    darkness = cv2.morphologyEx(log_green, cv2.MORPH_BLACKHAT, kernel) * frame.make_inner_mask(0.02)
    low, high = np.percentile(darkness[::2, ::2], (80, 97))
    scores = np.clip((darkness - low) * (255 / max(high - low, 1e-3)), 0, 255).astype(np.uint8)
    return replace(findings, vessels=resize_image(scores, findings.frame.shape))


def _align_images(
    before: Analysis,
    after: Analysis,
    previews: tuple[np.ndarray, np.ndarray],
    registration: Registration,
    frame: WorkingFrame,
) -> ImagePair:
    images = []
    for analysis, preview, mapping in zip(
        (before, after), previews, (registration, None), strict=True
    ):
        coordinates = _map_frame_to_preview(frame, analysis.findings, preview, mapping)
        images.append(AlignedImage.from_preview(preview, analysis.findings.frame, coordinates))
    assert after.findings.vessels is not None
    return ImagePair(images[0], images[1], resize_image(after.findings.vessels, frame.shape))


def _map_frame_to_preview(
    frame: WorkingFrame, findings: Findings, preview: np.ndarray, registration: Registration | None
) -> np.ndarray:
    """Return the dense map from `frame` to `preview`, through `registration` if given."""
    scale = np.divide(preview.shape[:2], findings.frame.field.image_shape)[::-1]

    def map_points(frame_points: np.ndarray) -> np.ndarray:
        points = to_image_points(frame, frame_points)
        return ((registration.unmap_points(points) if registration else points) + 0.5) * scale - 0.5

    return make_dense_map(map_points, frame.shape)
