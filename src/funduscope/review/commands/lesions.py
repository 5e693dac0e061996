"""Commands that accept, reject, draw and confirm lesions."""

import math
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from funduscope.core import layers, region_operations
from funduscope.core.errors import InputError
from funduscope.core.findings import Lesion
from funduscope.core.review import Edit
from funduscope.corrections import edits
from funduscope.review.click_segmentation import segment_lesion_at
from funduscope.review.commands.base import (
    Command,
    Coordinate,
    Length,
    LesionKind,
    LesionLayer,
    Position,
    Visibility,
)
from funduscope.review.state import ReviewState, get_lesion_key

_CLICK_TOLERANCE = 0.003  # Of the field diameter: about a microaneurysm's width.


def _find_lesion(state: ReviewState, key: str) -> Lesion:
    for lesion in (*state.findings.lesions, *state.findings.candidates, *state.rejected_lesions):
        if get_lesion_key(lesion) == key:
            return lesion
    raise InputError(f"Lesion {key} no longer exists. Select another.")


class JudgeLesion(Command):
    action: Literal["accept", "reject"]
    lesion: str

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        lesion = _find_lesion(state, self.lesion)
        if self.action == "accept":
            return None if lesion.confirmed else edits.accept_lesion(lesion)
        return None if lesion in state.rejected_lesions else edits.reject_lesion(lesion)


class ReclassifyLesion(Command):
    action: Literal["reclassify"]
    lesion: str
    kind: LesionKind

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        return edits.reclassify_lesion(_find_lesion(state, self.lesion), self.kind)


class RejectLayer(Command):
    action: Literal["reject_layer"]
    layer: LesionLayer

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        lesions = filter(visibility, state.findings.lesions)
        return edits.reject_lesions([lesion for lesion in lesions if lesion.kind == self.layer])


class RejectRegion(Command):
    action: Literal["reject_region"]
    corners: tuple[tuple[Coordinate, Coordinate], tuple[Coordinate, Coordinate]]

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        (left, right), (top, bottom) = map(sorted, zip(*self.corners, strict=True))
        return edits.reject_lesions(
            [
                lesion
                for lesion in filter(visibility, state.findings.lesions)
                if left <= lesion.x <= right and top <= lesion.y <= bottom
            ]
        )


class AddLesion(Command, Position):
    """Accepts the hidden lesion or the candidate at the point; otherwise segments a new one."""

    action: Literal["click"]
    kind: LesionKind

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        findings = state.findings
        hidden = [lesion for lesion in findings.lesions if not visibility(lesion)]
        if lesion := self._find_clicked(state, hidden):
            if self.kind in layers.get_components(lesion.kind):  # an unclassified red lesion
                return edits.reclassify_lesion(lesion, self.kind)
            return edits.accept_lesion(lesion)
        # A candidate does not count yet, so it takes the reviewer's kind, if that has its colour.
        is_red = layers.is_red_lesion(self.kind)
        candidates = [
            item for item in state.findings.candidates if layers.is_red_lesion(item.kind) == is_red
        ]
        if lesion := self._find_clicked(state, candidates):
            return edits.accept_lesion(replace(lesion, kind=self.kind))
        region = segment_lesion_at(state.result.renderer.rgb, findings, self.kind, self.x, self.y)
        return edits.draw_lesion(findings, self.kind, region)

    def _find_clicked(self, state: ReviewState, lesions: list[Lesion]) -> Lesion | None:
        point, field = (self.x, self.y), state.findings.frame.field
        tolerance = _CLICK_TOLERANCE * field.diameter
        if not (dot := region_operations.rasterize_stroke([point], tolerance, field.image_shape)):
            return None
        touched = [item for item in lesions if region_operations.count_overlap(dot, item.region)]
        return min(touched, key=lambda item: math.dist(item.region.centre, point), default=None)


class _Stroke(Command):
    points: Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=1, max_length=10_000)]
    radius: Length


class Brush(_Stroke):
    action: Literal["brush"]
    kind: LesionKind

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        shape = state.result.automatic.shape
        if region := region_operations.rasterize_stroke(self.points, self.radius, shape):
            return edits.draw_lesion(state.findings, self.kind, region)
        raise InputError("The stroke is outside the field of view. Draw on the retina.")


class Erase(_Stroke):
    action: Literal["erase"]
    kind: LesionKind | None = None

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit | None:
        shape = state.result.automatic.shape
        region = region_operations.rasterize_stroke(self.points, self.radius, shape)
        return edits.erase_region(state.findings, visibility, region, self.kind) if region else None


class ConfirmLayers(Command):
    action: Literal["confirm"]
    layers: Annotated[list[LesionLayer], Field(min_length=1)]

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        # Confirming a hidden layer would reject all its lesions without showing them.
        for kind in layers.add_components(self.layers):
            if kind in visibility.hidden_layers:
                raise InputError(f"Show the {layers.REGISTRY[kind].label} before you confirm them.")
        confirmed_layers = state.review_or_empty.confirmed_layers
        return edits.confirm_layers(state.findings, visibility, confirmed_layers, self.layers)


class ReopenLayer(Command):
    action: Literal["reopen"]
    layer: LesionLayer | Literal["disc", "fovea"]

    def create_edit(self, state: ReviewState, visibility: Visibility) -> Edit:
        return edits.reopen_layer(state.review_or_empty.confirmed_layers, self.layer)


LesionCommand = (
    JudgeLesion
    | ReclassifyLesion
    | RejectLayer
    | RejectRegion
    | AddLesion
    | Brush
    | Erase
    | ConfirmLayers
    | ReopenLayer
)
