"""JSON representations of findings and review state, for the page."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import cv2
import numpy as np

from funduscope.clinical.grid import EtdrsGrid
from funduscope.core.findings import Findings, Lesion
from funduscope.core.frame import WorkingFrame
from funduscope.core.region import RegionMask
from funduscope.core.review import Review, replay_boxes
from funduscope.core.summary import build_summary_row
from funduscope.core.verdict import Verdict
from funduscope.review.state import ReviewState, get_lesion_key
from funduscope.review.worklist import MASKED_RESULT, describe_row

_POLYGON_TOLERANCE = 0.6  # Douglas-Peucker epsilon, in pixels of the working frame.


def serialize_masked_state(state: ReviewState) -> dict[str, Any]:
    """Serialize what displaying the image needs, and nothing of its result or review."""
    automatic = state.result.automatic
    field = automatic.findings.frame.field
    empty_lists = ("lesions", "candidates", "rejected", "marks", "boxes", "history", "kinds")
    return {name: [] for name in (*empty_lists, "vessel_layers")} | {
        "image": state.result.image,
        "version": state.version,
        "source_version": automatic.provenance.content_hash,
        "height": automatic.shape[0],
        "width": automatic.shape[1],
        "field": {"box": field.box, "diameter": field.diameter},
        "pixel_size_mm": automatic.provenance.pixel_size_mm,
        "is_masked": True,
        "result": MASKED_RESULT,
        "review": _serialize_review(Review("", "")),
    }


def serialize_state(state: ReviewState) -> dict[str, Any]:
    analysis, history, review = state.analysis, state.history, state.review_or_empty
    findings = analysis.findings
    grid = EtdrsGrid.from_landmarks(findings.landmarks, analysis.provenance.pixel_size_mm)
    can_undo = history.edits and not history.edits[-1].blind_verdict
    return (
        serialize_masked_state(state)
        | serialize_findings(findings)
        | {
            "is_masked": False,
            "candidates": _serialize_lesions(findings.candidates, "candidates"),
            "rejected": _serialize_lesions(state.rejected_lesions, "rejected"),
            "method": analysis.provenance.method,
            "kinds": findings.kinds,
            "vessel_layers": findings.vessel_layers,
            "grid": grid
            and {
                "centre": asdict(grid.centre),
                "radii_px": grid.radii_px,
                "is_assumed": grid.assumed,
            },
            "quality_reason": analysis.quality.reason,
            "screening": analysis.screening and asdict(analysis.screening),
            "measurements": analysis.measurements,
            "result": describe_row(state.row),
            "automatic": describe_row(
                build_summary_row(state.result.image, state.result.automatic)
            ),
            "review": _serialize_review(review) | {"reads": _list_reads(state)},
            "marks": [asdict(mark) for mark in review.marks],
            "boxes": [asdict(box) for box in replay_boxes(history.edits)],
            "history": [
                {"description": description, "by": event.by, "at": event.at}
                for event, description in history.describe_events()
            ],
            "undo": history.edits[-1].description if can_undo else None,
            "redo": history.undone[-1].description if history.undone else None,
        }
    )


def serialize_findings(findings: Findings) -> dict[str, Any]:
    landmarks = findings.landmarks
    disc, fovea, region = landmarks.disc, landmarks.fovea, landmarks.disc_region
    return {
        "lesions": _serialize_lesions(findings.lesions, "lesions"),
        "disc": disc and asdict(disc) | {"outlines": region and _serialize_outlines(region)},
        "fovea": fovea and asdict(fovea),
    }


def serialize_vessel_outlines(findings: Findings) -> dict[str, list[list[float]]]:
    """Return the polygons of each vessel layer, in image pixels."""
    return {
        layer: _trace_polygons(findings.make_vessel_mask(layer), findings.frame)
        for layer in findings.vessel_layers
    }


def _trace_polygons(mask: np.ndarray, frame: WorkingFrame) -> list[list[float]]:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = (cv2.approxPolyDP(contour, _POLYGON_TOLERANCE, True)[:, 0] for contour in contours)
    origin = frame.to_image_coordinates(0, 0)
    return [(polygon * frame.scale + origin).round(1).ravel().tolist() for polygon in polygons]


def _serialize_review(review: Review) -> dict[str, Any]:
    return {
        "verdict": asdict(review.verdict),
        "note": review.note,
        "finished": review.finished,
        "signed_by": review.signed_by,
        "signed_at": review.signed_at,
        "confirmed_layers": review.confirmed_layers,
        "needs_arbitration": review.needs_arbitration,
    }


def _list_reads(state: ReviewState) -> list[dict[str, Any]]:
    """List each reviewer's blind read and latest other verdict, if there is any blind read."""
    if not state.review_or_empty.blind_reads:
        return []
    verdicts: dict[tuple[str, bool], Verdict] = {}
    for edit in state.history.edits:
        if verdict := edit.blind_verdict or edit.review_changes.get("verdict"):
            verdicts[edit.by, edit.blind_verdict is not None] = verdict
    return [
        {"by": reviewer, "is_blind": is_blind, "description": verdict.describe()}
        for (reviewer, is_blind), verdict in verdicts.items()
    ]


def _serialize_lesions(lesions: Iterable[Lesion], group: str) -> list[dict[str, Any]]:
    return [
        {
            "key": get_lesion_key(lesion),
            "group": group,
            "kind": lesion.kind,
            "confidence": lesion.confidence,
            "confirmed": lesion.confirmed,
            "x": round(lesion.x, 1),
            "y": round(lesion.y, 1),
            "size": max(lesion.region.mask.shape),
            "outlines": _serialize_outlines(lesion.region),
        }
        for lesion in lesions
    ]


def _serialize_outlines(region: RegionMask) -> list[list[int]]:
    return [outline.ravel().tolist() for outline in region.outlines]
