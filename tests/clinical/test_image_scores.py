"""Screening by a model with an image head."""

from dataclasses import replace

import pytest
from factories import CALIBRATION, make_findings, make_lesion
from hypothesis import given
from hypothesis import strategies as st

from funduscope.clinical.assessment import assess_screening
from funduscope.clinical.quality import refine_quality
from funduscope.clinical.screening import screen_findings
from funduscope.core.analysis import Quality
from funduscope.core.findings import Disc, Landmarks
from funduscope.core.image_scores import GRADE_OUTPUTS, ImageScores
from funduscope.core.layers import LESION_KINDS

FUSED = replace(
    CALIBRATION,
    weights=dict.fromkeys(LESION_KINDS, 0.4) | {"grade_at_least_2": 0.8},
    intercept=-0.5,
    sign_thresholds={"grade_at_least_4": 0.3, "laser_scars": 0.5},
)
MICROANEURYSMS = [make_lesion("microaneurysms", 200 + 10 * index, 400) for index in range(4)]
HEMORRHAGES = [make_lesion("hemorrhages", 200 + 10 * index, 300) for index in range(6)]


def make_scored_findings(grade_logits, lesions=(), laser_logit=-5, **options):
    logits = dict(zip(GRADE_OUTPUTS, grade_logits, strict=True)) | {"laser_scars": laser_logit}
    sums = {k: sum(item.confidence for item in lesions if item.kind == k) for k in LESION_KINDS}
    return replace(make_findings(*lesions, **options), image_scores=ImageScores(logits, sums))


def screen(findings):
    return screen_findings(findings, FUSED)[1]


@pytest.mark.parametrize(
    ("logits", "lesions", "grade"),
    [
        ((-4, -4, -4, -4), [], 0),
        ((3, -4, -4, -4), [], 0),
        ((3, -4, -4, -4), MICROANEURYSMS, 1),
        ((4, 4, -3, -4), HEMORRHAGES, 2),
        ((4, 4, 3, -4), HEMORRHAGES, 3),
        ((4, 4, 3, 3), HEMORRHAGES, 4),
    ],
)
def test_grade_follows_the_head(logits, lesions, grade):
    result = screen(make_scored_findings(logits, lesions))
    assert (result.grade, result.referable) == (grade, grade >= 2)


def test_model_without_head_gives_no_grade():
    result = screen_findings(make_findings(*HEMORRHAGES), CALIBRATION)[1]
    assert (result.grade, result.grade_probabilities) == (None, None)


@pytest.mark.parametrize(
    ("logits", "laser_logit", "phrase"),
    [
        ((-4, -4, -4, 0), -5, "proliferative"),
        ((-4, -4, -4, -4), 2, "laser"),
        ((4, 4, -4, -4), -5, "more than mild"),
    ],
)
def test_referral_without_lesions_gives_its_reason(logits, laser_logit, phrase):
    result = screen(make_scored_findings(logits, laser_logit=laser_logit))
    assert (result.referable, result.min_grade) == (True, 0)
    assert phrase in result.evidence


def test_result_follows_rejected_lesions():
    detected = make_scored_findings((5, 5, 3, -4), HEMORRHAGES + MICROANEURYSMS)
    results = [
        screen(replace(detected, lesions=(*HEMORRHAGES[:count], *MICROANEURYSMS)))
        for count in range(7)
    ]
    probabilities = [result.referable_probability for result in results]
    assert probabilities == sorted(set(probabilities))
    assert [(result.referable, result.grade) for result in results[::6]] == [(False, 1), (True, 3)]
    assert screen(replace(detected, lesions=())).grade == 0


def test_rejecting_lesions_does_not_clear_proliferative_signs():
    assert screen(replace(make_scored_findings((5, 5, 5, 4), HEMORRHAGES), lesions=())).grade == 4


def test_confirmed_hemorrhage_overrides_a_healthy_score():
    confirmed = make_lesion("hemorrhages", 300, 300, confirmed=True)
    result = screen(replace(make_scored_findings((-5, -5, -5, -5)), lesions=(confirmed,)))
    assert (result.referable, result.min_grade, result.grade) == (True, 2, 2)


def test_grade_0_needs_the_macula():
    landmarks = Landmarks(Disc(400, 500, 150), None)
    assert screen(make_scored_findings((-5, -5, -5, -5), landmarks=landmarks)).grade is None


@given(st.lists(st.floats(-12, 12), min_size=4, max_size=4), st.integers(0, 6), st.integers(0, 4))
def test_grade_agrees_with_verdict_and_lower_bound(logits, hemorrhage_count, microaneurysm_count):
    lesions = HEMORRHAGES[:hemorrhage_count] + MICROANEURYSMS[:microaneurysm_count]
    result = screen(make_scored_findings(logits, lesions))
    assert result.grade >= result.min_grade
    assert result.referable == (result.grade >= 2)
    assert min(result.grade_probabilities) >= 0
    assert sum(result.grade_probabilities) == pytest.approx(1, abs=1e-5)
    assert sum(result.grade_probabilities[2:]) == pytest.approx(
        result.referable_probability, abs=1e-5
    )


def test_another_calibration_lifts_a_borderline_doubt():
    findings = make_scored_findings((-1, -1, -4, -4))
    quality = Quality(True, None, {"sharpness": 0.3})
    doubted, _, _ = assess_screening(findings, quality, FUSED)
    assert not doubted.gradable
    assert (
        assess_screening(findings, doubted, replace(FUSED, referable_threshold=0.9))[0] == quality
    )


@pytest.mark.parametrize(("logit", "is_gradable"), [(-4, False), (4, True)])
def test_poor_image_refers_only_if_the_head_agrees(logit, is_gradable):
    exudates = [make_lesion("hard_exudates", 500 + 8 * index, 500) for index in range(3)]
    findings = make_scored_findings((logit, logit, -4, -4), exudates)
    assert screen(findings).referable
    quality = Quality(True, None, {"sharpness": 0.25}, "blurred")
    assert assess_screening(findings, quality, FUSED)[0].gradable == is_gradable


def test_rejecting_one_doubtful_lesion_does_not_clear_a_severe_eye():
    detected = make_scored_findings((5, 5, 2, -3), [make_lesion("microaneurysms", 300, 300, 0.72)])
    assert screen(replace(detected, lesions=())).referable


def test_laser_scars_refer_a_poor_image():
    findings = make_scored_findings((-4, -4, -4, -4), laser_logit=2)
    quality = Quality(True, None, {"sharpness": 0.25}, "blurred")
    assert assess_screening(findings, quality, FUSED)[2].referable


def test_referral_for_a_proliferative_sign_is_grade_4():
    assert screen(make_scored_findings((-4, -4, -4, -0.5))).grade == 4


def test_beside_the_head_only_one_microaneurysm_counts():
    probabilities = [
        screen(make_scored_findings((1, -3, -4, -4), MICROANEURYSMS[:count])).referable_probability
        for count in (0, 2, 4)
    ]
    assert probabilities[0] < probabilities[1] == probabilities[2] < FUSED.referable_threshold


@pytest.mark.parametrize(
    ("clarity_logit", "sharpness", "lesions", "expected_reason"),
    [
        (1, 0.4, [], None),
        (0, 0.4, [], "blurred or hazy"),
        (1, 0.25, [], "blurred"),
        (1, 0.4, MICROANEURYSMS, "slightly blurred, and close to referral"),
    ],
)
def test_haze_can_clear_only_a_detailed_image_without_lesions(
    clarity_logit, sharpness, lesions, expected_reason
):
    findings = make_scored_findings((1, -4, -4, -4), lesions)
    findings.image_scores.logits["clarity"] = clarity_logit
    scores = {"vessel_contrast": 0.013, "sharpness": sharpness}
    quality = refine_quality(Quality(True, None, scores, "blurred or hazy"), findings)
    assert assess_screening(findings, quality, FUSED)[0].reason == expected_reason
