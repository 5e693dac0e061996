"""Build the vessel tree from a method's vessel maps and the image."""

import math
from dataclasses import replace

import cv2
import numpy as np

from funduscope.clinical.vessels.classification import apply_votes, compute_votes
from funduscope.clinical.vessels.graph_model import GraphWeights, read_graph_weights
from funduscope.clinical.vessels.tracing import TracedVessels, trace_vessels
from funduscope.clinical.vessels.widths import measure_widths
from funduscope.core.activation import apply_sigmoid
from funduscope.core.findings import Findings
from funduscope.core.polylines import Polylines
from funduscope.core.vessel_tree import VesselTree


def add_vessel_tree(
    findings: Findings, rgb: np.ndarray, graph_weights: GraphWeights | None = None
) -> Findings:
    """Trace, measure and classify the vessels of `findings`, if it has a vessel map.

    Args:
        findings: A method's output.
        rgb: Uint8 (H, W, 3), the image in `findings.frame`.
        graph_weights: Of the model that classifies the segments; by default the bundled ones.

    Returns:
        `findings` with `vessel_tree`, and with `vein_probability` consistent along each vessel.
    """
    frame, scores, vein_probability = findings.frame, findings.vessels, findings.vein_probability
    if scores is None:
        return findings
    traced = trace_and_measure_vessels(findings, rgb)
    vessels, probabilities = traced.vessels, None
    if vein_probability is not None:
        votes = compute_votes(traced, findings, rgb, graph_weights or read_graph_weights())
        vein_probability = apply_votes(vein_probability, scores, traced, votes)
        probabilities = apply_sigmoid(votes).round(3)

    point_indices, point_counts = _split_vessels(vessels, traced.segments.line_indices)
    points = np.column_stack(frame.to_image_coordinates(*vessels.points[point_indices].T))
    # Rounded as in the stored file, so that a loaded result gives the same measurements.
    segments = Polylines(points.round(1), point_counts)
    tree = VesselTree(
        segments,
        (traced.widths[point_indices] * math.sqrt(frame.pixel_area)).round(2),
        None if probabilities is None else probabilities[point_indices[segments.first_indices]],
    )
    return replace(findings, vein_probability=vein_probability, vessel_tree=tree)


def trace_and_measure_vessels(findings: Findings, rgb: np.ndarray) -> TracedVessels:
    """Return the centre lines and widths of `findings.vessels`, measured in the green channel."""
    scores = findings.vessels
    assert scores is not None
    vessels, segment_ids = trace_vessels(
        (scores > 127) & findings.frame.mask, findings.vein_probability
    )
    vessels, widths, mask_widths = measure_widths(cv2.extractChannel(rgb, 1), scores, vessels)
    starts = np.flatnonzero(np.diff(segment_ids, prepend=-1))
    segments = Polylines(vessels.points, np.diff(starts, append=len(segment_ids)))
    return TracedVessels(vessels, segments, widths, mask_widths)


def _split_vessels(vessels: Polylines, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split `vessels` where the per-point `labels` change; the point there is in both parts.

    Returns:
        The point indices of the parts, concatenated, and the point count of each part.
    """
    is_cut = labels != labels[vessels.shift_indices(-1)]
    is_cut[vessels.last_indices] = False
    point_indices = np.repeat(np.arange(len(labels)), 1 + is_cut)
    is_start = np.diff(point_indices, prepend=-1) == 0
    is_start[np.searchsorted(point_indices, vessels.first_indices)] = True
    return point_indices, np.diff(np.flatnonzero(is_start), append=len(point_indices))
