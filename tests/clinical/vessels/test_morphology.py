import math

import cv2
import numpy as np
import pytest
import skimage.morphology
from hypothesis import given
from hypothesis import strategies as st
from vessel_factories import make_semicircular_vessel, make_straight_vessel, make_vessel_findings

from funduscope.clinical.vessels.morphology import (
    compute_fractal_dimension,
    compute_mean_width,
    compute_tortuosity,
)
from funduscope.clinical.vessels.thinning import skeletonize
from funduscope.core.polylines import Polylines


@pytest.mark.parametrize("degrees", [0, 20, 45])
@pytest.mark.parametrize("width", [5.3, 12.6])
def test_straight_vessel_measures(degrees, width):
    vessel = make_straight_vessel((300.3, 400.2), degrees, 700, width)
    tree = make_vessel_findings([vessel]).vessel_tree
    assert compute_mean_width(tree.segments, tree.widths) == pytest.approx(width, abs=0.25)
    assert compute_tortuosity(tree.segments) == pytest.approx(1, abs=0.002)
    assert compute_fractal_dimension(tree.segments) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(("blur", "mask_growth"), [(0.5, 0), (2, 1), (3, 2)])
def test_width_is_independent_of_blur_and_of_the_mask(blur, mask_growth):
    widths = (7.4, 9.5, 14.2)
    vessels = [make_straight_vessel((300, 30 * width), 10, 700, width) for width in widths]
    tree = make_vessel_findings(vessels, blur=blur, mask_growth=mask_growth).vessel_tree
    medians = sorted(map(np.median, tree.segments.split_values(tree.widths)))
    assert medians == pytest.approx(widths, abs=0.4)


def test_semicircle_tortuosity_is_half_pi():
    tree = make_vessel_findings([make_semicircular_vessel(300, 8)]).vessel_tree
    assert compute_tortuosity(tree.segments) == pytest.approx(math.pi / 2, rel=0.02)


def test_fractal_dimension_of_sierpinski_triangle():
    y, x = np.nonzero((np.arange(128)[:, None] & np.arange(128)) == 0)
    dashes = np.column_stack([x + 0.1, y + 0.1, x + 0.9, y + 0.9]).reshape(-1, 2) * 8
    triangle = Polylines(dashes, np.full(len(x), 2))
    assert compute_fractal_dimension(triangle) == pytest.approx(math.log2(3), abs=0.01)


def test_empty_tree_has_no_measures():
    tree = make_vessel_findings([]).vessel_tree
    assert compute_mean_width(tree.segments, tree.widths) is None
    assert compute_tortuosity(tree.segments) is None
    assert compute_fractal_dimension(tree.segments) is None


@given(st.integers(0, 1000))
def test_skeleton_matches_scikit_image(seed):
    mask = cv2.blur(np.random.default_rng(seed).random((40, 50)), (5, 5)) > 0.5
    assert np.array_equal(skeletonize(mask), skimage.morphology.thin(mask))
