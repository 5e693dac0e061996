from dataclasses import replace

import numpy as np
import pytest
from factories import CALIBRATION, RIGHT_EYE, make_lesion
from hypothesis import given
from hypothesis import strategies as st
from review_helpers import (
    FAINT_EXUDATE,
    HEMORRHAGE,
    MICROANEURYSM,
    is_always_visible,
    make_analysis,
    make_signature,
    make_verdict_edit,
)

from funduscope.core import region_operations
from funduscope.core.analysis import Quality
from funduscope.core.errors import InputError
from funduscope.core.findings import Disc, Landmarks, Point
from funduscope.core.layers import LESION_KINDS
from funduscope.core.region import paint_regions
from funduscope.core.review import Edit, replay_edits
from funduscope.corrections import Review, Verdict, apply_review, edits, grading

SHAPE = (1000, 1000)


def apply_edits(automatic, *steps):
    return apply_review(automatic, replay_edits(steps, {}))


def list_kinds(reviewed):
    return sorted(item.kind for item in reviewed.lesions)


def test_rejecting_only_hemorrhage_removes_referral():
    automatic = make_analysis(MICROANEURYSM, HEMORRHAGE)
    reviewed = apply_edits(automatic, edits.reject_lesion(HEMORRHAGE))
    assert automatic.screening.referable
    assert (reviewed.screening.referable, reviewed.screening.min_grade) == (False, 1)
    assert reviewed.measurements["hemorrhages_count"] == 0


def test_accepted_lesion_counts_as_certain():
    assert make_analysis(FAINT_EXUDATE).screening.referable is False
    screening = apply_edits(
        make_analysis(FAINT_EXUDATE), edits.accept_lesion(FAINT_EXUDATE)
    ).screening
    assert (screening.referable, screening.min_grade, screening.dme_risk) == (True, 2, 2)


def test_reclassification_keeps_region():
    (changed,) = apply_edits(
        make_analysis(HEMORRHAGE), edits.reclassify_lesion(HEMORRHAGE, "soft_exudates")
    ).lesions
    assert (changed.kind, changed.region, changed.confirmed) == (
        "soft_exudates",
        HEMORRHAGE.region,
        True,
    )


def test_rejection_applies_to_overlapping_lesion_of_new_analysis():
    shifted = make_lesion("microaneurysms", 603, 698, 0.7, side=17)
    assert list_kinds(
        apply_edits(make_analysis(shifted, FAINT_EXUDATE), edits.reject_lesion(HEMORRHAGE))
    ) == ["hard_exudates"]


@pytest.mark.parametrize(
    "detected",
    [make_lesion("hemorrhages", 400, 300, side=41), make_lesion("hard_exudates", 400, 300)],
)
def test_rejection_keeps_much_larger_or_bright_lesion(detected):
    assert list_kinds(apply_edits(make_analysis(detected), edits.reject_lesion(MICROANEURYSM))) == [
        detected.kind
    ]


def test_drawn_lesion_replaces_overlapping_detection():
    drawn = edits.draw_lesion(make_analysis().findings, "hemorrhages", HEMORRHAGE.region)
    (kept,) = apply_edits(
        make_analysis(make_lesion("hemorrhages", 601, 701, side=19)), drawn
    ).lesions
    assert kept.region == HEMORRHAGE.region


def test_confirmed_layer_ignores_new_detections():
    confirmed = edits.confirm_layers(
        make_analysis(HEMORRHAGE).findings, is_always_visible, (), ["hemorrhages"]
    )
    reviewed = apply_edits(
        make_analysis(make_lesion("hemorrhages", 300, 300), MICROANEURYSM), confirmed
    )
    assert [item.region for item in reviewed.findings.get_lesions("hemorrhages")] == [
        HEMORRHAGE.region
    ]
    assert "microaneurysms" in list_kinds(reviewed)


def test_confirming_layer_rejects_hidden_lesions():
    certain = make_lesion("hard_exudates", 300, 300)
    automatic = make_analysis(certain, FAINT_EXUDATE)
    edit = edits.confirm_layers(
        automatic.findings, lambda item: item.confidence > 0.9, (), LESION_KINDS
    )
    assert [(item.region, item.confirmed) for item in apply_edits(automatic, edit).lesions] == [
        (certain.region, True)
    ]


def test_partial_method_clears_only_after_all_layers_are_confirmed():
    red = make_lesion("red_lesions", 400, 300)
    automatic = make_analysis(red, kinds=("red_lesions",))
    with pytest.raises(InputError, match="Classify or reject"):
        edits.confirm_layers(automatic.findings, is_always_visible, (), LESION_KINDS)
    cleared = apply_edits(automatic, edits.reject_lesion(red))
    assert cleared.screening.referable is None
    confirmed = edits.confirm_layers(cleared.findings, is_always_visible, (), LESION_KINDS)
    assert apply_edits(automatic, edits.reject_lesion(red), confirmed).screening.referable is False


def test_eraser_keeps_the_remainder_as_one_lesion_with_its_confidence():
    automatic = make_analysis(HEMORRHAGE)
    cut = region_operations.rasterize_stroke([(600, 680), (600, 720)], 2, SHAPE)
    edit = edits.erase_region(automatic.findings, is_always_visible, cut)
    (remainder,) = apply_edits(automatic, edit).lesions
    assert (remainder.confidence, remainder.confirmed) == (HEMORRHAGE.confidence, False)
    assert remainder.area_px == HEMORRHAGE.area_px - 5 * 21
    assert edits.erase_region(automatic.findings, lambda item: False, cut) is None


def test_eraser_drops_slivers():
    automatic = make_analysis(HEMORRHAGE)
    almost_all = region_operations.rasterize_stroke([(600, 700)], 12, SHAPE)
    edit = edits.erase_region(automatic.findings, is_always_visible, almost_all)
    assert region_operations.subtract_region(HEMORRHAGE.region, almost_all)
    assert apply_edits(automatic, edit).lesions == []


@pytest.mark.parametrize(
    ("kind", "expected_kind"), [(None, "hard_exudates"), ("hard_exudates", "hemorrhages")]
)
def test_eraser_cuts_one_layer(kind, expected_kind):
    automatic = make_analysis(HEMORRHAGE, make_lesion("hard_exudates", 620, 700))
    region = region_operations.rasterize_stroke([(605, 700)], 30, SHAPE)
    edit = edits.erase_region(automatic.findings, is_always_visible, region, kind)
    assert list_kinds(apply_edits(automatic, edit)) == [expected_kind]


def test_drawing_is_confined_to_the_field_of_view():
    findings = make_analysis().findings
    corner, rim = (region_operations.rasterize_stroke([(x, x)], 10, SHAPE) for x in (30, 150))
    with pytest.raises(InputError, match="outside the field of view"):
        edits.draw_lesion(findings, "hemorrhages", corner)
    (drawn,) = edits.draw_lesion(findings, "hemorrhages", rim).added
    assert drawn.area_px == (rim.mask & findings.frame.field.to_mask()[rim.slices]).sum() < rim.area


points = st.tuples(st.integers(580, 620), st.integers(680, 720))
strokes = st.tuples(
    st.sampled_from(["microaneurysms", "hemorrhages", None]),
    st.lists(points, min_size=1, max_size=3),
    st.integers(1, 8),
)


@given(st.lists(strokes, min_size=1, max_size=6))
def test_strokes_match_bitmap_operations_and_only_the_drawn_count_rises(stroke_specs):
    automatic, steps = make_analysis(HEMORRHAGE), []
    for drawn_kind, path, radius in stroke_specs:
        region = region_operations.rasterize_stroke(path, radius, SHAPE)
        before = apply_edits(automatic, *steps)
        if drawn_kind:
            steps.append(edits.draw_lesion(before.findings, drawn_kind, region))
        elif step := edits.erase_region(before.findings, is_always_visible, region):
            steps.append(step)
        after, stroke_mask = apply_edits(automatic, *steps), paint_regions([region], SHAPE)
        for kind in ("microaneurysms", "hemorrhages"):
            old_mask, new_mask = before.mask(kind), after.mask(kind)
            if kind == drawn_kind:
                assert np.array_equal(new_mask, old_mask | stroke_mask)
            else:
                assert not (new_mask & ~old_mask).any()
                assert not (drawn_kind and (new_mask & stroke_mask).any())
            column = f"{kind}_count"
            assert after.measurements[column] <= before.measurements[column] + (kind == drawn_kind)


def test_stroke_is_clipped_to_image():
    assert region_operations.get_bounds(
        region_operations.rasterize_stroke([(-5, 995), (30, 1010)], 10, SHAPE)
    )[::3] == (0, 1000)
    assert region_operations.rasterize_stroke([(-50, -50)], 10, SHAPE) is None


def test_moving_fovea_changes_dme_risk():
    automatic = make_analysis(make_lesion("hard_exudates", 520, 520, confirmed=True))
    moved = apply_edits(automatic, edits.place_fovea(automatic.findings, (), Point(350, 400)))
    removed = apply_edits(automatic, edits.place_fovea(automatic.findings, (), None))
    assert [item.screening.dme_risk for item in (automatic, moved, removed)] == [2, 1, None]


@pytest.mark.parametrize("disc", [Disc(700, 450, 120), Disc(700, 450, 180), Disc(980, 500, 120)])
def test_disc_region_follows_disc(disc):
    outline = region_operations.rasterize_stroke([(800, 500)], 60, SHAPE)
    automatic = make_analysis(landmarks=replace(RIGHT_EYE, disc_region=outline))
    reviewed = apply_edits(automatic, edits.place_disc(automatic.findings, (), disc))
    rows, columns = np.indices(SHAPE)
    circle = np.hypot(columns - disc.x, rows - disc.y) <= disc.diameter_px / 2
    assert reviewed.disc == disc
    assert (reviewed.masks["disc"] ^ circle).sum() < 0.06 * circle.sum()


@given(
    st.sampled_from([None, 0, 1, 2, 3, 4]),
    st.sampled_from([None, 0, 1, 2]),
    st.lists(
        st.sampled_from(
            [MICROANEURYSM, HEMORRHAGE, FAINT_EXUDATE, make_lesion("hard_exudates", 480, 480)]
        ),
        unique=True,
    ),
    st.sampled_from([Quality(True), Quality(False, "blurred"), Quality(True, doubt="haze")]),
    st.sampled_from([RIGHT_EYE, Landmarks()]),
)
def test_reviewer_grades_are_kept_and_agree_with_referable(
    grade, risk, lesions, quality, landmarks
):
    if grade in (0, 1) and risk:
        with pytest.raises(InputError, match="grade 2 or more"):
            Verdict(grade, risk)
        return
    automatic = make_analysis(*lesions, quality=quality, landmarks=landmarks)
    reviewed = apply_edits(
        automatic, Edit("Grade", review_changes={"verdict": Verdict(grade, risk)})
    )
    if (screening := reviewed.screening) is None:
        assert grade is None and not risk and not reviewed.quality.gradable
        return
    assert grade in (None, screening.min_grade)
    assert risk in (None, screening.dme_risk)
    expected_referable = (screening.min_grade or 0) >= 2 or screening.dme_risk == 2
    assert bool(screening.referable) == expected_referable
    assert expected_referable == (
        screening.referable_probability >= CALIBRATION.referable_threshold
    )
    assert not (screening.min_grade == 0 and reviewed.has_red_lesions)


def test_signature_expires_with_new_model_unless_graded():
    old, new = {"net": "1"}, {"net": "2"}
    assert replay_edits([make_signature(old)], old).finished
    assert not replay_edits([make_signature(old)], new).finished
    assert replay_edits([make_verdict_edit(0), make_signature(old)], new).finished
    # The edema risk of a referable grade still comes from the model.
    assert not replay_edits([make_verdict_edit(2), make_signature(old)], new).finished


def test_grade_leaves_dme_risk_unassessed_without_macula():
    screening = apply_edits(make_analysis(landmarks=Landmarks()), make_verdict_edit(0)).screening
    assert screening.dme_risk is None
    assert "macular edema" in screening.not_assessed


@pytest.mark.parametrize("quality", [Quality(False, "blurred"), Quality(True, doubt="haze")])
def test_grading_low_quality_image_does_not_rule_out_edema(quality):
    automatic, severe = make_analysis(quality=quality), make_verdict_edit(3)
    screening = apply_edits(automatic, severe).screening
    assert (screening.dme_risk, "macular edema" in screening.not_assessed) == (None, True)
    confirmation = edits.confirm_layers(
        automatic.findings, is_always_visible, (), ["hard_exudates"]
    )
    assert apply_edits(automatic, severe, confirmation).screening.dme_risk == 0
    assert apply_edits(make_analysis(), severe).screening.dme_risk == 0


def test_ungradable_verdict_keeps_lesions_and_removes_screening():
    reviewed = apply_edits(
        make_analysis(HEMORRHAGE, quality=Quality(True, doubt="haze")),
        make_verdict_edit(ungradable=True),
    )
    assert (reviewed.quality.gradable, reviewed.screening) == (False, None)
    assert (reviewed.has_red_lesions, list_kinds(reviewed)) == (None, ["hemorrhages"])


def test_dme_risk_zero_does_not_withdraw_ungradable():
    review = Review("", "", verdict=Verdict(ungradable=True))
    with pytest.raises(InputError, match="ungradable"):
        grading.set_dme_risk(review, 0)
    assert apply_edits(make_analysis(), grading.set_dme_risk(review, 2)).screening.referable
