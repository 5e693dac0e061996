"""Local contrast enhancement."""

import cv2
import numpy as np

_CLAHE_TILE_GRID = (8, 8)


def apply_clahe(image: np.ndarray, clip_limit: float) -> np.ndarray:
    """Apply contrast-limited adaptive histogram equalization to each channel of uint8 (H, W, C).

    `clip_limit` is the maximum height of a histogram bin, as a multiple of the mean bin height.
    """
    clahe = cv2.createCLAHE(clip_limit, _CLAHE_TILE_GRID)
    return cv2.merge([clahe.apply(plane) for plane in cv2.split(image)])
