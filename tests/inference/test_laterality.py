import cv2
import numpy as np
import pytest

from funduscope.core.findings import Disc
from funduscope.inference.landmarks import _locate_fovea
from funduscope.inference.laterality import estimate_laterality
from funduscope.preprocessing.resampling import ResampledImage

DISC_CENTRE = 225, 640  # in the sample photograph, a left eye


def make_heat_map(image, x, y):
    heat_map = np.zeros(image.frame.shape, np.float32)
    return cv2.circle(heat_map, tuple(map(round, image.frame.to_frame_coordinates(x, y))), 6, 1, -1)


def estimate_from_vessels(retina, transform):
    """The fovea's heat map is empty, so only the vessels can decide."""
    marker = cv2.circle(np.zeros(retina.shape[:2], np.uint8), DISC_CENTRE, 1, 1, -1)
    y, x = np.argwhere(transform(marker)).mean(0)
    image = ResampledImage.from_image(np.ascontiguousarray(transform(retina)), 256)
    disc_heat_map = make_heat_map(image, x, y)
    return estimate_laterality(image, disc_heat_map, np.zeros_like(disc_heat_map))


@pytest.mark.parametrize(
    ("transform", "expected"),
    [(np.asarray, "left"), (np.flipud, "left"), (np.fliplr, "right"), (np.rot90, None)],
)
def test_the_vessel_arcades_give_the_eye(retina, transform, expected):
    assert estimate_from_vessels(retina, transform) == expected


@pytest.mark.parametrize(("eye", "expected_x"), [("left", 1150), ("right", 250)])
def test_the_fovea_is_on_the_temporal_side(retina, eye, expected_x):
    image = ResampledImage.from_image(retina, 256)
    heat_map = make_heat_map(image, 250, 700) + make_heat_map(image, 1150, 700)
    fovea = _locate_fovea(heat_map, image.frame, Disc(700, 700, 180), eye)
    assert fovea.x == pytest.approx(expected_x, abs=10)
