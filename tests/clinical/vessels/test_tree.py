import itertools
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from factories import PROVENANCE
from hypothesis import given
from hypothesis import strategies as st
from vessel_factories import (
    SIDE,
    make_radial_vessels,
    make_straight_vessel,
    make_vessel_findings,
    render_vessels,
)

import funduscope
from funduscope.clinical.assessment import assess_findings
from funduscope.clinical.measurements import compute_measurements
from funduscope.clinical.vessels.graph_model import ArrayOperations, propagate_beliefs
from funduscope.clinical.vessels.tree import add_vessel_tree
from funduscope.core.analysis import Quality
from funduscope.core.field import FieldOfView
from funduscope.core.findings import Disc, Findings, Landmarks
from funduscope.core.frame import WorkingFrame
from funduscope.core.layers import LAYER_COLOURS
from funduscope.exporters.formats.geojson import build_geojson
from funduscope.storage.results import save_result


def make_analysis(findings):
    return assess_findings(
        findings, Quality(True), PROVENANCE, lambda: np.zeros((SIDE, SIDE, 3), np.uint8)
    )


@pytest.fixture(scope="module")
def analysis():
    return make_analysis(make_vessel_findings(make_radial_vessels()))


def test_mislabelled_stretch_is_corrected_across_two_crossings():
    artery = make_straight_vessel((200, 600), 5, 800, 9)
    veins = [make_straight_vessel((x, 300), 70, 700, 13, is_vein=True) for x in (340, 560)]
    findings, rgb = render_vessels([artery, *veins])
    findings.vein_probability[600:670, 535:580] = 235
    findings = add_vessel_tree(findings, rgb)
    is_crossing = cv2.dilate(veins[0].coverage + veins[1].coverage, np.ones((15, 15))) > 0
    assert findings.make_vessel_mask("arteries")[(artery.coverage > 0.6) & ~is_crossing].all()
    assert findings.make_vessel_mask("veins")[veins[0].coverage > 0.6].mean() > 0.97


def test_colours_decide_where_the_network_is_undecided():
    widths = (10, 9, 8, 9, 10, 8, 9)
    vessels = make_radial_vessels(artery_widths=widths, vein_widths=widths)
    findings, rgb = render_vessels(vessels)
    findings.vein_probability[:] = 128
    vein_mask = add_vessel_tree(findings, rgb).make_vessel_mask("veins")
    fractions = [vein_mask[vessel.coverage > 0.6].mean() for vessel in vessels]
    assert fractions == pytest.approx([float(vessel.is_vein) for vessel in vessels], abs=0.02)


def test_belief_propagation_is_exact_on_a_chain():
    logits, couplings = np.array([2.0, -0.3, 0.1]), np.array([1.5, -0.8])
    spins = np.array(list(itertools.product((-1, 1), repeat=3)))
    weights = np.exp(spins @ logits / 2 + (spins[:, :-1] * spins[:, 1:]) @ couplings)
    expected = np.log(weights @ (spins > 0) / (weights @ (spins < 0)))
    edges = np.array([[0, 2], [1, 1]])
    beliefs = propagate_beliefs(logits, edges, np.tanh(couplings), ArrayOperations())
    assert beliefs == pytest.approx(expected, abs=1e-4)


def test_arteries_and_veins_partition_the_vessels_at_any_image_size(analysis):
    fov = FieldOfView(999.5, 749.5, 1000, 750, (0, 0, 2000, 1500), (1500, 2000))
    masks = make_analysis(replace(analysis.findings, frame=WorkingFrame(fov, SIDE))).masks
    assert masks["arteries"].shape == (1500, 2000)
    assert np.array_equal(masks["arteries"] ^ masks["veins"], masks["vessels"])
    assert not (masks["arteries"] & masks["veins"]).any()
    assert [
        cv2.connectedComponents(masks[k].view(np.uint8))[0] - 1
        for k in masks
        if k in ("arteries", "veins")
    ] == [7, 7]


def test_layers_are_absent_without_vein_probability(analysis):
    unclassified = replace(analysis.findings, vein_probability=None, vessel_tree=None)
    masks = make_analysis(unclassified).masks
    assert ("vessels" in masks, "arteries" in masks, "veins" in masks) == (True, False, False)


def test_stored_result_has_the_same_masks_and_measurements(analysis, tmp_path):
    save_result(analysis, tmp_path, parts=())
    loaded = funduscope.load(tmp_path)
    assert not loaded.probabilities
    assert np.array_equal(loaded.masks["veins"], analysis.masks["veins"])
    assert compute_measurements(loaded.findings, PROVENANCE) == analysis.measurements


def test_overlay_and_geojson_show_each_kind(analysis):
    overlay = np.asarray(analysis.overlay()).astype(int)
    geojson = json.loads(json.dumps(build_geojson("a", analysis, None), allow_nan=False))
    features = {feature["properties"]["kind"]: feature for feature in geojson["features"]}
    for layer in ("arteries", "veins"):
        is_drawn = (abs(overlay - LAYER_COLOURS[layer]) < 40).all(axis=2)
        assert is_drawn.sum() > 1000
        assert analysis.masks[layer][is_drawn].mean() > 0.98
        lines = features[layer]["geometry"]["coordinates"]
        x, y = np.rint(np.concatenate(lines)).astype(int).T
        assert analysis.masks[layer][y, x].mean() > 0.98
        assert list(map(len, features[layer]["properties"]["widths_px"])) == list(map(len, lines))


@given(st.integers(0, 10_000), st.integers(1, 90), st.integers(1, 90), st.floats(0.3, 0.7))
def test_any_vessel_map_gives_a_valid_tree_and_finite_measurements(seed, height, width, level):
    random = np.random.default_rng(seed)
    fov = FieldOfView(width / 2, height / 2, 50, 50, (0, 0, width, height), (height, width))
    scores = (cv2.blur(random.random((height, width)), (5, 5)) > level).astype(np.uint8) * 255
    rgb = random.integers(0, 256, (height, width, 3), np.uint8)
    vein_probability = random.integers(0, 256, (height, width), np.uint8)
    findings = Findings(WorkingFrame(fov, 100), (), (), Landmarks(Disc(fov.x, fov.y, 15)))
    findings = replace(findings, vessels=scores, vein_probability=vein_probability)
    findings = add_vessel_tree(findings, rgb)
    tree = findings.vessel_tree
    assert (tree.segments.point_counts >= 2).all()
    assert len(tree.widths) == len(tree.segments.points) == tree.segments.point_counts.sum()
    json.dumps(compute_measurements(findings, PROVENANCE), allow_nan=False)
