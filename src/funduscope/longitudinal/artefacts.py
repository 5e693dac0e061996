"""Detection of dust and reflections, which stay at one camera position while the retina moves."""

import math

import cv2
import numpy as np

from funduscope.core.findings import Lesion

_MIN_WINDOW_SIDE = 0.02  # fraction of the image height
_MIN_CORRELATION = 0.55


def is_camera_artefact(
    lesion: Lesion, displacement: float, source: np.ndarray, other: np.ndarray, scale: float
) -> bool:
    """Return whether the other image shows `lesion` at the same pixels, on different retina.

    Args:
        lesion: Detected in the image of `source`.
        displacement: Image pixels by which the retina at `lesion` moved between the images.
        source: Uint8 RGB preview.
        other: The preview of the other image, from the same camera.
        scale: Preview pixels per image pixel.
    """
    extent = max(lesion.region.mask.shape) * scale
    if displacement * scale < extent + _MIN_WINDOW_SIDE * source.shape[0] / 2:
        return False
    side = math.ceil(max(_MIN_WINDOW_SIDE * source.shape[0], 2 * extent))
    details = []
    for preview in (source, other):
        crop = cv2.getRectSubPix(preview, (side, side), (lesion.x * scale, lesion.y * scale))
        green = crop[..., 1].astype(np.float32)
        fine, coarse = (cv2.GaussianBlur(green, (0, 0), side / ratio) for ratio in (24, 6))
        details.append(fine - coarse)
    return bool(cv2.matchTemplate(*details, cv2.TM_CCOEFF_NORMED)[0, 0] >= _MIN_CORRELATION)
