import pytest
from hypothesis import given
from hypothesis import strategies as st

from funduscope.clinical.aggregation import aggregate_visit
from funduscope.clinical.visit_order import VisitKey, sort_visits
from funduscope.core.layers import LESION_KINDS

COUNTS = {f"{kind}_count": 0 for kind in LESION_KINDS}


def make_row(referable, probability, has_red_lesions, grade, dme_risk, counts=COUNTS):
    return counts | {
        "status": "ok",
        "referable": referable,
        "referable_probability": probability,
        "has_red_lesions": has_red_lesions,
        "grade": grade,
        "min_grade": grade,
        "dme_risk": dme_risk,
        "evidence": f"Grade {grade}.",
    }


ROWS = {
    "clear": make_row(False, 0.02, False, 0, 0),
    "mild": make_row(False, 0.2, True, 1, 0),
    "severe": make_row(True, 0.99, True, 3, 2),
    "disc-centred": make_row(None, 0.01, False, None, None),
    "red lesions only": make_row(None, 0.01, False, None, None, counts={}),
    "referable, no macula": make_row(True, 0.9, True, 2, None),
    "exudates, no macula": make_row(True, 0.9, True, 2, None, {"hard_exudates_count": 61}),
    "ungradable, referred": {"status": "ungradable", "referable": True},
    **{status: {"status": status} for status in ("ungradable", "error", "missing", "pending")},
}


def aggregate_kinds(**kinds_by_side):
    rows = [
        ROWS[kind] | {"image": kind, "listed_eye": None if side == "unknown" else side}
        for side, kinds in kinds_by_side.items()
        for kind in kinds
    ]
    return aggregate_visit("P", None, rows).row


@pytest.mark.parametrize(
    ("left", "right", "result", "action", "grade"),
    [
        (["clear", "disc-centred"], ["clear"], "clear", "routine", 0),
        (["clear", "mild"], ["ungradable", "clear"], "clear", "routine", 1),
        (["clear", "severe"], ["clear"], "refer", "refer_urgent", 3),
        (["referable, no macula"], [], "refer", "refer", 2),
        (["clear", "ungradable, referred"], ["clear"], "refer", "refer", 0),
        (["clear"], [], "incomplete", "supply_missing", None),
        (["mild"], ["ungradable"], "incomplete", "retake", 1),
        (["clear"], ["disc-centred", "ungradable"], "incomplete", "retake", None),
        (["red lesions only"], ["red lesions only"], "incomplete", "grade_manually", None),
        (["clear"], ["clear", "error"], "incomplete", "supply_missing", None),
    ],
)
def test_worst_finding_counts_and_a_gap_is_never_clear(left, right, result, action, grade):
    row = aggregate_kinds(left=left, right=right)
    assert (row["result"], row["action"], row["grade"]) == (result, action, grade)


@given(*[st.lists(st.sampled_from(sorted(ROWS)), max_size=3)] * 3)
def test_clear_needs_a_macula_view_of_each_eye_and_nothing_unread(left, right, unknown):
    row = aggregate_kinds(left=["clear", *left], right=right, unknown=unknown)
    kinds = {*left, *right, *unknown}
    is_referable = any(ROWS[kind].get("referable") for kind in kinds)
    is_assessed = bool({"clear", "mild"} & set(right)) and not kinds & {
        "error",
        "missing",
        "pending",
    }
    assert (row["result"] == "refer") == is_referable
    assert (row["result"] == "clear") == (is_assessed and not is_referable)
    assert bool(row["reason"]) != row["complete"]
    if not is_referable and (row["has_red_lesions"] is False or row["min_grade"] == 0):
        assert is_assessed


def test_edema_risk_of_zero_needs_both_maculae():
    no_macula = "referable, no macula"
    assert aggregate_kinds(left=[no_macula], right=["clear"])["dme_risk"] is None
    assert aggregate_kinds(left=[no_macula], right=["severe"])["dme_risk"] == 2
    assert aggregate_kinds(left=[no_macula, "clear"], right=["clear"])["dme_risk"] == 0
    assert aggregate_kinds(left=["exudates, no macula", "clear"], right=["clear"])["dme_risk"] == 1


def test_referral_reason_is_the_evidence_of_the_worst_image():
    row = aggregate_kinds(left=["referable, no macula", "severe"], right=["mild"])
    assert row["referral_reason"] == "left eye: Grade 3."


@pytest.mark.parametrize(
    ("disagreements", "result"),
    [((False, False), "clear"), ((True, False), "incomplete"), ((True, True), "clear")],
)
def test_stated_sides_must_picture_both_eyes(disagreements, result):
    rows = [
        ROWS["clear"] | {"image": side, "eye": side, "eye_disagrees": disagrees}
        for side, disagrees in zip(("left", "right"), disagreements, strict=True)
    ]
    row = aggregate_visit("P", None, rows).row
    assert (row["result"], row["eye_disagrees"]) == (result, any(disagreements))


def test_visit_is_signed_only_if_every_image_is():
    rows = [ROWS["clear"] | {"image": side, "eye": side} for side in ("left", "right")]
    rows[0]["signed_by"] = "grader"
    visit = aggregate_visit("P", None, rows)
    assert (visit.eyes["left"].row["signed_by"], visit.row["signed_by"]) == ("grader", None)


@pytest.mark.parametrize(
    ("entered", "expected"),
    [
        (["V10", "v2"], ["v2", "V10"]),
        (["2024-11-02", "2024-03-15"], ["2024-03-15", "2024-11-02"]),
        (["01/02/2025", "03/04/2024"], ["03/04/2024", "01/02/2025"]),
        (["02.11.2024", "15.03.2024"], ["15.03.2024", "02.11.2024"]),
        (["02/01/2024", "01/02/2024"], ["02/01/2024", "01/02/2024"]),
        (["15 Mar 2024", "20-Nov-2023"], ["20-Nov-2023", "15 Mar 2024"]),
        (["March 15, 2024", "March 20, 2023"], ["March 20, 2023", "March 15, 2024"]),
        (["01.03.2025 9:00", "20.03.2024 9:00"], ["20.03.2024 9:00", "01.03.2025 9:00"]),
        (["pre", "post", None], [None, "pre", "post"]),
    ],
)
def test_visits_sort_by_their_labels_or_else_by_entry(entered, expected):
    assert (
        sort_visits([VisitKey(label, "", index) for index, label in enumerate(entered)]) == expected
    )
