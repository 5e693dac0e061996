"""Spots, the connected regions of the binarised tiles, and the features that describe them.

Lengths are in pixels of the working frame, and contrasts in grey levels of the normalized image.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from funduscope.core.findings import Landmarks, Point
from funduscope.core.frame import WorkingFrame
from funduscope.methods.isri.features import BoxFeatures
from funduscope.methods.isri.lesions import binarise_all_tiles, get_contrast_plane
from funduscope.methods.isri.planes import BRIGHT, CONTRAST_CHANNELS, DARK, VESSEL, FeaturePlanes
from funduscope.methods.isri.settings import EXUDATE, IsriSettings

_SURROUND_KERNEL = np.ones((11, 11), np.uint8)
_DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)
_RING_GAPS = {"Near": 3, "Middle": 7, "Far": 14}  # from a spot's edge to a ring of samples
_SMOOTHING_SIGMA = 1.2
_TEXTURE_WINDOW = 31  # in pixels at a quarter of the frame's resolution

# Stored models refer to these names.
SPOT_FEATURES = (
    *("Area", "Length", "Width", "Elongation", "Compactness"),
    *(
        statistic + channel
        for channel in (*CONTRAST_CHANNELS, VESSEL)
        for statistic in ("Im", "Max", "Surround")
    ),
    *(statistic + channel for channel in "RGB" for statistic in ("Surround", "SurroundSd", "Step")),
    *("Gradient", "Sharpness", "StepROverG", "StepBOverG", "StepOverSd"),
    *(
        ring + statistic
        for ring in _RING_GAPS
        for statistic in ("MinContrast", "Contrast", "Isolation", "Opposite", "Vessel")
    ),
    *("Texture", "ContrastOverTexture", "MinContrastOverTexture"),
    *("DistanceToCentre", "DistanceToDisc", "DistanceToFovea"),
)


@dataclass(frozen=True)
class PixelGroups:
    """Pixels, by their index in a flattened plane, and the spot that each belongs to."""

    pixel_indices: np.ndarray
    spot_indices: np.ndarray
    spot_count: int

    @classmethod
    def from_labels(cls, labels: np.ndarray, mask: np.ndarray, spot_count: int) -> Self:
        pixel_indices = np.flatnonzero(mask)
        return cls(pixel_indices, labels.take(pixel_indices).astype(np.intp) - 1, spot_count)

    def get_values(self, plane: np.ndarray) -> np.ndarray:
        return plane.take(self.pixel_indices).astype(np.float64)

    def count_pixels(self) -> np.ndarray:
        return np.bincount(self.spot_indices, minlength=self.spot_count)

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return each spot's mean of `values`, which has one entry per pixel."""
        sums = np.bincount(self.spot_indices, values, self.spot_count)
        return sums / np.maximum(self.count_pixels(), 1)

    def compute_maxima(self, values: np.ndarray) -> np.ndarray:
        """Return each spot's maximum of `values`, and at least 0."""
        maxima = np.zeros(self.spot_count)
        np.maximum.at(maxima, self.spot_indices, values)
        return maxima


@dataclass(frozen=True)
class Spots:
    """The connected regions of a mask. `centres` is (N, 2), with x and y."""

    interior: PixelGroups
    surround: PixelGroups  # the pixels within 5 of a spot
    centres: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
        dilated = cv2.dilate(labels.astype(np.float32), _SURROUND_KERNEL)
        interior = PixelGroups.from_labels(labels, mask, label_count - 1)
        surround = PixelGroups.from_labels(dilated, (dilated > 0) & ~mask, label_count - 1)
        y, x = np.divmod(interior.pixel_indices, mask.shape[1])
        return cls(interior, surround, np.stack(list(map(interior.compute_means, (x, y))), 1))


class SpotTable(NamedTuple):
    """What the votes need of one image's spots of one lesion class."""

    features: BoxFeatures  # `SPOT_FEATURES`
    centres: np.ndarray
    overlaps: np.ndarray  # (2, M): each pair of a spot's index and a tile's flat index


def extract_spots(
    planes: FeaturePlanes,
    region: str,
    search_mask: np.ndarray,
    settings: IsriSettings,
    frame: WorkingFrame,
    landmarks: Landmarks,
) -> tuple[Spots, SpotTable]:
    """Binarise every tile within the bool `search_mask`, and describe the spots of `region`."""
    grid, contrast = settings.get_grid(region), get_contrast_plane(planes, region, settings)
    spots = Spots.from_mask(binarise_all_tiles(contrast, region, search_mask, grid))
    rows, columns = grid.get_shape(contrast)
    y, x = np.divmod(spots.interior.pixel_indices, contrast.shape[1])
    pair_codes = (spots.interior.spot_indices * rows + y // grid.size) * columns + x // grid.size
    overlaps = np.array(np.divmod(np.unique(pair_codes), rows * columns))
    features = _compute_features(spots, planes, region, frame, landmarks)
    return spots, SpotTable(features, spots.centres, overlaps)


def _compute_features(
    spots: Spots, planes: FeaturePlanes, region: str, frame: WorkingFrame, landmarks: Landmarks
) -> BoxFeatures:
    polarity = 1 if region == EXUDATE else -1
    features = _compute_shape_features(spots, planes.fov_mask.shape[1])
    features |= _compute_contrast_features(spots, planes, polarity)
    features |= _compute_ring_features(spots, planes, polarity, features)
    field_centre = Point(frame.field.x, frame.field.y)
    for name, point in (
        ("Centre", field_centre),
        ("Disc", landmarks.disc),
        ("Fovea", landmarks.fovea),
    ):
        distances = np.full(len(spots.centres), 0.3 * frame.diameter)  # typical, if it is not found
        if point:
            distances = np.hypot(*(spots.centres - frame.to_frame_coordinates(point.x, point.y)).T)
        features[f"DistanceTo{name}"] = distances / frame.diameter
    return features


def _compute_shape_features(spots: Spots, plane_width: int) -> BoxFeatures:
    interior = spots.interior
    y, x = np.divmod(interior.pixel_indices, plane_width)
    dx, dy = (np.stack([x, y], 1) - spots.centres[interior.spot_indices]).T
    xx, yy, xy = map(interior.compute_means, (dx * dx, dy * dy, dx * dy))
    # Eigenvalues of the covariance; a pixel's own variance is 1/12.
    mean, difference = (xx + yy) / 2 + 1 / 12, np.hypot((xx - yy) / 2, xy)
    length, width = 4 * np.sqrt(mean + difference), 4 * np.sqrt(mean - difference)
    area = interior.count_pixels()
    return {
        "Area": area,
        "Length": length,
        "Width": width,
        "Elongation": length / width,
        "Compactness": area / (np.pi / 4 * length * width),
    }


def _compute_contrast_features(spots: Spots, planes: FeaturePlanes, polarity: int) -> BoxFeatures:
    interior, surround, channels = spots.interior, spots.surround, planes.with_vessels
    features = {}
    for name, plane in (
        *((name, channels[name]) for name in CONTRAST_CHANNELS),
        (VESSEL, planes.pad_plane(planes.vessels)),
    ):
        values = interior.get_values(plane)
        features[f"Im{name}"] = interior.compute_means(values)
        features[f"Max{name}"] = interior.compute_maxima(values)
        features[f"Surround{name}"] = surround.compute_means(surround.get_values(plane))
    for name in "RGB":
        values = surround.get_values(channels[name])
        features[f"Surround{name}"] = level = surround.compute_means(values)
        features[f"SurroundSd{name}"] = np.sqrt(
            np.maximum(surround.compute_means(values**2) - level**2, 0)
        )
        mean = interior.compute_means(interior.get_values(channels[name]))
        features[f"Step{name}"] = polarity * (mean - level)
    green_step = np.maximum(features["StepG"], 1)
    green, offsets = channels["G"].ravel(), (1, channels["G"].shape[1])
    gradient = np.hypot(
        *(
            green.take(interior.pixel_indices + offset, mode="clip").astype(float)
            - green.take(interior.pixel_indices - offset, mode="clip")
            for offset in offsets
        )
    )
    features["Gradient"] = interior.compute_means(gradient)
    return features | {
        "Sharpness": features["Gradient"] / green_step,
        "StepROverG": features["StepR"] / green_step,
        "StepBOverG": features["StepB"] / green_step,
        "StepOverSd": green_step / (features["SurroundSdG"] + 1),
    }


def _compute_ring_features(
    spots: Spots, planes: FeaturePlanes, polarity: int, features: BoxFeatures
) -> BoxFeatures:
    """Sample rings around each spot. A piece of vessel has no contrast along the vessel."""
    channels = planes.with_vessels
    green = cv2.GaussianBlur(channels["G"], (0, 0), _SMOOTHING_SIGMA)
    signed_values = polarity * spots.interior.get_values(green) + 255
    peaks = spots.interior.compute_maxima(signed_values) - 255
    centres = spots.centres[:, 0] + 1j * spots.centres[:, 1]

    def sample_plane(plane: np.ndarray, points: np.ndarray) -> np.ndarray:
        rows = np.rint(points.imag).astype(int).clip(0, plane.shape[0] - 1)
        columns = np.rint(points.real).astype(int).clip(0, plane.shape[1] - 1)
        return plane[rows, columns].astype(float)

    result = {}
    for name, gap in _RING_GAPS.items():
        points = centres[:, None] + (features["Length"][:, None] / 2 + gap) * _DIRECTIONS
        contrasts = peaks[:, None] - polarity * sample_plane(green, points)
        median = np.maximum(np.median(contrasts, axis=1), 1)
        result[f"{name}MinContrast"] = minimum = contrasts.min(axis=1)
        result[f"{name}Contrast"] = median
        result[f"{name}Isolation"] = minimum / median
        result[f"{name}Opposite"] = contrasts.max(axis=1) / median
        result[f"{name}Vessel"] = sample_plane(planes.vessels, points).max(axis=1)
    deviation = cv2.min(cv2.add(channels[BRIGHT][::4, ::4], channels[DARK][::4, ::4]), 16)
    texture = cv2.blur(deviation.astype(np.float32), (_TEXTURE_WINDOW, _TEXTURE_WINDOW))
    result["Texture"] = sample_plane(texture, centres / 4)
    result["ContrastOverTexture"] = result["NearContrast"] / (result["Texture"] + 1)
    result["MinContrastOverTexture"] = result["NearMinContrast"] / (result["Texture"] + 1)
    return result
