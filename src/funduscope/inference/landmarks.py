"""Optic disc and fovea detection in two passes: the whole field, then a crop around the disc."""

import math
from pathlib import Path

import cv2
import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.core.findings import Disc, Landmarks, Point
from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import crop_with_padding
from funduscope.core.region import RegionMask
from funduscope.inference.laterality import estimate_laterality
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.preprocessing.illumination import RIM_MARGIN, Illumination, normalize_illumination
from funduscope.preprocessing.resampling import ResampledImage

LANDMARK_NETWORK_FILE = "landmarks.onnx"
INPUT_SIZE = 256  # side of the network input, and the field diameter in the first pass
CROP_DISC_DIAMETER = 68  # in the second pass, whose input is a 2×2 mosaic of flipped crops

_MIN_PEAK = 0.2  # minimum heat map peak
_MIN_SUPPORTED_PEAK = 0.06  # the same, for a fovea at a plausible distance from the disc
_FOVEA_DISTANCE_RANGE = (1.6, 4.0)  # from the disc, in disc diameters
_DISC_DIAMETER_RANGE = (0.04, 0.4)  # fraction of the field diameter
_FLIP_AXES = ((), (0,), (1,), (0, 1))


class LandmarkDetector:
    """The landmark network in `model_directory`, run on `device`. Shared by all methods."""

    def __init__(
        self, model_directory: Path = BUNDLED_MODELS_DIRECTORY / "net", device: str = "cpu"
    ) -> None:
        self._network = OnnxNetwork(model_directory / LANDMARK_NETWORK_FILE, device)

    def detect(self, image: ResampledImage) -> Landmarks:
        """Return the landmarks of `image`, in the pixels of its source image."""
        illumination = Illumination.from_image(image)
        overview = image.resize_to_diameter(INPUT_SIZE)
        outputs = self._predict_overview(overview, illumination)
        disc_scores, disc_heat_map, fovea_heat_map = outputs.transpose(2, 0, 1)
        disc, disc_region = None, None
        if peak := _find_peak(disc_heat_map, overview.frame, _MIN_PEAK):
            area = int(np.count_nonzero(_select_component(disc_scores, peak)))
            min_diameter, max_diameter = (limit * INPUT_SIZE for limit in _DISC_DIAMETER_RANGE)
            diameter = min(max(_compute_equivalent_diameter(area), min_diameter), max_diameter)
            centre = overview.frame.to_image_coordinates(*peak)
            zoomed = image.resize_to_diameter(round(INPUT_SIZE * CROP_DISC_DIAMETER / diameter))
            if disc_region := self._segment_disc(zoomed, illumination, centre):
                disc = Disc(*centre, _compute_equivalent_diameter(disc_region.area))
        eye = estimate_laterality(overview, disc_heat_map, fovea_heat_map)
        fovea = _locate_fovea(fovea_heat_map, overview.frame, disc, eye)
        return Landmarks(disc, fovea, disc_region, eye)

    def _segment_disc(
        self, zoomed: ResampledImage, illumination: Illumination, centre: tuple[float, float]
    ) -> RegionMask | None:
        x, y = zoomed.frame.to_frame_coordinates(*centre)
        left, top = round(x) - INPUT_SIZE // 4, round(y) - INPUT_SIZE // 4
        scores = self._predict_crop(zoomed, illumination, left, top)[..., 0]
        component = _select_component(scores, (INPUT_SIZE / 4, INPUT_SIZE / 4))
        dilated = cv2.dilate(component.view(np.uint8), np.ones((3, 3), np.uint8))
        return RegionMask.from_frame_scores(scores * dilated, left, top, zoomed.frame, 0.5)

    def _predict_overview(self, overview: ResampledImage, illumination: Illumination) -> np.ndarray:
        """Test-time augmentation: the mean over a horizontal flip."""
        normalized = _normalize_image(overview, illumination)
        height, width = normalized.shape[:2]
        left, top = (width - INPUT_SIZE) // 2, (height - INPUT_SIZE) // 2
        square = crop_with_padding(normalized, left, top, INPUT_SIZE, INPUT_SIZE)
        original, flipped = self._predict_batch(np.stack([square, square[:, ::-1]]))
        return crop_with_padding((original + flipped[:, ::-1]) / 2, -left, -top, width, height)

    def _predict_crop(
        self, zoomed: ResampledImage, illumination: Illumination, left: int, top: int
    ) -> np.ndarray:
        """Test-time augmentation: the mean over all eight flips and transpositions."""
        side = INPUT_SIZE // 2
        crop = crop_with_padding(_normalize_image(zoomed, illumination), left, top, side, side)
        tiles = [np.flip(crop, axes) for axes in _FLIP_AXES]
        mosaic = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
        original, transposed = self._predict_batch(np.stack([mosaic, mosaic.swapaxes(0, 1)]))
        mosaic = (original + transposed.swapaxes(0, 1)) / 2
        tiles = [tile for row in np.vsplit(mosaic, 2) for tile in np.hsplit(row, 2)]
        aligned = [np.flip(tile, axes) for tile, axes in zip(tiles, _FLIP_AXES, strict=True)]
        return cv2.GaussianBlur(np.mean(aligned, 0), (0, 0), 2.5)

    def _predict_batch(self, batch: np.ndarray) -> np.ndarray:
        """Map (N, H, W, 3) inputs to (N, H, W, 3) probabilities."""
        return apply_sigmoid(self._network(batch).transpose(0, 2, 3, 1))


def _normalize_image(image: ResampledImage, illumination: Illumination) -> np.ndarray:
    return normalize_illumination(image.rgb, image.frame.make_inner_mask(RIM_MARGIN), illumination)


def _locate_fovea(
    heat_map: np.ndarray, frame: WorkingFrame, disc: Disc | None, eye: str | None
) -> Point | None:
    if disc and eye:  # a shadow on the nasal side can resemble the fovea
        disc_x, disc_y = frame.to_frame_coordinates(disc.x, disc.y)
        rows, columns = np.ogrid[: heat_map.shape[0], : heat_map.shape[1]]
        nasal_offset = columns - disc_x if eye == "right" else disc_x - columns
        heat_map = heat_map * (nasal_offset < np.abs(rows - disc_y))
    if peak := _find_peak(heat_map, frame, _MIN_PEAK):
        return Point(*frame.to_image_coordinates(*peak))
    # Disease or a shadow can obscure the fovea, which weakens its peak.
    if disc and (peak := _find_peak(heat_map, frame, _MIN_SUPPORTED_PEAK, margin=0.05)):
        x, y = frame.to_image_coordinates(*peak)
        distance = math.dist((x, y), (disc.x, disc.y)) / disc.diameter_px
        is_temporal = eye == ("right" if x < disc.x else "left")
        if is_temporal and _FOVEA_DISTANCE_RANGE[0] <= distance <= _FOVEA_DISTANCE_RANGE[1]:
            return Point(x, y)
    return None


def _find_peak(
    heat_map: np.ndarray, frame: WorkingFrame, min_value: float, margin: float = 0.025
) -> tuple[float, float] | None:
    """Return the centroid of the highest peak, in frame pixels.

    `None` if the peak is below `min_value`, or within `margin` field diameters of the rim.
    """
    heat_map = cv2.GaussianBlur(heat_map * frame.mask, (0, 0), 1.5)
    _, max_value, _, location = cv2.minMaxLoc(heat_map)
    if max_value < min_value:
        return None
    base = max_value / 3
    moments = cv2.moments((heat_map - base) * _select_component(heat_map, location, base))
    x, y = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    rim_distance = cv2.distanceTransform(np.pad(frame.mask, 1).view(np.uint8), cv2.DIST_L2, 3)
    return (x, y) if rim_distance[round(y) + 1, round(x) + 1] > margin * INPUT_SIZE else None


def _select_component(
    scores: np.ndarray, point: tuple[float, float], threshold: float = 0.5
) -> np.ndarray:
    """Return the component of `scores >= threshold` that contains `point`, or an empty mask."""
    _, labels = cv2.connectedComponents((scores >= threshold).view(np.uint8))
    return (labels == labels[round(point[1]), round(point[0])]) & (labels > 0)


def _compute_equivalent_diameter(area: int) -> float:
    return 2 * math.sqrt(area / math.pi)
