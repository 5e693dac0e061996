import pytest

from funduscope.core.grading import is_referable


@pytest.mark.parametrize(
    ("grade", "dme_risk", "expected"),
    [(1, None, False), (2, 0, True), (1, 1, False), (0, 2, True), (None, 2, True), (None, 1, None)],
)
def test_grade_2_or_dme_risk_2_is_referable(grade, dme_risk, expected):
    assert is_referable(grade, dme_risk) is expected
