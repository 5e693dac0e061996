"""Image quality scores that are computed from the pixels, without a network."""

import math

import cv2
import numpy as np

from funduscope.core.findings import Landmarks
from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import make_ellipse_mask
from funduscope.preprocessing.resampling import ResampledImage

_SCORING_DIAMETER = 640
_MACULA_RADIUS = 0.075  # of the field diameter: about half a disc diameter
_MIN_MACULA_PIXELS = 100


def compute_quality_scores(image: ResampledImage, landmarks: Landmarks) -> dict[str, float]:
    """Return the scores by name. The macula's two are absent if it is out of view.

    Scores:
        field_px: Diameter of the field of view.
        brightness: Upper quartile of the green channel, 0 to 1.
        overexposed_share: Fraction of the field that is saturated.
        warm_share: Fraction of the field in which red dominates.
        roughness: Typical contrast at a coarse scale; a retina is smooth between its vessels.
        vessel_contrast: Contrast of the vessels against their background.
        sharpness: The vessels' fine-scale contrast over their coarse-scale contrast.
        circle_share: Fraction of the field's circle that lies in the image.
        usable_share: Fraction of the field that is lit, unsaturated, textured and not occluded.
        macula_brightness: The macula's median brightness over the field's upper quartile.
        macula_detail: The macula's contrast at the scale of small vessels, over the field's.
    """
    image = image.resize_to_diameter(_SCORING_DIAMETER)
    frame, fov = image.frame, image.frame.field
    # Sample every second pixel, excluding the rim, whose edge would count as sharp detail.
    sample_mask = np.zeros(frame.shape, bool)[::2, ::2]
    sample_mask[8:-8, 8:-8] = frame.make_inner_mask(0.04)[::2, ::2][8:-8, 8:-8]
    if not sample_mask.any():
        sample_mask = np.ones_like(sample_mask)
    red, green, blue = image.rgb[::2, ::2][sample_mask].T.astype(np.float32)
    green_plane = image.rgb[..., 1].astype(np.float32)
    blurs = [
        cv2.GaussianBlur(green_plane, (0, 0), sigma)[::2, ::2][sample_mask]
        for sigma in (0.7, 1.4, 2.8, 5.6)
    ]
    local_mean = blurs[-1] + 0.1 * np.median(green) + 1
    # A difference-of-Gaussians stack. Vessels are strongest in its middle band.
    fine, middle, coarse = ((blurs[index + 1] - blurs[index]) / local_mean for index in range(3))
    is_vessel = middle >= np.percentile(middle, 96)
    brightness = np.maximum(red, green)
    texture = cv2.blur(np.abs(green_plane - cv2.blur(green_plane, (5, 5))), (25, 25))
    has_texture = texture[::2, ::2][sample_mask] > 0.03
    is_usable = (brightness > 0.2 * np.percentile(brightness, 80)) & (green < 250) & has_texture
    scores = {
        "field_px": 2 * math.sqrt(fov.radius_x * fov.radius_y),
        "brightness": np.percentile(green, 75) / 255,
        "overexposed_share": np.mean((red >= 250) & (green >= 200)),
        "warm_share": np.mean((red > green) & (red >= 0.95 * blue)),
        "roughness": np.percentile(np.abs(coarse), 75),
        "vessel_contrast": middle[is_vessel].mean(),
        "sharpness": fine[is_vessel].mean() / (coarse[is_vessel].mean() + 1e-6),
        "circle_share": frame.mask.sum() / (math.pi * (frame.diameter / 2) ** 2),
        "usable_share": is_usable.mean() * _compute_unoccluded_fraction(frame),
    }
    is_macula = _make_macula_mask(frame, landmarks)[::2, ::2][sample_mask]
    if np.count_nonzero(is_macula) >= _MIN_MACULA_PIXELS:
        detail = np.abs(middle - np.median(middle[is_macula]))
        scores["macula_brightness"] = np.median(brightness[is_macula]) / (
            np.percentile(brightness, 75) + 1
        )
        scores["macula_detail"] = np.percentile(detail[is_macula], 75) / (
            np.percentile(np.abs(middle), 75) + 1e-6
        )
    return {name: round(float(value), 4) for name, value in scores.items()}


def _make_macula_mask(frame: WorkingFrame, landmarks: Landmarks) -> np.ndarray:
    """A shadow can hide the fovea; with the disc off centre, it is then taken to be central."""
    fov, disc = frame.field, landmarks.disc
    if landmarks.fovea:
        centre = landmarks.fovea.x, landmarks.fovea.y
    elif disc and abs(disc.x - fov.x) > 0.45 * fov.radius_x:
        centre = fov.x, fov.y
    else:
        return np.zeros(frame.shape, bool)
    radius = _MACULA_RADIUS * frame.diameter
    return make_ellipse_mask(frame.shape, *frame.to_frame_coordinates(*centre), radius, radius)


def _compute_unoccluded_fraction(frame: WorkingFrame) -> float:
    """Return the fraction of the field's circle within the image that lies in the field's box."""
    fov = frame.field
    step = fov.diameter / 200
    shape = tuple(math.ceil(side / step) for side in fov.image_shape)
    x, y, radius_x, radius_y = np.divide((fov.x, fov.y, fov.radius_x, fov.radius_y), step)
    visible_circle_area = (
        make_ellipse_mask((shape[0], shape[1]), x, y, radius_x, radius_y).sum() * step**2
    )
    return min(1.0, frame.mask.sum() * frame.pixel_area / max(visible_circle_area, 1))
