"""Undo and redo."""

from collections.abc import Sequence
from typing import Literal

from funduscope.core.history import EditHistory
from funduscope.core.review import Edit
from funduscope.review.commands.base import Command, Visibility
from funduscope.review.state import ReviewState


class HistoryCommand(Command):
    """Steps the displayed image, and each other field whose next edit came from the same action."""

    action: Literal["undo", "redo"]

    def get_next_edit(self, history: EditHistory) -> Edit | None:
        stack = history.edits if self.action == "undo" else history.undone
        return stack[-1] if stack else None

    def apply(
        self, states: Sequence[ReviewState], visibility: Visibility, reviewer: str, request_id: str
    ) -> list[EditHistory | None]:
        edits = [self.get_next_edit(state.history) for state in states]
        first = edits[0]
        step = EditHistory.undo if self.action == "undo" else EditHistory.redo

        def is_affected(edit: Edit | None) -> bool:
            if edit is None or first is None:
                return False
            return edit is first or "" != edit.request_id == first.request_id

        return [
            step(state.history, reviewer, request_id) if is_affected(edit) else None
            for state, edit in zip(states, edits, strict=True)
        ]
