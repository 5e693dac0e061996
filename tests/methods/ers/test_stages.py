"""Preprocessing, dark pixels and candidate reduction."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from funduscope.methods.ers import preprocessing
from funduscope.methods.ers.candidates import keep_dark, merge_similar
from funduscope.methods.ers.contrast import measure_contrast
from funduscope.methods.ers.darkness import (
    VEIN_DARKNESS,
    alternating_sequential_filter,
    dark_image,
    find_dark_pixels,
)
from funduscope.methods.ers.preprocessing import ColourMeans
from funduscope.methods.ers.regions import Regions
from funduscope.preprocessing.resampling import ResampledImage

ORANGE = (170, 90, 40)


@pytest.fixture(scope="module")
def resampled(retina):
    return ResampledImage.from_image(retina, 480)


def create_uniform_image(shape=(480, 480), colour=ORANGE):
    return np.full((*shape, 3), colour, np.uint8)


def convert_to_hsi(pixel):
    """Convert an RGB pixel with the reference HSI formulas."""
    r, g, b = map(float, pixel)
    angle = math.acos((r - g + r - b) / 2 / math.sqrt((r - g) ** 2 + (r - b) * (g - b)))
    return (angle if b <= g else -angle), 1 - 3 * min(r, g, b) / (r + g + b), (r + g + b) / 3


def test_bright_border_is_removed_and_interior_spot_is_kept(resampled):
    rgb = resampled.rgb.copy()
    rgb[200:280, -14:] = rgb[230:250, 300:320] = 230
    fov_mask = preprocessing.remove_bright_border(ResampledImage(rgb, resampled.frame))
    assert not fov_mask[215:265, -12:].any()
    assert fov_mask[230:250, 300:320].all()
    assert preprocessing.remove_bright_border(resampled)[215:265, -12:-8].all()


def test_background_extension_propagates_nearest_colours(resampled):
    fov_mask = resampled.frame.make_inner_mask(0.01)
    rgb = create_uniform_image(fov_mask.shape)
    rgb[:, 240:] = (60, 30, 10)
    extended = preprocessing.extend_background(rgb * fov_mask[..., None], fov_mask)
    assert np.array_equal(extended[fov_mask], rgb[fov_mask])
    assert tuple(extended[0, 0]) == ORANGE
    assert tuple(extended[-1, -1]) == (60, 30, 10)


@given(st.floats(-0.4, 0.9), st.floats(0.2, 0.7), st.floats(60, 100))
def test_equalise_gives_expected_hue_saturation_and_intensity(hue, saturation, intensity):
    rgb, means = create_uniform_image((16, 16)), ColourMeans(hue, saturation, intensity)
    actual = convert_to_hsi(preprocessing.equalise(rgb, np.ones((16, 16), bool), 16, means)[8, 8])
    assert actual[:2] == pytest.approx((hue, saturation), abs=0.04)
    assert actual[2] == pytest.approx(intensity, abs=0.6)


def test_hue_is_averaged_as_an_angle():
    either_side_of_cyan = [ColourMeans(3.0, 0, 0), ColourMeans(-3.0, 0, 0)]
    assert abs(ColourMeans.from_average(either_side_of_cyan).hue) == pytest.approx(math.pi)
    either_side_of_red = np.uint8([[(200, 60, 20), (200, 20, 60)]])
    assert ColourMeans.from_image(either_side_of_red, np.ones((1, 2), bool)).hue == pytest.approx(0)


def test_equalise_removes_illumination_gradient():
    rgb = (create_uniform_image() * np.linspace(0.5, 1.2, 480)[:, None, None]).astype(np.uint8)
    equalised = preprocessing.equalise(
        rgb, np.ones((480, 480), bool), 480, ColourMeans(0.4, 0.6, 90)
    )
    assert np.abs(equalised[40:-40].mean(axis=2) - 90).max() < 1.5


def test_enhancement_increases_contrast(resampled):
    preprocessed = preprocessing.preprocess(resampled, ColourMeans(0.35, 0.6, 90))
    assert (
        preprocessed.enhanced[preprocessed.fov_mask, 1].std()
        > 1.5 * preprocessed.denoised[preprocessed.fov_mask, 1].std()
    )


def test_the_sequential_filter_removes_vessels_and_keeps_the_disc():
    rgb = cv2.circle(create_uniform_image(), (100, 100), 35, (250, 220, 120), -1)
    rgb[300:306] = 20
    filtered = alternating_sequential_filter(rgb)
    assert tuple(filtered[303, 200]) == ORANGE
    assert tuple(filtered[100, 100]) == (250, 220, 120)


def test_dark_image_responds_to_dark_spot_and_suppresses_bright_halo():
    rgb = cv2.circle(create_uniform_image(), (120, 120), 14, (230, 150, 100), -1)
    cv2.circle(rgb, (360, 360), 4, (140, 50, 30), -1)
    dark = find_dark_pixels(rgb, 480).dark[..., 1]
    uncorrected = dark_image(rgb, np.zeros_like(rgb), 480)[..., 1]
    assert dark[360, 360] == dark.max() > 0.7 * VEIN_DARKNESS
    assert dark[:240, :240].sum() < 0.7 * uncorrected[:240, :240].sum()


def test_unfiltered_bright_image_reduces_darkness_of_gaps_between_exudates():
    rgb = create_uniform_image()
    for left in range(100, 160, 10):
        rgb[100:160, left : left + 7] = (230, 150, 100)
    cv2.circle(rgb, (360, 360), 4, (140, 50, 30), -1)
    filtered = find_dark_pixels(rgb, 480).dark[..., 1]
    unfiltered = find_dark_pixels(rgb, 480, filter_bright=False).dark[..., 1]
    assert unfiltered[130, 128] < 0.8 * filtered[130, 128]
    assert unfiltered[360, 360] > 0.85 * filtered[360, 360]


def test_median_background_preserves_interior_of_large_hemorrhage(retina):
    resampled = ResampledImage.from_image(retina, 1280)
    rgb = resampled.rgb.copy()
    rgb[cv2.circle(np.zeros(rgb.shape[:2], np.uint8), (900, 640), 50, 1, -1) > 0, 1] -= 25
    darkness = measure_contrast(
        ResampledImage(rgb, resampled.frame), rgb, resampled.frame.mask
    ).darkness
    assert darkness[630:650, 890:910].mean() > 0.5 * VEIN_DARKNESS


def test_only_dark_superpixels_are_kept():
    superpixels = np.int32([[0, 0, 1, 1, 2, 2]])
    darkness = np.uint8([[VEIN_DARKNESS, 0, 30, 30, 40, 40]])
    assert keep_dark(superpixels, darkness, 0.3).labels.tolist() == [[0, 0, -1, -1, 1, 1]]


def test_only_adjacent_similar_regions_merge():
    regions = Regions.from_labels(np.int32([[0, 1, 2, 3, -1, 4]]))
    dark = np.uint8([[100, 104, 110, 220, 0, 220]]).repeat(3).reshape(1, 6, 3)
    assert merge_similar(regions, dark, 0.1).labels.tolist() == [[0, 0, 0, 1, -1, 2]]


def test_merging_updates_mean_colour_so_gradient_does_not_collapse():
    regions = Regions.from_labels(np.arange(10, dtype=np.int32)[None])
    dark = np.arange(40, 240, 20, dtype=np.uint8).repeat(3).reshape(1, 10, 3)
    assert 2 < len(merge_similar(regions, dark, 0.1)) < 10
