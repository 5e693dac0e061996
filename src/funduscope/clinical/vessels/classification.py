"""Decide which vessel segments are arteries and which are veins, all together."""

import cv2
import numpy as np

from funduscope.clinical.vessels.appearance import VEIN_LOGITS, describe_segments
from funduscope.clinical.vessels.contacts import describe_contacts
from funduscope.clinical.vessels.graph_model import (
    ArrayOperations,
    GraphWeights,
    VesselGraph,
    compute_potentials,
    propagate_beliefs,
)
from funduscope.clinical.vessels.tracing import TracedVessels
from funduscope.core.activation import apply_sigmoid
from funduscope.core.findings import Findings

UNCLASSIFIED = 128  # the vein probability outside vessels

_DISTANT_DISC_OFFSET = 1e3  # in disc diameters; stands for a disc that is out of view
_MAX_VOTE = 4.0
_SPLAT_SCALE = 3
_SPLAT_SIGMA = 1.1  # in pixels at 1 / `_SPLAT_SCALE`
_PIXEL_WEIGHT = 0.01  # of a pixel's own logit; a thin vessel's votes weigh about 0.3


def build_graph(traced: TracedVessels, findings: Findings, rgb: np.ndarray) -> VesselGraph:
    """Describe the segments and their contacts. `rgb` is uint8, in the frame of `findings`."""
    assert findings.vessels is not None and findings.vein_probability is not None
    vessels, segments = traced.vessels, traced.segments
    disc_offsets = compute_disc_offsets(vessels.complex_points, findings)
    features, log_widths = describe_segments(
        traced, disc_offsets, rgb, findings.vessels, findings.vein_probability
    )
    return VesselGraph(
        features,
        np.sqrt(segments.point_counts / 8),
        *describe_contacts(vessels, segments, log_widths, disc_offsets),
    )


def compute_disc_offsets(points: np.ndarray, findings: Findings) -> np.ndarray:
    """Return complex `points` of the working frame relative to the disc, in disc diameters."""
    if (disc := findings.landmarks.disc) is None:
        return np.full(len(points), _DISTANT_DISC_OFFSET, complex)
    centre = complex(*findings.frame.to_frame_coordinates(disc.x, disc.y))
    return (points - centre) * findings.frame.pixel_area**0.5 / disc.diameter_px


def compute_votes(
    traced: TracedVessels, findings: Findings, rgb: np.ndarray, weights: GraphWeights
) -> np.ndarray:
    """Return a logit of vein against artery for each point; it is constant within a segment."""
    if not len(traced.segments):
        return np.empty(0)
    graph, operations = build_graph(traced, findings, rgb), ArrayOperations()
    logits, correlations = compute_potentials(graph, weights, operations)
    beliefs = propagate_beliefs(logits, graph.edges, correlations, operations)
    return beliefs.clip(-_MAX_VOTE, _MAX_VOTE)[traced.segments.line_indices]


def apply_votes(
    vein_probability: np.ndarray,
    vessel_scores: np.ndarray,
    traced: TracedVessels,
    votes: np.ndarray,
) -> np.ndarray:
    """Give each vessel pixel the mean vote of the centre line points near it, weighted by width.

    Far from any centre line, a pixel keeps its own `vein_probability`.

    Args:
        vein_probability: Uint8 (H, W), from 0 for artery to 255 for vein.
        vessel_scores: Uint8 (H, W).
        traced: Has N points.
        votes: Float (N,) vein logits of those points.

    Returns:
        Uint8 (H, W) like `vein_probability`, and `UNCLASSIFIED` where `vessel_scores` is 0.
    """
    height, width = vessel_scores.shape
    points, widths = traced.vessels.points, traced.mask_widths
    shape = height // _SPLAT_SCALE + 1, width // _SPLAT_SCALE + 1
    x, y = (np.rint(points).astype(int).clip(0, (width - 1, height - 1)) // _SPLAT_SCALE).T
    vote_sums, weight_sums = splats = np.zeros((2, *shape), np.float32)
    splats[:, y, x] = votes * widths, widths
    for plane in splats:
        cv2.GaussianBlur(plane, (9, 9), _SPLAT_SIGMA, plane)
    coarse = cv2.resize(vein_probability, shape[::-1], interpolation=cv2.INTER_NEAREST)
    logits = (vote_sums + _PIXEL_WEIGHT * cv2.LUT(coarse, VEIN_LOGITS)) / (
        weight_sums + _PIXEL_WEIGHT
    )
    coarse = (apply_sigmoid(logits) * 255.99).astype(np.uint8)
    combined = cv2.resize(coarse, None, fx=_SPLAT_SCALE, fy=_SPLAT_SCALE)[:height, :width]
    return cv2.copyTo(combined, vessel_scores, np.full((height, width), UNCLASSIFIED, np.uint8))
