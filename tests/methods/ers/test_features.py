import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, spatial, stats
from skimage.measure import label, regionprops

from funduscope.core.findings import Landmarks, Point
from funduscope.methods.ers import features
from funduscope.methods.ers.regions import Regions
from funduscope.methods.ers.surroundings import compute_ring_features
from funduscope.preprocessing.resampling import ResampledImage


def create_random_regions(seed):
    rng = np.random.default_rng(seed)
    labels = label(rng.choice(3, (14, 17), p=(0.25, 0.55, 0.2)), connectivity=2)
    return Regions.from_labels(labels.astype(np.int32) - 1), regionprops(labels)


@given(st.integers(0, 1000))
def test_shape_features_match_scikit_image_and_scipy(seed):
    regions, expected = create_random_regions(seed)
    actual, on_border = features.compute_shape_features(regions)
    for index, region in enumerate(expected):
        corners = (region.coords[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]).reshape(-1, 2)
        assert actual["hull_area"][index] == pytest.approx(spatial.ConvexHull(corners).volume)
        assert actual["holes"][index] == 1 - region.euler_number
        assert actual["extent"][index] == pytest.approx(region.extent)
        assert (actual["height"][index], actual["width"][index]) == region.image.shape
        # scikit-image takes pixels as points, not squares.
        for axis in ("major", "minor"):
            length = np.sqrt(getattr(region, f"axis_{axis}_length") ** 2 + 16 / 12)
            assert actual[f"{axis}_axis"][index] == pytest.approx(length)
    interior_count = sum(ndimage.binary_erosion(region.image).sum() for region in expected)
    assert (~on_border).sum() == interior_count


def test_disc_perimeter_matches_circumference():
    disc = cv2.circle(np.full((90, 90), -1, np.int32), (45, 45), 40, 0, -1)
    actual, _ = features.compute_shape_features(Regions.from_labels(disc))
    assert actual["perimeter"][0] == pytest.approx(2 * np.pi * 40, rel=0.07)
    assert actual["eccentricity"][0] < 0.05


@given(st.integers(0, 1000))
def test_colour_statistics_agree_with_numpy(seed):
    regions, _ = create_random_regions(seed)
    rgb = np.random.default_rng(seed).choice(np.uint8([0, 7, 8, 130, 255]), (14, 17, 3))
    actual = features.compute_colour_features(regions, rgb, "x")
    for index in range(len(regions)):
        blue = rgb[regions.labels == index, 2]
        statistics = [
            actual[f"x_{name}_blue"][index] for name in ("mean", "median", "deviation", "entropy")
        ]
        entropy = stats.entropy(np.bincount(blue), base=2)
        assert statistics == pytest.approx([blue.mean(), np.median(blue), blue.std(), entropy])


@pytest.fixture
def vessel_and_spot():
    """Equally dark at (100, 100) and (220, 200)."""
    rgb = np.full((300, 300, 3), 120, np.uint8)
    cv2.line(rgb, (20, 60), (180, 140), (80, 80, 80), 2)
    return cv2.circle(rgb, (220, 200), 2, (80, 80, 80), -1)


def test_line_operator_response_is_higher_on_vessel_than_on_spot(vessel_and_spot):
    response = features.compute_line_response(vessel_and_spot, 640)
    assert response[100, 100] > 1.3 * response[200, 220] > 0


def test_ring_barrier_is_low_along_vessel_and_high_around_spot(vessel_and_spot):
    actual = compute_ring_features(
        vessel_and_spot[..., 1].copy(), np.array([(100, 100), (220, 200)])
    )
    assert actual["ring_12_way_through"][0] < 20
    assert actual["ring_12_way_out"][1] == 40


def test_table_has_39_features_and_missing_landmark_distance_is_nan(retina):
    resampled = ResampledImage.from_image(retina, 200)
    labels = np.full(resampled.frame.shape, -1, np.int32)
    labels[99:102, 49:52] = 0
    landmarks = Landmarks(fovea=Point(*resampled.frame.to_image_coordinates(150, 100)))
    actual = features.table_features(
        Regions.from_labels(labels), resampled.rgb, resampled.rgb, resampled.frame, landmarks
    )
    assert len(actual) == 39
    assert actual["fovea_distance"] == pytest.approx([0.5])
    assert [name for name, values in actual.items() if np.isnan(values[0])] == ["disc_distance"]


def test_prewitt_gradient_is_correctly_rounded_and_therefore_reproducible(retina):
    rgb = retina[500:700, 200:401]
    dx, dy = (ndimage.prewitt(rgb[..., 1].astype(float), axis, mode="mirror") for axis in (1, 0))
    expected = np.sqrt(dx**2 + dy**2).astype(np.float32)
    assert np.array_equal(features.compute_prewitt_gradient(rgb), expected)
