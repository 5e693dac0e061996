from factories import make_lesion
from hypothesis import given
from hypothesis import strategies as st
from review_helpers import HEMORRHAGE, MICROANEURYSM, make_analysis

from funduscope.core.analysis import Quality
from funduscope.core.findings import Landmarks
from funduscope.core.summary import build_error_row, build_summary_row
from funduscope.review.worklist import build_worklist

ROWS = [
    build_summary_row("edema", make_analysis(make_lesion("hard_exudates", 520, 520), HEMORRHAGE)),
    build_summary_row("moderate", make_analysis(HEMORRHAGE, MICROANEURYSM)),
    build_summary_row("mild", make_analysis(MICROANEURYSM)),
    build_summary_row("healthy", make_analysis()),
    build_summary_row("blurred", make_analysis(quality=Quality(False, "blurred"))),
    build_summary_row("no macula", make_analysis(landmarks=Landmarks())),
    build_summary_row("red only", make_analysis(kinds=("red_lesions",))),
    build_error_row("cut off", "cut off"),
]


@given(st.permutations(range(len(ROWS))))
def test_unassessed_rows_rank_between_referable_and_healthy(order):
    entries = build_worklist(ROWS[index] for index in order)
    names = [entry["images"][0] for entry in entries]
    assert names[:2] + names[-2:] == ["edema", "moderate", "mild", "healthy"]
    assert {row["tone"] for row in entries[2:-2]} == {"unknown"}
