"""Schema of `vessels.json`. Coordinates and widths are image pixels."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from funduscope.core.polylines import Polylines
from funduscope.core.schema import DocumentSchema, Schema
from funduscope.core.vessel_tree import VesselTree


class VesselSegmentSchema(Schema):
    kind: Literal["artery", "vein"] | None
    vein_probability: float | None = Field(None, ge=0, le=1)  # absent if `kind` is certain
    x: list[float] = Field(min_length=2)
    y: list[float]
    width: list[float | None]

    @model_validator(mode="after")
    def _require_equal_lengths(self) -> Self:
        if not len(self.x) == len(self.y) == len(self.width):
            raise ValueError("`x`, `y` and `width` must have equal lengths")
        return self


class VesselTreeSchema(DocumentSchema):
    DESCRIPTION = "vessel tree"
    REMEDY = "Analyse the photograph again."

    classified: bool  # whether the model classifies arteries and veins
    segments: list[VesselSegmentSchema]

    @classmethod
    def from_tree(cls, tree: VesselTree) -> Self:
        x, y = tree.segments.points.T.tolist()
        widths = [None if math.isnan(width) else width for width in tree.widths.tolist()]
        segments: list[dict[str, object]] = []
        for first, last in zip(
            tree.segments.first_indices, tree.segments.last_indices, strict=True
        ):
            points = slice(first, last + 1)
            segments.append({"kind": None, "x": x[points], "y": y[points], "width": widths[points]})
        if tree.vein_probabilities is not None:
            for segment, value in zip(segments, tree.vein_probabilities.tolist(), strict=True):
                segment.update(kind="vein" if value > 0.5 else "artery", vein_probability=value)
        return cls.model_validate({"classified": tree.is_vein is not None, "segments": segments})

    def to_tree(self) -> VesselTree:
        x = [value for segment in self.segments for value in segment.x]
        y = [value for segment in self.segments for value in segment.y]
        widths = [value for segment in self.segments for value in segment.width]
        point_counts = np.array([len(segment.x) for segment in self.segments], int)
        probabilities = [
            segment.kind == "vein" if segment.vein_probability is None else segment.vein_probability
            for segment in self.segments
        ]
        return VesselTree(
            Polylines(np.column_stack([x, y]), point_counts),
            np.array(widths, float),  # `None` becomes NaN
            np.array(probabilities, float) if self.classified else None,
        )
