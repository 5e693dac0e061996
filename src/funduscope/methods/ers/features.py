"""The 39 features of Table 1 (section 2.3.1). Lengths are in pixels of the working frame."""

import math

import cv2
import numpy as np

from funduscope.core.findings import Landmarks
from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import resize_image
from funduscope.methods.ers import region_kernels
from funduscope.methods.ers.regions import Regions

RegionFeatures = dict[str, np.ndarray]  # feature name -> (N,) array with one value per region

# The 16 features that FCBF selected from the paper's data: the last column of Table 1.
PAPER_FEATURE_NAMES = (
    "area",
    "eccentricity",
    "holes",
    "extent",
    "major_axis",
    "solidity",
    "enhanced_mean_red",
    "enhanced_mean_green",
    "enhanced_deviation_green",
    "enhanced_entropy_red",
    "dark_median_red",
    "dark_median_green",
    "border_gradient",
    "line_response",
    "disc_distance",
    "fovea_distance",
)

_STATISTICS = ("mean", "median", "deviation", "entropy")
_CHANNELS = ("red", "green", "blue")
_LINE_DIAMETER = 640  # field diameter for which the line operator's window was designed
_LINE_RADIUS = 7
_LINE_ANGLE_COUNT = 12
_PREWITT = np.array([[-1, 0, 1], [1, 1, 1]], np.float32)


def table_features(
    regions: Regions,
    enhanced: np.ndarray,
    dark: np.ndarray,
    frame: WorkingFrame,
    landmarks: Landmarks,
) -> RegionFeatures:
    """Compute all 39 features, in the order of Table 1.

    `enhanced` (I_prep) and `dark` (I_dark) are uint8 (H, W, 3). The distance to a landmark that is
    out of view is NaN.
    """
    shapes, on_border = compute_shape_features(regions)
    gradient = regions.sample_pixels(compute_prewitt_gradient(enhanced))
    return {
        **shapes,
        **compute_colour_features(regions, enhanced, "enhanced"),
        **compute_colour_features(regions, dark, "dark"),
        "border_gradient": regions.reduce_mean(gradient * on_border)
        / regions.reduce_mean(on_border),
        "line_response": regions.sample_mean(compute_line_response(enhanced, frame.diameter)),
        **compute_distance_features(regions, frame, landmarks),
    }


def compute_shape_features(regions: Regions) -> tuple[RegionFeatures, np.ndarray]:
    """Return features 1 to 11, and a bool (P,) array that marks the regions' border pixels."""
    rows, columns, starts, areas = regions.rows, regions.columns, regions.starts, regions.areas
    width, height = (
        np.maximum.reduceat(coordinates, starts) - np.minimum.reduceat(coordinates, starts) + 1
        for coordinates in (columns, rows)
    )
    x = columns - regions.expand_to_pixels(regions.centres[:, 0])
    y = rows - regions.expand_to_pixels(regions.centres[:, 1])
    # 1 / 12 is the second moment of a unit square pixel.
    xx, yy = regions.reduce_mean(x * x) + 1 / 12, regions.reduce_mean(y * y) + 1 / 12
    anisotropy = np.hypot(xx - yy, 2 * regions.reduce_mean(x * y))
    major, minor = np.sqrt(8 * (xx + yy + anisotropy)), np.sqrt(8 * (xx + yy - anisotropy))
    hull_area = region_kernels.compute_hull_areas(rows, columns, starts, areas)
    padded_labels = np.pad(regions.labels, 1, constant_values=-1)
    holes, perimeter, on_border = region_kernels.measure_outlines(
        padded_labels, rows, columns, len(regions)
    )
    shapes = {
        "area": areas,
        "width": width,
        "height": height,
        "hull_area": hull_area,
        "eccentricity": np.sqrt(1 - (minor / major) ** 2),
        "holes": holes,
        "extent": areas / (width * height),
        "major_axis": major,
        "minor_axis": minor,
        "perimeter": perimeter,
        "solidity": areas / hull_area,
    }
    return shapes, on_border


def compute_colour_features(regions: Regions, rgb: np.ndarray, prefix: str) -> RegionFeatures:
    """Return the statistics of each channel: features 12 to 23 of I_prep, or 24 to 35 of I_dark."""
    statistics = region_kernels.compute_value_statistics(
        regions.sample_pixels(rgb), regions.starts, regions.areas
    )
    return {
        f"{prefix}_{statistic}_{channel}": statistics[:, row, column]
        for row, statistic in enumerate(_STATISTICS)
        for column, channel in enumerate(_CHANNELS)
    }


def compute_prewitt_gradient(rgb: np.ndarray) -> np.ndarray:
    """Return the float32 (H, W) gradient magnitude of the green channel."""
    green = cv2.extractChannel(rgb, 1)
    dx = cv2.sepFilter2D(green, cv2.CV_32F, *_PREWITT)
    dy = cv2.sepFilter2D(green, cv2.CV_32F, *reversed(_PREWITT))
    # Not `cv2.magnitude`, whose last bit varies between calls on the same input.
    return np.sqrt(dx * dx + dy * dy)


def compute_line_response(rgb: np.ndarray, diameter: int) -> np.ndarray:
    """Return the float32 multiscale line detector response (Nguyen 2013), which is high on vessels.

    The image is resampled to `_LINE_DIAMETER`. For each line length, the response is the window's
    mean green value minus that of the darkest line through the pixel. The result is the mean of the
    standardised responses.
    """
    height, width = (max(1, round(side * _LINE_DIAMETER / diameter)) for side in rgb.shape[:2])
    inverted = 255 - resize_image(cv2.extractChannel(rgb, 1), (height, width)).astype(np.int16)
    padded = np.pad(inverted, _LINE_RADIUS, mode="edge")
    # Maximum sum over all angles, for line lengths 1, 3, 5, ... pixels.
    max_line_sums = [inverted.copy() for _ in range(_LINE_RADIUS + 1)]
    for angle in np.arange(_LINE_ANGLE_COUNT) * math.pi / _LINE_ANGLE_COUNT:
        line_sum = inverted.copy()
        for radius in range(1, _LINE_RADIUS + 1):
            for offset in (radius, -radius):
                top = _LINE_RADIUS + round(offset * math.sin(angle))
                left = _LINE_RADIUS + round(offset * math.cos(angle))
                line_sum += padded[top : top + height, left : left + width]
            np.maximum(max_line_sums[radius], line_sum, out=max_line_sums[radius])
    window_mean = cv2.boxFilter(inverted, cv2.CV_32F, (2 * _LINE_RADIUS + 1,) * 2)
    total = np.zeros_like(window_mean)
    for radius, sums in enumerate(max_line_sums):
        response = sums / np.float32(2 * radius + 1) - window_mean
        mean, deviation = (float(value.item()) for value in cv2.meanStdDev(response))
        total += (response - mean) / (deviation + 1e-3)
    return total / len(max_line_sums)


def compute_distance_features(
    regions: Regions, frame: WorkingFrame, landmarks: Landmarks
) -> RegionFeatures:
    """Return features 38 and 39, as fractions of the field diameter."""
    features = {}
    for name, point in (("disc", landmarks.disc), ("fovea", landmarks.fovea)):
        position = frame.to_frame_coordinates(point.x, point.y) if point else (math.nan, math.nan)
        features[f"{name}_distance"] = np.hypot(*(regions.centres - position).T) / frame.diameter
    return features
