import pickle
import random

import pytest

from funduscope.clinical.triage import (
    Action,
    TriageCategory,
    classify_image,
    get_image_sort_key,
    get_visit_sort_key,
)

REFERABLE = {"status": "ok", "referable": True, "min_grade": 2, "dme_risk": 0}
ROWS_BY_URGENCY = [
    (REFERABLE | {"grade": 4}, "referable"),
    (REFERABLE | {"min_grade": 3}, "referable"),
    (REFERABLE | {"dme_risk": 2, "referable_probability": 0.6}, "referable"),
    (REFERABLE | {"referable_probability": 0.99}, "referable"),
    (REFERABLE | {"referable_probability": 0.7}, "referable"),
    ({"status": "ungradable"}, "ungradable"),
    ({"status": "error"}, "failed"),
    ({"status": "ok", "has_red_lesions": True}, "partly_assessed"),
    ({"status": "ok"}, "partly_assessed"),
    ({"status": "ok", "referable": False, "min_grade": 1}, "mild"),
    ({"status": "ok", "referable": False, "min_grade": 0}, "not_referable"),
]


@pytest.mark.parametrize(("row", "expected"), [*ROWS_BY_URGENCY, ({"status": "missing"}, "failed")])
def test_image_category(row, expected):
    assert classify_image(row) is TriageCategory(expected)


def test_images_sort_most_urgent_first():
    rows = [row for row, _ in ROWS_BY_URGENCY]
    assert sorted(random.Random(0).sample(rows, len(rows)), key=get_image_sort_key) == rows


def test_visits_sort_by_action_then_severity():
    rows = [{"action": "refer_urgent", "min_grade": 4}, *({"action": action} for action in Action)]
    assert sorted(random.Random(0).sample(rows, len(rows)), key=get_visit_sort_key) == rows


def test_action_survives_pickling():
    assert pickle.loads(pickle.dumps(Action.RETAKE)) is Action.RETAKE
