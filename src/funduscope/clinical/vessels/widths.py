"""Measure vessel widths from intensity profiles, to a fraction of a pixel.

The model of a cross-section is a dark bar, blurred by a Gaussian, on a linear background. The
image's blur is estimated from its widest vessels and then held fixed, so that blur does not pass
for width. For a wide vessel the result is the full width at half maximum. All lengths are pixels of
the working frame.
"""

import math
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from funduscope.clinical.vessels.matrix_product import multiply_matrices
from funduscope.clinical.vessels.sampling import sample_bilinear
from funduscope.core.polylines import Polylines

_OFFSETS = np.arange(-18, 19, dtype=np.float32)  # of a profile's samples from the centre line
_CANDIDATE_WIDTHS = np.geomspace(1.5, 30, 32)
_CANDIDATE_BLURS = np.geomspace(0.4, 6, 12)  # standard deviations
_EDGE_SOFTNESS = 0.1  # a round vessel's own edge blur, as a fraction of its width
_BACKGROUND_MARGIN = 6  # sampled beyond each edge
_MAX_CENTRING_SHIFT = 3
_BLUR_PROFILE_COUNT = 160
_MIN_CORRELATION = 0.6  # between a profile and its model
_MEDIAN_RADIUS = 4  # in points along the vessel

_NORMAL_QUANTILES = np.linspace(-5, 5, 401)
_NORMAL_CDF = np.array([(1 + math.erf(z / math.sqrt(2))) / 2 for z in _NORMAL_QUANTILES])


@dataclass(frozen=True)
class _Profiles:
    intensities: np.ndarray  # float32 (N, len(_OFFSETS))
    weights: np.ndarray  # of the same shape: 1 for the samples to fit, otherwise 0


def measure_widths(
    intensity: np.ndarray, vessel_scores: np.ndarray, vessels: Polylines
) -> tuple[Polylines, np.ndarray, np.ndarray]:
    """Measure the width at each point of `vessels`.

    Args:
        intensity: Uint8 (H, W) in which vessels are dark, such as the green channel.
        vessel_scores: Uint8 (H, W); above 127 is vessel. Only locates the profiles.
        vessels: Approximate centre lines.

    Returns:
        The centred lines; float (N,) widths, median-filtered along each line, and NaN if no
        profile near the point fits the model; and the (N,) widths of `vessel_scores`.
    """
    if not len(vessels):
        return vessels, np.empty(0), np.empty(0)
    centres, tangents = vessels.complex_points, vessels.tangents
    normals = tangents * 1j
    shifts, mask_widths = _locate_in_mask(_sample_profiles(vessel_scores, centres, normals))
    centres = centres + normals * shifts
    intensities = np.add(
        *(_sample_profiles(intensity, centres + step * tangents, normals) for step in (-2, 2)),
        dtype=np.float32,
    )
    weights = _weight_samples(_sample_profiles(vessel_scores, centres, normals), mask_widths)
    profiles = _Profiles(intensities, weights)

    blur = _estimate_blur(profiles, mask_widths)
    correlations = _correlate(profiles, _build_templates(blur))
    widths, best_correlations = _interpolate_peak(correlations, _CANDIDATE_WIDTHS)
    widths[(best_correlations < _MIN_CORRELATION) | (mask_widths < 1)] = np.nan
    centred = Polylines(np.column_stack([centres.real, centres.imag]), vessels.point_counts)
    return centred, _filter_median(widths, vessels), mask_widths


def _sample_profiles(image: np.ndarray, centres: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Interpolate `image` at `_OFFSETS` along the complex `normals` through `centres`."""
    centres, normals = (values.astype(np.complex64)[:, None] for values in (centres, normals))
    return sample_bilinear(image, centres + normals * _OFFSETS)


def _find_central_run(scores: np.ndarray, margin: int) -> np.ndarray:
    """Return which samples belong to the vessel at each profile's centre, plus `margin`."""
    centre = len(_OFFSETS) // 2
    is_background = scores < 128
    is_background[:, centre] = False
    is_background[:, [0, -1]] = True
    left = is_background[:, centre::-1].argmax(axis=1, keepdims=True)
    right = is_background[:, centre:].argmax(axis=1, keepdims=True)
    return (np.float32(-left - margin) <= _OFFSETS) & (np.float32(right + margin) >= _OFFSETS)


def _locate_in_mask(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset of the vessel's centroid in each score profile, and its width there."""
    coverage = scores * _find_central_run(scores, 0) / np.float32(255)
    mask_widths = coverage.sum(axis=1)
    shifts = np.vecdot(coverage, _OFFSETS) / np.maximum(mask_widths, 1e-3)
    return shifts.clip(-_MAX_CENTRING_SHIFT, _MAX_CENTRING_SHIFT), mask_widths


def _weight_samples(scores: np.ndarray, mask_widths: np.ndarray) -> np.ndarray:
    """Select the vessel and its background, without the samples on or beside another vessel."""
    other_vessels = ((scores >= 128) & ~_find_central_run(scores, 2)).view(np.uint8)
    is_excluded = cv2.dilate(other_vessels, np.ones((1, 5), np.uint8)).view(bool)
    is_near = abs(_OFFSETS) <= 0.6 * mask_widths[:, None] + _BACKGROUND_MARGIN
    return (is_near & ~is_excluded).astype(np.float32)


def _build_templates(blur: float) -> np.ndarray:
    """Return the model profile for each of `_CANDIDATE_WIDTHS`."""
    widths = _CANDIDATE_WIDTHS[:, None]
    sigmas = np.hypot(blur, _EDGE_SOFTNESS * widths)
    left_edge, right_edge = (
        np.interp((_OFFSETS + side * widths / 2) / sigmas, _NORMAL_QUANTILES, _NORMAL_CDF)
        for side in (1, -1)
    )
    return (right_edge - left_edge).astype(np.float32)


@cache
def _build_all_templates() -> np.ndarray:
    return np.vstack([_build_templates(blur) for blur in _CANDIDATE_BLURS])


def _correlate(profiles: _Profiles, templates: np.ndarray) -> np.ndarray:
    """Return the (N, T) weighted correlations, after removing a linear trend from both sides."""
    weights, intensities = profiles.weights, profiles.intensities
    constant = _normalize_rows(weights)
    slope = _normalize_rows(weights * _OFFSETS - constant * np.vecdot(constant, _OFFSETS)[:, None])
    residuals = weights * intensities
    template_energies = multiply_matrices(weights, (templates**2).T)
    for basis in (constant, slope):
        residuals -= basis * np.vecdot(basis, intensities)[:, None]
        projections = multiply_matrices(basis, templates.T)
        template_energies -= np.square(projections, out=projections)
    correlations = multiply_matrices(_normalize_rows(residuals), templates.T)
    np.maximum(template_energies, 1e-3, out=template_energies)
    return np.divide(correlations, np.sqrt(template_energies, out=template_energies), correlations)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.vecdot(rows, rows) + np.float32(1e-6))[:, None]


def _estimate_blur(profiles: _Profiles, mask_widths: np.ndarray) -> float:
    """Fit blur and width together to the widest quarter; average the typical, better fits."""
    widest = np.argsort(mask_widths, kind="stable")[3 * len(mask_widths) // 4 :]
    indices = np.sort(widest)[:: max(1, len(widest) // _BLUR_PROFILE_COUNT)]
    sample = _Profiles(profiles.intensities[indices], profiles.weights[indices])
    correlations = _correlate(sample, _build_all_templates())
    correlations = correlations.reshape(len(indices), len(_CANDIDATE_BLURS), -1)
    blurs, best_correlations = _interpolate_peak(correlations.max(axis=2), _CANDIDATE_BLURS)
    better_fits = np.argsort(best_correlations, kind="stable")[len(blurs) // 2 :]
    log_blurs, trimmed_count = np.sort(np.log(blurs[better_fits])), len(better_fits) // 4
    return math.exp(log_blurs[trimmed_count : len(log_blurs) - trimmed_count].mean())


def _interpolate_peak(scores: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best value of the geometric `candidates`, by a parabola, and its score."""
    rows, peaks = np.arange(len(scores)), scores.argmax(axis=1).clip(1, len(candidates) - 2)
    before, peak, after = (scores[rows, peaks + offset] for offset in (-1, 0, 1))
    curvature = np.minimum(before - 2 * peak + after, -1e-9)
    shifts = np.clip((before - after) / (2 * curvature), -1, 1)
    return candidates[peaks] * (candidates[1] / candidates[0]) ** shifts, peak


def _filter_median(widths: np.ndarray, vessels: Polylines) -> np.ndarray:
    """Return the running median along each vessel, ignoring NaN."""
    offsets = range(-_MEDIAN_RADIUS, _MEDIAN_RADIUS + 1)
    indices = np.column_stack([vessels.shift_indices(offset) for offset in offsets])
    windows, rows = widths[indices], np.arange(len(widths))
    windows[indices != rows[:, None] + offsets] = np.nan  # beyond the vessel's ends
    windows.sort(axis=1)  # NaN sorts last
    counts = np.isfinite(windows).sum(axis=1)
    return (windows[rows, (counts - 1) // 2] + windows[rows, counts // 2]) / 2
