"""Preprocessing (section 2.1). Images are uint8 (H, W, 3); `fov_mask` is bool (H, W)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from funduscope.core.geometry import downsample_image, resize_image
from funduscope.preprocessing.contrast import apply_clahe
from funduscope.preprocessing.illumination import RIM_MARGIN
from funduscope.preprocessing.resampling import ResampledImage

# Fractions of the field's diameter.
_DISC_WIDTH = 1 / 7
_MAX_BORDER_WIDTH = 0.05  # a larger value would remove the disc

_BORDER_DETECTION_DIAMETER = 320  # in pixels
_BORDER_THRESHOLD = 12  # grey levels of blue above the local mean
_CLAHE_CLIP_LIMIT = 3.0

# Orthonormal basis of the chroma plane. The first row points towards red.
_CHROMA_BASIS = np.array([[2, -1, -1], [0, math.sqrt(3), -math.sqrt(3)]]) / math.sqrt(6)


@dataclass(frozen=True)
class ColourMeans:
    """Mean HSI colour of the field of view."""

    hue: float  # radians from red towards green
    saturation: float  # 0..1
    intensity: float  # 0..255

    @classmethod
    def from_image(cls, rgb: np.ndarray, fov_mask: np.ndarray) -> ColourMeans:
        stride = 1 + max(fov_mask.shape) // 200
        pixels = rgb[::stride, ::stride][fov_mask[::stride, ::stride]].astype(np.float32)
        if not len(pixels):
            return cls(0.0, 0.0, 0.0)
        chroma_x, chroma_y = _CHROMA_BASIS @ pixels.T
        intensity = np.maximum(pixels.mean(axis=1), 1e-3)
        saturation = 1 - pixels.min(axis=1) / intensity
        hue = _compute_circular_mean(np.arctan2(chroma_y, chroma_x))
        return cls(hue, float(saturation.mean()), float(intensity.mean()))

    @classmethod
    def from_average(cls, means: Sequence[ColourMeans]) -> ColourMeans:
        return cls(
            _compute_circular_mean(np.array([image_means.hue for image_means in means])),
            float(np.mean([image_means.saturation for image_means in means])),
            float(np.mean([image_means.intensity for image_means in means])),
        )


@dataclass(frozen=True)
class PreprocessedImages:
    fov_mask: np.ndarray  # the field without its rim and bright border
    extended: np.ndarray
    equalised: np.ndarray
    denoised: np.ndarray
    enhanced: np.ndarray  # the paper's I_prep


def preprocess(resampled: ResampledImage, means: ColourMeans) -> PreprocessedImages:
    """Run Algorithm 1. `means` are the colour means of the training images."""
    fov_mask = remove_bright_border(resampled)
    extended = extend_background(resampled.rgb, fov_mask)
    equalised = equalise(extended, fov_mask, resampled.frame.diameter, means)
    denoised = denoise(equalised)
    return PreprocessedImages(fov_mask, extended, equalised, denoised, enhance_contrast(denoised))


def remove_bright_border(resampled: ResampledImage) -> np.ndarray:
    """Return the field mask without its rim and the bright-blue regions that touch the rim."""
    downsampled = resampled.resize_to_diameter(_BORDER_DETECTION_DIAMETER)
    field_mask = downsampled.frame.make_inner_mask(RIM_MARGIN)
    blue = downsampled.rgb[..., 2].astype(np.float32) * field_mask
    kernel_size = (round(_BORDER_DETECTION_DIAMETER * _DISC_WIDTH) | 1,) * 2
    field_fraction = cv2.blur(field_mask.astype(np.float32), kernel_size) + 1e-6
    local_mean = cv2.blur(blue, kernel_size) / field_fraction
    is_near_rim = field_mask & ~downsampled.frame.make_inner_mask(_MAX_BORDER_WIDTH)
    is_bright = (blue - local_mean > _BORDER_THRESHOLD) & is_near_rim
    # Equivalent to thresholding a morphological reconstruction from the rim.
    region_count, labels = cv2.connectedComponents(is_bright.view(np.uint8))
    touches_rim = np.zeros(region_count, np.uint8)
    touches_rim[labels[is_bright & ~downsampled.frame.make_inner_mask(2 * RIM_MARGIN)]] = 255
    border = cv2.morphologyEx(touches_rim[labels], cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    border = resize_image(cv2.dilate(border, None), resampled.frame.shape)
    fov_mask = resampled.frame.make_inner_mask(RIM_MARGIN) & (border < 128)
    # A field that is clipped by the image has a rim along the clipped edge too.
    margin = max(1, round(RIM_MARGIN * resampled.frame.diameter / 2))
    fov_mask[:margin] = fov_mask[-margin:] = fov_mask[:, :margin] = fov_mask[:, -margin:] = False
    return fov_mask


def extend_background(rgb: np.ndarray, fov_mask: np.ndarray) -> np.ndarray:
    """Fill the outside of `fov_mask` iteratively with the mean of the filled neighbours."""
    mask = fov_mask.view(np.uint8)
    is_filled = downsample_image(mask * np.uint8(255), 8) == 255
    downsampled = downsample_image(rgb, 8).astype(np.float32) * is_filled[..., None]
    while True:
        filled_fraction = cv2.blur(is_filled.astype(np.float32), (3, 3))
        frontier = np.nonzero((filled_fraction > 0.05) & ~is_filled)
        if not frontier[0].size:
            break
        blurred = cv2.blur(downsampled, (3, 3))
        downsampled[frontier] = blurred[frontier] / filled_fraction[frontier][:, None]
        is_filled[frontier] = True
    return cv2.copyTo(rgb, mask, resize_image(cv2.convertScaleAbs(downsampled), fov_mask.shape))


def equalise(
    rgb: np.ndarray, fov_mask: np.ndarray, diameter: int, means: ColourMeans
) -> np.ndarray:
    """Equalise the intensity (Eq. 1), and shift hue and saturation to `means` (Eq. 2 and 3).

    `diameter` is the field diameter in pixels. An HSI hue shift is a rotation about the grey axis,
    so it needs no per-pixel trigonometry.
    """
    image_means = ColourMeans.from_image(rgb, fov_mask)
    cos, sin = math.cos(means.hue - image_means.hue), math.sin(means.hue - image_means.hue)
    rotation = _CHROMA_BASIS.T @ np.array([[cos, -sin], [sin, cos]]) @ _CHROMA_BASIS
    colours = rgb.astype(np.float32)
    intensity = cv2.transform(colours, np.full((1, 3), 1 / 3))
    saturation = 1 - _compute_channel_minimum(cv2.split(rgb)) / (intensity + 1e-3)
    saturation = np.clip(saturation + (means.saturation - image_means.saturation), 0, 1)
    intensity += means.intensity - cv2.blur(intensity, (round(diameter * _DISC_WIDTH) | 1,) * 2)
    chroma = cv2.split(cv2.transform(colours, rotation))
    # In HSI, the minimum channel equals intensity × (1 - saturation).
    chroma_gain = intensity * saturation / (1e-3 - _compute_channel_minimum(chroma))
    return cv2.merge([cv2.add(intensity, plane * chroma_gain, dtype=cv2.CV_8U) for plane in chroma])


def denoise(rgb: np.ndarray) -> np.ndarray:
    """Apply a 3 × 3 mean filter."""
    return cv2.blur(rgb, (3, 3))


def enhance_contrast(rgb: np.ndarray) -> np.ndarray:
    """Apply CLAHE to each channel."""
    return apply_clahe(rgb, _CLAHE_CLIP_LIMIT)


def _compute_channel_minimum(planes: Sequence[np.ndarray]) -> np.ndarray:
    return np.minimum(np.minimum(planes[0], planes[1]), planes[2])


def _compute_circular_mean(angles: np.ndarray) -> float:
    return math.atan2(np.sin(angles).sum(), np.cos(angles).sum())
