import pytest
from factories import make_lesion

from funduscope.methods.net import count_lesions


@pytest.mark.parametrize(
    ("kind", "confident_count", "min_confidence", "expected"),
    [
        ("microaneurysms", 4, 0.7, 4),
        ("microaneurysms", 5, 0.7, 6),
        ("hard_exudates", 5, 0.7, 5),
        ("microaneurysms", 5, 0, 7),
    ],
)
def test_a_doubtful_detection_counts_only_among_red_lesions(
    kind, confident_count, min_confidence, expected
):
    confident = [make_lesion(kind, 200 + 10 * index, 400, 0.9) for index in range(confident_count)]
    doubtful = [make_lesion("hemorrhages", 300, 300, confidence) for confidence in (0.6, 0.4)]
    assert count_lesions(confident + doubtful, min_confidence) == expected
