import cv2
import numpy as np
import pytest
from factories import compute_dice

from funduscope.core.geometry import make_ellipse_mask
from funduscope.preprocessing.field_detection import detect_field
from funduscope.preprocessing.field_layout import FieldLayout, classify_field_layout

FIELD_MASK = make_ellipse_mask((340, 420), 210, 170, 200, 200)  # cropped at its top and bottom


@pytest.fixture(scope="module")
def rgb(retina):
    return cv2.resize(retina[250:1150, 250:1150], (420, 340)) * FIELD_MASK[..., None]


def add_border(image, widths, colour=(0, 0, 0)):
    return cv2.copyMakeBorder(image, *widths, cv2.BORDER_CONSTANT, value=colour)


def add_noise(image):
    return (
        (image + np.random.default_rng(0).normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8)
    )


def classify(image):
    return classify_field_layout(image, detect_field(image))


@pytest.mark.parametrize(
    "film", [(8, 8, 8), (16, 16, 16), (45, 45, 45), (34, 24, 20), (15, 20, 45)]
)
@pytest.mark.parametrize("mount", [(0, 0, 0), (250, 250, 250), (235, 225, 200), (190, 150, 100)])
def test_slide_field_is_the_retina(film, mount, rgb):
    frame = np.maximum(add_border(rgb, (20, 20, 120, 30)), np.uint8(film))
    slide = add_noise(add_border(frame, (180, 180, 50, 50), mount))
    expected_mask = np.pad(FIELD_MASK, ((200, 200), (170, 80)))
    assert compute_dice(detect_field(slide).to_mask(), expected_mask) > 0.985
    assert classify(slide) is FieldLayout.SINGLE


def test_field_is_found_inside_a_bright_lens_ring(rgb):
    frame = np.full((900, 700, 3), 10, np.uint8)
    cv2.circle(frame, (350, 450), 270, (170, 170, 175), 60)
    frame = np.maximum(frame, add_border(rgb, (280, 280, 140, 140)))
    assert detect_field(add_noise(frame)).diameter == pytest.approx(400, rel=0.02)


def test_disc_of_a_grey_retina_is_not_the_field(rgb):
    grey = np.repeat(rgb[..., 1:2], 3, axis=2)
    cv2.circle(grey, (90, 170), 40, (250, 170, 120), -1)
    assert compute_dice(detect_field(grey).to_mask(), FIELD_MASK) > 0.99


def test_second_field_is_detected_in_any_arrangement(rgb):
    small = add_border(cv2.resize(rgb, (140, 113)), (0, 227, 0, 0))
    grey = np.repeat(rgb[..., :1], 3, axis=2)
    page = add_border(np.hstack([add_border(rgb, (9,) * 4, (255,) * 3)] * 2), (90,) * 4, (255,) * 3)
    images = [np.hstack([rgb, other]) for other in (rgb, rgb // 4, small, grey)]
    images += [np.vstack([rgb, rgb]), np.tile(add_border(rgb, (0, 0, 20, 20)), (2, 2, 1))]
    assert [classify(image) for image in images] == [FieldLayout.MULTIPLE] * len(images)
    assert classify(page) in (FieldLayout.MULTIPLE, FieldLayout.MONTAGE)


@pytest.mark.parametrize("offset", [110, 170])
def test_overlapping_fields_are_a_montage(offset, rgb):
    left, right = add_border(rgb, (0, 60, 0, offset)), add_border(rgb, (60, 0, offset, 0))
    assert classify(np.maximum(left, right)) is FieldLayout.MONTAGE


def test_labels_notch_and_banner_are_not_retina(rgb):
    image = add_border(rgb, (0, 60, 100, 0))
    image[-40:] = (230, 120, 20)
    cv2.circle(image, (480, 60), 14, (200, 90, 60), -1)
    cv2.putText(image, "OD 45", (5, 40), 0, 1.0, (255, 200, 0), 2)
    assert classify(image) is FieldLayout.SINGLE
