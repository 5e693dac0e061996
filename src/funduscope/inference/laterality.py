"""Which side of the disc is temporal, and so which eye an image shows."""

import math

import cv2
import numpy as np

from funduscope.preprocessing.resampling import ResampledImage

# Lengths are fractions of the field diameter.
_MIN_FOVEA_DISTANCE = 0.175
_ARCADE_DISTANCE_RANGE = (0.07, 0.35)  # from the disc's centre
_RIDGE_SIGMA = 0.005
_MIN_DISC_PEAK = 0.1
# Weights in the log odds, rounded from a logistic regression on training photographs.
_HEAT_WEIGHT, _BEND_WEIGHT = 0.25, 25.0
_MIN_LOG_ODDS = 0.5


def estimate_laterality(
    image: ResampledImage, disc_heat_map: np.ndarray, fovea_heat_map: np.ndarray
) -> str | None:
    """Return "left" or "right" from two signs of the temporal side, or `None` if they are weak.

    The vessels bend toward that side as they leave the disc, and the fovea's heat map is higher
    there. The maps have `image`'s shape.
    """
    frame = image.frame
    _, peak, _, (x, y) = cv2.minMaxLoc(cv2.GaussianBlur(disc_heat_map * frame.mask, (0, 0), 1.5))
    if peak < _MIN_DISC_PEAK:
        return None
    rows, columns = np.indices(frame.shape, np.float32)
    dx, dy = (columns - x) / frame.diameter, (rows - y) / frame.diameter
    is_beside_disc = frame.mask & (np.abs(dx) > np.maximum(np.abs(dy), _MIN_FOVEA_DISTANCE))
    left_heat, right_heat = (
        np.square(fovea_heat_map[is_beside_disc & side]).sum() + 0.01 for side in (dx < 0, dx > 0)
    )
    bend_x, bend_y = _BEND_WEIGHT * _compute_vessel_bend(image, dx, dy)
    right_eye_log_odds = _HEAT_WEIGHT * math.log(left_heat / right_heat) - bend_x
    if abs(right_eye_log_odds) < max(_MIN_LOG_ODDS, abs(bend_y)):  # weak, or a rotated image
        return None
    return "right" if right_eye_log_odds > 0 else "left"


def _compute_vessel_bend(image: ResampledImage, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
    """Return the mean (x, y) by which vessels turn away from the radial direction, each in -1..1.

    `dx` and `dy` are each pixel's offsets from the disc. Vessels are the Hessian's dark ridges.
    """
    log_green = np.log(image.rgb[..., 1] + np.float32(8))
    blurred = cv2.GaussianBlur(log_green, (0, 0), _RIDGE_SIGMA * image.frame.diameter)
    distance = np.hypot(dx, dy)
    min_distance, max_distance = _ARCADE_DISTANCE_RANGE
    ring = image.frame.make_inner_mask(0.03) & (distance > min_distance) & (distance < max_distance)
    xx, yy, xy = (cv2.Sobel(blurred, -1, *orders)[ring] for orders in ((2, 0), (0, 2), (1, 1)))
    strength = np.minimum(np.hypot(xx - yy, 2 * xy), 2 * (xx + yy)).clip(min=0)
    if not strength.any():
        return np.zeros(2)
    weights = np.minimum(strength / (np.percentile(strength, 95) + 1e-9), 1.5) ** 2
    bearing = np.arctan2(dy[ring], dx[ring])
    deviation = np.sin(np.arctan2(-2 * xy, yy - xx) - 2 * bearing)
    return np.average(deviation * [-np.sin(bearing), np.cos(bearing)], 1, weights)
