"""Preview images, and findings drawn over them."""

import textwrap

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from funduscope.core.findings import Findings
from funduscope.core.geometry import resize_image
from funduscope.core.layers import ARTERIES, DISC, LAYER_COLOURS, VEINS

MAX_PREVIEW_SIDE = 2200

# Fractions of the field diameter. An outline would hide a smaller lesion, so it gets a ring.
_MIN_OUTLINED_SIZE = 0.009
_RING_RADIUS = 0.007
_FOVEA_MARKER_SIZE = 0.03
_BANNER_LINE_LENGTH = 80  # characters


def make_preview(rgb: np.ndarray) -> np.ndarray:
    """Return a copy of `rgb`, halved until no side exceeds `MAX_PREVIEW_SIDE` pixels."""
    factor = 1
    while max(rgb.shape[:2]) > factor * MAX_PREVIEW_SIDE:
        factor *= 2
    return resize_image(rgb, (max(1, rgb.shape[0] // factor), max(1, rgb.shape[1] // factor)))


def draw_banner(canvas: np.ndarray, text: str) -> None:
    """Write `text` in black on yellow across the top of uint8 RGB `canvas`, in place."""
    height, width = canvas.shape[:2]
    font_size = max(8, round(1.8 * width / _BANNER_LINE_LENGTH))
    lines = textwrap.wrap(text, min(_BANNER_LINE_LENGTH, max(1, round(1.8 * width / font_size))))
    line_height, margin = round(1.25 * font_size), font_size // 3
    banner = Image.new("RGB", (width, min(height, len(lines) * line_height + 2 * margin)), "gold")
    draw, font = ImageDraw.Draw(banner), ImageFont.load_default(font_size)
    for index, line in enumerate(lines):
        draw.text((margin, margin + index * line_height), line, "black", font)
    canvas[: banner.height] = banner


def draw_overlay(image: np.ndarray, findings: Findings) -> np.ndarray:
    """Draw `findings` on a copy of `image`, the uint8 RGB photograph at any scale."""
    canvas = image.copy()
    field = findings.frame.field
    scale = canvas.shape[1] / field.image_shape[1]
    diameter = field.diameter * scale
    thickness = max(1, round(diameter / 900))

    def to_canvas(points: np.ndarray | tuple[float, float]) -> np.ndarray:
        return np.rint((np.asarray(points) + 0.5) * scale - 0.5).astype(np.int32)

    def draw_ring(x: float, y: float, radius: float, layer: str) -> None:
        centre = to_canvas((x, y)).tolist()
        cv2.circle(canvas, centre, round(radius), LAYER_COLOURS[layer], thickness, cv2.LINE_AA)

    def draw_outlines(outlines: list[np.ndarray], layer: str) -> None:
        polygons = [to_canvas(outline) for outline in outlines]
        cv2.polylines(canvas, polygons, True, LAYER_COLOURS[layer], thickness, cv2.LINE_AA)

    # Centre lines rather than masks, and drawn first, so that vessels never hide a lesion.
    if (tree := findings.vessel_tree) and tree.is_vein is not None:
        for layer in (ARTERIES, VEINS):
            segments = tree.select_layer(layer).segments
            lines = segments.split_values(to_canvas(segments.points))
            cv2.polylines(canvas, lines, False, LAYER_COLOURS[layer], thickness, cv2.LINE_AA)

    for lesion in findings.lesions:
        if max(lesion.region.mask.shape) * scale < _MIN_OUTLINED_SIZE * diameter:
            draw_ring(lesion.x, lesion.y, _RING_RADIUS * diameter, lesion.kind)
        else:
            draw_outlines(lesion.region.outlines, lesion.kind)

    landmarks = findings.landmarks
    if landmarks.disc_region:
        draw_outlines(landmarks.disc_region.outlines, DISC)
    elif disc := landmarks.disc:
        draw_ring(disc.x, disc.y, disc.diameter_px * scale / 2, DISC)
    if fovea := landmarks.fovea:
        centre, size = to_canvas((fovea.x, fovea.y)).tolist(), round(_FOVEA_MARKER_SIZE * diameter)
        cv2.drawMarker(canvas, centre, LAYER_COLOURS[DISC], cv2.MARKER_CROSS, size, thickness)
    return canvas
