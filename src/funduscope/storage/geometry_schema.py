"""Schemas of the points and regions in results and reviews. Coordinates are image pixels."""

from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from funduscope.core.findings import Disc, Point
from funduscope.core.region import RegionMask
from funduscope.core.schema import Schema


class PointSchema(Schema):
    x: float
    y: float

    @classmethod
    def from_point(cls, point: Point) -> Self:
        return cls(x=point.x, y=point.y)

    def to_point(self) -> Point:
        return Point(x=self.x, y=self.y)


class DiscSchema(Schema):
    x: float
    y: float
    diameter_px: PositiveFloat

    @classmethod
    def from_disc(cls, disc: Disc) -> Self:
        return cls(x=disc.x, y=disc.y, diameter_px=disc.diameter_px)

    def to_disc(self) -> Disc:
        return Disc(x=self.x, y=self.y, diameter_px=self.diameter_px)


class RegionSchema(Schema):
    """A run-length encoded mask."""

    box: tuple[int, int, PositiveInt, PositiveInt]  # left, top, width, height
    runs: list[NonNegativeInt]  # in row-major order, alternating, starting outside the region

    @model_validator(mode="after")
    def _require_runs_to_fill_box(self) -> Self:
        pixel_count = self.box[2] * self.box[3]
        if sum(self.runs) != pixel_count:
            raise ValueError(f"`runs` must sum to {pixel_count}, got {sum(self.runs)}")
        return self

    @classmethod
    def from_region(cls, region: RegionMask) -> Self:
        height, width = region.mask.shape
        changes = np.flatnonzero(np.diff(region.mask.ravel(), prepend=False))
        runs = np.diff(changes, prepend=0, append=region.mask.size)
        return cls(box=(region.left, region.top, width, height), runs=runs.tolist())

    def to_region(self) -> RegionMask:
        left, top, width, height = self.box
        is_foreground = np.arange(len(self.runs)) % 2 == 1
        return RegionMask(left, top, np.repeat(is_foreground, self.runs).reshape(height, width))
