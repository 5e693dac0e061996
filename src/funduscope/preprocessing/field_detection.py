"""Detection of the field of view, by fitting an ellipse to its rim."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from funduscope.core.field import FieldOfView
from funduscope.core.geometry import make_ellipse_mask
from funduscope.preprocessing.thumbnail import find_fundus_colours, make_thumbnail

_INLIER_TOLERANCE = 1.25  # thumbnail pixels
_MAX_SCORED_POINTS = 400
_RANSAC_TRIAL_COUNT = 160
# Fractions of the field's typical difference from the surround colour. A low threshold detects a
# dark rim; a high one excludes the halo that some cameras produce outside the field.
_EDGE_THRESHOLDS = (0.06, 0.18, 0.4)
_KERNEL = np.ones((5, 5), np.uint8)
# A rim that encloses a lower fraction of fundus-coloured pixels may be a mount or a lens ring.
_MIN_FUNDUS_FRACTION = 0.9
_MAX_NESTED_REGIONS = 3
_MIN_NESTED_AREA = 0.08  # fraction of the outer rim's area; the disc of a grey retina is smaller
_MAX_CIRCLE_ELONGATION = 0.005  # rounding of the thumbnail's size
_MIN_FOREGROUND_FRACTION = 0.02
_MIN_ARC_LENGTH = 0.15  # fraction of the thumbnail's shorter side


class _Ellipse(NamedTuple):
    x: float
    y: float
    radius_x: float
    radius_y: float

    def to_mask(self, shape: tuple[int, ...], margin: float = 0) -> np.ndarray:
        return make_ellipse_mask(
            (shape[0], shape[1]), self.x, self.y, self.radius_x + margin, self.radius_y + margin
        )


@dataclass(frozen=True)
class _RimCandidate:
    ellipse: _Ellipse
    edge_strength: float
    foreground_masks: list[np.ndarray]  # bool, by rising edge threshold

    def to_mask(self) -> np.ndarray:
        """Return the ellipse as a bool mask of the thumbnail's shape."""
        return self.ellipse.to_mask(self.foreground_masks[0].shape, margin=1)


def detect_field(rgb: np.ndarray) -> FieldOfView:
    """Detect the field of view in a uint8 (H, W, 3) image.

    Notches, text and strips are outliers of the ellipse fit. A field inside another surround, such
    as a slide's film in its mount or a lens ring, is found by its colour. If no rim is visible, the
    field is the whole image and its diameter is the image diagonal.
    """
    height, width = rgb.shape[:2]
    thumbnail = make_thumbnail(rgb)
    candidates = [
        candidate
        for surround_colour in _list_surround_colours(thumbnail)
        for candidate in _find_rim_candidates(thumbnail, surround_colour)
    ]
    rim = max(candidates, key=lambda candidate: candidate.edge_strength, default=None)
    rim = _find_nested_rim(thumbnail, rim) or rim
    if rim is None:
        radius, box = math.hypot(width, height) / 2, (0, 0, width, height)
        return FieldOfView((width - 1) / 2, (height - 1) / 2, radius, radius, box, (height, width))

    scale_x, scale_y = width / thumbnail.shape[1], height / thumbnail.shape[0]
    x, y, radius_x, radius_y = rim.ellipse
    left, top, right, bottom = _find_box(rim)
    radius_x, radius_y = radius_x * scale_x, radius_y * scale_y
    if abs(radius_x / radius_y - 1) < _MAX_CIRCLE_ELONGATION:
        radius_x = radius_y = (radius_x + radius_y) / 2
    box = (
        round(left * scale_x),
        round(top * scale_y),
        round(right * scale_x),
        round(bottom * scale_y),
    )
    centre_x, centre_y = (x + 0.5) * scale_x - 0.5, (y + 0.5) * scale_y - 0.5
    return FieldOfView(centre_x, centre_y, radius_x, radius_y, box, (height, width))


def _find_box(rim: _RimCandidate) -> tuple[int, int, int, int]:
    """Return left, top, right and bottom of the foreground inside `rim`, without lighter bars."""
    ellipse_mask = rim.to_mask()
    masks = [mask & ellipse_mask for mask in rim.foreground_masks]
    top, bottom = _find_row_range(masks, ellipse_mask)
    left, right = _find_row_range([mask.T for mask in masks], ellipse_mask.T)
    return left, top, right, bottom


def _find_row_range(masks: list[np.ndarray], ellipse_mask: np.ndarray) -> tuple[int, int]:
    """The rows of the first mask, cut where a later one ends in a straight edge."""
    rows = np.flatnonzero(masks[0].any(axis=1))
    start, stop = int(rows[0]), int(rows[-1]) + 1
    chords = np.count_nonzero(ellipse_mask, axis=1)
    for mask in masks[1:]:
        widths = np.count_nonzero(mask, axis=1)
        rows = np.flatnonzero(widths)
        if len(rows) < 10:
            continue
        is_full = (widths > 0.9 * chords) & (chords > 0.3 * chords.max())
        if rows[0] > start + 3 and is_full[rows[1]]:
            start = int(rows[0])
        if rows[-1] < stop - 4 and is_full[rows[-2]]:
            stop = int(rows[-1]) + 1
    return start, stop


def _list_surround_colours(thumbnail: np.ndarray) -> list[np.ndarray]:
    """Return black, and each distinct corner colour that is not reddish like a retina."""
    colours = [np.zeros(3)]
    for rows in (slice(1, 7), slice(-7, -1)):
        for columns in (slice(1, 7), slice(-7, -1)):
            corner = thumbnail[rows, columns].reshape(-1, 3)
            if not corner.size:
                continue
            colour = np.median(corner, axis=0)
            is_reddish = colour[0] - colour[2] > 6 + 0.1 * colour.max()
            if not is_reddish and all(np.abs(colour - known).max() > 4 for known in colours):
                colours.append(colour)
    return colours


def _find_rim_candidates(thumbnail: np.ndarray, surround_colour: np.ndarray) -> list[_RimCandidate]:
    red, green, blue = cv2.split(cv2.absdiff(thumbnail, (*surround_colour.tolist(), 0.0)))
    difference = cv2.max(cv2.max(red, green), blue)
    foreground_samples = difference[::4, ::4][difference[::4, ::4] > 2]
    if foreground_samples.size < _MIN_FOREGROUND_FRACTION * difference.size / 4**2:
        return []
    typical_difference = float(np.percentile(foreground_samples, 60))
    gradient = cv2.morphologyEx(difference, cv2.MORPH_GRADIENT, _KERNEL)
    local_minimum = cv2.erode(difference, _KERNEL)
    thresholds = (max(1.5, fraction * typical_difference) for fraction in _EDGE_THRESHOLDS)
    masks = [
        cv2.morphologyEx((difference > threshold).view(np.uint8), cv2.MORPH_OPEN, _KERNEL)
        for threshold in thresholds
    ]
    min_point_count = _MIN_ARC_LENGTH * min(difference.shape)
    candidates = []
    for mask in masks:
        points = _trace_largest_contour(mask)
        if len(points) < max(min_point_count, 12):
            continue
        fit = _fit_rim(points.astype(float), mask.shape)
        if fit is None:
            continue
        ellipse, is_inlier = fit
        columns, rows = points[is_inlier].T
        exterior = ~ellipse.to_mask(mask.shape, margin=2)
        # A rim is a step edge, whereas a shadow across a borderless crop is a gradual one.
        is_step = gradient[rows, columns] > 0.5 * local_minimum[rows, columns]
        if exterior.any() and is_step.mean() > 0.5 and is_inlier.sum() >= min_point_count:
            edge_strength = float(np.sqrt(gradient[rows, columns] / typical_difference).sum())
            candidates.append(
                _RimCandidate(ellipse, edge_strength, [mask.view(bool) for mask in masks])
            )
    return candidates


def _find_nested_rim(thumbnail: np.ndarray, outer: _RimCandidate | None) -> _RimCandidate | None:
    """Return the rim of a round fundus-coloured region, if `outer` mostly adds other colours."""
    colour_mask, red = find_fundus_colours(thumbnail), thumbnail[..., 0]
    if not colour_mask.any():
        return None
    colour_mask &= red > 0.25 * np.percentile(red[colour_mask][::16], 90)  # aged film is dark brown
    outer_mask = (
        np.zeros_like(colour_mask) if outer is None else outer.to_mask() & outer.foreground_masks[0]
    )
    outer_area = np.count_nonzero(outer_mask)
    if np.count_nonzero(colour_mask & outer_mask) > _MIN_FUNDUS_FRACTION * outer_area:
        return None
    opened_mask = cv2.morphologyEx(colour_mask.view(np.uint8), cv2.MORPH_OPEN, _KERNEL)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(opened_mask)
    gradient = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, _KERNEL)
    labels_by_area = 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA])
    for label in labels_by_area[:_MAX_NESTED_REGIONS]:
        if statistics[label, cv2.CC_STAT_AREA] < _MIN_NESTED_AREA * outer_area:
            break
        rim = _fit_coloured_region(labels == label, thumbnail, gradient)
        if rim is None:
            continue
        excess = outer_mask & ~rim.ellipse.to_mask(labels.shape)
        excess_area = np.count_nonzero(excess)
        is_surround = np.count_nonzero(excess & colour_mask) < 0.5 * excess_area
        if outer is None or (is_surround and excess_area > 0.08 * outer_area):
            return rim
    return None


def _fit_coloured_region(
    region: np.ndarray, thumbnail: np.ndarray, gradient: np.ndarray
) -> _RimCandidate | None:
    """Fit a rim to `region` if 40 % of an ellipse's circumference lies on a step edge."""
    points = _trace_largest_contour(region.view(np.uint8))
    fit = _fit_rim(points.astype(float), region.shape) if len(points) >= 48 else None
    if fit is None:
        return None
    ellipse, is_inlier = fit
    columns, rows = points[is_inlier].T
    is_step = gradient[rows, columns].max(axis=1) > 0.25 * np.median(thumbnail[..., 0][region])
    # An 8-connected contour has 0.9 points for each pixel of length.
    if is_step.sum() < 0.4 * 0.9 * math.pi * (ellipse.radius_x + ellipse.radius_y):
        return None
    return _RimCandidate(ellipse, float(is_step.sum()), [region])


def _trace_largest_contour(mask: np.ndarray) -> np.ndarray:
    """Return its (N, 2) points, excluding those on the image border."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return np.empty((0, 2), int)
    points = max(contours, key=cv2.contourArea)[:, 0]
    return points[((points > 1) & (points < np.array(mask.shape[::-1]) - 2)).all(axis=1)]


def _fit_rim(points: np.ndarray, shape: tuple[int, int]) -> tuple[_Ellipse, np.ndarray] | None:
    """Return the ellipse and its inliers: a circle, unless a free aspect ratio adds 25 %."""
    circle_fit = _fit_ellipse_ransac(points, shape, fit_aspect_ratio=False)
    ellipse_fit = _fit_ellipse_ransac(points, shape, fit_aspect_ratio=True)
    circle_count, ellipse_count = (fit[1].sum() if fit else -1 for fit in (circle_fit, ellipse_fit))
    best = ellipse_fit if ellipse_count > 1.25 * circle_count else circle_fit
    if best is None:
        return None
    (x, y, radius_x, radius_y), is_inlier = best
    # Contour points are the centres of the outermost foreground pixels.
    return _Ellipse(float(x), float(y), float(radius_x) + 0.25, float(radius_y) + 0.25), is_inlier


def _fit_ellipse_ransac(
    points: np.ndarray, shape: tuple[int, int], fit_aspect_ratio: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Fit x² + k y² = a x + b y + c, where k is 1 unless `fit_aspect_ratio`."""
    x, y = points.T
    design = np.stack([x, y, np.ones_like(x), *([-(y**2)] if fit_aspect_ratio else [])], axis=1)
    target = x**2 if fit_aspect_ratio else x**2 + y**2
    rng = np.random.default_rng(0)
    samples = rng.integers(len(points), size=(_RANSAC_TRIAL_COUNT, design.shape[1]))
    samples = samples[np.abs(np.linalg.det(design[samples])) > 1]
    solutions = np.linalg.solve(design[samples], target[samples][..., None])[..., 0]
    hypotheses = _to_plausible_ellipses(solutions, shape)
    if not len(hypotheses):
        return None
    scored_points = points[:: 1 + len(points) // _MAX_SCORED_POINTS]
    ellipse = hypotheses[_find_inliers(hypotheses, scored_points).sum(axis=1).argmax()]
    for _ in range(3):
        is_inlier = _find_inliers(ellipse[None], points)[0]
        solution = np.linalg.lstsq(design[is_inlier], target[is_inlier])[0]
        refined = _to_plausible_ellipses(solution[None], shape)
        if len(refined):
            ellipse = refined[0]
    return ellipse, _find_inliers(ellipse[None], points)[0]


def _to_plausible_ellipses(solutions: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Convert rows of (a, b, c[, k]) to (N, 4) ellipses, dropping those implausible for `shape`."""
    k = solutions[:, 3] if solutions.shape[1] == 4 else np.ones(len(solutions))
    has_plausible_aspect = (k > 0.2) & (k < 5)
    solutions, k = solutions[has_plausible_aspect], k[has_plausible_aspect]
    x, y = solutions[:, 0] / 2, solutions[:, 1] / (2 * k)
    radius_x = np.sqrt(np.maximum(solutions[:, 2] + x**2 + k * y**2, 0))
    radius_y = radius_x / np.sqrt(k)
    radius = np.maximum(radius_x, radius_y)
    is_plausible = (radius > 0.1 * min(shape)) & (radius < 0.8 * math.hypot(*shape))
    is_plausible &= (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
    return np.stack([x, y, radius_x, radius_y], axis=1)[is_plausible]


def _find_inliers(ellipses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return bool (ellipse count, point count)."""
    x, y, radius_x, radius_y = ellipses.T[:, :, None]
    dx, dy = (points[:, 0] - x) / radius_x, (points[:, 1] - y) / radius_y
    return np.abs(np.sqrt(dx**2 + dy**2) - 1) * (radius_x + radius_y) / 2 < _INLIER_TOLERANCE
