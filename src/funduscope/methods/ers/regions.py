"""Labelled regions as pixel lists, so that per-region statistics are single array operations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Regions:
    """N regions with P pixels in total."""

    labels: np.ndarray  # int32 (H, W): consecutive from 0, and -1 for the background
    rows: np.ndarray  # (P,), grouped by region, in raster order within each
    columns: np.ndarray
    areas: np.ndarray

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> Regions:
        pixel_indices = np.flatnonzero(labels >= 0)
        pixel_labels = labels.ravel()[pixel_indices]
        areas = np.bincount(pixel_labels)
        # NumPy's stable sort is a linear-time radix sort for 16-bit keys.
        order = np.argsort(pixel_labels.astype(np.min_scalar_type(len(areas))), kind="stable")
        rows, columns = np.divmod(pixel_indices[order].astype(np.int32), labels.shape[1])
        return cls(labels, rows, columns, areas)

    def __len__(self) -> int:
        return len(self.areas)

    @cached_property
    def starts(self) -> np.ndarray:
        """(N,) offset of each region's first pixel in `rows` and `columns`."""
        return np.cumsum(self.areas) - self.areas

    @cached_property
    def centres(self) -> np.ndarray:
        """(N, 2) of x and y."""
        return np.stack([self.reduce_mean(self.columns), self.reduce_mean(self.rows)], axis=1)

    @cached_property
    def _flat_indices_by_shape(self) -> dict[tuple[int, int], np.ndarray]:
        return {}

    def sample_pixels(self, plane: np.ndarray) -> np.ndarray:
        """Return the regions' (P, ...) pixel values in `plane`, which may be downsampled."""
        height, width = shape = plane.shape[:2]
        if shape not in self._flat_indices_by_shape:
            rows = (2 * self.rows + 1) * height // (2 * self.labels.shape[0])
            columns = (2 * self.columns + 1) * width // (2 * self.labels.shape[1])
            self._flat_indices_by_shape[shape] = (rows * width + columns).astype(np.intp)
        pixels = plane.reshape(height * width, *plane.shape[2:])
        return pixels.take(self._flat_indices_by_shape[shape], axis=0)

    def reduce_mean(self, values: np.ndarray) -> np.ndarray:
        """Reduce (P,) pixel values to (N,) region means."""
        return np.add.reduceat(values, self.starts, dtype=np.float64) / self.areas

    def sample_mean(self, plane: np.ndarray) -> np.ndarray:
        return self.reduce_mean(self.sample_pixels(plane))

    def find_peaks(self, plane: np.ndarray) -> np.ndarray:
        """Return the (N, 2) x and y of each region's maximum in `plane`."""
        values = self.sample_pixels(plane)
        maxima = np.maximum.reduceat(values, self.starts)
        max_indices = np.flatnonzero(values == self.expand_to_pixels(maxima))
        first_indices = max_indices[np.searchsorted(max_indices, self.starts)]
        return np.stack([self.columns[first_indices], self.rows[first_indices]], axis=1)

    def expand_to_pixels(self, values: np.ndarray) -> np.ndarray:
        """Expand (N, ...) region values to (P, ...) pixel values."""
        return np.repeat(values, self.areas, axis=0)

    def rasterize(self, values: np.ndarray) -> np.ndarray:
        """Return an image with each region filled with its entry of `values`, and 0 elsewhere."""
        image = np.zeros(self.labels.shape + values.shape[1:], values.dtype)
        image[self.rows, self.columns] = self.expand_to_pixels(values)
        return image

    @cached_property
    def neighbours(self) -> np.ndarray:
        """(M, 2) unique index pairs of the 4-adjacent regions."""
        pair_codes = []
        labels = self.labels
        for first, second in ((labels[:, :-1], labels[:, 1:]), (labels[:-1], labels[1:])):
            is_boundary = (first != second) & ((first | second) >= 0)
            first, second = first[is_boundary].astype(np.int64), second[is_boundary]
            pair_codes.append(np.minimum(first, second) * len(self) + np.maximum(first, second))
        return np.stack(np.divmod(np.unique(np.concatenate(pair_codes)), max(len(self), 1)), axis=1)
