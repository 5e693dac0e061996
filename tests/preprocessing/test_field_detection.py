import cv2
import numpy as np
import pytest
from factories import compute_dice
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import make_ellipse_mask
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.io.photograph import read_photograph
from funduscope.preprocessing.field_detection import detect_field
from funduscope.preprocessing.resampling import ResampledImage


def make_fundus_image(retina, shape=(700, 1000), centre=(500, 350), radii=(330, 330), surround=0):
    mask = make_ellipse_mask(shape, *centre, *radii)
    texture = cv2.resize(retina[250:1150, 250:1150], shape[::-1])
    return np.where(mask[..., None], texture, np.uint8(surround)), mask


@pytest.mark.parametrize(
    "geometry",
    [
        {},
        {"radii": (440, 440)},
        {"radii": (560, 560)},
        {"centre": (250, 420), "radii": (300, 300)},
        {"radii": (480, 320)},
        {"radii": (260, 420)},
        {"radii": (120, 120)},
        {"surround": 128},
        {"surround": 255, "radii": (420, 420)},
    ],
    ids=str,
)
def test_field_is_detected_at_any_position_and_aspect_ratio(retina, geometry):
    rgb, mask = make_fundus_image(retina, **geometry)
    field = detect_field(rgb)
    assert compute_dice(field.to_mask(), mask) > 0.99
    assert field.diameter == pytest.approx(2 * max(geometry.get("radii", (330,))), rel=0.015)


def test_finds_a_very_dark_field_in_noise(retina):
    rgb, mask = make_fundus_image(retina)
    noise = np.random.default_rng(0).integers(0, 3, rgb.shape)
    assert compute_dice(detect_field((rgb * 0.06 + noise).astype(np.uint8)).to_mask(), mask) > 0.99


@pytest.mark.parametrize("strip", [slice(0, 60), slice(820, 1000), slice(0, 180)])
def test_ignores_a_notch_text_and_a_bright_strip(retina, strip):
    rgb, mask = make_fundus_image(retina)
    rgb[:, strip][~mask[:, strip]] = 250
    cv2.circle(rgb, (740, 115), 22, (200, 90, 60), -1)
    cv2.putText(rgb, "OD 2026-01-01", (20, 660), 0, 1.0, (255, 255, 255), 3)
    assert compute_dice(detect_field(rgb).to_mask(), mask) > 0.99


def test_black_bars_are_not_field(retina):
    rgb, mask = make_fundus_image(retina, radii=(420, 420))
    padded = np.pad(rgb, ((150, 150), (0, 0), (0, 0)))
    assert compute_dice(detect_field(padded).to_mask(), np.pad(mask, ((150, 150), (0, 0)))) > 0.99


@pytest.mark.parametrize("gain", [1, 0.3])
def test_a_crop_with_no_border_is_all_field(retina, gain):
    assert detect_field((retina[300:1100, 250:1150] * gain).astype(np.uint8)).to_mask().all()


@given(arrays(np.uint8, st.tuples(st.integers(1, 60), st.integers(1, 60), st.just(3))))
def test_any_image_gets_a_usable_frame(rgb):
    image = ResampledImage.from_image(rgb, 64)
    assert image.rgb.shape[:2] == image.frame.mask.shape
    assert image.frame.field.to_mask().any()


@given(st.floats(0, 999), st.floats(0, 699), st.integers(100, 2000))
def test_frame_coordinates_round_trip(retina, x, y, diameter):
    frame = WorkingFrame(detect_field(make_fundus_image(retina, radii=(480, 320))[0]), diameter)
    assert frame.to_image_coordinates(*frame.to_frame_coordinates(x, y)) == pytest.approx(
        (x, y), abs=1e-6
    )


def test_matches_every_hrf_field_mask(data):
    samples = read_labelled_directory(data / "HRF")
    assert len(samples) == 45
    for sample in samples:
        rgb = read_photograph(sample.image).rgb
        assert (
            compute_dice(detect_field(rgb).to_mask(), sample.read_mask("field", rgb.shape[:2]))
            >= 0.99
        )
