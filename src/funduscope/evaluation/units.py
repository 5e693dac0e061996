"""The units that an audit or a calibration counts: photographs, eyes and patients' visits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import Any

from funduscope.clinical.aggregation import SIDES, Gap, Result, aggregate_visit, get_eye
from funduscope.clinical.triage import TriageCategory, classify_image
from funduscope.core.layers import LESION_LAYERS
from funduscope.core.summary import COLUMNS, Row
from funduscope.evaluation.labels import Label, combine_eye_labels, combine_labels
from funduscope.evaluation.level import Level

type VisitKey = tuple[str, str | None]  # patient and visit

GOOD_QUALITY_COLUMN = "quality_good_quality"
_RETAINED_COLUMNS = (
    *(*COLUMNS, "patient", "visit", "listed_eye", "is_duplicate", "eye_disagrees"),
    *(GOOD_QUALITY_COLUMN, *(f"{layer}_count" for layer in LESION_LAYERS)),
)


class Outcome(StrEnum):
    """The automatic decision on a unit."""

    REFERRED = "referred"
    CLEARED = "cleared"
    PARTLY_ASSESSED = "partly_assessed"  # a gradable image that neither refers nor clears
    UNGRADABLE = "ungradable"  # also unreadable or missing, and an incomplete eye or visit


_OUTCOME_BY_CATEGORY = {
    TriageCategory.REFERABLE: Outcome.REFERRED,
    TriageCategory.UNGRADABLE: Outcome.UNGRADABLE,
    TriageCategory.FAILED: Outcome.UNGRADABLE,
    TriageCategory.PARTLY_ASSESSED: Outcome.PARTLY_ASSESSED,
    TriageCategory.MILD: Outcome.CLEARED,
    TriageCategory.NOT_REFERABLE: Outcome.CLEARED,
}
_OUTCOME_BY_RESULT = {
    Result.REFER: Outcome.REFERRED,
    Result.CLEAR: Outcome.CLEARED,
    Result.INCOMPLETE: Outcome.UNGRADABLE,
}


@dataclass(frozen=True)
class LabelledCohort:
    """Automatic results with the graders' labels.

    Attributes:
        rows: summary.csv rows, with `patient`, `visit` and `listed_eye` where they are known.
        image_labels: By image name.
        eye_labels: Labels given to a whole eye, by visit and then by side.
        visit_labels: Labels given to a whole visit.
        external_gaps: By visit; see `aggregate_visit`.
    """

    rows: Sequence[Row]
    image_labels: dict[str, Label] = field(default_factory=dict)
    eye_labels: dict[VisitKey, dict[str, Label]] = field(default_factory=dict)
    visit_labels: dict[VisitKey, Label] = field(default_factory=dict)
    external_gaps: Mapping[VisitKey, Sequence[Gap]] = field(default_factory=dict)

    @property
    def has_grades(self) -> bool:
        """Whether any label decides referral."""
        eye_labels = (label for labels in self.eye_labels.values() for label in labels.values())
        labels = chain(self.image_labels.values(), eye_labels, self.visit_labels.values())
        return any(label.is_referable is not None for label in labels)

    def get_image_label(self, row: Row) -> Label:
        """Return the label of the image `row`; unlabelled fields are those of its eye."""
        label = self.image_labels.get(row["image"], Label())
        if eye_labels := self.eye_labels.get(get_visit_key(row)):
            return label.with_defaults(eye_labels.get(label.eye or get_eye(row), Label()))
        return label


@dataclass(frozen=True, slots=True)
class Unit:
    """One labelled photograph, eye or visit.

    Attributes:
        row: Its row of summary.csv, eyes.csv or patients.csv.
        image_rows: The summary.csv rows of its images.
    """

    row: Mapping[str, Any]
    image_rows: Sequence[Row]
    label: Label
    outcome: Outcome

    @property
    def group(self) -> str:
        return get_group(self.row)


def trim_row(row: Row) -> Row:
    """Return a summary.csv row without the measurements that no audit metric needs."""
    return {column: row[column] for column in _RETAINED_COLUMNS if column in row}


def get_group(row: Mapping[str, Any]) -> str:
    """Return a key that is equal for rows that are not statistically independent."""
    return f"patient {row['patient']}" if row.get("patient") else f"image {row['image']}"


def get_visit_key(row: Mapping[str, Any]) -> VisitKey:
    return row.get("patient") or "", row.get("visit")


def group_rows_by_visit(rows: Sequence[Row]) -> dict[VisitKey, list[Row]]:
    """Group the `rows` that have a patient."""
    rows_by_visit = defaultdict(list)
    for row in rows:
        if row.get("patient"):
            rows_by_visit[get_visit_key(row)].append(row)
    return dict(rows_by_visit)


def build_units(cohort: LabelledCohort) -> dict[Level, list[Unit]]:
    """Return the labelled units of each level that has any.

    Eyes and visits are aggregated by the rules of eyes.csv and patients.csv.
    """
    units: dict[Level, list[Unit]] = {level: [] for level in Level}
    for row in cohort.rows:
        if label := cohort.get_image_label(row):
            outcome = _OUTCOME_BY_CATEGORY[classify_image(row)]
            units[Level.PHOTOGRAPH].append(Unit(row, [row], label, outcome))
    for key, image_rows in group_rows_by_visit(cohort.rows).items():
        visit = aggregate_visit(*key, image_rows, cohort.external_gaps.get(key, ()))
        eye_labels = []
        for side, eye in visit.eyes.items():
            stated_label = cohort.eye_labels.get(key, {}).get(side, Label())
            label = combine_labels([stated_label, *map(cohort.get_image_label, eye.images)])
            if label and side in SIDES:
                outcome = _OUTCOME_BY_RESULT[eye.row["result"]]
                units[Level.EYE].append(Unit(eye.row, eye.images, label, outcome))
            if label or (eye.images and side in SIDES):
                eye_labels.append(label)
        labels = [cohort.visit_labels.get(key, Label()), combine_eye_labels(eye_labels)]
        if any([*labels, *eye_labels]):
            label, outcome = combine_labels(labels), _OUTCOME_BY_RESULT[visit.row["result"]]
            units[Level.PATIENT].append(Unit(visit.row, image_rows, label, outcome))
    return {level: level_units for level, level_units in units.items() if level_units}
