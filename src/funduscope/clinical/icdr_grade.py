"""The ICDR grade: a lower bound from the lesions, and an estimate from the image head."""

from collections.abc import Collection
from itertools import accumulate, pairwise

from funduscope.clinical import grid
from funduscope.clinical.evidence import Evidence, compute_weighted_count
from funduscope.core import layers
from funduscope.core.activation import apply_sigmoid
from funduscope.core.analysis import Calibration
from funduscope.core.findings import Findings
from funduscope.core.grading import PROLIFERATIVE_GRADE, REFERABLE_GRADE
from funduscope.core.image_scores import GRADE_OUTPUTS, PROLIFERATIVE, REFERABLE

_SEVERE_HEMORRHAGES_PER_QUADRANT = 20  # ICDR: severe is more than this in each of four quadrants


def meets_severe_rule(findings: Findings, calibration: Calibration) -> bool:
    """Apply ICDR's hemorrhage criterion; its other two, beading and IRMA, are not assessed."""
    if not (etdrs_grid := grid.EtdrsGrid.from_landmarks(findings.landmarks, None)):
        return False
    counts = dict.fromkeys(grid.QUADRANTS, 0.0)
    for lesion in findings.get_lesions(layers.HEMORRHAGES):
        quadrant = etdrs_grid.get_quadrant(lesion.x, lesion.y)
        counts[quadrant] += compute_weighted_count([lesion], calibration.confidence_range)
    return min(counts.values()) > _SEVERE_HEMORRHAGES_PER_QUADRANT


def compute_grade_probabilities(
    evidence: Evidence, referable_probability: float
) -> tuple[float, ...] | None:
    """Return the probabilities of grades 0 to 4, or `None` without a grading head.

    Grades 2 to 4 sum to `referable_probability`; the head divides each side of that boundary.
    """
    if REFERABLE not in evidence:
        return None
    at_least = [float(apply_sigmoid(evidence.get(name, -20.0))) for name in GRADE_OUTPUTS]
    mild, moderate, severe, proliferative = list(accumulate(reversed(at_least), max))[::-1]
    # What other evidence moves across the boundary goes to the nearest grade, 1 or 2.
    sides = (
        ((1.0, mild, min(moderate, referable_probability)), 1 - referable_probability),
        ((max(moderate, referable_probability), severe, proliferative, 0.0), referable_probability),
    )
    probabilities = []
    for cumulative, total in sides:
        weights = [higher - lower + 1e-9 for higher, lower in pairwise(cumulative)]
        probabilities += [round(total * weight / sum(weights), 6) for weight in weights]
    return tuple(probabilities)


def estimate_grade(evidence: Evidence, is_referred: bool, image_signs: Collection[str]) -> int:
    """Return the head's median grade, on the side of the boundary that the referral decided."""
    if PROLIFERATIVE in image_signs:
        return PROLIFERATIVE_GRADE
    grade = max(
        (grade for grade, name in enumerate(GRADE_OUTPUTS, 1) if evidence.get(name, -1) >= 0),
        default=0,
    )
    if is_referred:
        return max(grade, REFERABLE_GRADE)
    # Mild retinopathy needs a red lesion as evidence.
    return min(grade, REFERABLE_GRADE - 1) if evidence[layers.RED_LESIONS] else 0
