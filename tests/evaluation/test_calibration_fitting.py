from pathlib import Path

import numpy as np
from factories import make_findings, make_lesion

from funduscope.clinical.screening import screen_findings
from funduscope.datasets.samples import Sample
from funduscope.evaluation.calibration_fitting import CalibrationCase, fit_calibration


def make_graded_findings(rng, grade):
    """Low-confidence false positives at every grade, and exudates at every referable grade."""
    kinds = ["hemorrhages"] * (0, 0, 5, 40)[grade] + ["microaneurysms"] * 4 * grade
    kinds += ["hard_exudates"] * 12 * (grade > 1)
    true_lesions = [
        make_lesion(kind, *rng.integers(200, 800, 2), rng.uniform(0.95, 1)) for kind in kinds
    ]
    false_positives = [
        make_lesion("hemorrhages", *rng.integers(200, 800, 2), 0.55) for _ in range(3)
    ]
    return make_findings(*true_lesions, *false_positives)


def test_fit_recovers_grades_and_refers_without_exudates():
    rng = np.random.default_rng(0)
    cases = [
        CalibrationCase(
            make_graded_findings(rng, grade), Sample(Path(), "", grade=grade, has_dr=grade > 0)
        )
        for grade in [0, 1, 2, 3] * 10
    ]
    calibration = fit_calibration(cases)
    screenings = [
        screen_findings(make_graded_findings(rng, grade), calibration)[1] for grade in range(3)
    ]
    assert [screening.min_grade for screening in screenings] == [0, 1, 2]
    hemorrhages_only = make_findings(*(make_lesion("hemorrhages", 300, y) for y in (300, 400, 500)))
    assert screen_findings(hemorrhages_only, calibration)[1].referable
