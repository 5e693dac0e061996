"""Commands that grade, mark signs, annotate and sign."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from funduscope.core.history import EditHistory
from funduscope.core.review import Edit
from funduscope.core.verdict import Sign, SignMark, UngradableReason, Verdict
from funduscope.corrections import blind_reading, edits, grading
from funduscope.review.commands.base import Command, EyeCommand, Position, Visibility
from funduscope.review.state import ReviewState


class _GradeEye(EyeCommand):
    """Skips another field that a reviewer has marked as ungradable."""

    def create_other_field_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        review = state.review_or_empty
        is_skipped = review.verdict.ungradable and not review.needs_arbitration
        return None if is_skipped else self.create_edit(state, visibility)


class SetGrade(_GradeEye):
    action: Literal["grade"]
    value: int

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return grading.set_grade(state.review_or_empty, state.findings, self.value)


class SetEdemaRisk(_GradeEye):
    action: Literal["edema"]
    value: int

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return grading.set_dme_risk(state.review_or_empty, self.value)


class WithdrawGrades(EyeCommand):
    action: Literal["withdraw"]

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return grading.withdraw_grades(state.review_or_empty)


class SetOtherDisease(EyeCommand):
    action: Literal["other_disease"]
    value: bool

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return grading.set_other_disease(state.review_or_empty, self.value)


class ToggleUngradable(Command):
    action: Literal["ungradable"]

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        review = state.review_or_empty
        if review.verdict.ungradable and not review.needs_arbitration:
            return grading.withdraw_ungradable(review, state.findings, state.history.edits)
        return grading.mark_ungradable(review, review.verdict.ungradable_reason)


class SetUngradableReason(Command):
    action: Literal["ungradable_reason"]
    value: UngradableReason | None

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return grading.mark_ungradable(state.review_or_empty, self.value)


class ToggleMark(Command, Position):
    action: Literal["mark"]
    sign: Sign

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        mark = SignMark(self.sign, self.x, self.y)
        return grading.toggle_mark(state.review_or_empty, state.findings, mark)


class SetNote(Command):
    action: Literal["note"]
    text: Annotated[str, Field(max_length=2000)]

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return None if self.text == state.review_or_empty.note else edits.set_note(self.text)


class SignReview(EyeCommand):
    action: Literal["sign"]

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return grading.sign_review(state.review_or_empty, state.result.automatic.provenance.models)


class SubmitBlindRead(Command):
    action: Literal["read"]
    grade: int | None = None
    dme_risk: int | None = None
    ungradable: bool = False
    ungradable_reason: UngradableReason | None = None
    other_disease: bool = False

    def apply(
        self, states: Sequence[ReviewState], visibility: Visibility, reviewer: str, request_id: str
    ) -> list[EditHistory | None]:
        if self.ungradable:  # The page's draft keeps the grades, in case this is withdrawn.
            verdict = Verdict(None, None, True, self.ungradable_reason, self.other_disease)
        else:
            verdict = Verdict(self.grade, self.dme_risk, other_disease=self.other_disease)
        is_ungradable = [state.review_or_empty.verdict.ungradable for state in states]
        histories: list[EditHistory | None] = []
        for state, is_field_ungradable in zip(states, is_ungradable, strict=True):
            # One ungradable field does not contradict a grade of the whole eye.
            if is_field_ungradable and not all(is_ungradable):
                edit = blind_reading.log_blind_read(verdict)
            else:
                edit = blind_reading.record_blind_read(
                    state.review_or_empty, state.analysis, verdict
                )
            histories.append(state.history.append(edit, reviewer, request_id))
        return histories


GradingCommand = (
    SetGrade
    | SetEdemaRisk
    | WithdrawGrades
    | SetOtherDisease
    | ToggleUngradable
    | SetUngradableReason
    | ToggleMark
    | SetNote
    | SignReview
    | SubmitBlindRead
)
