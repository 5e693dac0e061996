"""Numba kernels that visit each pixel once, regardless of how many boxes overlap it.

They keep prefix sums along y: a box's sum is the prefix sum at its bottom minus that at its top.
Inner loops run along single rows, so that the compiler can vectorise them.
"""

import numpy as np

from funduscope.inference.jit import compile_kernel

LBP_BIN_COUNT = 10


@compile_kernel
def encode_pixel_pairs(quantized: np.ndarray, dy: int, dx: int) -> np.ndarray:
    """Encode each unordered pair of grey levels, (`dy`, `dx`) apart, as a lower-triangle index."""
    codes = np.empty((quantized.shape[0] - dy, quantized.shape[1] - abs(dx)), np.uint8)
    for y in range(codes.shape[0]):
        first_row, second_row, output = (
            quantized[y][max(-dx, 0) :],
            quantized[y + dy][max(dx, 0) :],
            codes[y],
        )
        for x in range(len(output)):
            high, low = max(first_row[x], second_row[x]), min(first_row[x], second_row[x])
            output[x] = (np.uint8(high * (high + 1)) >> 1) + low
    return codes


@compile_kernel
def compute_lbp_bins(plane: np.ndarray) -> np.ndarray:
    """Return the (H - 2, W - 2) LBP histogram bins. Bits run clockwise from the upper left."""
    bins = np.empty((plane.shape[0] - 2, plane.shape[1] - 2), np.uint8)
    for y in range(bins.shape[0]):
        above, middle, below, output = plane[y], plane[y + 1], plane[y + 2], bins[y]
        for x in range(len(output)):
            centre = middle[x + 1]
            code = (
                (above[x] > centre)
                | (above[x + 1] > centre) << 1
                | (above[x + 2] > centre) << 2
                | (middle[x + 2] > centre) << 3
                | (below[x + 2] > centre) << 4
                | (below[x + 1] > centre) << 5
                | (below[x] > centre) << 6
                | (middle[x] > centre) << 7
            )
            output[x] = np.uint16(np.uint16(code) * LBP_BIN_COUNT) >> 8
    return bins


@compile_kernel
def accumulate_histograms(
    codes: np.ndarray, height: int, width: int, step: int, weight: int, output: np.ndarray
) -> None:
    """Add `weight` × the histogram of each `height` × `width` window to (rows, columns, bins)."""
    row_count, column_count, bin_count = output.shape
    # The windows' vertical edges divide the image into strips, each with one running histogram.
    # `strip_indices` maps x to its strip, and `offsets` to that strip's first bin.
    is_edge = np.zeros((column_count - 1) * step + width + 1, np.bool_)
    for column in range(column_count):
        is_edge[column * step] = is_edge[column * step + width] = True
    strip_indices, offsets = np.zeros(len(is_edge), np.int64), np.zeros(len(is_edge) - 1, np.uint32)
    for x in range(len(offsets)):
        offsets[x] = strip_indices[x] * bin_count
        strip_indices[x + 1] = strip_indices[x] + is_edge[x + 1]
    histograms = np.zeros(strip_indices[-1] * bin_count, np.int64)
    for y in range((row_count - 1) * step + height):
        if _is_box_top(y, step, row_count):
            _accumulate_strips(histograms, strip_indices, width, step, -weight, output[y // step])
        code_row = codes[y]
        for x in range(len(offsets)):
            histograms[offsets[x] + code_row[x]] += 1
        if _is_box_top(y + 1 - height, step, row_count):
            _accumulate_strips(
                histograms, strip_indices, width, step, weight, output[(y + 1 - height) // step]
            )


@compile_kernel
def _is_box_top(y: int, step: int, row_count: int) -> bool:
    return 0 <= y < row_count * step and y % step == 0


@compile_kernel
def _accumulate_strips(
    histograms: np.ndarray,
    strip_indices: np.ndarray,
    width: int,
    step: int,
    weight: int,
    output: np.ndarray,
) -> None:
    """Add to each window of one grid row, (columns, bins), the histograms of its strips."""
    column_count, bin_count = output.shape
    window = np.zeros(bin_count, np.int64)
    first_strip = end_strip = 0
    for column in range(column_count):
        while end_strip < strip_indices[column * step + width]:
            entering = histograms[end_strip * bin_count :]
            for index in range(bin_count):
                window[index] += entering[index]
            end_strip += 1
        while first_strip < strip_indices[column * step]:
            leaving = histograms[first_strip * bin_count :]
            for index in range(bin_count):
                window[index] -= leaving[index]
            first_strip += 1
        window_output = output[column]
        for index in range(bin_count):
            window_output[index] += weight * window[index]


@compile_kernel
def accumulate_cube_counts(
    maxima: np.ndarray,
    minima: np.ndarray,
    size: int,
    step: int,
    power: int,
    is_squared: bool,
    output: np.ndarray,
) -> None:
    """Add to (rows, columns) each box's sum of n, or of n², over its cells of side 2 ** `power`.

    n is the number of cubes that cover a cell's grey-level range. `maxima` and `minima` are the
    extrema of the cell that starts at each pixel. The cube height is 256 × cell side / `size`.
    """
    row_count, column_count = output.shape
    cell_size = 1 << power
    span = size // cell_size * cell_size
    width = (column_count - 1) * step + span - cell_size + 1
    scale, shift = np.uint32(size), np.uint32((8 + power) & 31)
    prefix_sums = np.zeros((cell_size, width), np.int64)  # one row per value of y % cell_size
    for y in range((row_count - 1) * step + span - cell_size + 1):
        max_row, min_row, column_sums = maxima[y], minima[y], prefix_sums[y % cell_size]
        if _is_box_top(y, step, row_count):
            _accumulate_cells(column_sums, cell_size, span, step, -1, output[y // step])
        for x in range(width):
            top = np.uint32(max_row[x] * scale) >> shift
            bottom = np.uint32(min_row[x] * scale) >> shift
            cube_count = np.uint32(top - bottom + np.uint32(1))
            column_sums[x] += np.uint32(cube_count * cube_count) if is_squared else cube_count
        if _is_box_top(y + cell_size - span, step, row_count):
            _accumulate_cells(
                column_sums, cell_size, span, step, 1, output[(y + cell_size - span) // step]
            )


@compile_kernel
def _accumulate_cells(
    column_sums: np.ndarray, cell_size: int, span: int, step: int, sign: int, output: np.ndarray
) -> None:
    """Add `sign` × the sum of `column_sums` at a stride of `cell_size` across each box."""
    prefix_sums = np.zeros(len(column_sums) + cell_size, np.int64)
    shifted_sums = prefix_sums[cell_size:]
    for x in range(len(column_sums)):
        shifted_sums[x] = prefix_sums[x] + column_sums[x]
    for column in range(len(output)):
        output[column] += sign * (prefix_sums[column * step + span] - prefix_sums[column * step])
