import cv2
import numpy as np
import pytest
from factories import compute_dice, make_findings

from funduscope.core.errors import InputError
from funduscope.core.layers import LESION_KINDS
from funduscope.core.region import paint_regions
from funduscope.review.click_segmentation import segment_lesion_at

SHAPE = (1000, 1000)


def make_image(lesion_mask, contrast):
    """A noisy illumination gradient, with `contrast` grey levels added inside `lesion_mask`."""
    illumination = np.linspace(70, 120, 1000) + np.random.default_rng(0).normal(0, 1.5, SHAPE)
    green = illumination + contrast * cv2.GaussianBlur(lesion_mask.astype(np.float32), (0, 0), 0.8)
    return np.dstack([2 * illumination, green, illumination / 3]).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "centre", "axes", "contrast"),
    [
        ("microaneurysms", (400, 300), (3, 3), -20),
        ("hemorrhages", (400, 300), (12, 6), -20),
        ("hemorrhages", (400, 300), (70, 35), -25),
        ("hemorrhages", (500, 14), (9, 7), -25),
        ("hard_exudates", (400, 300), (8, 4), 40),
        ("soft_exudates", (400, 300), (22, 16), 20),
    ],
)
def test_off_centre_click_segments_the_lesion(kind, centre, axes, contrast):
    lesion_mask = cv2.ellipse(np.zeros(SHAPE, np.uint8), centre, axes, 30, 0, 360, 1, -1).view(bool)
    region = segment_lesion_at(
        make_image(lesion_mask, contrast), make_findings(), kind, centre[0] + 2, centre[1] - 1
    )
    assert compute_dice(paint_regions([region], SHAPE), lesion_mask) > 0.8


def test_click_on_background_or_outside_the_field_raises():
    uniform_image = np.full((*SHAPE, 3), 100, np.uint8)
    with pytest.raises(InputError, match="use the brush"):
        segment_lesion_at(uniform_image, make_findings(), "hemorrhages", 500, 500)
    for x, y in ((10, 10), (-300, 500), (500, 4000)):
        with pytest.raises(InputError, match="outside the field of view"):
            segment_lesion_at(uniform_image, make_findings(), "hemorrhages", x, y)


@pytest.mark.parametrize("kind", LESION_KINDS)
def test_click_on_textured_retina_finds_nothing(kind):
    rng = np.random.default_rng(0)
    texture = cv2.GaussianBlur(rng.normal(0, 1, SHAPE), (0, 0), 3)
    rgb = make_image(texture / texture.std(), 3)
    for x, y in rng.integers(300, 700, (10, 2)).tolist():
        with pytest.raises(InputError, match="stands out"):
            segment_lesion_at(rgb, make_findings(), kind, x, y)


def test_click_on_broad_shading_finds_nothing():
    rows, columns = np.indices(SHAPE)
    shading = np.exp(-((rows - 500) ** 2 + (columns - 500) ** 2) / (2 * 45**2))
    with pytest.raises(InputError, match="stands out"):
        segment_lesion_at(make_image(shading, -6), make_findings(), "hemorrhages", 500, 500)
