"""Schema of `review.json`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from funduscope.core.findings import Lesion
from funduscope.core.history import HistoryStep, StepKind
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.review import Edit, LandmarkChanges, ReviewChanges
from funduscope.core.schema import DocumentSchema, Schema
from funduscope.core.verdict import Sign, SignMark, UngradableReason, Verdict
from funduscope.storage.geometry_schema import DiscSchema, PointSchema, RegionSchema


class _SparseSchema(Schema):
    """An object in which a key is stored only if it was set: absent differs from `null`."""

    @model_serializer(mode="wrap")
    def _omit_unset_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {
            key: value for key, value in serialize(self).items() if key in self.model_fields_set
        }


class ReviewedLesionSchema(Schema):
    kind: str
    confidence: float
    patch: RegionSchema
    confirmed: bool

    @classmethod
    def from_lesion(cls, lesion: Lesion) -> Self:
        return cls(
            kind=lesion.kind,
            confidence=lesion.confidence,
            patch=RegionSchema.from_region(lesion.region),
            confirmed=lesion.confirmed,
        )

    def to_lesion(self) -> Lesion:
        return Lesion(0, self.kind, self.confidence, self.patch.to_region(), self.confirmed)


class BoxSchema(Schema):
    label: str
    x: float
    y: float
    size: float

    @classmethod
    def from_box(cls, box: LabelledBox) -> Self:
        return cls(label=box.label, x=box.x, y=box.y, size=box.size)

    def to_box(self) -> LabelledBox:
        return LabelledBox(self.label, self.x, self.y, self.size)


class VerdictSchema(Schema):
    grade: int | None = None
    dme_risk: int | None = None
    ungradable: bool = False
    ungradable_reason: UngradableReason | None = None
    other_disease: bool = False

    @classmethod
    def from_verdict(cls, verdict: Verdict) -> Self:
        return cls(
            grade=verdict.grade,
            dme_risk=verdict.dme_risk,
            ungradable=verdict.ungradable,
            ungradable_reason=verdict.ungradable_reason,
            other_disease=verdict.other_disease,
        )

    def to_verdict(self) -> Verdict:
        return Verdict(
            self.grade, self.dme_risk, self.ungradable, self.ungradable_reason, self.other_disease
        )


class SignMarkSchema(Schema):
    sign: Sign
    x: float
    y: float


class ReviewChangesSchema(_SparseSchema):
    verdict: VerdictSchema | None = None
    confirmed_layers: tuple[str, ...] | None = None
    note: str | None = None
    finished: bool | None = None
    models: dict[str, str] | None = None
    marks: tuple[SignMarkSchema, ...] | None = None
    needs_arbitration: bool | None = None

    @classmethod
    def from_changes(cls, changes: ReviewChanges) -> Self:
        verdict, marks = changes.get("verdict"), changes.get("marks")
        values = {
            "verdict": verdict and VerdictSchema.from_verdict(verdict),
            "confirmed_layers": changes.get("confirmed_layers"),
            "note": changes.get("note"),
            "finished": changes.get("finished"),
            "models": changes.get("models"),
            "marks": marks
            and [SignMarkSchema(sign=mark.sign, x=mark.x, y=mark.y) for mark in marks],
            "needs_arbitration": changes.get("needs_arbitration"),
        }
        return cls.model_validate(
            {key: value for key, value in values.items() if value is not None}
        )

    def to_changes(self) -> ReviewChanges:
        changes = ReviewChanges()
        if self.verdict is not None:
            changes["verdict"] = self.verdict.to_verdict()
        if self.confirmed_layers is not None:
            changes["confirmed_layers"] = self.confirmed_layers
        if self.note is not None:
            changes["note"] = self.note
        if self.finished is not None:
            changes["finished"] = self.finished
        if self.models is not None:
            changes["models"] = self.models
        if self.marks is not None:
            changes["marks"] = tuple(SignMark(mark.sign, mark.x, mark.y) for mark in self.marks)
        if self.needs_arbitration is not None:
            changes["needs_arbitration"] = self.needs_arbitration
        return changes


class LandmarkChangesSchema(_SparseSchema):
    """`null` removes a landmark; an absent key leaves it unchanged."""

    disc: DiscSchema | None = None
    fovea: PointSchema | None = None
    disc_patch: RegionSchema | None = None

    @classmethod
    def from_changes(cls, changes: LandmarkChanges) -> Self:
        values: dict[str, Schema | None] = {}
        if "disc" in changes:
            values["disc"] = DiscSchema.from_disc(disc) if (disc := changes["disc"]) else None
        if "fovea" in changes:
            values["fovea"] = PointSchema.from_point(fovea) if (fovea := changes["fovea"]) else None
        if "disc_region" in changes:
            region = changes["disc_region"]
            values["disc_patch"] = RegionSchema.from_region(region) if region else None
        return cls.model_validate(values)

    def to_changes(self) -> LandmarkChanges:
        changes = LandmarkChanges()
        if "disc" in self.model_fields_set:
            changes["disc"] = self.disc.to_disc() if self.disc else None
        if "fovea" in self.model_fields_set:
            changes["fovea"] = self.fovea.to_point() if self.fovea else None
        if "disc_patch" in self.model_fields_set:
            changes["disc_region"] = self.disc_patch.to_region() if self.disc_patch else None
        return changes


class EditSchema(Schema):
    type: Literal["edit"] = "edit"
    what: str
    removed: tuple[ReviewedLesionSchema, ...] = ()
    added: tuple[ReviewedLesionSchema, ...] = ()
    boxes: tuple[BoxSchema, ...] = ()
    sets: ReviewChangesSchema | None = None
    places: LandmarkChangesSchema | None = None
    by: str
    at: str  # ISO 8601, UTC
    blind_verdict: VerdictSchema | None = None
    request_id: str = ""

    @model_serializer(mode="wrap")
    def _omit_empty_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value not in ((), {}, None)}

    @classmethod
    def from_edit(cls, edit: Edit) -> Self:
        return cls(
            what=edit.description,
            removed=tuple(map(ReviewedLesionSchema.from_lesion, edit.removed)),
            added=tuple(map(ReviewedLesionSchema.from_lesion, edit.added)),
            boxes=tuple(map(BoxSchema.from_box, edit.boxes)),
            sets=ReviewChangesSchema.from_changes(edit.review_changes),
            places=LandmarkChangesSchema.from_changes(edit.landmark_changes),
            by=edit.by,
            at=edit.at,
            blind_verdict=VerdictSchema.from_verdict(verdict)
            if (verdict := edit.blind_verdict)
            else None,
            request_id=edit.request_id,
        )

    def to_edit(self) -> Edit:
        return Edit(
            self.what,
            tuple(lesion.to_lesion() for lesion in self.removed),
            tuple(lesion.to_lesion() for lesion in self.added),
            tuple(box.to_box() for box in self.boxes),
            self.sets.to_changes() if self.sets else {},
            self.places.to_changes() if self.places else {},
            self.by,
            self.at,
            self.blind_verdict.to_verdict() if self.blind_verdict else None,
            self.request_id,
        )


class HistoryStepSchema(Schema):
    type: Literal["undo", "redo"]
    by: str  # empty if migrated from format 1, like `at`
    at: str
    request_id: str = ""

    @classmethod
    def from_step(cls, step: HistoryStep) -> Self:
        return cls(type=step.kind.value, by=step.by, at=step.at, request_id=step.request_id)

    def to_step(self) -> HistoryStep:
        return HistoryStep(StepKind(self.type), self.by, self.at, self.request_id)


class ReviewHeaderSchema(DocumentSchema):
    """The keys that identify a revision. Reading only these skips validating the edits."""

    FORMAT_VERSION = 2
    DESCRIPTION = "review"
    REMEDY = "Restore the file from a backup, or move it out of the directory."

    content_hash: str | None
    revision: int

    @classmethod
    def migrate(cls, document: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert format 1, which held the applied edits and the redo stack, to an event log."""
        undone = document["undone"]
        edits = _keep_own_signature([*document["edits"], *reversed(undone)])
        events = [{"type": "edit", **edit} for edit in edits]
        events += [{"type": "undo", "by": "", "at": ""}] * len(undone)
        return document | {"events": events}


class ReviewSchema(ReviewHeaderSchema):
    events: tuple[Annotated[EditSchema | HistoryStepSchema, Field(discriminator="type")], ...]


def _keep_own_signature(edits: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Mark the edits of format 1 that a signer made after signing as signed too.

    In format 1, no edit reopened a review. The signer's own edits stay part of the finished review;
    another reviewer's edit ends the signature.
    """
    signer, migrated = None, []
    for edit in map(dict, edits):
        changes = dict(edit.get("sets", {}))
        if changes.get("finished"):
            signer = edit["by"]
        elif not edit.get("boxes") and edit["by"] == signer:
            edit["sets"] = changes | {"finished": True}
        elif not edit.get("boxes"):
            signer = None
        migrated.append(edit)
    return migrated
