"""Kinds of image that must be refused by name, and scales that the anatomy contradicts."""

import cv2
import numpy as np
import pytest
from dicom_helpers import make_dataset

import funduscope
from funduscope.core.geometry import make_ellipse_mask


@pytest.fixture(scope="module")
def rgb(retina):
    return cv2.resize(retina, (640, 640), interpolation=cv2.INTER_AREA)


def make_widefield(rgb, angle_ratio):
    """Surround `rgb` with reflections of its temporal half, which has no disc."""
    radius = round(320 * angle_ratio)
    dy, dx = np.mgrid[-radius:radius, -radius:radius].astype(np.float32)
    distance, angle = np.hypot(dx, dy), 1.2 * np.arcsin(np.sin(np.arctan2(dy, dx)))
    source_distance = 305 - np.abs((0.4 * (distance - 305) + 50) % 100 - 50)
    source_x, source_y = source_distance * np.cos(angle), source_distance * np.sin(angle)
    periphery = cv2.remap(rgb, 320 + source_x, 320 + source_y, cv2.INTER_LINEAR)
    centre = cv2.remap(rgb, 320 + dx, 320 + dy, cv2.INTER_LINEAR)
    weight = np.clip((312 - distance) / 12, 0, 1)[..., None]
    blended = (weight * centre + (1 - weight) * periphery).astype(np.uint8)
    return blended * (distance < radius - 5)[..., None]


def test_two_eyes_and_montage_raise(rgb):
    with pytest.raises(funduscope.InputError, match="shows more than one field"):
        funduscope.analyze(np.hstack([rgb, rgb[:, ::-1]]))
    left, right = (np.pad(rgb, ((0, 0), padding, (0, 0))) for padding in ((0, 220), (220, 0)))
    with pytest.raises(funduscope.InputError, match="montage"):
        funduscope.analyze(np.where(left[..., :1] > 30, left, right))


def test_swapped_channels_are_named_in_the_reason_and_on_the_overlay(rgb):
    analysis = funduscope.analyze(rgb[..., ::-1])
    assert analysis.screening is None and "red and blue are swapped" in analysis.quality.reason
    assert analysis.overlay().getpixel((0, 0)) == (255, 215, 0)


@pytest.mark.parametrize("side", [300, 420])
def test_small_field_reason_gives_its_size(side, rgb):
    quality = funduscope.analyze(
        cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA)
    ).quality
    assert not quality.gradable and quality.reason.startswith("too small: the field is")
    assert int(quality.reason.split()[5]) == pytest.approx(0.985 * side, abs=3)


@pytest.mark.parametrize("angle_ratio", [2.2, 2.8])
def test_widefield_is_named(angle_ratio, rgb):
    analysis = funduscope.analyze(make_widefield(rgb, angle_ratio))
    assert analysis.screening is None and analysis.quality.reason.startswith("widefield")


def test_retina_in_a_lens_ring_over_skin_gets_advice_to_crop(rgb):
    skin = np.linspace((230, 170, 140), (150, 100, 80), 1500).astype(np.uint8)
    frame = np.repeat(skin[:, None], 1000, axis=1)
    frame[make_ellipse_mask(frame.shape[:2], 500, 750, 400, 400)] = 25
    window = frame[430:1070, 180:820]
    np.maximum(window, rgb, out=window)
    analysis = funduscope.analyze(frame)
    assert analysis.screening is None and "crop it" in analysis.quality.reason


def test_impossible_user_scale_raises(rgb):
    with pytest.raises(funduscope.InputError, match=r"got 6\. For 6 micrometres"):
        funduscope.analyze(rgb, pixel_size_mm=6)
    with pytest.raises(funduscope.InputError, match=r"0.002 mm gives a disc of 0.2 mm"):
        funduscope.analyze(rgb, pixel_size_mm=0.002)


@pytest.mark.parametrize(("spacing", "expected_size"), [(0.02, 0.02), (0.1, None)])
def test_impossible_file_scale_is_dropped_with_a_note(spacing, expected_size, rgb):
    measurements = funduscope.analyze(make_dataset(rgb, PixelSpacing=[spacing] * 2)).measurements
    assert measurements["pixel_size_mm"] == expected_size
    is_dropped = "0.1 mm was dropped" in (measurements["scale_note"] or "")
    assert is_dropped == (measurements["disc_diameter_mm"] is None) == (expected_size is None)


@pytest.mark.parametrize("shape", [(16, 20_000), (20_000, 16), (16, 16)])
def test_extreme_shape_within_the_limits_is_ungradable(shape, rgb):
    assert not funduscope.analyze(cv2.resize(rgb[200:400, 200:400], shape)).quality.gradable
