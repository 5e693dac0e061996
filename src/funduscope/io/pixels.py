"""Conversion of decoded samples to upright 8-bit sRGB."""

import cv2
import numpy as np
from PIL import Image

from funduscope.core.errors import InputError
from funduscope.io.colour_profiles import convert_to_srgb, differs_from_srgb, find_profile

_UINT16_MAX = 65535
_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # by orientation, for `cv2.flip`
_FLOAT_TOLERANCE = 0.25  # fraction of the range by which resampling may overshoot it


def convert_to_srgb8(
    samples: np.ndarray, stated_max: int | None = None, profile: bytes | None = None
) -> np.ndarray:
    """Convert (H, W, 3) RGB `samples` to C-contiguous uint8 sRGB.

    `samples` are uint8, uint16, or floats in 0..1 or 0..255. `stated_max` is the value of white
    according to the file's header; uint16 samples without it are scaled by the bits in use.
    `profile` is their ICC profile.

    Raises `InputError` for another data type or range.
    """
    if samples.dtype.kind == "f":
        samples, stated_max = _quantize_floats(samples), None
    elif samples.dtype.kind != "u" or samples.itemsize > 2:
        raise InputError(
            f"its samples are {samples.dtype}. Give uint8, uint16, or floats in 0..1 or 0..255."
        )
    elif samples.itemsize == 2 or (stated_max or 255) < 255:
        samples = _stretch_to_16_bits(samples, _get_white_level(samples, stated_max))
    if profile and differs_from_srgb(profile):
        return convert_to_srgb(samples, profile)
    return np.ascontiguousarray(samples >> 8 if samples.itemsize == 2 else samples, np.uint8)


def convert_pil_image(image: Image.Image) -> np.ndarray:
    """Convert a colour `image` of any mode to uint8 (H, W, 3) sRGB, ignoring its orientation."""
    image.load()  # PNG metadata may follow the pixels
    profile = find_profile(image.info, image.getexif())
    if image.mode == "CMYK" and profile and profile[16:20] == b"CMYK":
        return convert_to_srgb(np.asarray(image), profile, "cmyk")
    samples = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return convert_to_srgb8(samples, profile=profile)


def apply_orientation(rgb: np.ndarray, orientation: int | None) -> np.ndarray:
    """Rotate and mirror `rgb` as the EXIF or TIFF tag `orientation` (1 to 8) specifies."""
    if orientation in (5, 6, 7, 8):
        rgb = cv2.transpose(rgb)
    return cv2.flip(rgb, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else rgb


def round_up_to_sensor_depth(max_value: float) -> int:
    """Return the white level of the lowest of 8, 10, 12, 14 and 16 bits that holds `max_value`."""
    return next((2**depth - 1 for depth in _SENSOR_BIT_DEPTHS if max_value < 2**depth), _UINT16_MAX)


def _quantize_floats(samples: np.ndarray) -> np.ndarray:
    min_value, max_value = float(samples.min()), float(samples.max())
    white_level = 1 if max_value <= 2 else 255
    overshoot = _FLOAT_TOLERANCE * min(white_level, max_value)
    if not (min_value >= -overshoot and max_value <= white_level + overshoot):  # also for NaN
        raise InputError(
            f"its float samples range from {min_value:g} to {max_value:g}. Give 0..1 or 0..255."
        )
    scaled = np.multiply(samples, 255 / white_level, dtype=np.float32)
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def _get_white_level(samples: np.ndarray, stated_max: int | None) -> int:
    # Burnt-in text and hot pixels may be at the container's maximum, whatever the sensor's depth.
    max_value = int(samples.max())
    if max_value == _UINT16_MAX:
        max_value = int(samples.max(initial=0, where=samples != _UINT16_MAX))
    if stated_max and stated_max < _UINT16_MAX:
        # PNG's sBIT and TIFF's MaxSampleValue also occur with samples that span all 16 bits.
        return stated_max if max_value <= stated_max else _UINT16_MAX
    white_level = round_up_to_sensor_depth(max_value)
    if white_level < _UINT16_MAX and _is_widened_from_8_bits(samples):
        return _UINT16_MAX  # underexposed, not of a lower depth
    return white_level


def _is_widened_from_8_bits(samples: np.ndarray) -> bool:
    subsample = samples[::3, ::3]
    subsample = subsample[subsample != _UINT16_MAX]
    return not (subsample % 256).any() or not (subsample % 257).any()


def _stretch_to_16_bits(samples: np.ndarray, white_level: int) -> np.ndarray:
    """Scale so that the high byte inverts both shifting and bit replication of an 8-bit value."""
    if white_level == _UINT16_MAX:
        return samples.astype(np.uint16, copy=False)
    levels = np.arange(_UINT16_MAX + 1)
    if white_level > 255:
        stretched = levels * (_UINT16_MAX + 1) // (white_level + 1)
    else:
        stretched = np.rint(levels * 255 / white_level) * 257
    return stretched.clip(max=_UINT16_MAX).astype(np.uint16)[samples]
