"""Change of one eye between two visits of a cohort, each with any number of fields."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from funduscope.clinical.aggregation import SIDES, UNKNOWN_EYE, Eye, Visit, is_unread
from funduscope.cohort import Cohort
from funduscope.core.analysis import Analysis
from funduscope.core.errors import InputError
from funduscope.core.layers import LESION_LAYERS, REGISTRY, is_red_lesion
from funduscope.core.summary import ImageStatus, Row
from funduscope.corrections.apply import load_reviewed_without_probabilities
from funduscope.longitudinal.change import Change, LesionChange, LesionStatus
from funduscope.longitudinal.comparison import compare_registered, ensure_vessel_map
from funduscope.longitudinal.registration import Registration, register

_REPEAT_TOLERANCE = 0.005  # fraction of the field diameter, added to the lesions' radius


@dataclass(frozen=True, eq=False)
class ImageComparison:
    """One pair of images. `counted_changes` omits the lesions that another pair counts."""

    before_image: str
    after_image: str
    before: Analysis
    after: Analysis
    change: Change
    counted_changes: tuple[LesionChange, ...] = ()


@dataclass(frozen=True, eq=False)
class EyeChange:
    """The change of one eye. `reason` says why it was not assessed, and is otherwise `None`."""

    comparisons: tuple[ImageComparison, ...]
    reason: str | None = None
    has_error: bool = False  # a result or a photograph could not be read

    @property
    def is_assessed(self) -> bool:
        return self.reason is None

    @property
    def is_registered(self) -> bool:
        return any(comparison.change.is_registered for comparison in self.comparisons)

    @property
    def layers(self) -> tuple[str, ...]:
        """The lesion layers that every assessed pair compared."""
        compared = [item.change.layers for item in self.comparisons if item.change.is_assessed]
        return tuple(
            layer
            for layer in LESION_LAYERS
            if compared and all(layer in names for names in compared)
        )

    def describe(self) -> str:
        """Return one sentence for a report."""
        if not self.is_assessed:
            return f"Not compared: {self.reason}."
        counts = Counter(
            (item.status, item.kind) for pair in self.comparisons for item in pair.counted_changes
        )
        parts = [
            f"{count} {status} {_get_label(kind, count)}"
            for status, kind in product((LesionStatus.NEW, LesionStatus.RESOLVED), LESION_LAYERS)
            if (count := counts[status, kind])
        ]
        summary = ", ".join(parts) or "No new or resolved lesions"
        is_partial = any(
            item.after and item.status is LesionStatus.NOT_ASSESSED
            for pair in self.comparisons
            for item in pair.change.lesion_changes
        )
        caveat = " Some of the later visit's lesions could not be compared." if is_partial else ""
        return f"{summary} in the retina that is gradable at both visits.{caveat}"


def iter_eye_pairs(visits: Sequence[Visit]) -> Iterator[tuple[Eye, Eye]]:
    """Yield each photographed eye of one patient's chronological `visits`, after its baseline.

    The baseline is that eye at the latest earlier visit at which it was gradable, or else
    photographed. Images of an unknown side are added to both sides, because registration assigns
    them. Visits without a label are skipped, because their order is unknown.
    """
    labelled_visits = [visit for visit in visits if visit.visit is not None]
    sides = [
        side for side in SIDES if any(_list_read_images(v.eyes[side]) for v in labelled_visits)
    ]
    for side in sides or [UNKNOWN_EYE]:
        baseline = None
        for visit in labelled_visits:
            if (eye := visit.eyes.get(side)) is None:
                continue
            has_own_images = bool(_list_read_images(eye))
            if side != UNKNOWN_EYE and UNKNOWN_EYE in visit.eyes:
                eye = replace(eye, images=[*eye.images, *visit.eyes[UNKNOWN_EYE].images])
            if not _list_read_images(eye):
                continue
            if baseline:
                yield baseline, eye
            is_better = _is_gradable(eye) and has_own_images
            if baseline is None or is_better or not _is_gradable(baseline):
                baseline = eye


def select_counterpart(row: Row, other_rows: Sequence[Row]) -> Row | None:
    """Return the row of another visit that most likely shows the same field as `row`."""
    return max(
        (other for other in other_rows if not is_unread(other)),
        key=lambda other: (
            other["status"] == ImageStatus.OK,
            other.get("centred_on") == row.get("centred_on"),
        ),
        default=None,
    )


def compare_eye(cohort: Cohort, before: Eye, after: Eye) -> EyeChange:
    """Compare two visits of one eye, with reviews applied and each lesion counted once.

    Each image is paired with the image of the other visit that overlaps it most. An unreadable
    result or photograph gives an `EyeChange` with `has_error`.
    """
    try:
        earlier, later = (load_eye_analyses(cohort, eye) for eye in (before, after))
        if not (earlier and later):
            return EyeChange((), "one of the visits has no analysed photograph of this eye")
        comparisons = [
            ImageComparison(
                first,
                second,
                earlier[first],
                later[second],
                compare_registered(earlier[first], later[second], registration),
            )
            for first, second, registration in _select_pairs(earlier, later)
        ]
    except InputError as error:
        return EyeChange((), str(error).rstrip("."), has_error=True)
    is_assessed = any(item.change.is_assessed for item in comparisons)
    reason = None if is_assessed else comparisons[0].change.reason
    return EyeChange(tuple(_drop_repeats(comparisons, later)), reason)


def load_eye_analyses(cohort: Cohort, eye: Eye) -> dict[str, Analysis]:
    """Return image name -> reviewed result with a vessel map. Raises `InputError`."""
    analyses = {}
    for row in _list_read_images(eye):
        analysis, _ = load_reviewed_without_probabilities(cohort.get_result_directory(row["image"]))
        analyses[row["image"]] = replace(analysis, findings=ensure_vessel_map(analysis))
    return analyses


def _get_label(kind: str, count: int) -> str:
    return REGISTRY[kind].label if count > 1 else REGISTRY[kind].singular_label


def _list_read_images(eye: Eye) -> list[Row]:
    return [row for row in eye.images if not is_unread(row)]


def _is_gradable(eye: Eye) -> bool:
    return any(row["status"] == ImageStatus.OK for row in eye.images)


def _select_pairs(
    earlier: dict[str, Analysis], later: dict[str, Analysis]
) -> list[tuple[str, str, Registration | None]]:
    """Return the best pairs that cover all images, best first; or one unregistered pair."""
    candidates = [
        (first, second, registration)
        for first, second in product(earlier, later)
        if (registration := register(earlier[first].findings, later[second].findings))
    ]
    if not candidates:
        return [(next(iter(earlier)), next(iter(later)), None)]
    gradable = [
        c for c in candidates if earlier[c[0]].quality.gradable and later[c[1]].quality.gradable
    ]
    pairs: list[tuple[str, str, Registration | None]] = []
    paired_images: set[str] = set()
    for first, second, registration in sorted(gradable or candidates, key=lambda c: -c[2].overlap):
        if not {first, second} <= paired_images:
            paired_images |= {first, second}
            pairs.append((first, second, registration))
    return pairs


def _drop_repeats(
    comparisons: Sequence[ImageComparison], later: dict[str, Analysis]
) -> Iterator[ImageComparison]:
    """Fill in `counted_changes`: the first pair that assesses a lesion counts it."""

    @cache
    def register_fields(source: str, target: str) -> Registration | None:
        return register(later[source].findings, later[target].findings)

    for index, comparison in enumerate(comparisons):
        counted = _list_assessed(comparison.change)
        for previous in comparisons[:index]:
            others = _list_assessed(previous.change)
            if not (counted and others):
                continue
            points = np.array([(item.x, item.y) for item in counted])
            if comparison.after_image != previous.after_image:
                registration = register_fields(comparison.after_image, previous.after_image)
                if registration is None:  # the fields do not overlap
                    continue
                points = registration.map_points(points)
            tolerance = _REPEAT_TOLERANCE * previous.after.findings.frame.field.diameter
            centres = np.array([(other.x, other.y) for other in others])
            radii = np.sqrt([max(o.area_before_px, o.area_after_px) / math.pi for o in others])
            is_red = np.array([is_red_lesion(other.kind) for other in others])
            counted = [
                item
                for item, point in zip(counted, points, strict=True)
                if not np.any(
                    (np.hypot(*(centres - point).T) <= radii + tolerance)
                    & (is_red == is_red_lesion(item.kind))
                )
            ]
        yield replace(comparison, counted_changes=tuple(counted))


def _list_assessed(change: Change) -> list[LesionChange]:
    return [item for item in change.lesion_changes if item.status is not LesionStatus.NOT_ASSESSED]
