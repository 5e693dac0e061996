"""Commands that place the optic disc, the fovea and training boxes."""

from typing import Annotated, Literal

from funduscope.core import layers
from funduscope.core.findings import Disc, Point
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.review import Edit, replay_boxes
from funduscope.corrections import edits
from funduscope.methods.isri.settings import CLASSES
from funduscope.review.commands.base import Command, Length, Position, Visibility, require_one_of
from funduscope.review.state import ReviewState


class PlaceFovea(Command):
    action: Literal["fovea"]
    position: Position | None

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        fovea = Point(**self.position.model_dump()) if self.position else None
        return edits.place_fovea(state.findings, state.review_or_empty.confirmed_layers, fovea)


class _Circle(Position):
    diameter_px: Length


class PlaceDisc(Command):
    action: Literal["disc"]
    position: _Circle | None

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        disc = Disc(**self.position.model_dump()) if self.position else None
        return edits.place_disc(state.findings, state.review_or_empty.confirmed_layers, disc)


class ConfirmLandmark(Command):
    action: Literal["confirm_landmark"]
    layer: Literal["disc", "fovea"]

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        findings, confirmed_layers = state.findings, state.review_or_empty.confirmed_layers
        if self.layer == layers.DISC:
            return edits.confirm_disc(findings, confirmed_layers)
        return edits.place_fovea(findings, confirmed_layers, findings.landmarks.fovea)


class _Box(Position):
    label: Annotated[str, require_one_of(CLASSES)]
    size: Length


class ToggleBox(Command):
    action: Literal["box"]
    box: _Box

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        box = LabelledBox(**self.box.model_dump())
        return edits.toggle_box(state.findings, replay_boxes(state.history.edits), box)


LandmarkCommand = PlaceFovea | PlaceDisc | ConfirmLandmark | ToggleBox
