"""Disc and macula localization from the votes on sliding boxes (Algorithms 1 and 2)."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np

from funduscope.core.findings import Disc, Landmarks, Point
from funduscope.core.frame import WorkingFrame
from funduscope.methods.isri.settings import DISC, MACULA, IsriSettings
from funduscope.methods.isri.voting import VoteMap

# Lengths are in units of the sliding box's size.
_DEFAULT_DISC_DIAMETER = 0.83
_DISC_TO_MACULA_DISTANCE = 2.1

_LOG_DISTANCE_SIGMA = 0.25
_ANGLE_SIGMA = 0.4  # in radians from the horizontal
_MIN_PRIOR = 0.1


class _Smoothing(NamedTuple):
    sigma: float
    vote_exponent: int  # a high one favours a few high votes over many moderate ones


_NARROW_SMOOTHING = _Smoothing(0.15, 8)
_WIDE_SMOOTHING = _Smoothing(0.3, 2)  # the paper's few features give wide plateaus


def locate_landmarks(
    vote_maps: Mapping[str, VoteMap],
    frame: WorkingFrame,
    settings: IsriSettings,
    detected_landmarks: Landmarks,
) -> tuple[Landmarks, dict[str, Any]]:
    """Return the landmarks and their entries in `details`; `None` where no box was accepted.

    `detected_landmarks` is from the landmark detector that all methods share.
    """
    smoothing = (
        _WIDE_SMOOTHING if settings.is_paper and not settings.is_legacy else _NARROW_SMOOTHING
    )
    disc_box = _select_best_box(vote_maps[DISC], smoothing)
    macula_prior: np.ndarray | int = 1
    if disc_box and not settings.is_paper:
        macula_prior = _compute_macula_prior(disc_box, vote_maps[MACULA])
    macula_box = _select_best_box(vote_maps[MACULA], smoothing, macula_prior)
    grid = settings.get_grid(DISC)

    def get_centre(row: int, column: int) -> tuple[float, float]:
        offset = (grid.size - 1) / 2
        return frame.to_image_coordinates(column * grid.step + offset, row * grid.step + offset)

    disc = None
    if disc_box:
        centre = get_centre(*disc_box)
        disc = Disc(
            *centre, _estimate_disc_diameter(centre, grid.size * frame.scale[0], detected_landmarks)
        )
    fovea = Point(*get_centre(*macula_box)) if macula_box else None
    details = {
        region: vote_maps[region].describe_box(*box, frame) if box else None
        for region, box in ((DISC, disc_box), (MACULA, macula_box))
    }
    return Landmarks(disc, fovea), details


def _select_best_box(
    vote_map: VoteMap, smoothing: _Smoothing, prior: np.ndarray | int = 1
) -> tuple[int, int] | None:
    """Return the (row, column) of the accepted box with the highest smoothed vote × `prior`.

    Votes take few distinct values, so smoothing is needed to break ties.
    """
    is_eligible = vote_map.is_accepted & (prior > _MIN_PRIOR)
    if not is_eligible.any():
        return None
    sigma = smoothing.sigma * vote_map.grid.size / vote_map.grid.step
    scores = (
        cv2.GaussianBlur(vote_map.vote_fraction**smoothing.vote_exponent, (0, 0), sigma) * prior
    )
    row, column = np.unravel_index(np.where(is_eligible, scores, -1).argmax(), scores.shape)
    return int(row), int(column)


def _compute_macula_prior(disc_box: tuple[int, int], vote_map: VoteMap) -> np.ndarray:
    """Return each box's unnormalized prior, in 0..1, given the disc's (row, column)."""
    rows, columns = np.indices(vote_map.vote_fraction.shape)
    dy, dx = np.abs(rows - disc_box[0]), np.abs(columns - disc_box[1])
    distance = np.hypot(dy, dx) * vote_map.grid.step / vote_map.grid.size
    log_ratio = np.log(np.maximum(distance, 0.1) / _DISC_TO_MACULA_DISTANCE)
    distance_z, angle_z = log_ratio / _LOG_DISTANCE_SIGMA, np.arctan2(dy, dx) / _ANGLE_SIGMA
    return np.exp(-(distance_z**2 + angle_z**2) / 2)


def _estimate_disc_diameter(
    centre: tuple[float, float], box_size_px: float, detected_landmarks: Landmarks
) -> float:
    """Return the shared detector's diameter if its disc is near `centre`, or else a default."""
    disc = detected_landmarks.disc
    if disc and math.dist(centre, (disc.x, disc.y)) < disc.diameter_px:
        return disc.diameter_px
    return _DEFAULT_DISC_DIAMETER * box_size_px
