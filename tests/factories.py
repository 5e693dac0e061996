"""Factories for synthetic findings, on a 1000 × 1000 image."""

import cv2
import numpy as np

from funduscope.core.analysis import Calibration, Provenance
from funduscope.core.field import FieldOfView
from funduscope.core.findings import Disc, Findings, Landmarks, Lesion, Point, assign_lesion_ids
from funduscope.core.frame import WorkingFrame
from funduscope.core.layers import LESION_KINDS
from funduscope.core.region import RegionMask

FRAME = WorkingFrame(FieldOfView(500, 500, 500, 500, (0, 0, 1000, 1000), (1000, 1000)), 500)
RIGHT_EYE = Landmarks(Disc(800, 500, 120), Point(500, 500))
LEFT_EYE = Landmarks(Disc(200, 500, 120), Point(500, 500))
CALIBRATION = Calibration(
    confidence_range=(0.0, 4.0),
    weights=dict(zip(LESION_KINDS, (1.0, 2.5, 1.5, 1.0), strict=True)),
    intercept=-3.0,
    referable_threshold=0.35,
    sure_counts={},
    red_threshold=0.9,
    exudate_threshold=0.9,
    central_exudate_threshold=0.9,
)
PROVENANCE = Provenance("net", {}, CALIBRATION)
BLOOD_GAIN = (0.97, 0.6, 0.8)  # blood absorbs mostly green
EXUDATE_GAIN = (1.18, 1.75, 1.25)


def make_lesion(kind, x, y, confidence=0.999, side=5, confirmed=False):
    region = RegionMask(x - side // 2, y - side // 2, np.ones((side, side), bool))
    return Lesion(0, kind, confidence, region, confirmed)


def make_findings(*lesions, landmarks=RIGHT_EYE, kinds=LESION_KINDS):
    return Findings(FRAME, kinds, assign_lesion_ids(lesions), landmarks)


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def paint_lesions(rgb, groups):
    """Return a copy of `rgb` with each group of (centres, radius in pixels, RGB gain) painted."""
    image, rng = rgb.astype(np.float32), np.random.default_rng(0)
    for centers, radius, gain in groups:
        alpha = np.zeros(rgb.shape[:2], np.float32)
        for center in centers:
            # Overlapping discs give an irregular outline, as real lesions have.
            offsets = rng.uniform(-0.6, 0.6, (6, 2)) * radius
            for x, y in np.rint([center, *(center + offsets)]).astype(int).tolist():
                cv2.circle(alpha, (x, y), radius * 2 // 3, 1.0, -1)
        alpha = cv2.GaussianBlur(alpha, (0, 0), max(1.2, radius / 8))
        if radius > 8:  # a large lesion is mottled; a smooth one resembles a shadow
            noise = cv2.GaussianBlur(rng.standard_normal(alpha.shape, np.float32), (0, 0), 2)
            alpha *= 0.85 + 0.15 * noise / noise.std()
        image *= 1 + alpha[..., None] * (np.float32(gain) - 1)
    return image.clip(0, 255).astype(np.uint8)
