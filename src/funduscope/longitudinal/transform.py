"""Polynomial transforms of the plane, and their estimation from image intensities.

The quadratic terms model a change of gaze on the spherical retina, and the cubic terms the
difference in radial distortion between two cameras.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

FRAME_DIAMETER = 640  # pixels; the transforms operate on working frames of this diameter
AFFINE_TERM_COUNT, QUADRATIC_TERM_COUNT, CUBIC_TERM_COUNT = 3, 6, 10

_RADIUS = FRAME_DIAMETER / 2
# Ridge weight of the non-affine terms, relative to the data. It bounds extrapolation.
_NONLINEAR_PENALTY = 2e-5
_MAX_SAMPLE_COUNT = 4000
_MIN_SAMPLE_COUNT = 100
_MAX_ITERATION_COUNT = 6
_STEP_TOLERANCE = 0.03  # fraction of the smoothing sigma
_INVERSION_ITERATION_COUNT = 15
_GRID_STEP = 16  # pixels between the points at which a dense map is evaluated


@dataclass(frozen=True, eq=False)
class PolynomialTransform:
    """Maps (x, y) to the product of (1, x, y, x², xy, y², x³, x²y, xy², y³) and `coefficients`."""

    coefficients: np.ndarray  # (10, 2), for input coordinates normalized to [-1, 1]

    @classmethod
    def from_affine(cls, matrix: np.ndarray) -> Self:
        """Convert a (2, 3) matrix in OpenCV's convention."""
        coefficients = np.zeros((CUBIC_TERM_COUNT, 2))
        coefficients[1:3] = matrix[:, :2].T * _RADIUS
        coefficients[0] = matrix[:, 2] + coefficients[1:3].sum(axis=0)
        return cls(coefficients)

    @property
    def jacobian(self) -> np.ndarray:
        """(2, 2) derivative at the centre of the frame, which multiplies row vectors."""
        return self.coefficients[1:3] / _RADIUS

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 2) points."""
        return _compute_terms(points) @ self.coefficients

    def apply_inverse(self, points: np.ndarray) -> np.ndarray:
        """Invert `apply` by fixed-point iteration."""
        inverse_jacobian = np.linalg.inv(self.jacobian)
        estimate = (points - self.coefficients[0]) @ inverse_jacobian + _RADIUS
        for _ in range(_INVERSION_ITERATION_COUNT):
            estimate += (points - self.apply(estimate)) @ inverse_jacobian
        return estimate


def refine_transform(
    transform: PolynomialTransform,
    template: np.ndarray,
    image: np.ndarray,
    mask: np.ndarray,
    sigma: float,
    term_count: int,
) -> PolynomialTransform:
    """Minimize the squared difference of `image` at `transform(p)` and `template` at p.

    This is the Lucas-Kanade algorithm, on a sample of the template's edge pixels.

    Args:
        transform: The initial estimate, accurate to about twice `sigma`.
        template: Float32 image in the domain of `transform`, smoothed with `sigma`.
        image: Float32 image in its range, smoothed likewise.
        mask: The pixels of `template` that may be sampled.
        sigma: In pixels.
        term_count: Number of polynomial terms to fit; the others become zero.
    """
    template_dx, template_dy = _compute_gradients(template)
    magnitude = cv2.magnitude(template_dx, template_dy)
    indices = np.flatnonzero((magnitude > 0.08 * magnitude.max()) & mask)
    if len(indices) < _MIN_SAMPLE_COUNT:
        return transform
    indices = indices[:: 1 + len(indices) // _MAX_SAMPLE_COUNT]
    all_terms = _compute_terms(np.column_stack(np.unravel_index(indices, mask.shape)[::-1]))
    terms, expected = all_terms[:, :term_count], template.ravel()[indices]
    coefficients = np.linalg.lstsq(terms, all_terms @ transform.coefficients)[0]
    planes = cv2.merge([image, *_compute_gradients(image)])
    is_nonlinear = np.tile(np.arange(term_count) >= AFFINE_TERM_COUNT, 2)
    for _ in range(_MAX_ITERATION_COUNT):
        coordinates = (terms @ coefficients).astype(np.float32)[None]
        actual, dx, dy = cv2.remap(planes, coordinates, None, cv2.INTER_LINEAR)[0].T
        jacobian = np.hstack([terms * dx[:, None], terms * dy[:, None]])
        hessian = jacobian.T @ jacobian
        penalty = (_NONLINEAR_PENALTY * (dx @ dx + dy @ dy) + 1e-6) * is_nonlinear
        gradient = jacobian.T @ (expected - actual) - penalty * coefficients.T.ravel()
        step = np.linalg.lstsq(hessian + np.diag(penalty), gradient)[0].reshape(2, -1).T
        coefficients += step
        if np.abs(terms @ step).max() < _STEP_TOLERANCE * sigma:
            break
    return PolynomialTransform(np.pad(coefficients, ((0, CUBIC_TERM_COUNT - term_count), (0, 0))))


def make_dense_map(
    map_points: Callable[[np.ndarray], np.ndarray], shape: tuple[int, int]
) -> np.ndarray:
    """Return `map_points` at every pixel of `shape`, as a float32 (H, W, 2) map for `cv2.remap`.

    The smooth function is evaluated on a coarse grid and interpolated.
    """
    # One extra cell on each side, because `cv2.resize` does not extrapolate.
    rows, columns = (np.arange(-1, side // _GRID_STEP + 2) + 0.5 for side in shape)
    grid = np.stack(np.meshgrid(columns, rows), axis=-1) * _GRID_STEP - 0.5
    coarse = map_points(grid.reshape(-1, 2)).reshape(grid.shape).astype(np.float32)
    dense = cv2.resize(coarse, None, fx=_GRID_STEP, fy=_GRID_STEP)
    return dense[_GRID_STEP : _GRID_STEP + shape[0], _GRID_STEP : _GRID_STEP + shape[1]]


def _compute_terms(points: np.ndarray) -> np.ndarray:
    normalized = np.asarray(points, float).T / _RADIUS - 1
    x, y = normalized
    # Far outside the frame the nonlinear terms stay constant, which keeps the map invertible.
    u, v = normalized / np.maximum(1, np.hypot(x, y) / 1.15)
    uu, vv = u * u, v * v
    return np.column_stack([np.ones_like(x), x, y, uu, u * v, vv, uu * u, uu * v, u * vv, vv * v])


def _compute_gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (
        cv2.Sobel(image, cv2.CV_32F, 1, 0, ksize=1, scale=0.5),
        cv2.Sobel(image, cv2.CV_32F, 0, 1, ksize=1, scale=0.5),
    )
