import math

import numpy as np
import pytest

from funduscope.core.geometry import make_ellipse_mask
from funduscope.inference.landmarks import LandmarkDetector
from funduscope.preprocessing.resampling import ResampledImage


@pytest.fixture(scope="module")
def detect_landmarks():
    detector = LandmarkDetector()
    return lambda rgb: detector.detect(ResampledImage.from_image(np.ascontiguousarray(rgb), 1280))


def mask_to_circle(retina, x, y, radius):
    return retina * make_ellipse_mask(retina.shape[:2], x, y, radius, radius)[..., None]


def test_finds_disc_and_fovea(detect_landmarks, retina):
    landmarks = detect_landmarks(retina)
    assert math.dist((landmarks.disc.x, landmarks.disc.y), (225, 640)) < 30
    assert math.dist((landmarks.fovea.x, landmarks.fovea.y), (705, 695)) < 40
    assert 150 < landmarks.disc.diameter_px < 230


def test_a_disc_out_of_view_is_none(detect_landmarks, retina):
    landmarks = detect_landmarks(mask_to_circle(retina, 900, 700, 450))
    assert landmarks.disc is None
    assert landmarks.disc_region is None
    assert math.dist((landmarks.fovea.x, landmarks.fovea.y), (705, 695)) < 50


def test_a_fovea_out_of_view_is_none(detect_landmarks, retina):
    landmarks = detect_landmarks(retina[:, :560])
    assert landmarks.disc is not None
    assert landmarks.fovea is None
