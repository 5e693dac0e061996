"""Draw the annotated overlay and the lesion close-ups of one image."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import cv2
import numpy as np

from funduscope.clinical.grid import EtdrsGrid
from funduscope.core.analysis import Analysis
from funduscope.core.errors import InputError
from funduscope.core.findings import Lesion
from funduscope.core.geometry import resize_image
from funduscope.core.layers import HARD_EXUDATES, LAYER_COLOURS, LESION_LAYERS, is_red_lesion
from funduscope.core.overlay import draw_overlay
from funduscope.core.review import Review
from funduscope.io.encoding import encode_jpeg
from funduscope.storage.results import read_source_image

_MAX_CLOSE_UPS = 8
_CLOSE_UP_SIZE = 240
_MIN_CLOSE_UP_FRACTION = 0.045  # of the field-of-view diameter
_MIN_UNMARKED_DIAMETER = 1100
_MAX_OVERLAY_SIZE = 4000  # bounds memory for a small field of view in a large image
_DIAGONALS = ((1, -1), (1, 1), (-1, -1), (-1, 1))
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_SOURCE_UNAVAILABLE_WARNING = (
    "The photograph has moved or changed: this is the overlay from before any review."
)
_UNGRADABLE_WARNING = "The photograph is ungradable, so the automatic outlines are unreliable."
_DOUBTFUL_WARNING = "Some outlined detections are too few or too uncertain to count."
_OVERRIDDEN_WARNING = "The reviewer's grading overrides the automatic outlines and their counts."

type _Label = tuple[str, float, float]  # text, x and y


@dataclass(frozen=True)
class Illustrations:
    """RGB images for a document. `close_ups` is keyed by the lesion's letter on `overlay`."""

    unmarked: np.ndarray | None  # `None` if the source file is unavailable
    overlay: np.ndarray
    close_ups: dict[str, tuple[Lesion, np.ndarray]]
    warning: str = ""

    def encode(self, prefix: str = "") -> dict[str, bytes]:
        """Return JPEG files by name: `prefix`, then "unmarked", "overlay" or a letter."""
        images = {"unmarked": self.unmarked, "overlay": self.overlay}
        images |= {letter: image for letter, (_, image) in self.close_ups.items()}
        return {
            f"{prefix}{name}.jpg": encode_jpeg(image)
            for name, image in images.items()
            if image is not None
        }


def draw_illustrations(
    analysis: Analysis, review: Review | None, grid: EtdrsGrid | None = None, diameter: int = 1400
) -> Illustrations:
    """Draw from the source image; if it is unavailable, return the stored overlay and a warning.

    Args:
        analysis: With `review` applied.
        review: Its marked signs are labelled on the overlay.
        grid: Drawn on the overlay, if given.
        diameter: Of the field of view in the overlay, in pixels. A smaller one gives relatively
            thicker outlines, for a smaller figure.
    """
    try:
        rgb = read_source_image(analysis.provenance)
    except InputError:
        stored_overlay = crop_to_field(analysis.load_preview(), analysis)
        return Illustrations(None, stored_overlay, {}, _SOURCE_UNAVAILABLE_WARNING)
    unmarked, _ = _resize_to_diameter(rgb, analysis, max(diameter, _MIN_UNMARKED_DIAMETER))
    image, scale = _resize_to_diameter(unmarked, analysis, diameter)
    overlay = draw_overlay(_blend_grid(image, grid, scale) if grid else image, analysis.findings)
    lesions, warning = _get_evidence_lesions(analysis, review)
    close_ups, field_diameter = {}, analysis.findings.frame.field.diameter
    labels: list[_Label] = []
    for letter, lesion in zip(string.ascii_uppercase, _select_lesions(lesions), strict=False):
        labels.append((letter, lesion.x * scale, lesion.y * scale))
        close_ups[letter] = lesion, _draw_close_up(rgb, lesion, field_diameter)
    for mark in review.marks if review else ():
        x, y = mark.x * scale, mark.y * scale
        cv2.drawMarker(overlay, (round(x), round(y)), _WHITE, cv2.MARKER_DIAMOND, diameter // 50, 2)
        labels.append((mark.sign.abbreviation, x, y))
    _draw_labels(overlay, labels, diameter)
    unmarked, overlay = crop_to_field(unmarked, analysis), crop_to_field(overlay, analysis)
    return Illustrations(unmarked, overlay, close_ups, warning)


def _resize_to_diameter(
    image: np.ndarray, analysis: Analysis, diameter: int
) -> tuple[np.ndarray, float]:
    """Return `image` with a field of view of `diameter`, and its scale relative to the source."""
    field_diameter = analysis.findings.frame.field.diameter
    scale = min(diameter / field_diameter, _MAX_OVERLAY_SIZE / max(analysis.shape))
    height, width = (max(1, round(size * scale)) for size in analysis.shape)
    return resize_image(image, (height, width)), scale


def _get_evidence_lesions(analysis: Analysis, review: Review | None) -> tuple[list[Lesion], str]:
    """Return the lesions that agree with the result, and a warning if others are outlined too."""
    lesions = [lesion for lesion in analysis.lesions if lesion.confirmed]
    if not (analysis.quality.gradable and analysis.screening):
        warning = _UNGRADABLE_WARNING
    elif review and (review.verdict.grade, review.verdict.dme_risk) != (None, None):
        warning = _OVERRIDDEN_WARNING
    else:
        warning, kinds = _DOUBTFUL_WARNING, set(LESION_LAYERS)
        if analysis.screening.referable is False:
            warning = ""  # the evidence already says so
            kinds = set(filter(is_red_lesion, kinds)) if analysis.screening.min_grade else set()
        if analysis.screening.dme_risk == 0:
            kinds.discard(HARD_EXUDATES)
        lesions = [
            lesion for lesion in analysis.lesions if lesion.confirmed or lesion.kind in kinds
        ]
    return lesions, warning if len(lesions) < len(analysis.lesions) else ""


def _draw_labels(image: np.ndarray, labels: Sequence[_Label], diameter: int) -> None:
    """Draw each text diagonally next to its point, inside the image, and over no earlier one."""
    font, font_scale = cv2.FONT_HERSHEY_SIMPLEX, 0.3 + diameter / 2400
    thickness = 1 + diameter // 1000
    is_occupied = np.zeros(image.shape[:2], bool)
    for text, x, y in labels:
        (width, height), _ = cv2.getTextSize(text, font, font_scale, thickness)
        size = np.array([width + 5, height + 4])
        centres = (x, y) + np.array(_DIAGONALS) * (size + height) / 2
        max_corner = np.maximum(image.shape[1::-1] - size, 0)
        corners = np.clip(centres - size / 2, 0, max_corner).astype(int).tolist()
        boxes = [np.s_[top : top + size[1], left : left + size[0]] for left, top in corners]
        box = min(boxes, key=lambda box: np.count_nonzero(is_occupied[box]))
        image[box], is_occupied[box] = _BLACK, True
        origin = box[1].start + 2, box[0].start + height
        cv2.putText(image, text, origin, font, font_scale, _WHITE, thickness, cv2.LINE_AA)


def _select_lesions(lesions: Sequence[Lesion]) -> list[Lesion]:
    """Select up to `_MAX_CLOSE_UPS` lesions by descending confidence, round-robin over kinds."""
    lesions_by_kind = [
        [lesion for lesion in lesions if lesion.kind == kind] for kind in LESION_LAYERS
    ]
    return list(filter(None, chain.from_iterable(zip_longest(*lesions_by_kind))))[:_MAX_CLOSE_UPS]


def crop_to_field(image: np.ndarray, analysis: Analysis) -> np.ndarray:
    scale = image.shape[1] / analysis.shape[1]
    left, top, right, bottom = (int(edge * scale) for edge in analysis.findings.frame.field.box)
    return image[top : bottom + 1, left : right + 1]


def _blend_grid(image: np.ndarray, grid: EtdrsGrid, scale: float) -> np.ndarray:
    canvas = image.copy()
    centre = np.array([grid.centre.x, grid.centre.y]) * scale
    # An implausible `pixel_size_mm` can give radii that overflow OpenCV's int32 coordinates.
    radii = np.minimum(np.array(grid.radii_px) * scale, sum(image.shape))
    for radius in radii:
        cv2.circle(canvas, centre.astype(int).tolist(), round(radius), _WHITE, 2, cv2.LINE_AA)
    for direction in np.array(_DIAGONALS) / np.sqrt(2):
        start, end = ((centre + direction * radius).astype(int).tolist() for radius in radii[::2])
        cv2.line(canvas, start, end, _WHITE, 2, cv2.LINE_AA)
    return cv2.addWeighted(image, 0.7, canvas, 0.3, 0)


def _draw_close_up(rgb: np.ndarray, lesion: Lesion, field_diameter: float) -> np.ndarray:
    """Crop around `lesion` and add corner brackets, which unlike an outline hide no edge."""
    region = lesion.region
    region_size = np.array(region.mask.shape[::-1])
    crop_size = round(max(_MIN_CLOSE_UP_FRACTION * field_diameter, 1.5 * region_size.max()))
    left, top = np.rint((region.left, region.top) + (region_size - crop_size) / 2)
    crop = cv2.warpAffine(rgb, np.array([[1, 0, -left], [0, 1, -top]]), (crop_size, crop_size))
    close_up = resize_image(crop, (_CLOSE_UP_SIZE, _CLOSE_UP_SIZE))
    half_extent = region_size / 2 * _CLOSE_UP_SIZE / crop_size + 16
    for dx, dy in _DIAGONALS:
        corner = _CLOSE_UP_SIZE / 2 + half_extent * (dx, dy)
        bracket = np.array([corner - (12 * dx, 0), corner, corner - (0, 12 * dy)], np.int32)
        cv2.polylines(close_up, [bracket], False, LAYER_COLOURS[lesion.kind], 3)
    return close_up
