"""Normalization of illumination, colour and contrast, which makes network input camera-agnostic."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from funduscope.core.geometry import resize_image
from funduscope.core.threads import get_thread_count, process_row_bands
from funduscope.preprocessing.resampling import ResampledImage

RIM_MARGIN = 0.006  # fraction of the field diameter taken by its blurred edge
_BAND_HEIGHT = 32
_COARSE_DIAMETER = 320
_BACKGROUND_SIGMA = 0.07  # fraction of the field diameter; large enough to preserve hemorrhages
_CONTRAST_RANGE = (0.05, 0.28)
_MAX_NORMALIZED_VALUE = 8  # unclipped glare would consume the range of INT8 quantization

_illumination_by_image: WeakKeyDictionary[ResampledImage, Illumination] = WeakKeyDictionary()


@dataclass(frozen=True)
class Illumination:
    """The low-frequency background colour of an image, and its vessel contrast."""

    background: np.ndarray  # float32 (h, w, 3), a low-resolution map of the whole frame
    contrast: float  # fraction of the green background by which vessels are darker

    @classmethod
    def from_image(cls, image: ResampledImage) -> Illumination:
        """Estimate the illumination inside the field of view of `image`, once for each image."""
        if image not in _illumination_by_image:
            _illumination_by_image[image] = cls._estimate(image)
        return _illumination_by_image[image]

    @classmethod
    def _estimate(cls, image: ResampledImage) -> Illumination:
        coarse_image = image.resize_to_diameter(_COARSE_DIAMETER)
        fov_mask = coarse_image.frame.make_inner_mask(0.02)
        if not fov_mask.any():
            fov_mask = np.ones_like(fov_mask)
        rgb, weights = coarse_image.rgb.astype(np.float32), fov_mask.astype(np.float32)
        shape = (max(1, fov_mask.shape[0] // 4), max(1, fov_mask.shape[1] // 4))
        background = _blur_with_weights(
            resize_image(rgb * fov_mask[..., None], shape),
            resize_image(weights, shape),
            _BACKGROUND_SIGMA * _COARSE_DIAMETER / 4,
        )
        green = rgb[..., 1]
        local_mean = _blur_with_weights(green * fov_mask, weights, 3)
        level = local_mean[fov_mask] + 0.1 * background[..., 1].mean() + 1
        local_contrast = (green - local_mean)[fov_mask] / level
        return cls(background, float(np.clip(-np.percentile(local_contrast, 2), *_CONTRAST_RANGE)))

    def compute_gain(self) -> np.ndarray:
        """Return float32 factors, shaped like `background`, that scale the differences from it."""
        # The lower bound limits noise amplification in dark corners and in an empty blue channel.
        green = self.background[..., 1:2]
        level = np.maximum(self.background, 0.7 * green) + 0.1 * green.mean() + 1
        return (0.8 / self.contrast / level).astype(np.float32)


def normalize_illumination(
    rgb: np.ndarray, fov_mask: np.ndarray, illumination: Illumination
) -> np.ndarray:
    """Subtract the background from `rgb` and scale the difference by the gain.

    Args:
        rgb: Uint8 (H, W, 3) image that covers the same frame as `illumination`.
        fov_mask: Bool (H, W); the result is zero where it is false.
        illumination: The estimate for this image, at any resolution.

    Returns:
        Float32 (H, W, 3) in [-8, 8].
    """
    size = rgb.shape[1::-1]
    background = cv2.resize(illumination.background, size)
    output = cv2.resize(illumination.compute_gain(), size)  # overwritten band by band

    def normalize_band(rows: slice) -> None:
        band = cv2.subtract(rgb[rows], background[rows], dtype=cv2.CV_32F)
        band *= output[rows]
        np.clip(band, -_MAX_NORMALIZED_VALUE, _MAX_NORMALIZED_VALUE, out=band)
        output[rows] = cv2.copyTo(band, fov_mask[rows].view(np.uint8))

    process_row_bands(normalize_band, len(rgb), _BAND_HEIGHT, get_thread_count())
    return output


def _blur_with_weights(premultiplied: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """Normalized convolution of an image that was already multiplied by `weights`."""
    blurred_weights = cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-6
    blurred = cv2.GaussianBlur(premultiplied, (0, 0), sigma)
    return blurred / (blurred_weights[..., None] if blurred.ndim == 3 else blurred_weights)
