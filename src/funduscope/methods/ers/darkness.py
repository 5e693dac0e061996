"""Dark pixel detection (section 2.2.1). Images are uint8 (H, W, 3), diameters are in pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from funduscope.core.geometry import resize_image

# Fractions of the field's diameter. The paper also lists 1/3, where Eq. 5 is negative.
SCALES = (1 / 48, 1 / 24, 1 / 12, 1 / 6)
VEIN_DARKNESS = 120  # typical value of a main vein in I_dark; the darkness threshold's unit
_GAIN = 3  # fills the uint8 range, and matches the paper's σ and colour distance
_FILTER_DIAMETER = 480  # the filter's output is smooth, so it runs on a downsampled image
_FILTER_WIDTHS = (3, 5, 7, 9)  # up to the widest vein


@dataclass(frozen=True)
class DarknessImages:
    filtered: np.ndarray  # I_asf
    bright: np.ndarray  # I_bri
    dark: np.ndarray  # I_dark


def find_dark_pixels(
    enhanced: np.ndarray, diameter: int, *, filter_bright: bool = True
) -> DarknessImages:
    """Compute I_asf, I_bri and I_dark from `enhanced` (I_prep). I_asf is downsampled.

    I_bri is computed from I_asf if `filter_bright` is true, as in Eq. 4, and otherwise from I_prep.
    The filter's closing fills the gaps between exudates, so Eq. 4 makes them dark in I_dark.
    """
    shape = enhanced.shape[:2]
    height, width = (max(1, round(side * _FILTER_DIAMETER / diameter)) for side in shape)
    filtered = alternating_sequential_filter(resize_image(enhanced, (height, width)))
    if filter_bright:
        bright = resize_image(bright_image(filtered, _FILTER_DIAMETER), shape)
    else:
        bright = bright_image(enhanced, diameter)
    return DarknessImages(filtered, bright, dark_image(enhanced, bright, diameter))


def alternating_sequential_filter(
    rgb: np.ndarray, widths: tuple[int, ...] = _FILTER_WIDTHS
) -> np.ndarray:
    """Remove vessels and small lesions by closing, then opening, with discs of `widths`."""
    for width in widths:
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
        rgb = cv2.morphologyEx(cv2.morphologyEx(rgb, cv2.MORPH_CLOSE, disc), cv2.MORPH_OPEN, disc)
    return rgb


def bright_image(filtered: np.ndarray, diameter: int) -> np.ndarray:
    """Return I_bri (Eq. 4): the maximum over `SCALES` of `filtered` minus its local mean."""
    return reduce(cv2.max, _iterate_scale_contrasts(filtered, diameter, 1))


def dark_image(enhanced: np.ndarray, bright: np.ndarray, diameter: int) -> np.ndarray:
    """Return I_dark (Eq. 6): the maximum over `SCALES` of the local mean minus the image.

    `bright` is subtracted from `enhanced` first, so that bright structures do not raise the mean.
    """
    without_bright = cv2.subtract(enhanced, bright)
    return reduce(cv2.max, _iterate_scale_contrasts(without_bright, diameter, -_GAIN))


def _iterate_scale_contrasts(rgb: np.ndarray, diameter: int, gain: int) -> Iterator[np.ndarray]:
    for scale in SCALES:
        weight = gain * (1 - 3.84 * scale)  # Eq. 5
        background = cv2.blur(rgb, (round(scale * diameter) | 1,) * 2)
        yield cv2.addWeighted(rgb, weight, background, -weight, 0)
