"""The review types, and replaying edits into a review."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

from funduscope.core.findings import Disc, Lesion, Point
from funduscope.core.grading import REFERABLE_GRADE
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.region import RegionMask
from funduscope.core.verdict import SignMark, Verdict

DISC_CENTRE, FOVEA = "disc_centre", "fovea"  # points that can be in `Review.confirmed_layers`


class ReviewChanges(TypedDict, total=False):
    """New values for fields of `Review`."""

    verdict: Verdict
    confirmed_layers: tuple[str, ...]
    note: str
    finished: bool
    models: Mapping[str, str]
    marks: tuple[SignMark, ...]
    needs_arbitration: bool


class LandmarkChanges(TypedDict, total=False):
    """New values for fields of `Landmarks`."""

    disc: Disc | None
    fovea: Point | None
    disc_region: RegionMask | None


@dataclass(frozen=True)
class Edit:
    """One undoable step. Lesions are identified by their pixels, because ids are not stable."""

    description: str  # display text, such as "Reject hemorrhage"
    removed: tuple[Lesion, ...] = ()
    added: tuple[Lesion, ...] = ()
    boxes: tuple[LabelledBox, ...] = ()  # each is toggled
    review_changes: ReviewChanges = field(default_factory=ReviewChanges)
    landmark_changes: LandmarkChanges = field(default_factory=LandmarkChanges)
    by: str = ""
    at: str = ""  # ISO 8601, UTC
    blind_verdict: Verdict | None = None  # given without seeing any result
    request_id: str = ""  # shared by the edits that one action made on the fields of an eye

    @property
    def changes_state(self) -> bool:
        """False for training boxes, and for a blind read that only agrees."""
        return bool(self.removed or self.added or self.review_changes or self.landmark_changes)

    @property
    def is_signature(self) -> bool:
        return self.review_changes.get("finished", False)


@dataclass(frozen=True)
class BlindRead:
    """A verdict that a reviewer gave without seeing the automatic result or other reviews."""

    by: str
    at: str
    verdict: Verdict
    disagreed: bool  # with the review as it was then


@dataclass(frozen=True)
class Review:
    """The cumulative effect of the edits of one image."""

    by: str  # author of the last edit
    at: str  # time of the last edit; ISO 8601, UTC
    lesions: tuple[Lesion, ...] = ()  # accepted, drawn or trimmed
    reviewed_regions: tuple[Lesion, ...] = ()  # regions in which the review overrides the method
    landmark_changes: LandmarkChanges = field(default_factory=LandmarkChanges)
    confirmed_layers: tuple[str, ...] = ()  # declared complete, and so usable as labels
    verdict: Verdict = field(default_factory=Verdict)
    note: str = ""
    finished: bool = False  # signed, and unchanged since
    models: Mapping[str, str] = field(default_factory=dict)  # hashes at the time of signing
    marks: tuple[SignMark, ...] = ()
    needs_arbitration: bool = False  # a blind read disagreed, and nobody has graded since
    blind_reads: tuple[BlindRead, ...] = ()
    signed_by: str | None = None  # `None` unless `finished`
    signed_at: str | None = None

    @property
    def is_model_independent(self) -> bool:
        """Whether the review determines the outcome regardless of the method's findings."""
        grade, dme_risk = self.verdict.grade, self.verdict.dme_risk
        is_graded = grade is not None and (grade < REFERABLE_GRADE or dme_risk is not None)
        return self.verdict.ungradable or is_graded


def replay_edits(edits: Sequence[Edit], models: Mapping[str, str]) -> Review | None:
    """Replay `edits` into a review, or return `None` if none of them concerns the result.

    A signature holds only if no later edit changes the state.

    Args:
        edits: In chronological order. Edits of `isri` training boxes are ignored.
        models: Hashes of the models behind the current result. A review that was signed for
            other models is not finished, unless it determines the outcome by itself.
    """
    edits = [edit for edit in edits if not edit.boxes]
    if not edits:
        return None
    lesions: dict[tuple[str, RegionMask], Lesion] = {}
    review_changes, landmark_changes = ReviewChanges(), LandmarkChanges()
    for edit in edits:
        for lesion in edit.removed:
            lesions.pop((lesion.kind, lesion.region), None)
        lesions |= {(lesion.kind, lesion.region): lesion for lesion in edit.added}
        review_changes |= edit.review_changes
        landmark_changes |= edit.landmark_changes
    review = Review(
        edits[-1].by,
        edits[-1].at,
        tuple(lesions.values()),
        tuple(lesion for edit in edits for lesion in (*edit.removed, *edit.added)),
        landmark_changes,
        **review_changes,
        blind_reads=tuple(
            BlindRead(
                edit.by, edit.at, verdict, edit.review_changes.get("needs_arbitration", False)
            )
            for edit in edits
            if (verdict := edit.blind_verdict)
        ),
    )
    last_change = next((edit for edit in reversed(edits) if edit.changes_state), None)
    is_result_unchanged = review.models == models or review.is_model_independent
    if last_change and last_change.is_signature and is_result_unchanged:
        return replace(review, signed_by=last_change.by, signed_at=last_change.at)
    return replace(review, finished=False)


def replay_boxes(edits: Sequence[Edit]) -> list[LabelledBox]:
    """Return the boxes that `edits` toggle an odd number of times."""
    is_marked: dict[LabelledBox, bool] = {}
    for edit in edits:
        for box in edit.boxes:
            is_marked[box] = not is_marked.get(box)
    return [box for box in is_marked if is_marked[box]]
