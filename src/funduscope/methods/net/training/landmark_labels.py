"""Pseudo-labels of disc and fovea, for images that lack them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from funduscope.inference.landmarks import INPUT_SIZE
from funduscope.methods.net.training.landmark_batches import normalize_canvas
from funduscope.methods.net.training.networks import LandmarkNetwork, run_network
from funduscope.methods.net.training.records import CanvasPoint, ImageStore, Record

_MIN_PEAK = 0.4
_MAX_FOVEA_RADIUS = 0.45  # of the field's; further out, shadows pass for the fovea
_SEPARATION_RANGE = (0.5, 1.1)  # between disc and fovea, in field radii
_MIN_CORRELATION = 0.55


def add_landmark_pseudo_labels(
    records: Sequence[Record], teacher: LandmarkNetwork, store: ImageStore
) -> list[Record]:
    """Label what `teacher` finds confidently, then copy foveas between the fields of one eye.

    The teacher is reliable on macula-centred fields only. A disc-centred field gets its fovea by
    registration with a macula-centred one.
    """
    labelled, details = [], {}
    for record in records:
        image = normalize_canvas(record, store.read(record.path))
        image = F.interpolate(image, INPUT_SIZE, mode="bilinear", antialias=True)
        labelled.append(_label_with_teacher(record, image, teacher))
        if record.eye_id:
            green = image[0, 1].cpu().numpy()
            details[record.path] = (green - cv2.GaussianBlur(green, (0, 0), 3)).astype(np.float16)
    references = {r.eye_id: r for r in labelled if r.disc and r.fovea}
    references.pop(None, None)
    for index, record in enumerate(labelled):
        if record.disc and not record.fovea and (source := references.get(record.eye_id)):
            fovea = _transfer_fovea(source, record, details[source.path], details[record.path])
            labelled[index] = replace(record, fovea=fovea)
    return labelled


@torch.no_grad()
def _label_with_teacher(record: Record, image: torch.Tensor, teacher: LandmarkNetwork) -> Record:
    if record.disc and record.fovea:
        return record
    upright, mirrored = run_network(teacher, torch.cat([image, image.flip(3)])).float().sigmoid()
    heatmaps = ((upright + mirrored.flip(2)) / 2)[1:].contiguous().cpu().numpy()
    disc, fovea = map(_locate_peak, heatmaps)
    disc = record.disc or disc
    if disc and fovea:
        dx, dy = np.subtract(disc, fovea)
        is_plausible = (
            _SEPARATION_RANGE[0] < abs(dx) < _SEPARATION_RANGE[1] and abs(dy) < abs(dx) / 2
        )
        if not is_plausible or np.hypot(*fovea) > _MAX_FOVEA_RADIUS:
            fovea = None
    return replace(record, disc=disc, fovea=record.fovea or (fovea if disc else None))


def _locate_peak(heatmap: np.ndarray) -> CanvasPoint | None:
    _, peak, _, (x, y) = cv2.minMaxLoc(heatmap)
    if peak < _MIN_PEAK:
        return None
    window = cv2.circle(np.zeros_like(heatmap), (x, y), 12, 1, -1)
    moments = cv2.moments(np.maximum(heatmap - peak / 3, 0) * window)
    return _to_canvas(np.array([moments["m10"], moments["m01"]]) / moments["m00"])


def _transfer_fovea(
    source: Record, target: Record, source_detail: np.ndarray, target_detail: np.ndarray
) -> CanvasPoint:
    """The source's fovea on the target's canvas.

    If registration fails, as it does on reflexes that stay with the lens, the discs are aligned.
    """
    shift = _to_pixels(target.disc) - _to_pixels(source.disc)
    translation = np.column_stack([np.eye(2), shift]).astype(np.float32)
    centre = (INPUT_SIZE // 2,) * 2
    fov_mask = cv2.circle(np.zeros(source_detail.shape, np.uint8), centre, centre[0] - 8, 1, -1)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 25, 1e-3)
    images = [detail.astype(np.float32) * fov_mask for detail in (source_detail, target_detail)]
    fovea, matrix = np.append(_to_pixels(source.fovea), 1), translation.copy()
    with suppress(cv2.error):  # raised if it does not converge
        for motion, blur_size in ((cv2.MOTION_EUCLIDEAN, 15), (cv2.MOTION_AFFINE, 5)):
            correlation, matrix = cv2.findTransformECC(
                *images, matrix, motion, criteria, fov_mask, blur_size
            )
        if correlation >= _MIN_CORRELATION:
            return _to_canvas(matrix @ fovea)
    return _to_canvas(translation @ fovea)


def _to_pixels(point: CanvasPoint | None) -> np.ndarray:
    return (np.array(point) + 1) * INPUT_SIZE / 2 - 0.5


def _to_canvas(pixels: np.ndarray) -> CanvasPoint:
    x, y = (pixels + 0.5) * 2 / INPUT_SIZE - 1
    return float(x), float(y)
