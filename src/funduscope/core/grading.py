"""The clinical thresholds on the ICDR grade (0 to 4) and the macular edema risk (0 to 2)."""

from typing import Final

REFERABLE_GRADE: Final = 2  # moderate: any lesion other than a microaneurysm
SEVERE_GRADE: Final = 3
PROLIFERATIVE_GRADE: Final = 4
CENTRAL_DME_RISK: Final = 2  # a hard exudate within one disc diameter of the fovea


def is_referable(grade: int | None, dme_risk: int | None) -> bool | None:
    """Return whether the grades call for referral, or `None` if that depends on a missing grade.

    Edema risk 1 does not refer by itself.
    """
    if dme_risk == CENTRAL_DME_RISK:
        return True
    return None if grade is None else grade >= REFERABLE_GRADE
