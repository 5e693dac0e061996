"""What each vessel segment looks like: the evidence for artery or vein, before any context.

A vein is darker, less orange and wider than the artery beside it, and has a weaker central reflex.
Cameras and illumination change all of that more than the kind does, so the features are relative to
the local background, to the image's other vessels, and to nearby vessels of a similar width.
"""

import numpy as np

from funduscope.clinical.vessels.matrix_product import multiply_matrices
from funduscope.clinical.vessels.sampling import sample_bilinear, sample_nearest
from funduscope.clinical.vessels.tracing import TracedVessels

# Symmetric pairs of samples across a vessel: three inside, and one on the background.
_WIDTH_FRACTIONS = np.array([0.05, 0.25, 0.45, 0.6], np.float32)
_PIXEL_OFFSETS = np.array([0, 0, 0, 4], np.float32)
_MIN_WIDTH = 2.5  # pixels of the working frame
_END_WEIGHT = 0.2  # of a segment's first and last point, which may lie on another vessel
_NEIGHBOURHOOD_RADII = (50, 160)  # pixels
_LOG_WIDTH_RADIUS = 0.35
_MAX_LOGIT = 4.0
_COLOUR_COUNT = 12
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 4)

VEIN_LOGITS = np.log((np.arange(256) + 0.5) / (255.5 - np.arange(256))).astype(np.float32)


def describe_segments(
    traced: TracedVessels,
    disc_offsets: np.ndarray,
    rgb: np.ndarray,
    vessel_scores: np.ndarray,
    vein_probability: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return float (L, F) features of the segments, and their (L,) log widths.

    Args:
        traced: Has at least one segment.
        disc_offsets: Complex (N,), from the disc's centre to each point, in disc diameters.
        rgb: Uint8 (H, W, 3).
        vessel_scores: Uint8 (H, W).
        vein_probability: Uint8 (H, W), the network's output.
    """
    segments, tangents = traced.segments, traced.vessels.tangents
    widths = np.maximum(np.fmax(traced.widths, traced.mask_widths / 2), _MIN_WIDTH)
    logits = VEIN_LOGITS[sample_nearest(vein_probability, segments.points)]
    point_values = np.column_stack(
        [
            *(*segments.points.T, np.log(widths), logits.clip(-_MAX_LOGIT, _MAX_LOGIT) / 2),
            np.log(np.maximum(traced.mask_widths, _MIN_WIDTH) / widths) * 3,
            np.isfinite(traced.widths),
            4 - sample_nearest(vessel_scores, segments.points) / 64,
            *(np.exp(-((abs(disc_offsets) / radius) ** 2)) for radius in (0.6, 2.0)),
            _sample_colours(segments.complex_points, tangents * 1j, widths, rgb, vessel_scores),
        ]
    )
    point_weights = np.ones(len(widths))
    point_weights[segments.first_indices] = point_weights[segments.last_indices] = _END_WEIGHT
    weights = np.add.reduceat(point_weights, segments.first_indices)
    sums = np.add.reduceat(point_values * point_weights[:, None], segments.first_indices)
    geometry, others, colours = np.hsplit(sums / weights[:, None], [3, -_COLOUR_COUNT])
    x, y, log_widths = geometry.T
    colours = _standardize_colours(colours, log_widths, weights)

    compared = np.column_stack([colours, others[:, 0]])
    squared_distances = _subtract_pairwise(x) ** 2 + _subtract_pairwise(y) ** 2
    width_terms = 1 + (_subtract_pairwise(log_widths) / _LOG_WIDTH_RADIUS) ** 2
    relative_values = [
        compared
        - _average_neighbours(compared, width_terms + squared_distances / radius**2, weights)
        for radius in _NEIGHBOURHOOD_RADII
    ]
    # The widest vessel of a region is usually a vein; the weights select it.
    trunk_weights = weights * np.exp(4 * log_widths)
    trunk_terms = 1 + squared_distances / _NEIGHBOURHOOD_RADII[-1] ** 2
    local_trunk_widths = _average_neighbours(log_widths[:, None], trunk_terms, trunk_weights)[:, 0]
    sector_values = _compare_within_sector(
        np.column_stack([compared, 4 * log_widths]),
        np.add.reduceat(disc_offsets, segments.first_indices) / segments.point_counts,
        weights * np.exp(2 * log_widths),
    )
    straightness = (segments.chord_lengths + 1) / (segments.arc_lengths + 1)
    features = [
        np.exp(2 * (log_widths - local_trunk_widths)).clip(max=3),
        np.exp(2 * (log_widths - np.average(log_widths, weights=trunk_weights))).clip(max=3),
        2 * (log_widths - np.average(log_widths, weights=weights)),
        *(2 * (log_widths - 1.8), np.log(weights / 4), np.minimum(10 * (1 - straightness), 3)),
        *(others, colours, *relative_values, sector_values),
    ]
    return np.column_stack(features), log_widths


def _sample_colours(
    centres: np.ndarray,
    normals: np.ndarray,
    widths: np.ndarray,
    rgb: np.ndarray,
    vessel_scores: np.ndarray,
) -> np.ndarray:
    """Return (N, 12) log colours: the vessel's, its contrast, central reflex and edge contrast."""
    offsets = widths.astype(np.float32)[:, None] * _WIDTH_FRACTIONS + _PIXEL_OFFSETS
    centres, normals = (values.astype(np.complex64)[:, None] for values in (centres, normals))
    positions = centres + normals * np.hstack([offsets, -offsets])
    levels = np.add(
        *(
            _LOG_LEVELS.take(sample_bilinear(rgb, positions + normals * step))
            for step in (-2j, 2j)  # along the vessel
        )
    ).reshape(len(widths), 2, -1, 3)
    centre, flank, edge = (levels[:, 0, :3] + levels[:, 1, :3]).transpose(1, 0, 2) / 4
    # A side on which another vessel lies is not background.
    left, right = (256.0 - sample_bilinear(vessel_scores, positions[:, [3, 7]])).T[..., None]
    background = (left * levels[:, 0, 3] + right * levels[:, 1, 3]) / (2 * (left + right))
    inside = (centre + flank) / 2
    return np.hstack([inside, inside - background, centre - flank, edge - background])


def _standardize_colours(
    colours: np.ndarray, log_widths: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Add colour ratios, remove each column's trend with width, and scale it to unit variance."""
    red, green, blue = (colours[:, channel::3] for channel in range(3))
    contrast_ratio = red[:, 1] / np.minimum(green[:, 1], -0.01)
    colours = np.column_stack(
        [colours, (red - green)[:, :2], (blue - green)[:, 0], contrast_ratio.clip(-0.5, 1.5)]
    )
    fractions = weights / weights.sum()
    colours, log_widths = colours - fractions @ colours, log_widths - fractions @ log_widths
    slopes = (fractions * log_widths) @ colours / (fractions @ log_widths**2 + 1e-3)
    residuals = colours - np.outer(log_widths, slopes)
    return (residuals / np.sqrt(fractions @ residuals**2 + 1e-5)).clip(-3, 3)


def _compare_within_sector(
    values: np.ndarray, disc_offsets: np.ndarray, cross_sections: np.ndarray
) -> np.ndarray:
    """Subtract the mean of the trunks in the same direction from the disc, at a similar distance.

    Each sector has an artery and a vein, however pale or dark haze makes both.
    """
    directions = np.sign(disc_offsets)
    coordinates = 1.2 * directions.real, 1.2 * directions.imag, np.log(abs(disc_offsets) + 0.5)
    dissimilarities = 1 + np.add.reduce([_subtract_pairwise(axis) ** 2 for axis in coordinates])
    weights = cross_sections * np.minimum(abs(disc_offsets), 1) ** 2 + 1e-3  # off the disc
    return (values - _average_neighbours(values, dissimilarities, weights)).clip(-3, 3)


def _subtract_pairwise(values: np.ndarray) -> np.ndarray:
    return np.subtract.outer(*[values.astype(np.float32)] * 2)


def _average_neighbours(
    values: np.ndarray, dissimilarities: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Average (L, C) `values`, with `weights` over the squares of the (L, L) `dissimilarities`."""
    weighted = np.column_stack([values, np.ones(len(values))]) * weights[:, None]
    sums = multiply_matrices(1 / dissimilarities**2, weighted)
    return sums[:, :-1] / sums[:, -1:]
