"""The thumbnail on which the field of view is detected and checked."""

import cv2
import numpy as np

_THUMBNAIL_SIZE = 480  # longer side, in pixels


def make_thumbnail(rgb: np.ndarray) -> np.ndarray:
    """Downsample uint8 (H, W, 3) `rgb` to at most 480 pixels a side."""
    scale = min(1.0, _THUMBNAIL_SIZE / max(rgb.shape[:2]))
    width, height = (max(1, round(side * scale)) for side in rgb.shape[1::-1])
    # Sampling at twice the size and then averaging reads few pixels and still reduces noise.
    sampled = cv2.resize(rgb, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(sampled, (width, height), interpolation=cv2.INTER_AREA)


def find_fundus_colours(rgb: np.ndarray) -> np.ndarray:
    """Test each pixel of uint8 (..., 3) `rgb` for red to yellow, as against grey, cream or blue."""
    red, green, blue = (rgb[..., channel].astype(np.int16) for channel in range(3))
    return (red - np.minimum(green, blue) > red // 6 + 5) & (red > np.maximum(green, blue) * 7 // 8)
