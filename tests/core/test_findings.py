import cv2
import numpy as np
from factories import FRAME, compute_dice
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from funduscope.core.findings import extract_lesions
from funduscope.core.region import RegionMask, find_connected_regions, paint_regions
from funduscope.storage.geometry_schema import RegionSchema


@given(arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))))
def test_region_round_trips_through_json(mask):
    region = RegionMask.from_mask(mask)
    restored = [RegionSchema.from_region(region).to_region()] if region else []
    assert np.array_equal(paint_regions(restored, mask.shape), mask)


@given(st.integers(0, 1000))
def test_lesions_are_the_scaled_up_scores_above_the_threshold(seed):
    noise = np.random.default_rng(seed).standard_normal((50, 50)).astype(np.float32)
    scores = (cv2.resize(noise, FRAME.shape, interpolation=cv2.INTER_CUBIC) * 0.3).clip(0, 1)
    lesions = extract_lesions({"hemorrhages": scores}, FRAME)
    mask = paint_regions([lesion.region for lesion in lesions], (1000, 1000))
    assert compute_dice(mask, FRAME.resample_to_image(scores) >= 0.5) > 0.99
    assert sum(lesion.area_px for lesion in lesions) == mask.sum()


def test_a_region_is_assigned_to_the_kind_with_the_largest_score_sum():
    small, large = np.zeros((2, *FRAME.shape), np.float32)
    large[100:130, 100:130], small[110:113, 110:113], small[300:303, 300:303] = 0.8, 0.9, 0.7
    lesions = extract_lesions({"microaneurysms": small, "hemorrhages": large}, FRAME)
    assert sorted((lesion.kind, round(lesion.x)) for lesion in lesions) == [
        ("hemorrhages", 230),
        ("microaneurysms", 602),
    ]


def test_a_lesion_inside_a_ring_is_a_separate_component():
    scores = np.zeros(FRAME.shape, np.float32)
    cv2.circle(scores, (200, 200), 40, 1.0, 5)
    cv2.circle(scores, (200, 200), 5, 0.75, -1)
    lesions = extract_lesions({"hard_exudates": scores}, FRAME)
    assert sorted(lesion.confidence for lesion in lesions) == [0.75, 1.0]


@given(arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))))
def test_connected_regions_match_opencv_labelling(mask):
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    regions = find_connected_regions(mask)
    assert len(regions) == label_count - 1
    assert set(regions) == {RegionMask.from_mask(labels == n) for n in range(1, label_count)}
