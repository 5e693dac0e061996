"""Units on which the automatic result and the graders disagree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from funduscope.core.summary import ImageStatus
from funduscope.evaluation.level import Level
from funduscope.evaluation.units import Outcome, Unit

DISAGREEMENT_COLUMNS = (
    *("level", "kind", "patient", "visit", "eye", "images", "outcome"),
    *("referable_probability", "grade", "true_referable", "true_grade", "true_dme_risk", "reason"),
)
_MIN_GRADE_DIFFERENCE = 2


class DisagreementKind(StrEnum):
    """In descending order of harm."""

    MISSED_REFERRAL = "missed_referral"
    CLEARED_UNGRADABLE = "cleared_ungradable"
    FALSE_REFERRAL = "false_referral"
    GRADE = "grade"
    UNNECESSARY_RETAKE = "unnecessary_retake"


@dataclass(frozen=True)
class Disagreement:
    level: Level
    kind: DisagreementKind
    unit: Unit
    severity: float  # ranks the disagreements of one kind

    def to_row(self) -> dict[str, Any]:
        """Return the values of `DISAGREEMENT_COLUMNS`."""
        row, label = self.unit.row, self.unit.label
        return {
            "level": self.level.value,
            "kind": self.kind.value,
            **{column: row.get(column) for column in ("patient", "visit", "eye")},
            "images": "; ".join(image_row["image"] for image_row in self.unit.image_rows),
            "outcome": self.unit.outcome.value,
            "referable_probability": row.get("referable_probability"),
            "grade": row.get("grade"),
            "true_referable": label.is_referable,
            "true_grade": label.grade,
            "true_dme_risk": label.dme_risk,
            "reason": row.get("referral_reason") or row.get("reason") or row.get("evidence"),
        }


def find_disagreements(units: Mapping[Level, Sequence[Unit]]) -> list[Disagreement]:
    """Return the disagreements by kind, then patients before photographs, most severe first."""
    disagreements = [
        Disagreement(level, kind, unit, severity)
        for level, level_units in units.items()
        for unit in level_units
        for kind, severity in _classify_unit(unit)
    ]
    kinds, levels = list(DisagreementKind), list(Level)
    return sorted(
        disagreements,
        key=lambda item: (kinds.index(item.kind), -levels.index(item.level), -item.severity),
    )


def _classify_unit(unit: Unit) -> Iterator[tuple[DisagreementKind, float]]:
    label, probability = unit.label, unit.row.get("referable_probability") or 0.0
    if label.is_referable and unit.outcome in (Outcome.CLEARED, Outcome.PARTLY_ASSESSED):
        yield DisagreementKind.MISSED_REFERRAL, (label.grade or 0) - probability
    elif label.gradable is False and unit.outcome is Outcome.CLEARED:
        yield DisagreementKind.CLEARED_UNGRADABLE, probability
    elif label.is_referable is False and unit.outcome is Outcome.REFERRED:
        yield DisagreementKind.FALSE_REFERRAL, probability
    predicted_grade = unit.row.get("grade")
    if label.grade is not None and predicted_grade is not None:
        difference = abs(predicted_grade - label.grade)
        if difference >= _MIN_GRADE_DIFFERENCE:
            yield DisagreementKind.GRADE, difference
    is_acceptable = label.gradable if label.good_quality is None else label.good_quality
    if is_acceptable and unit.row.get("status") == ImageStatus.UNGRADABLE:
        yield DisagreementKind.UNNECESSARY_RETAKE, 0.0
