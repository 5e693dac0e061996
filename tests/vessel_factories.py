"""Factories for synthetic vessels of known size, on a 1280 × 1280 image."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from funduscope.clinical.vessels.tree import add_vessel_tree
from funduscope.core.field import FieldOfView
from funduscope.core.findings import Disc, Findings, Landmarks
from funduscope.core.frame import WorkingFrame
from funduscope.core.layers import LESION_KINDS

SIDE = 1280
FRAME = WorkingFrame(FieldOfView(639.5, 639.5, 640, 640, (0, 0, SIDE, SIDE), (SIDE, SIDE)), SIDE)
DISC = Disc(640, 640, 180)
ARTERY_WIDTHS = (11.3, 10.4, 9.0, 8.2, 7.1, 6.5, 4.0)
VEIN_WIDTHS = (15.6, 14.2, 11.0, 9.7, 8.4, 7.3, 4.5)

_Y, _X = np.ogrid[:SIDE, :SIDE]
_Y, _X = _Y.astype(np.float32), _X.astype(np.float32)


@dataclass(frozen=True)
class Vessel:
    coverage: np.ndarray  # float32 fraction of each pixel
    is_vein: bool = False


def make_straight_vessel(start, degrees, length, width, is_vein=False):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = _X - start[0], _Y - start[1]
    along, across = dx * cos + dy * sin, dy * cos - dx * sin
    coverage = np.clip(width / 2 + 0.5 - abs(across), 0, 1) * (abs(along - length / 2) < length / 2)
    return Vessel(coverage, is_vein)


def make_semicircular_vessel(radius, width):
    distance = abs(np.hypot(_X - 640, _Y - 500) - radius)
    return Vessel(np.clip(width / 2 + 0.5 - distance, 0, 1) * (_Y > 500))


def make_radial_vessels(disc=DISC, artery_widths=ARTERY_WIDTHS, vein_widths=VEIN_WIDTHS):
    """Return arteries and veins that radiate alternately from the margin of `disc`."""
    vessels = []
    for is_vein, widths in enumerate((artery_widths, vein_widths)):
        for index, width in enumerate(widths):
            degrees = (2 * index + is_vein) * 360 / 14 + 5
            x, y = (
                disc.diameter_px
                / 2
                * np.array([math.cos(math.radians(degrees)), math.sin(math.radians(degrees))])
            )
            start = float(disc.x + x), float(disc.y + y)
            vessels.append(make_straight_vessel(start, degrees, 500, width, bool(is_vein)))
    return vessels


def render_vessels(vessels, disc=DISC, blur=1.0, mask_growth=0):
    """Return findings as a method would give them, and a noisy, unevenly lit RGB image."""
    arteries, veins = np.zeros((2, SIDE, SIDE), np.float32)
    for vessel in vessels:
        target = veins if vessel.is_vein else arteries
        np.maximum(target, vessel.coverage, out=target)
    coverage = np.maximum(arteries, veins) * FRAME.mask
    noise = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
    channels = []
    for level, artery_contrast, vein_contrast in (
        (170, 0.05, 0.15),
        (90, 0.24, 0.33),
        (30, 0.1, 0.12),
    ):
        absorption = np.maximum(artery_contrast * arteries, vein_contrast * veins) * FRAME.mask
        transmission = cv2.GaussianBlur(1 - absorption, (0, 0), blur)
        channels.append(((level + _X / 25) * transmission + noise + 0.5).astype(np.uint8))
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * mask_growth + 1,) * 2)
    scores = cv2.dilate((coverage * 255).astype(np.uint8), kernel)
    is_vein = cv2.blur(veins - arteries, (7, 7)) > 1e-3
    findings = Findings(FRAME, LESION_KINDS, (), Landmarks(disc), vessels=scores)
    return replace(
        findings, vein_probability=np.where(is_vein, 235, 20).astype(np.uint8)
    ), cv2.merge(channels)


def make_vessel_findings(vessels, **options):
    return add_vessel_tree(*render_vessels(vessels, **options))
