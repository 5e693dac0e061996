import math
from dataclasses import replace

import pytest
from factories import LEFT_EYE, PROVENANCE, RIGHT_EYE, make_findings, make_lesion

from funduscope.clinical.measurements import compute_measurements
from funduscope.core.findings import Disc, Landmarks, Point


@pytest.mark.parametrize(
    ("landmarks", "position", "subfield", "quadrant"),
    [
        (RIGHT_EYE, (510, 490), "central", "superior_nasal"),
        (RIGHT_EYE, (580, 520), "inner_nasal", "inferior_nasal"),
        (LEFT_EYE, (580, 520), "inner_temporal", "inferior_temporal"),
        (RIGHT_EYE, (480, 300), "outer_superior", "superior_temporal"),
        (LEFT_EYE, (480, 700), "outer_inferior", "inferior_nasal"),
    ],
)
def test_lesion_is_counted_in_its_subfield_and_quadrant(landmarks, position, subfield, quadrant):
    values = compute_measurements(
        make_findings(make_lesion("hemorrhages", *position), landmarks=landmarks), PROVENANCE
    )
    prefixes = ("hemorrhages_etdrs", "hemorrhages_quadrant")
    nonzero_columns = {
        name for name, value in values.items() if name.startswith(prefixes) and value
    }
    assert nonzero_columns == {f"hemorrhages_etdrs_{subfield}", f"hemorrhages_quadrant_{quadrant}"}
    assert values["red_lesions_count"] == 1


def test_pixel_size_gives_millimetres_and_metric_grid():
    result = make_findings(make_lesion("hard_exudates", 645, 500, side=11))
    assumed = compute_measurements(result, PROVENANCE)
    scaled = compute_measurements(
        result, replace(PROVENANCE, pixel_size_mm=0.01, scale_source="user")
    )
    assert (assumed["grid_assumed"], assumed["hard_exudates_etdrs_outer_nasal"]) == (True, 1)
    assert (scaled["grid_assumed"], scaled["hard_exudates_etdrs_inner_nasal"]) == (False, 1)
    assert assumed["hard_exudates_area_mm2"] is None
    assert scaled["hard_exudates_area_mm2"] == pytest.approx(0.0121)
    assert scaled["hard_exudates_nearest_to_fovea_mm"] == pytest.approx(1.4)
    assert scaled["disc_to_fovea_dd"] == 2.5
    assert scaled["hard_exudates_field_share"] == pytest.approx(121 / (math.pi * 500**2), rel=0.01)


def test_unassessed_values_are_none_with_identical_columns():
    disc_only = Landmarks(Disc(500, 500, 120))
    partial = make_findings(
        make_lesion("red_lesions", 300, 300), landmarks=disc_only, kinds=("red_lesions",)
    )
    values = compute_measurements(partial, PROVENANCE)
    assert list(values) == list(compute_measurements(make_findings(), PROVENANCE))
    assert (values["red_lesions_count"], values["centred_on"]) == (1, "disc")
    for name in ("hard_exudates_count", "red_lesions_etdrs_central", "vessel_density"):
        assert values[name] is None


def test_laterality_mismatch_is_flagged():
    flags = [
        compute_measurements(make_findings(), replace(PROVENANCE, stated_eye=eye))["eye_disagrees"]
        for eye in ("left", "right", None)
    ]
    assert flags == [True, False, None]


def test_rotated_image_has_no_side_dependent_counts():
    rotated = Landmarks(Disc(510, 200, 120), Point(500, 500))
    lesions = make_lesion("hemorrhages", 505, 505), make_lesion("hemorrhages", 580, 520)
    values = compute_measurements(make_findings(*lesions, landmarks=rotated), PROVENANCE)
    prefixes = ("hemorrhages_etdrs", "hemorrhages_quadrant")
    counts = {name: value for name, value in values.items() if name.startswith(prefixes)}
    assert counts == dict.fromkeys(counts) | {"hemorrhages_etdrs_central": 1}
