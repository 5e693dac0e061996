"""A change as a picture: both photographs, aligned and side by side, with the lesions marked."""

import cv2
import numpy as np

from funduscope.core.analysis import Analysis
from funduscope.core.geometry import resize_image
from funduscope.longitudinal.change import Change, LesionStatus
from funduscope.storage.results import load_source_preview

# RGB. They contrast with the fundus, and stay distinct under red-green colour blindness.
STATUS_COLOURS = {
    LesionStatus.NEW: (0, 255, 255),
    LesionStatus.RESOLVED: (40, 90, 255),
    LesionStatus.PERSISTENT: (225, 225, 225),
}

_PANEL_DIAMETER = 1000  # of the field of view
_MAX_PANEL_SIDE = 2000  # before cropping; limits a small field in a large image
_EXCLUDED_BRIGHTNESS = 0.45
_CAPTION_HEIGHT = 44
_WHITE = (255, 255, 255)


def draw_change(before: Analysis, after: Analysis, change: Change) -> np.ndarray:
    """Return uint8 RGB: `before` aligned with `after` on the left, and `after` on the right.

    Retina that was not compared is dimmed. Unregistered photographs are shown unaligned.
    """
    field = after.findings.frame.field
    scale = min(_PANEL_DIAMETER / field.diameter, _MAX_PANEL_SIDE / max(after.shape))
    shape = max(1, round(after.shape[0] * scale)), max(1, round(after.shape[1] * scale))
    left, top, right, bottom = (round(edge * scale) for edge in field.box)
    crop = slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
    later = resize_image(load_source_preview(after), shape)
    earlier = load_source_preview(before)
    if change.registration is None:
        height = later[crop].shape[0]
        width = max(1, round(height * before.shape[1] / before.shape[0]))
        return _compose_panels([resize_image(earlier, (height, width)), later[crop]], change)

    panels = [change.registration.warp_image(earlier, shape), later]
    for panel in panels:
        if change.compared_mask is not None:
            weights = np.where(change.compared_mask, 1, _EXCLUDED_BRIGHTNESS).astype(np.float32)
            panel[crop] = panel[crop] * resize_image(weights, panel[crop].shape[:2])[..., None]
        _draw_markers(panel, change, scale)
    return _compose_panels([panel[crop] for panel in panels], change)


def _draw_markers(panel: np.ndarray, change: Change, scale: float) -> None:
    """Circle each lesion in both panels, so that the reader can check its absence too."""
    for status, colour in reversed(STATUS_COLOURS.items()):
        thickness = 1 if status is LesionStatus.PERSISTENT else 2
        for item in change.lesion_changes:
            if item.status is status:
                radius = np.sqrt(max(item.area_before_px, item.area_after_px)) * scale * 0.75 + 7
                centre = round(item.x * scale), round(item.y * scale)
                cv2.circle(panel, centre, round(radius), colour, thickness, cv2.LINE_AA)


def _compose_panels(panels: list[np.ndarray], change: Change) -> np.ndarray:
    canvas = np.pad(np.hstack(panels), ((_CAPTION_HEIGHT, _CAPTION_HEIGHT), (0, 0), (0, 0)))
    _draw_text(canvas, "Earlier", 0, 0, _WHITE)
    _draw_text(canvas, "Later", panels[0].shape[1], 0, _WHITE)
    statuses = [item.status for item in change.lesion_changes]
    legend = [(f"{statuses.count(s)} {s}", colour) for s, colour in STATUS_COLOURS.items()]
    legend.append(("Dimmed retina was not compared. For research use only.", _WHITE))
    left = 0
    for text, colour in (
        legend if change.is_assessed else [(f"Not compared: {change.reason}.", _WHITE)]
    ):
        left += _draw_text(canvas, text, left, canvas.shape[0] - _CAPTION_HEIGHT, colour) + 40
    return canvas


def _draw_text(
    canvas: np.ndarray, text: str, left: int, top: int, colour: tuple[int, int, int]
) -> int:
    """Return the width of the text in pixels."""
    font, size = cv2.FONT_HERSHEY_SIMPLEX, 0.8
    cv2.putText(canvas, text, (left + 12, top + 30), font, size, colour, 1, cv2.LINE_AA)
    return cv2.getTextSize(text, font, size, 1)[0][0]
