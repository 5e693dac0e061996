from dataclasses import replace
from pathlib import Path

import pytest
from factories import CALIBRATION, PROVENANCE, make_findings, make_lesion
from hypothesis import given, settings
from hypothesis import strategies as st

from funduscope.clinical.assessment import assess_findings
from funduscope.clinical.calibration import read_calibration
from funduscope.clinical.quality import flag_borderline_blur
from funduscope.clinical.screening import screen_findings
from funduscope.core.analysis import Quality
from funduscope.core.findings import Disc, Landmarks, Point
from funduscope.core.layers import LESION_KINDS
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY

V1_CALIBRATION = Path(__file__).parents[1] / "fixtures" / "v1" / "bundled_calibration"

any_lesion = st.builds(
    make_lesion,
    st.sampled_from(LESION_KINDS),
    st.integers(200, 800),
    st.integers(200, 800),
    st.floats(0.5, 1),
    side=st.sampled_from([5] * 9 + [61]),
    confirmed=st.sampled_from([False] * 9 + [True]),
)


@pytest.fixture(scope="module", params=["synthetic", "bundled", "format 1"])
def calibration(request):
    if request.param == "synthetic":
        return CALIBRATION
    if request.param == "format 1":
        return read_calibration(V1_CALIBRATION)
    # These findings have no image scores: fix the image head's term at that of a healthy eye.
    bundled = read_calibration(BUNDLED_MODELS_DIRECTORY / "net")
    weights = dict(bundled.weights)
    intercept = bundled.intercept - 3 * weights.pop("grade_at_least_2")
    return replace(bundled, weights=weights, intercept=intercept)


def make_lesions(kind, count, x=200, y=300, **options):
    return [
        make_lesion(kind, x + 8 * (index % 10), y + 8 * (index // 10), **options)
        for index in range(count)
    ]


def get_outcome(calibration, *lesions, **options):
    has_red, result = screen_findings(make_findings(*lesions, **options), calibration)
    return has_red, result.referable, result.min_grade, result.dme_risk


def test_image_without_lesions_is_clear(calibration):
    assert get_outcome(calibration) == (False, False, 0, 0)
    assert "other eye diseases" in screen_findings(make_findings(), calibration)[1].not_assessed


@pytest.mark.parametrize("kind", LESION_KINDS)
def test_single_low_confidence_lesion_changes_nothing(calibration, kind):
    assert get_outcome(calibration, make_lesion(kind, 520, 500, 0.7)) == (False, False, 0, 0)


def test_microaneurysms_alone_are_mild_at_any_count(calibration):
    assert get_outcome(calibration, *make_lesions("microaneurysms", 60)) == (True, False, 1, 0)


def test_hemorrhages_without_exudates_refer(calibration):
    assert get_outcome(calibration, *make_lesions("hemorrhages", 3)) == (True, True, 2, 0)


def test_single_confirmed_hemorrhage_refers(calibration):
    confirmed = make_lesion("hemorrhages", 300, 300, 0.6, confirmed=True)
    assert get_outcome(calibration, confirmed) == (True, True, 2, 0)


@pytest.mark.parametrize(("x", "risk"), [(520, 2), (700, 1)])
def test_dme_risk_follows_distance_from_fovea(calibration, x, risk):
    lesions = make_lesions("hard_exudates", 20, x, 500) + make_lesions("hemorrhages", 3)
    assert get_outcome(calibration, *lesions)[3] == risk


@pytest.mark.parametrize(("min_count", "grade"), [(21, 3), (20, 2)])
def test_grade_3_needs_more_than_20_hemorrhages_in_each_quadrant(calibration, min_count, grade):
    corners = [(300, 300, min_count), (600, 300, 21), (300, 600, 21), (600, 600, 21)]
    lesions = [item for x, y, count in corners for item in make_lesions("hemorrhages", count, x, y)]
    assert get_outcome(calibration, *lesions)[2] == grade


@pytest.mark.parametrize("fovea", [None, Point(30, 500)])
def test_image_without_macula_is_never_cleared(fovea):
    landmarks = Landmarks(Disc(400, 500, 150), fovea)
    assert get_outcome(CALIBRATION, landmarks=landmarks) == (False, None, None, None)
    hemorrhages = make_lesions("hemorrhages", 5)
    assert get_outcome(CALIBRATION, *hemorrhages, landmarks=landmarks) == (True, True, 2, None)


def test_method_without_microaneurysms_never_clears():
    assert get_outcome(CALIBRATION, kinds=("hard_exudates", "hemorrhages")) == (None,) * 4


def test_model_without_calibration_neither_refers_nor_clears():
    assert get_outcome(None, *make_lesions("hemorrhages", 5)) == (True, None, None, None)


def test_evidence_lists_counts_and_fovea_distance():
    image_findings = make_findings(
        *make_lesions("hemorrhages", 3), make_lesion("hard_exudates", 550, 500)
    )
    assert screen_findings(image_findings, CALIBRATION)[1].evidence == (
        "3 hemorrhages; 1 hard exudate; hard exudate 0.4 disc diameters from the fovea."
    )


@settings(max_examples=200)
@given(st.lists(any_lesion, max_size=12))
def test_probability_referable_and_grades_agree(calibration, lesions):
    _, result = screen_findings(make_findings(*lesions), calibration)
    assert result.referable or result.referable_probability < calibration.referable_threshold
    stricter = screen_findings(make_findings(*lesions), replace(calibration, referable_threshold=1))
    assert stricter[1].referable_probability == result.referable_probability
    assert result.referable == (result.min_grade >= 2)
    assert result.referable or result.dme_risk in (0, 1)


@given(st.lists(any_lesion, max_size=8), any_lesion)
def test_additional_lesion_never_lowers_probability(calibration, lesions, extra_lesion):
    before, after = (
        screen_findings(make_findings(*subset), calibration)[1]
        for subset in (lesions, [*lesions, extra_lesion])
    )
    assert after.referable_probability >= before.referable_probability


def test_degraded_image_can_refer_but_not_clear():
    degraded = Quality(True, doubt="blurred")
    clear = assess_findings(make_findings(), degraded, PROVENANCE, list)
    assert clear.quality == replace(degraded, gradable=False, reason="blurred")
    assert (clear.screening, clear.has_red_lesions) == (None, None)
    assert clear.measurements["hemorrhages_count"] is None
    assert assess_findings(
        make_findings(*make_lesions("hemorrhages", 5)), degraded, PROVENANCE, list
    ).screening.referable


@pytest.mark.parametrize(
    ("sharpness", "microaneurysms", "gradable"), [(0.3, 0, True), (0.3, 6, False), (0.4, 6, True)]
)
def test_mild_blur_makes_only_borderline_image_ungradable(sharpness, microaneurysms, gradable):
    image_findings = make_findings(*make_lesions("microaneurysms", microaneurysms))
    quality = flag_borderline_blur(
        Quality(True, None, {"sharpness": sharpness}), image_findings, CALIBRATION
    )
    assert assess_findings(image_findings, quality, PROVENANCE, list).quality.gradable == gradable


def test_many_exudates_refer_without_red_lesions(calibration):
    assert get_outcome(calibration, *make_lesions("hard_exudates", 10, 480, 500)) == (
        False,
        True,
        2,
        2,
    )


def test_lesions_rejected_by_method_rule_do_not_refer():
    red_only = replace(CALIBRATION, weights={"red_lesions": 3.0})
    marked = make_findings(*make_lesions("red_lesions", 6), kinds=("red_lesions",))
    for method_decision, referable in ((True, True), (False, None)):
        has_red, result = screen_findings(
            replace(marked, has_red_lesions=method_decision), red_only
        )
        assert (has_red, result.referable) == (method_decision, referable)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_central_exudates_refer_with_dme_risk_2(calibration, count):
    exudates = make_lesions("hard_exudates", count, 480, 500)
    assert get_outcome(calibration, *exudates) == (False, True, 2, 2)


@pytest.mark.parametrize(
    "landmarks", [Landmarks(None, Point(40, 500)), Landmarks(Disc(340, 500, 120), Point(40, 500))]
)
def test_central_exudates_refer_with_macula_partly_in_view(calibration, landmarks):
    exudates = make_lesions("hard_exudates", 2, 60, 500)
    assert get_outcome(calibration, *exudates, landmarks=landmarks) == (False, True, 2, 2)
    screening = screen_findings(make_findings(*exudates, landmarks=landmarks), calibration)[1]
    assert "macular edema" not in screening.not_assessed


def test_dme_risk_1_does_not_depend_on_referral():
    exudates = make_lesions("hard_exudates", 2)
    assert get_outcome(CALIBRATION, *exudates) == (False, False, 0, 1)
    hemorrhages = make_lesions("hemorrhages", 3, y=600)
    assert get_outcome(CALIBRATION, *exudates, *hemorrhages) == (True, True, 2, 1)


@pytest.mark.parametrize("count", [2, 20])
def test_soft_exudates_alone_refer(calibration, count):
    assert get_outcome(calibration, *make_lesions("soft_exudates", count)) == (False, True, 2, 0)


@pytest.mark.parametrize("kind", ["hemorrhages", "hard_exudates", "soft_exudates"])
def test_single_large_lesion_refers_unless_its_confidence_is_low(calibration, kind):
    assert get_outcome(calibration, make_lesion(kind, 300, 300, side=41))[1:3] == (True, 2)
    assert get_outcome(calibration, make_lesion(kind, 300, 300, 0.7, side=41))[1:3] == (False, 0)


@pytest.mark.parametrize("count", [8, 100])
def test_hemorrhages_in_one_quadrant_are_grade_2(calibration, count):
    assert get_outcome(calibration, *make_lesions("hemorrhages", count))[2] == 2


def test_low_confidence_hemorrhages_do_not_raise_the_grade_to_3(calibration):
    lesions = make_lesions("hemorrhages", 5, 200, 450)
    for x, y in ((300, 300), (600, 300), (300, 600), (600, 600)):
        lesions += make_lesions("hemorrhages", 21, x, y, confidence=0.6)
    assert get_outcome(calibration, *lesions)[2] == 2
