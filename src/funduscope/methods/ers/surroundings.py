"""Features of a candidate's neighbourhood, which the paper does not use.

Vessel and hemorrhage superpixels have similar interiors, but only a vessel continues in two
opposite directions. Lengths are in pixels at a field diameter of 1,280. The feature names are
stored in trained models and must not change.
"""

import math
from functools import cache

import cv2
import numpy as np

from funduscope.core.geometry import downsample_image, resize_image
from funduscope.methods.ers.contrast import ContrastImages
from funduscope.methods.ers.features import RegionFeatures
from funduscope.methods.ers.regions import Regions

# (radius or length, downsampling factor of the sampled image)
_RINGS = ((2, 1), (3.5, 1), (5.5, 1), (8, 1), (12, 1), (18, 2), (27, 2), (40, 4), (60, 4), (90, 8))
_RAY_COUNT = 32
_LINES = ((13, 1), (19, 2), (23, 4))  # lengths are in downsampled pixels
_LINE_ANGLE_COUNT = 12


def compute_surrounding_features(
    regions: Regions, contrast: ContrastImages, fov_mask: np.ndarray, paper_features: RegionFeatures
) -> RegionFeatures:
    """Compute the neighbourhood features. `paper_features` is the result of `table_features`."""
    green = cv2.extractChannel(contrast.normalized_image, 1)
    peaks = regions.find_peaks(contrast.darkness)
    features = {
        **compute_colour_contrasts(regions, contrast),
        **compute_line_features(regions, contrast.darkness, peaks),
        **compute_ring_features(green, peaks),
        **compute_spot_colours(contrast.normalized_image, peaks),
        **compute_texture_features(green, contrast, peaks),
    }
    # Compress large values, which would otherwise dominate the standardisation of faint lesions.
    features = {name: np.arcsinh(values / 4) for name, values in features.items()}
    return features | compute_position_features(regions, contrast, fov_mask, paper_features)


def compute_colour_contrasts(regions: Regions, contrast: ContrastImages) -> RegionFeatures:
    """Return each channel's contrast to each background, and the coarsest background's green."""
    region_colours = _compute_mean_colours(regions, contrast.normalized_image)
    features: RegionFeatures = {}
    for scale, background in enumerate(contrast.backgrounds):
        background_colours = _sample_points(background, regions.centres, regions.labels.shape)
        red, green, blue = (background_colours - region_colours).T
        features |= {f"red_{scale}": red, f"green_{scale}": green, f"blue_{scale}": blue}
        features[f"redness_{scale}"] = 10 * red / (np.abs(green) + 4)
    return features | {"background_green": background_colours[:, 1] - np.median(background[..., 1])}


def compute_line_features(
    regions: Regions, darkness: np.ndarray, peaks: np.ndarray
) -> RegionFeatures:
    """Return statistics of the openings of `darkness` by line elements.

    The maximum over angles responds to vessels, and the minimum to blot hemorrhages.
    """
    mean_darkness = regions.sample_mean(darkness)
    peak_darkness = darkness[peaks[:, 1], peaks[:, 0]].astype(np.float32)
    features = {"darkness": mean_darkness, "peak_darkness": peak_darkness}
    for length, factor in _LINES:
        downsampled = downsample_image(darkness, factor)
        openings = [
            cv2.morphologyEx(downsampled, cv2.MORPH_OPEN, line)
            for line in _create_line_kernels(length)
        ]
        max_opening, min_opening = np.maximum.reduce(openings), np.minimum.reduce(openings)
        mean_of_max = regions.sample_mean(max_opening)
        mean_of_min = regions.sample_mean(min_opening)
        opening_at_peak = _sample_points(max_opening, peaks, darkness.shape)
        vesselness = cv2.GaussianBlur(downsample_image(max_opening - min_opening, 2), (0, 0), 3)
        features |= {
            f"along_{factor}": mean_of_max,
            f"across_{factor}": mean_of_min,
            f"along_share_{factor}": 10 * mean_of_max / (mean_darkness + 4),
            f"across_share_{factor}": 10 * mean_of_min / (mean_of_max + 4),
            f"above_line_{factor}": peak_darkness - opening_at_peak,
            f"vessels_near_{factor}": _sample_points(vesselness, peaks, darkness.shape),
        }
    return features


def compute_ring_features(green: np.ndarray, peaks: np.ndarray) -> RegionFeatures:
    """Return statistics of the brightness on circles around each peak, relative to the peak."""
    centre = green[peaks[:, 1], peaks[:, 0]].astype(np.float32)
    pyramid = {factor: downsample_image(green, factor).astype(np.float32) for _, factor in _RINGS}
    features: RegionFeatures = {}
    # For each ray, the minimum over outward paths of the maximum brightness along the path.
    barrier = np.full((_RAY_COUNT, len(peaks)), -np.inf, np.float32)
    for radius, factor in _RINGS:
        ring = _sample_ring(pyramid[factor], peaks, radius, _RAY_COUNT, green.shape) - centre
        sorted_ring = np.sort(ring.T).T
        # Vessels curve, so a path may continue from an adjacent ray.
        adjacent_barrier = np.minimum(np.roll(barrier, 1, 0), np.roll(barrier, -1, 0))
        barrier = np.maximum(ring, np.minimum(barrier, adjacent_barrier))
        opposite_barrier = np.maximum(barrier[: _RAY_COUNT // 2], barrier[_RAY_COUNT // 2 :])
        median = sorted_ring[_RAY_COUNT // 2]
        features |= {
            f"ring_{radius}_median": median,
            f"ring_{radius}_darkest": median - sorted_ring[0],
            f"ring_{radius}_dark": median - sorted_ring[_RAY_COUNT // 5],
            f"ring_{radius}_bright": sorted_ring[-2] - median,
            f"ring_{radius}_way_out": barrier.min(axis=0),
            f"ring_{radius}_way_through": opposite_barrier.min(axis=0),
        }
    return features


def compute_spot_colours(normalized_image: np.ndarray, peaks: np.ndarray) -> RegionFeatures:
    """Return centre-surround colour differences.

    Blood attenuates green but little red; dust and pigment attenuate both.
    """
    shape = normalized_image.shape[:2]
    centre = _sample_ring(normalized_image, peaks, 1, 4, shape).mean(axis=0)
    features: RegionFeatures = {}
    for radius in (5, 11):
        surround = _sample_ring(normalized_image, peaks, radius, 12, shape).mean(axis=0)
        red, green, blue = (surround - centre).T
        features |= {f"spot_{radius}_red": red, f"spot_{radius}_blue": blue}
        features[f"spot_{radius}_redness"] = 10 * red / (np.abs(green) + 4)
    return features


def compute_texture_features(
    green: np.ndarray, contrast: ContrastImages, peaks: np.ndarray
) -> RegionFeatures:
    """Return the local levels of noise, bright texture and dark texture."""
    background = resize_image(cv2.extractChannel(contrast.backgrounds[0], 1), green.shape)
    planes = {
        "noise": cv2.absdiff(green, cv2.blur(green, (5, 5))),
        "bright": cv2.subtract(green, background),
        "dark": cv2.subtract(background, green),
    }
    features: RegionFeatures = {}
    for name, plane in planes.items():
        downsampled = downsample_image(plane.astype(np.float32), 8)
        for sigma in (1.5, 6):
            local_mean = cv2.GaussianBlur(downsampled, (0, 0), sigma)
            features[f"{name}_within_{sigma}"] = 8 * _sample_points(local_mean, peaks, green.shape)
    return features


def compute_position_features(
    regions: Regions, contrast: ContrastImages, fov_mask: np.ndarray, paper_features: RegionFeatures
) -> RegionFeatures:
    """Return illumination, size, and proximity to the normally dark fovea, disc and rim."""
    padded_mask = np.pad(downsample_image(fov_mask.view(np.uint8), 4), 1)
    rim_distance = cv2.distanceTransform(padded_mask, cv2.DIST_L2, 3)[1:-1, 1:-1]
    brightness = contrast.illumination.background[..., 1] + 1
    features = {
        "near_rim": np.exp(-_sample_points(rim_distance, regions.centres, fov_mask.shape) / 6),
        "light": np.log(
            _sample_points(brightness, regions.centres, fov_mask.shape) / brightness.mean()
        ),
        "log_area": np.log(regions.areas),
        "roundness": np.sqrt(regions.areas) / paper_features["perimeter"],
    }
    for name, radius in (("fovea", 0.025), ("fovea", 0.07), ("disc", 0.08), ("disc", 0.14)):
        proximity = np.exp(-((paper_features[f"{name}_distance"] / radius) ** 2))
        features[f"near_{name}_{radius}"] = np.nan_to_num(proximity)
    return features


def _compute_mean_colours(regions: Regions, rgb: np.ndarray) -> np.ndarray:
    channels = regions.sample_pixels(rgb).T
    return np.stack([regions.reduce_mean(channel) for channel in channels], axis=1)


@cache
def _create_line_kernels(length: int) -> list[np.ndarray]:
    """Return one structuring element per angle: a line of `length` through the centre."""
    offsets = np.arange(length) - length // 2
    lines = []
    for angle in np.arange(_LINE_ANGLE_COUNT) * math.pi / _LINE_ANGLE_COUNT:
        rows, columns = np.rint(np.outer((math.sin(angle), math.cos(angle)), offsets)).astype(int)
        lines.append(np.zeros((length, length), np.uint8))
        lines[-1][rows + length // 2, columns + length // 2] = 1
    return lines


def _sample_ring(
    image: np.ndarray, points: np.ndarray, radius: float, angle_count: int, shape: tuple[int, ...]
) -> np.ndarray:
    """Return float32 (`angle_count`, N[, C]) samples of `image` on circles around `points`.

    `points` and `radius` are in pixels of a frame of `shape`; `image` may be downsampled from it.
    """
    angles = np.arange(angle_count) * 2 * math.pi / angle_count
    maps = [
        np.add(points[:, axis] + 0.5, radius * projection(angles)[:, None], dtype=np.float32)
        * np.float32(image.shape[1 - axis] / shape[1 - axis])
        - 0.5
        for axis, projection in enumerate((np.cos, np.sin))
    ]
    sampled = cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return sampled.astype(np.float32, copy=False)


def _sample_points(image: np.ndarray, points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return _sample_ring(image, points, 0, 1, shape)[0]
