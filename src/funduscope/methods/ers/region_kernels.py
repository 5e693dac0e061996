"""Numba kernels that measure all regions in one call; per-region library calls take seconds."""

import math

import numpy as np
from numba import int64

from funduscope.inference.jit import compile_inline_kernel, compile_kernel


@compile_kernel
def compute_value_statistics(
    values: np.ndarray, starts: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """(N, 4, C): mean, median, standard deviation and entropy in bits of uint8 (P, C) `values`."""
    statistics = np.empty((len(starts), 4, values.shape[1]))
    histogram = np.zeros(256, np.int64)
    for region in range(len(starts)):
        for channel in range(values.shape[1]):
            region_values = values[starts[region] : starts[region] + areas[region], channel]
            _compute_histogram_statistics(region_values, histogram, statistics[region, :, channel])
    return statistics


@compile_inline_kernel
def _compute_histogram_statistics(
    values: np.ndarray, histogram: np.ndarray, output: np.ndarray
) -> None:
    """Write the four statistics to `output`. `histogram` is a buffer, zero on entry and on exit."""
    area, low, high = len(values), 255, 0
    for value in values:
        histogram[value] += 1
        low, high = min(low, int64(value)), max(high, int64(value))
    total, square_sum, entropy, median, cumulative_count = 0.0, 0.0, 0.0, 0.0, 0
    for level in range(low, high + 1):
        count = histogram[level]
        if count:
            total += count * level
            square_sum += count * level * level
            entropy -= count * math.log2(count / area)
            for median_index in ((area - 1) // 2, area // 2):
                if cumulative_count <= median_index and median_index < cumulative_count + count:
                    median += level / 2
            cumulative_count += count
            histogram[level] = 0
    output[0], output[1], output[3] = total / area, median, entropy / area
    output[2] = math.sqrt(max(square_sum / area - output[0] ** 2, 0.0))


@compile_kernel
def measure_outlines(
    padded_labels: np.ndarray, rows: np.ndarray, columns: np.ndarray, region_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return hole counts (N,), perimeters (N,) and a border flag for each pixel (P,).

    It counts 2 × 2 bit quads (Gray 1971). `padded_labels` has a one-pixel border of -1.
    """
    euler, perimeters = np.zeros(region_count), np.zeros(region_count)
    on_border = np.zeros(len(rows), np.bool_)
    for pixel in range(len(rows)):
        y, x = rows[pixel] + 1, columns[pixel] + 1
        region = padded_labels[y, x]
        for dy, dx in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            side_count = int(padded_labels[y + dy, x] == region) + int(
                padded_labels[y, x + dx] == region
            )
            filled_count = 1 + side_count + int(padded_labels[y + dy, x + dx] == region)
            on_border[pixel] |= side_count < 2
            # A quad is visited once per filled pixel, so its contribution is divided among them.
            if filled_count == 2 and side_count == 1:
                perimeters[region] += 0.5
            elif filled_count < 4:
                perimeters[region] += math.sqrt(0.5) / (3 if filled_count == 3 else 1)
                euler[region] += (
                    0.25 if filled_count == 1 else -0.25 / (3 if filled_count == 3 else 1)
                )
    return np.rint(1 - euler), perimeters, on_border


@compile_kernel
def compute_hull_areas(
    rows: np.ndarray, columns: np.ndarray, starts: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """The area of the convex hull around each connected region's pixels, taken as squares."""
    hulls = np.empty(len(starts))
    for region in range(len(starts)):
        start, area = starts[region], areas[region]
        top = rows[start]
        # Maximum x and negated minimum x on each horizontal grid line between pixel rows.
        extents = np.full((2, rows[start + area - 1] - top + 2), -np.inf)
        for pixel in range(start, start + area):
            for line in (rows[pixel] - top, rows[pixel] - top + 1):
                extents[0, line] = max(extents[0, line], columns[pixel] + 1)
                extents[1, line] = max(extents[1, line], -columns[pixel])
        vertices = np.empty(extents.shape[1], np.int64)
        hulls[region] = _integrate_upper_hull(extents[0], vertices) + _integrate_upper_hull(
            extents[1], vertices
        )
    return hulls


@compile_inline_kernel
def _integrate_upper_hull(heights: np.ndarray, vertices: np.ndarray) -> float:
    vertex_count = 0
    for line in range(len(heights)):
        while vertex_count >= 2:
            a, b = vertices[vertex_count - 2], vertices[vertex_count - 1]
            if (heights[b] - heights[a]) * (line - a) > (heights[line] - heights[a]) * (b - a):
                break
            vertex_count -= 1
        vertices[vertex_count] = line
        vertex_count += 1
    area = 0.0
    for vertex in range(1, vertex_count):
        a, b = vertices[vertex - 1], vertices[vertex]
        area += (heights[a] + heights[b]) * (b - a) / 2
    return area
