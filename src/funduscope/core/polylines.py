"""Many polylines in flat arrays, so that one NumPy call processes all of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Polylines:
    """Open polylines, concatenated."""

    points: np.ndarray  # float (N, 2): x, y
    point_counts: np.ndarray  # int (L,): the number of points of each line

    def __len__(self) -> int:
        return len(self.point_counts)

    @cached_property
    def complex_points(self) -> np.ndarray:
        """Complex (N,): `x + iy` of each point."""
        return np.ascontiguousarray(self.points, np.float64).view(np.complex128)[:, 0]

    @cached_property
    def line_indices(self) -> np.ndarray:
        """Int (N,): the line of each point."""
        return np.repeat(np.arange(len(self)), self.point_counts)

    @cached_property
    def last_indices(self) -> np.ndarray:
        """Int (L,): the index of each line's last point."""
        return np.cumsum(self.point_counts) - 1

    @cached_property
    def first_indices(self) -> np.ndarray:
        """Int (L,): the index of each line's first point."""
        return self.last_indices - self.point_counts + 1

    @cached_property
    def tangents(self) -> np.ndarray:
        """Complex (N,): the unit direction of the line at each point."""
        points = self.complex_points
        return np.sign(points[self.shift_indices(1)] - points[self.shift_indices(-1)])

    @cached_property
    def step_lengths(self) -> np.ndarray:
        """Float (N,): the distance to the next point of the line; 0 for its last point."""
        return abs(self.complex_points[self.shift_indices(1)] - self.complex_points)

    @cached_property
    def arc_lengths(self) -> np.ndarray:
        """Float (L,): the length of each line."""
        return np.bincount(self.line_indices, self.step_lengths, len(self))

    @cached_property
    def chord_lengths(self) -> np.ndarray:
        """Float (L,): the distance between the ends of each line."""
        return np.hypot(*(self.points[self.last_indices] - self.points[self.first_indices]).T)

    def shift_indices(self, offset: int) -> np.ndarray:
        """Return the index `offset` points further along each point's line, clamped to its ends."""
        shifted = np.arange(len(self.points)) + offset
        if offset > 0:
            return np.minimum(shifted, self.last_indices[self.line_indices])
        return np.maximum(shifted, self.first_indices[self.line_indices])

    def sum_neighbourhoods(self, values: np.ndarray, radius: int) -> np.ndarray:
        """Sum per-point `values` over up to `radius` points to each side along the line."""
        totals = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
        return totals[self.shift_indices(radius) + 1] - totals[self.shift_indices(-radius)]

    def smooth(self, pass_count: int) -> Self:
        """Apply a binomial filter along each line `pass_count` times. The ends do not move."""
        following, preceding = self.shift_indices(1), self.shift_indices(-1)
        for ends in (self.first_indices, self.last_indices):
            following[ends] = preceding[ends] = ends
        points = self.complex_points
        for _ in range(pass_count):
            points = (points.take(preceding) + 2 * points + points.take(following)) * 0.25
        return type(self)(points.view(np.float64).reshape(-1, 2), self.point_counts)

    def resample(self, spacing: float) -> tuple[Self, np.ndarray]:
        """Return lines with points about `spacing` apart, and their fractional source indices."""
        counts = np.maximum(np.rint(self.arc_lengths / spacing).astype(int), 1) + 1
        lines = np.repeat(np.arange(len(self)), counts)
        fractions = (np.arange(len(lines)) - (np.cumsum(counts) - counts)[lines]) / (counts - 1)[
            lines
        ]
        steps = self.step_lengths.copy()
        steps[self.last_indices] = 1  # separates consecutive lines
        distances = np.cumsum(steps) - steps
        targets = distances[self.first_indices][lines] + fractions * self.arc_lengths[lines]
        if not len(targets):
            return self, targets
        x, y, source_indices = (
            np.interp(targets, distances, values)
            for values in (*self.points.T, np.arange(len(distances)))
        )
        return type(self)(np.column_stack([x, y]), counts), source_indices

    def select(self, is_selected: np.ndarray) -> Self:
        """Return the lines for which the bool (L,) `is_selected` is true."""
        return type(self)(
            self.points[is_selected[self.line_indices]], self.point_counts[is_selected]
        )

    def split_values(self, values: np.ndarray) -> list[np.ndarray]:
        """Split per-point `values` into one array for each line."""
        return np.split(values, self.first_indices[1:]) if len(self) else []
