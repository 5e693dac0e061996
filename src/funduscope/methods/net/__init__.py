"""Method `net`: one compact network outlines lesions and vessels, and grades the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from funduscope.core.activation import apply_sigmoid, compute_logit
from funduscope.core.findings import Findings, Landmarks, Lesion, assign_lesion_ids, extract_lesions
from funduscope.core.frame import WorkingFrame
from funduscope.core.image_scores import IMAGE_OUTPUTS, ImageScores
from funduscope.core.layers import (
    HARD_EXUDATES,
    HEMORRHAGES,
    LESION_KINDS,
    RED_KINDS,
    SOFT_EXUDATES,
    VESSELS,
)
from funduscope.core.threads import run_concurrently
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.methods.net.outputs import (
    OUTPUT_LAYERS,
    TTA_SCALE,
    TTA_WEIGHTS,
    VEIN_OUTPUT,
    VERIFIER_OUTPUT,
    VERIFIER_STRIDE,
)
from funduscope.methods.net.schema import NetSettingsSchema
from funduscope.preprocessing.illumination import RIM_MARGIN, Illumination, normalize_illumination
from funduscope.preprocessing.resampling import ResampledImage

LESION_NETWORK_FILE = "lesions.onnx"

_STRIDE = 32
_MAX_PEAK = 1 - 1e-6
_MAX_VERIFIED_PIXELS = 64  # sampled from each detection
_DISEASED_RED_COUNT = 5  # confident red lesions that show an eye to be diseased
_DISEASED_MIN_CONFIDENCE = 0.5
_MIN_VESSEL_SCORE = 16  # lower scores are set to 0, which makes the stored map compress well


class Prediction(NamedTuple):
    probabilities: dict[str, np.ndarray]  # layer -> float32 map whose threshold lies at 0.5
    vein_probability: np.ndarray | None  # uint8
    image_logits: dict[str, float]
    verifier_logits: np.ndarray | None  # (2, h, w): red and bright, at `VERIFIER_STRIDE`


def make_network_input(image: ResampledImage) -> np.ndarray:
    """Return float32 (H, W, 3), padded below and to the right to the network's stride."""
    fov_mask = image.frame.make_inner_mask(RIM_MARGIN)
    normalized = normalize_illumination(image.rgb, fov_mask, Illumination.from_image(image))
    bottom, right = (-side % _STRIDE for side in fov_mask.shape)
    if not (bottom or right):
        return normalized
    return cv2.copyMakeBorder(normalized, 0, bottom, 0, right, cv2.BORDER_CONSTANT)


@dataclass(frozen=True)
class NetModel:
    network: OnnxNetwork
    settings: NetSettingsSchema

    @property
    def diameter(self) -> int:
        return self.settings.diameter

    def predict(self, image: ResampledImage) -> Prediction:
        """Run the network; every map has the shape of `image.frame`."""
        height, width = image.frame.shape
        network_input = make_network_input(image)
        ((logits,), *head_outputs), second_logits = run_concurrently(
            partial(self.network.compute_outputs, network_input[None]),
            partial(self._run_second_pass, network_input),
            thread_count=self.network.caller_thread_count,
        )
        fov_mask = image.frame.make_inner_mask(RIM_MARGIN).astype(np.float32)
        compute_map = partial(self._compute_probability_map, logits, second_logits, fov_mask)
        maps = run_concurrently(*(partial(compute_map, index) for index in range(len(logits))))
        probabilities = dict(zip(OUTPUT_LAYERS, maps, strict=True))
        if not head_outputs:
            return Prediction(probabilities, None, {}, None)
        vein_logits, (image_logits,), (verifier_logits,) = head_outputs
        vein_probability = None
        if VEIN_OUTPUT in self.settings.head_outputs:
            coarse = cv2.convertScaleAbs(apply_sigmoid(vein_logits[0, 0]), alpha=255)
            vein_probability = cv2.resize(coarse, network_input.shape[1::-1])[:height, :width]
        named_logits = {
            name: round(float(logit), 4)
            for name, logit in zip(IMAGE_OUTPUTS, image_logits, strict=True)
            if name in self.settings.head_outputs
        }
        if VERIFIER_OUTPUT not in self.settings.head_outputs:
            verifier_logits = None
        return Prediction(probabilities, vein_probability, named_logits, verifier_logits)

    def detect(
        self, image: ResampledImage, landmarks: Landmarks, stages: dict[str, np.ndarray] | None
    ) -> Findings:
        return self.extract_findings(self.predict(image), image, landmarks, stages)

    def extract_findings(
        self,
        prediction: Prediction,
        image: ResampledImage,
        landmarks: Landmarks,
        stages: dict[str, np.ndarray] | None,
    ) -> Findings:
        maps, vein_probability, image_logits, verifier_logits = prediction
        if stages is not None:
            stages["input"] = np.clip(make_network_input(image) * 40 + 128, 0, 255).astype(np.uint8)
            stages |= {layer: (plane * 255).astype(np.uint8) for layer, plane in maps.items()}
        vessels = (maps[VESSELS] * 255.99).astype(np.uint8)
        vessels *= (vessels >= _MIN_VESSEL_SCORE) & (maps[HEMORRHAGES] < 0.5)
        detections = assign_lesion_ids(
            _extract_detections(maps, verifier_logits, image.frame, landmarks)
        )
        count = count_lesions(detections, self.settings.min_confidence)
        lesions = detections[:count]
        confidence_sums = {
            kind: sum(lesion.confidence for lesion in lesions if lesion.kind == kind)
            for kind in LESION_KINDS
        }
        return Findings(
            image.frame,
            LESION_KINDS,
            lesions,
            landmarks,
            {kind: maps[kind] for kind in LESION_KINDS},
            vessels,
            vein_probability=vein_probability,
            candidates=detections[count:],
            image_scores=ImageScores(image_logits, confidence_sums) if image_logits else None,
        )

    def _run_second_pass(self, network_input: np.ndarray) -> np.ndarray | None:
        """Return the logits of test-time augmentation, still reduced and rotated."""
        if not self.settings.test_time_augmentation:
            return None
        size = network_input.shape[1::-1]
        reduced_size = [max(1, round(side * TTA_SCALE / _STRIDE)) * _STRIDE for side in size]
        return self.network(cv2.flip(cv2.resize(network_input, reduced_size), -1)[None])[0]

    def _compute_probability_map(
        self, logits: np.ndarray, second_logits: np.ndarray | None, fov_mask: np.ndarray, index: int
    ) -> np.ndarray:
        """Blend both passes for `OUTPUT_LAYERS[index]`, in place, with its threshold at 0.5."""
        window = tuple(map(slice, fov_mask.shape))
        plane = second_plane = logits[index]
        weight = 0.0
        if second_logits is not None and (weight := TTA_WEIGHTS[index]):
            second_plane = cv2.resize(cv2.flip(second_logits[index], -1), plane.shape[::-1])
        offset = compute_logit(self.settings.thresholds[OUTPUT_LAYERS[index]])
        scores = plane[window]
        cv2.addWeighted(scores, weight - 1, second_plane[window], -weight, offset, scores)
        cv2.exp(scores, scores)
        scores += 1
        return np.divide(fov_mask, scores, out=scores)  # the sigmoid, masked


def count_lesions(detections: Sequence[Lesion], min_confidence: float) -> int:
    """Return how many of `detections` are lesions; the others are candidates.

    `min_confidence` keeps a healthy eye free of false lesions. In a diseased eye a doubtful
    detection is more often true, and omitting it could turn moderate disease into mild.
    """
    confident = [lesion for lesion in detections if lesion.confidence >= min_confidence]
    if sum(lesion.kind in RED_KINDS for lesion in confident) >= _DISEASED_RED_COUNT:
        min_confidence = min(min_confidence, _DISEASED_MIN_CONFIDENCE)
    return sum(lesion.confidence >= min_confidence for lesion in detections)


def _extract_detections(
    maps: dict[str, np.ndarray],
    verifier_logits: np.ndarray | None,
    frame: WorkingFrame,
    landmarks: Landmarks,
) -> list[Lesion]:
    red, bright = (
        extract_lesions({kind: maps[kind] for kind in kinds}, frame)
        for kinds in (RED_KINDS, (HARD_EXUDATES, SOFT_EXUDATES))
    )
    if verifier_logits is not None:
        red, bright = (
            [_verify_detection(lesion, plane, frame) for lesion in group]
            for group, plane in zip((red, bright), verifier_logits, strict=True)
        )
    disc = landmarks.disc_region  # it can bleed, but a bright region on it is the disc itself
    return red + [
        lesion for lesion in bright if not (disc and disc.contains_point(lesion.x, lesion.y))
    ]


def _verify_detection(lesion: Lesion, verifier_logits: np.ndarray, frame: WorkingFrame) -> Lesion:
    """Lower the detection's confidence by the verifier's mean logit offset over it."""
    region = lesion.region
    step = max(1, region.area // _MAX_VERIFIED_PIXELS)
    rows, columns = np.divmod(np.flatnonzero(region.mask)[::step], region.mask.shape[1])
    left, top = frame.to_frame_coordinates(region.left, region.top)
    cell_rows = ((top + 0.5 + rows / frame.scale[1]) / VERIFIER_STRIDE).astype(int)
    cell_columns = ((left + 0.5 + columns / frame.scale[0]) / VERIFIER_STRIDE).astype(int)
    logit = compute_logit(min(lesion.confidence, _MAX_PEAK))
    logit += float(verifier_logits[cell_rows, cell_columns].mean())
    return replace(lesion, confidence=min(float(apply_sigmoid(logit)), _MAX_PEAK))


def load(model_directory: Path, device: str) -> NetModel:
    settings = NetSettingsSchema.read_directory(model_directory)
    return NetModel(OnnxNetwork(model_directory / LESION_NETWORK_FILE, device), settings)
