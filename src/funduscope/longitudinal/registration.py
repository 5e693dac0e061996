"""Registration of two images of one eye by their vessel maps.

SIFT matches give a similarity transform at any rotation and zoom. Coarse-to-fine alignment of the
maps refines it to a cubic transform. Their correlation then accepts or rejects the result.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from funduscope.core.findings import Findings
from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import resize_image
from funduscope.longitudinal.transform import (
    AFFINE_TERM_COUNT,
    CUBIC_TERM_COUNT,
    FRAME_DIAMETER,
    QUADRATIC_TERM_COUNT,
    PolynomialTransform,
    make_dense_map,
    refine_transform,
)

MIN_CORRELATION = 0.5
MIN_OVERLAP = 0.15  # fraction of the smaller field of view
MIN_COMMON_VESSEL_AREA = 5000  # frame pixels; one or two vessels can be aligned by chance

_KEYPOINT_DIAMETERS = (256, 448)  # the finer, slower level is tried if the first one fails
_MAX_KEYPOINT_COUNT = 800
_MAX_DESCRIPTOR_RATIO = 0.9  # distance to the nearest descriptor over that to the second nearest
_RANSAC_TOLERANCE = 8  # pixels; allows for the curvature that a similarity transform ignores
_SCALE_RANGE = (0.33, 3.0)
_FINEST_SIGMA = 1.5  # pixels
# The smoothing sigma and polynomial term count of each refinement level.
_REFINEMENT_LEVELS = (
    (5, QUADRATIC_TERM_COUNT),
    (3, CUBIC_TERM_COUNT),
    (_FINEST_SIGMA, CUBIC_TERM_COUNT),
)
_AFFINE_CORRELATION_TOLERANCE = 0.005  # an affine transform extrapolates better, so it wins a tie


@dataclass(frozen=True, eq=False)
class Registration:
    """The geometric relation between two images, `before` and `after`.

    Attributes:
        transform: From `after_frame` to `before_frame`.
        correlation: Of the aligned vessel maps where the fields overlap, at most 1.
        overlap: Fraction of the smaller field of view that the other one covers.
        common_vessel_area: Pixels of `after_frame` that are vessel in both aligned maps.
    """

    before_frame: WorkingFrame
    after_frame: WorkingFrame
    transform: PolynomialTransform
    correlation: float
    overlap: float
    common_vessel_area: int

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 2) points from the pixels of `before` to those of `after`."""
        mapped = self.transform.apply_inverse(to_frame_points(self.before_frame, points))
        return to_image_points(self.after_frame, mapped)

    def unmap_points(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 2) points from the pixels of `after` to those of `before`."""
        mapped = self.transform.apply(to_frame_points(self.after_frame, points))
        return to_image_points(self.before_frame, mapped)

    def warp_image(self, image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Align `image`, which is `before` at any scale, with `after` scaled to `shape`."""
        after_scale = np.divide(self.after_frame.field.image_shape, shape)[::-1]
        before_scale = np.divide(image.shape[:2], self.before_frame.field.image_shape)[::-1]

        def map_points(points: np.ndarray) -> np.ndarray:
            return (
                self.unmap_points((points + 0.5) * after_scale - 0.5) + 0.5
            ) * before_scale - 0.5

        return cv2.remap(image, make_dense_map(map_points, shape), None, cv2.INTER_LINEAR)


def register(before: Findings, after: Findings) -> Registration | None:
    """Register two images by `Findings.vessels`.

    Returns:
        `None` if they show different eyes, overlap too little, or either has no vessel map.
    """
    if before.vessels is None or after.vessels is None:
        return None
    before_map = _VesselMap.from_scores(before.vessels, before.frame)
    after_map = _VesselMap.from_scores(after.vessels, after.frame)
    for matrix in _generate_hypotheses(before_map, after_map):
        registration = _refine_hypothesis(before_map, after_map, matrix)
        if (
            registration.correlation >= MIN_CORRELATION
            and registration.overlap >= MIN_OVERLAP
            and registration.common_vessel_area >= MIN_COMMON_VESSEL_AREA
        ):
            return registration
    return None


def to_frame_points(frame: WorkingFrame, points: np.ndarray) -> np.ndarray:
    """Map (N, 2) points from image pixels to the pixels of `frame`."""
    return (points - frame.to_image_coordinates(0, 0)) / frame.scale


def to_image_points(frame: WorkingFrame, points: np.ndarray) -> np.ndarray:
    """Map (N, 2) points from the pixels of `frame` to image pixels."""
    return points * frame.scale + frame.to_image_coordinates(0, 0)


@dataclass(frozen=True, eq=False)
class _VesselMap:
    frame: WorkingFrame
    scores: np.ndarray  # uint8

    @classmethod
    def from_scores(cls, scores: np.ndarray, source_frame: WorkingFrame) -> _VesselMap:
        frame = WorkingFrame(source_frame.field, FRAME_DIAMETER)
        return cls(frame, resize_image(scores, frame.shape))

    @cached_property
    def mask(self) -> np.ndarray:
        """Uint8: the part of the field of view that has vessels nearby."""
        height, width = self.scores.shape
        coarse = resize_image(self.scores, (max(1, height // 4), max(1, width // 4)))
        neighbourhood = cv2.blur(coarse.astype(np.float32), (25, 25))
        has_vessels = cv2.resize(neighbourhood, (width, height)) > 1
        return (has_vessels & self.frame.make_inner_mask(0.015)).view(np.uint8)

    def smooth_scores(self, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(self.scores.astype(np.float32), (0, 0), sigma)

    def detect_keypoints(self, diameter: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return (N, 2) points in `frame` and their descriptors, detected at `diameter`."""
        shape = WorkingFrame(self.frame.field, diameter).shape
        detector = cv2.SIFT_create(_MAX_KEYPOINT_COUNT, contrastThreshold=0.02, edgeThreshold=15)
        keypoints, descriptors = detector.detectAndCompute(resize_image(self.scores, shape), None)
        points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
        return (points + 0.5) * np.divide(self.scores.shape, shape)[::-1] - 0.5, descriptors


def _generate_hypotheses(before: _VesselMap, after: _VesselMap) -> Iterator[np.ndarray]:
    """Yield (2, 3) similarity transforms from `after` to `before`, the cheapest first."""
    for diameter in _KEYPOINT_DIAMETERS:
        before_points, before_descriptors = before.detect_keypoints(diameter)
        after_points, after_descriptors = after.detect_keypoints(diameter)
        if min(len(before_points), len(after_points)) < 4:
            continue
        neighbours = cv2.BFMatcher().knnMatch(after_descriptors, before_descriptors, k=2)
        # At most one match for each target: many matches to one point would fit a zero scale.
        matches = {
            first.trainIdx: first.queryIdx
            for first, second in sorted(neighbours, key=lambda pair: -pair[0].distance)
            if first.distance < _MAX_DESCRIPTOR_RATIO * second.distance
        }
        if len(matches) < 4:
            continue
        matrix, _ = cv2.estimateAffinePartial2D(
            after_points[list(matches.values())],
            before_points[list(matches)],
            ransacReprojThreshold=_RANSAC_TOLERANCE,
            maxIters=5000,
            confidence=0.999,
        )
        if matrix is not None and _SCALE_RANGE[0] < math.hypot(*matrix[0, :2]) < _SCALE_RANGE[1]:
            yield matrix


def _refine_hypothesis(before: _VesselMap, after: _VesselMap, matrix: np.ndarray) -> Registration:
    transform = PolynomialTransform.from_affine(matrix)
    scale = math.hypot(*matrix[0, :2])
    smaller_area = min(after.frame.mask.sum(), before.frame.mask.sum() / scale**2)
    common_mask = _find_overlap(before, after, make_dense_map(transform.apply, after.frame.shape))
    for sigma, term_count in _REFINEMENT_LEVELS:
        template, image = after.smooth_scores(sigma), before.smooth_scores(sigma * scale)
        transform = refine_transform(transform, template, image, common_mask, sigma, term_count)

    def evaluate_transform(candidate: PolynomialTransform) -> Registration:
        coordinates = make_dense_map(candidate.apply, after.frame.shape)
        aligned = cv2.remap(image, coordinates, None, cv2.INTER_LINEAR)
        overlap_mask = _find_overlap(before, after, coordinates)
        correlation = _compute_correlation(aligned, template, overlap_mask)
        overlap = min(1.0, float(np.count_nonzero(overlap_mask) / smaller_area))
        area = int(np.count_nonzero((np.minimum(aligned, template) > 64) & overlap_mask))
        return Registration(before.frame, after.frame, candidate, correlation, overlap, area)

    cubic = evaluate_transform(transform)
    if cubic.correlation < MIN_CORRELATION:
        return cubic
    affine = evaluate_transform(
        refine_transform(transform, template, image, common_mask, _FINEST_SIGMA, AFFINE_TERM_COUNT)
    )
    is_tie = affine.correlation >= cubic.correlation - _AFFINE_CORRELATION_TOLERANCE
    return affine if is_tie else cubic


def _find_overlap(before: _VesselMap, after: _VesselMap, coordinates: np.ndarray) -> np.ndarray:
    """Return a bool mask in the frame of `after`, whose pixels `coordinates` maps to `before`."""
    return (cv2.remap(before.mask, coordinates, None, cv2.INTER_NEAREST) & after.mask).view(bool)


def _compute_correlation(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> float:
    """Correlate after high-pass filtering, because all eyes have a similar vessel density map."""
    first_detail, second_detail = (
        (scores - cv2.blur(scores, (15, 15)))[mask] for scores in (first, second)
    )
    norm = np.linalg.norm(first_detail) * np.linalg.norm(second_detail)
    return float(first_detail @ second_detail / (norm + 1e-9))
