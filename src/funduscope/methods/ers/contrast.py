"""Darkness relative to a median background; the default preset segments it instead of I_dark.

Mean filters and CLAHE suppress the interior of large hemorrhages; a median filter preserves it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from funduscope.core.geometry import downsample_image, resize_image
from funduscope.preprocessing.illumination import Illumination, normalize_illumination
from funduscope.preprocessing.resampling import ResampledImage

# Affine map to uint8 from the illumination-normalized image, in which vessels are near -1.
_OFFSET, _GAIN = 110, 50
_BACKGROUND_SCALES = ((2, 15), (4, 21), (8, 31))  # (downsampling factor, median kernel size)
# Weight of the coarsest background, relative to which the macula and choroid are dark too.
_COARSE_WEIGHT = 0.8


@dataclass(frozen=True)
class ContrastImages:
    """uint8 images, normalized so that vessel contrast is the same for every camera."""

    normalized_image: np.ndarray  # (H, W, 3), with a uniform grey background
    backgrounds: tuple[np.ndarray, ...]  # downsampled median backgrounds, finest first
    darkness: np.ndarray  # (H, W), of the green channel
    illumination: Illumination


def measure_contrast(
    resampled: ResampledImage, extended: np.ndarray, fov_mask: np.ndarray
) -> ContrastImages:
    """Compute median backgrounds and darkness. `extended` and `fov_mask` are from `preprocess`."""
    illumination = Illumination.from_image(resampled)
    smoothed = cv2.GaussianBlur(
        normalize_illumination(extended, np.ones_like(fov_mask), illumination), (5, 5), 1
    )
    normalized_image = cv2.addWeighted(smoothed, _GAIN, smoothed, 0, _OFFSET, dtype=cv2.CV_8U)
    backgrounds = tuple(
        cv2.medianBlur(downsample_image(normalized_image, factor), kernel_size)
        for factor, kernel_size in _BACKGROUND_SCALES
    )
    # Twice the precision of `normalized_image`.
    green = smoothed[..., 1] * (2 * _GAIN) + 2 * _OFFSET
    fine, _, coarse = (
        resize_image(background[..., 1] * np.float32(2), fov_mask.shape)
        for background in backgrounds
    )
    darkness = np.maximum(fine - green, _COARSE_WEIGHT * (coarse - green))
    darkness = cv2.multiply(darkness, fov_mask.view(np.uint8), dtype=cv2.CV_8U)
    return ContrastImages(normalized_image, backgrounds, darkness, illumination)
