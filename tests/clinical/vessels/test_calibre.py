import math
from dataclasses import replace

import numpy as np
import pytest
from factories import PROVENANCE
from hypothesis import given
from hypothesis import strategies as st
from vessel_factories import (
    ARTERY_WIDTHS,
    DISC,
    VEIN_WIDTHS,
    make_radial_vessels,
    make_straight_vessel,
    make_vessel_findings,
    render_vessels,
)

from funduscope.clinical.measurements import compute_measurements
from funduscope.clinical.vessels.calibre import combine_widths
from funduscope.clinical.vessels.tree import add_vessel_tree
from funduscope.core.findings import Disc, Landmarks

CRAE, CRVE = combine_widths(ARTERY_WIDTHS[:6], 0.88), combine_widths(VEIN_WIDTHS[:6], 0.95)


@pytest.fixture(scope="module")
def vessels():
    return make_radial_vessels()


@pytest.fixture(scope="module")
def findings(vessels):
    return make_vessel_findings(vessels)


def test_knudtson_pairs_widest_with_narrowest_and_carries_the_median():
    # 120 and 60, 110 and 70, 100 and 90 give 118.06, 114.74 and 118.39. Then 118.39 and 114.74
    # give 145.09, which pairs with 118.06.
    assert combine_widths([90, 120, 60, 100, 70, 110], 0.88) == pytest.approx(164.61, abs=0.01)


@given(st.lists(st.floats(1, 30), min_size=4, max_size=6), st.floats(0.1, 10))
def test_equivalent_is_proportional_to_the_unit(widths, scale):
    scaled = combine_widths([width * scale for width in reversed(widths)], 0.95)
    assert scaled == pytest.approx(scale * combine_widths(widths, 0.95))


@pytest.mark.parametrize("zone", ["", "_zone_c"])
def test_equivalents_use_the_six_widest_of_each_kind(findings, zone):
    values = compute_measurements(findings, replace(PROVENANCE, pixel_size_mm=0.01))
    assert values[f"crae{zone}_px"] == pytest.approx(CRAE, rel=0.015)
    assert values[f"crve{zone}_dd"] == pytest.approx(CRVE / DISC.diameter_px, rel=0.015)
    assert values[f"crve{zone}_mm"] == pytest.approx(CRVE / 100, rel=0.015)
    assert values[f"avr{zone}"] == pytest.approx(CRAE / CRVE, rel=0.015)
    assert (values[f"calibre{zone}_artery_count"], values[f"calibre{zone}_vein_count"]) == (6, 6)
    assert (values[f"calibre{zone}_coverage"], values[f"calibre{zone}_reason"]) == (1, None)


def test_a_doubtful_vessel_counts_in_part_as_each_kind(findings):
    tree = findings.vessel_tree
    widest = tree.segments.line_indices[np.nanargmax(tree.widths)]

    def measure_equivalents(probability):
        probabilities = tree.vein_probabilities.round()
        probabilities[widest] = probability
        changed = replace(findings, vessel_tree=replace(tree, vein_probabilities=probabilities))
        values = compute_measurements(changed, PROVENANCE)
        return np.array([values["crae_px"], values["crve_px"]])

    as_artery, as_vein = measure_equivalents(0), measure_equivalents(1)
    assert as_artery[0] > 1.1 * as_vein[0]
    assert measure_equivalents(0.5) == pytest.approx((as_artery + as_vein) / 2, rel=1e-3)


def test_each_kind_has_its_own_density_and_mean_width(findings):
    values = compute_measurements(findings, PROVENANCE)
    for kind, widths in (("artery", ARTERY_WIDTHS), ("vein", VEIN_WIDTHS)):
        density = 500 * sum(widths) / (math.pi * 640**2)
        assert values[f"{kind}_density"] == pytest.approx(density, rel=0.02)
        assert values[f"{kind}_mean_width_px"] == pytest.approx(sum(widths) / 7, abs=0.2)
        assert values[f"{kind}_tortuosity"] == pytest.approx(1, abs=0.002)
    assert values["vessel_reason"] is None


def test_wide_vessel_beyond_zone_b_counts_only_in_zone_c(vessels):
    outer_vein = make_straight_vessel((925, 735), 18, 250, 20, is_vein=True)
    values = compute_measurements(make_vessel_findings([*vessels, outer_vein]), PROVENANCE)
    assert values["crve_px"] == pytest.approx(CRVE, rel=0.015)
    assert values["crve_zone_c_px"] > 1.1 * CRVE


def test_vessels_that_leave_the_field_before_the_zone_still_count():
    disc = Disc(1100, 640, 180)
    findings = make_vessel_findings(make_radial_vessels(disc), disc=disc)
    values = compute_measurements(findings, PROVENANCE)
    assert values["calibre_coverage"] < 0.8
    assert (values["crae_px"], values["crve_px"]) == pytest.approx((CRAE, CRVE), rel=0.02)
    assert values["avr_zone_c"] is None
    assert values["calibre_zone_c_reason"] == "the zone is out of view"


def test_too_few_arteries_leave_crae_and_avr_empty():
    findings = make_vessel_findings(make_radial_vessels(artery_widths=(10, 9, 8)))
    values = compute_measurements(findings, PROVENANCE)
    assert (values["crae_px"], values["avr"], values["calibre_artery_count"]) == (None, None, 3)
    assert values["calibre_reason"] == "too few arteries"
    # Veins without an artery between them are improbable, so some count only in part.
    assert values["crve_px"] == pytest.approx(CRVE, rel=0.04)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"landmarks": Landmarks()}, "the disc is out of view"),
        ({"landmarks": Landmarks(Disc(1230, 640, 180))}, "the zone is out of view"),
        ({"vessels": None, "vessel_tree": None}, "the method does not segment vessels"),
    ],
)
def test_empty_calibres_have_a_reason_and_the_same_columns(findings, changes, reason):
    values = compute_measurements(replace(findings, **changes), PROVENANCE)
    assert list(values) == list(compute_measurements(findings, PROVENANCE))
    assert (values["crae_px"], values["crve_px"], values["avr"]) == (None, None, None)
    assert values["calibre_reason"] == reason


def test_model_without_vein_probability_measures_all_vessels_together(vessels):
    findings, rgb = render_vessels(vessels)
    findings = add_vessel_tree(replace(findings, vein_probability=None), rgb)
    values = compute_measurements(findings, PROVENANCE)
    assert values["vessel_mean_width_px"] == pytest.approx(9.1, abs=0.2)
    assert (values["artery_density"], values["avr"]) == (None, None)
    assert "does not classify" in values["vessel_reason"] == values["calibre_reason"]


def test_ungradable_image_and_sparse_tree_have_no_vessel_measurements(findings):
    sparse = make_vessel_findings([make_straight_vessel((300, 400), 0, 200, 8)])
    for values, reason in (
        (compute_measurements(findings, PROVENANCE, gradable=False), "ungradable"),
        (compute_measurements(sparse, PROVENANCE), "too few vessels"),
    ):
        prefixes = ("vessel_", "artery_", "vein_", "crae", "crve", "avr")
        filled = {name: value for name, value in values.items() if value is not None}
        assert [name for name in filled if name.startswith(prefixes)] == ["vessel_reason"]
        assert values["vessel_reason"] == values["calibre_reason"] == reason
