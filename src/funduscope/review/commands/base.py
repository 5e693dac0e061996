"""The base classes and field types of commands."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from funduscope.core import layers
from funduscope.core.findings import Lesion
from funduscope.core.history import EditHistory
from funduscope.core.review import Edit
from funduscope.review.state import ReviewState


def require_one_of(choices: Sequence[str]) -> AfterValidator:
    def validate(value: str) -> str:
        if value not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}, got {value!r}")
        return value

    return AfterValidator(validate)


LesionKind = Annotated[str, require_one_of(layers.LESION_KINDS)]
LesionLayer = Annotated[str, require_one_of(layers.LESION_LAYERS)]
Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Length = Annotated[float, Field(gt=0, le=10_000)]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Position(StrictModel):
    x: Coordinate
    y: Coordinate


class Visibility(StrictModel):
    """The page's lesion filter when the command was issued. Calling it tests a lesion."""

    hidden_layers: list[str] = []
    min_confidence: float = 0

    def __call__(self, lesion: Lesion) -> bool:
        is_confident = lesion.confirmed or lesion.confidence >= self.min_confidence
        return is_confident and lesion.kind not in self.hidden_layers


class Command(StrictModel):
    """An action on the displayed image. `EyeCommand` extends it to the eye's other fields."""

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        """Return the edit, or `None` if nothing would change."""
        raise NotImplementedError

    def create_other_field_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return None

    def apply(
        self, states: Sequence[ReviewState], visibility: Visibility, reviewer: str, request_id: str
    ) -> list[EditHistory | None]:
        """Return the new history of each state, or `None` where it is unchanged."""
        edits = [self.create_edit(states[0], visibility)]
        edits += [self.create_other_field_edit(state, visibility) for state in states[1:]]
        return [
            state.history.append(edit, reviewer, request_id) if edit else None
            for state, edit in zip(states, edits, strict=True)
        ]


class EyeCommand(Command):
    def create_other_field_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        return self.create_edit(state, visibility)
