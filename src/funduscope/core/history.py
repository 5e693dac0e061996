"""The append-only log of an image's edits, undos and redos."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property

from funduscope.core.errors import InputError
from funduscope.core.review import Edit


class StepKind(StrEnum):
    UNDO = "undo"
    REDO = "redo"


@dataclass(frozen=True)
class HistoryStep:
    """An undo of the last applied edit, or a redo of the last undone one."""

    kind: StepKind
    by: str
    at: str  # ISO 8601, UTC
    request_id: str = ""


@dataclass(frozen=True)
class EditHistory:
    """The event log of one image. Nothing is ever removed from it."""

    content_hash: str | None  # of the image whose pixel coordinates the edits use
    revision: int = 0  # incremented by every event
    events: tuple[Edit | HistoryStep, ...] = ()

    @property
    def edits(self) -> tuple[Edit, ...]:
        """The applied edits, in chronological order."""
        return self._replayed[0]

    @property
    def undone(self) -> tuple[Edit, ...]:
        """The redo stack; its last edit is the next to redo."""
        return self._replayed[1]

    def describe_events(self) -> list[tuple[Edit | HistoryStep, str]]:
        """Return each event with its display text, such as "Undo: Grade 2 (by Kim)"."""
        return list(zip(self.events, self._replayed[2], strict=True))

    def append(self, edit: Edit, author: str, request_id: str = "") -> EditHistory:
        """Return the next revision, with `edit` attributed to `author` and the current time."""
        return self._add_event(replace(edit, by=author, at=_get_time(), request_id=request_id))

    def undo(self, author: str, request_id: str = "") -> EditHistory:
        """Return the next revision. Raises `InputError` if the last edit is a blind read."""
        if self.edits[-1].blind_verdict:
            raise InputError("A blind read cannot be undone. Give another grade to overrule it.")
        return self._add_event(HistoryStep(StepKind.UNDO, author, _get_time(), request_id))

    def redo(self, author: str, request_id: str = "") -> EditHistory:
        """Return the next revision. Raises `InputError` for another reviewer's signature."""
        edit = self.undone[-1]
        if edit.is_signature and edit.by != author:
            raise InputError(f"Only {edit.by} can restore their signature. Sign in your own name.")
        return self._add_event(HistoryStep(StepKind.REDO, author, _get_time(), request_id))

    def _add_event(self, event: Edit | HistoryStep) -> EditHistory:
        return EditHistory(self.content_hash, self.revision + 1, (*self.events, event))

    @cached_property
    def _replayed(self) -> tuple[tuple[Edit, ...], tuple[Edit, ...], list[str]]:
        applied: list[Edit] = []
        undone: list[Edit] = []
        descriptions = []
        for event in self.events:
            if isinstance(event, Edit):
                applied.append(event)
                undone.clear()
                descriptions.append(event.description)
                continue
            source, target = (applied, undone) if event.kind is StepKind.UNDO else (undone, applied)
            if not source:
                raise InputError(f"Event {len(descriptions)} has no edit to {event.kind}.")
            target.append(edit := source.pop())
            descriptions.append(f"{event.kind.capitalize()}: {edit.description} (by {edit.by})")
        return tuple(applied), tuple(undone), descriptions


def _get_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
