"""Illustrations of prediction errors for the evaluation report."""

from dataclasses import dataclass

import cv2
import numpy as np

from funduscope.core.geometry import resize_image

TRUE_POSITIVE_COLOUR = (255, 255, 255)
FALSE_NEGATIVE_COLOUR = (30, 100, 255)
FALSE_POSITIVE_COLOUR = (255, 225, 60)


@dataclass(frozen=True)
class ErrorExample:
    """One image's error on one topic. `severity` ranks the examples of that topic."""

    severity: float
    caption: str
    image: np.ndarray


def draw_mask_difference(
    thumbnail: np.ndarray, true_mask: np.ndarray, predicted_mask: np.ndarray
) -> np.ndarray:
    """Colour the agreement of two full-size bool masks on a dimmed copy of `thumbnail`."""
    # Any coverage counts, so that small lesions survive downsampling.
    true_mask, predicted_mask = (
        resize_image(mask.view(np.uint8) * np.uint8(255), thumbnail.shape[:2]) > 0
        for mask in (true_mask, predicted_mask)
    )
    canvas = cv2.convertScaleAbs(thumbnail, alpha=0.6)
    canvas[true_mask] = FALSE_NEGATIVE_COLOUR
    canvas[predicted_mask] = FALSE_POSITIVE_COLOUR
    canvas[true_mask & predicted_mask] = TRUE_POSITIVE_COLOUR
    return canvas


def draw_landmark_marker(
    thumbnail: np.ndarray, point: tuple[float, float], image_width: int
) -> np.ndarray:
    """Return a copy of `thumbnail` with a cross at `point`, given in full-size pixels."""
    centre = [round(coordinate * thumbnail.shape[1] / image_width) for coordinate in point]
    canvas = thumbnail.copy()
    return cv2.drawMarker(canvas, centre, TRUE_POSITIVE_COLOUR, cv2.MARKER_TILTED_CROSS, 18, 2)
