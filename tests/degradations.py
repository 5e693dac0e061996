"""Synthetic image degradations at increasing severities."""

import cv2
import numpy as np


def generate_degradations(rgb, field):
    """Yield (name, image) for each severity of each degradation."""
    diameter, fov_mask = field.diameter, field.to_mask()[..., None]
    for fraction in (0.001, 0.002, 0.003, 0.005, 0.01, 0.02):
        yield f"blurred {fraction}", _blur_image(rgb, fraction * diameter)
    for gain in (0.5, 0.25, 0.12, 0.05, 1.5, 2, 3, 4):
        yield f"exposed {gain}", cv2.convertScaleAbs(rgb, alpha=gain)
    for haze in (0.25, 0.5, 0.75):
        hazy = cv2.convertScaleAbs(rgb, alpha=1 - haze, beta=200 * haze)
        yield f"hazed {haze}", np.where(fov_mask, hazy, rgb)
    for fraction in (0.25, 0.5):
        top, side = rgb.copy(), rgb.copy()
        top[: round(len(rgb) * fraction)] = 0
        side[:, round(field.x + diameter * (0.5 - fraction)) :] = 0
        yield f"top covered {fraction}", top
        yield f"side covered {fraction}", side
    for width in (800, 500, 400, 200):
        scale = width / diameter
        yield (
            f"shrunk {width}",
            cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA),
        )


def _blur_image(rgb, sigma):
    """Apply a Gaussian blur; for a large `sigma`, at quarter resolution for speed."""
    if sigma < 12:
        return cv2.GaussianBlur(rgb, (0, 0), sigma)
    downsampled = cv2.resize(rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(downsampled, (0, 0), sigma / 4), rgb.shape[1::-1])
