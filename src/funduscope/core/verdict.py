"""A reviewer's grades, and the signs that only a reviewer can mark."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from funduscope.core.errors import InputError
from funduscope.core.grading import PROLIFERATIVE_GRADE, REFERABLE_GRADE, SEVERE_GRADE, is_referable


class UngradableReason(StrEnum):
    BLURRED = "blurred"
    TOO_DARK = "too_dark"
    TOO_BRIGHT = "too_bright"
    MEDIA_OPACITY = "media_opacity"
    ARTEFACT = "artefact"
    WRONG_FIELD = "wrong_field"
    NOT_A_FUNDUS = "not_a_fundus"

    @property
    def label(self) -> str:
        return self.replace("_", " ")


@dataclass(frozen=True)
class Verdict:
    """A reviewer's grades. A value of `None` is derived from the lesions instead."""

    grade: int | None = None  # ICDR, 0 to 4
    dme_risk: int | None = None  # 0 to 2
    ungradable: bool = False
    ungradable_reason: UngradableReason | None = None
    other_disease: bool = False  # refer for a disease other than diabetic retinopathy

    def __post_init__(self) -> None:
        if self.grade not in (None, *range(5)):
            raise InputError(f"`grade` must be from 0 to 4, got {self.grade}.")
        if self.dme_risk not in (None, *range(3)):
            raise InputError(f"`dme_risk` must be from 0 to 2, got {self.dme_risk}.")
        if self.ungradable and (self.grade, self.dme_risk) != (None, None):
            raise InputError("An ungradable photograph has no grades. Withdraw that first.")
        if self.ungradable_reason and not self.ungradable:
            raise InputError("Only an ungradable photograph has a reason. Mark it as such first.")
        if self.dme_risk and self.grade in (0, 1):
            raise InputError(
                f"Edema risk {self.dme_risk} means hard exudates, which are grade 2 or more, but "
                f"the grade is {self.grade}. Change the grade first."
            )

    @property
    def is_complete(self) -> bool:
        """Whether there is a grade, or the statement that none can be given."""
        return self.ungradable or self.grade is not None

    @property
    def referable(self) -> bool | None:
        """Whether this verdict refers, or `None` if it leaves that open."""
        if self.other_disease or self.dme_risk:  # a confirmed hard exudate implies grade 2
            return True
        return is_referable(self.grade, self.dme_risk)

    def describe(self) -> str:
        """Return lower-case display text, such as "grade 2, edema risk 1"."""
        parts = [
            self.ungradable and "ungradable",
            self.ungradable_reason and self.ungradable_reason.label,
            self.grade is not None and f"grade {self.grade}",
            self.dme_risk is not None and f"edema risk {self.dme_risk}",
            self.other_disease and "other disease",
        ]
        return ", ".join(part for part in parts if isinstance(part, str)) or "no grade"


class Sign(StrEnum):
    """A referable sign that no method segments: (value, label, abbreviation, lowest ICDR grade)."""

    label: str
    abbreviation: str
    min_grade: int

    def __new__(cls, value: str, label: str = "", abbreviation: str = "", grade: int = 0) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.label, member.abbreviation, member.min_grade = label, abbreviation, grade
        return member

    NEW_VESSELS = "new_vessels", "new vessels", "NV", PROLIFERATIVE_GRADE
    IRMA = "irma", "IRMA", "IRMA", SEVERE_GRADE
    VENOUS_BEADING = "venous_beading", "venous beading", "VB", REFERABLE_GRADE
    LASER_SCARS = "laser_scars", "laser scars", "Laser", 0
    VITREOUS_HEMORRHAGE = "vitreous_hemorrhage", "vitreous hemorrhage", "VH", PROLIFERATIVE_GRADE


@dataclass(frozen=True)
class SignMark:
    """A sign at a point, in image pixels."""

    sign: Sign
    x: float
    y: float
