"""Numba kernels for the greedy edge selection of entropy rate superpixels.

The objective is submodular, so an edge's last computed gain is an upper bound. Instead of a heap, a
bucket queue stores one byte per edge: the level (a narrow range of gains) at which the edge is next
evaluated. Sweeping the levels in order equals greedy selection, up to ties within a level.

Edge `4 * p + k` connects pixel `p` to its right, lower-left, lower or lower-right neighbour.
Weights are integers, so x log x is a table lookup. `parent` is a union-find forest in which a root
stores its region's negated size.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from funduscope.inference.jit import compile_inline_kernel, compile_kernel

MAX_WEIGHT = 4096  # the sum of eight weights fits in uint16
BLOCK_SIZE = 64  # number of edges whose levels are compared in one vector operation
POSITIVE_LEVEL_COUNT = 16  # number of levels for positive gains
# Number of levels from zero to the loss of merging two regions of average size.
NEGATIVE_LEVEL_COUNT = 20
LAST_LEVEL = 127  # accepts every edge
INACTIVE = 255  # level of an edge that is selected, inside a region or outside the image

_INTEGERS = np.arange(8 * MAX_WEIGHT + 1)
X_LOG_X = (_INTEGERS * np.log(np.maximum(_INTEGERS, 1))).astype(np.float32)


class PixelGraph(NamedTuple):
    weights: np.ndarray  # uint16 for each edge
    levels: np.ndarray  # uint8 for each edge, padded to whole blocks
    self_loops: np.ndarray  # uint16 for each pixel: the total weight of its unselected edges
    parent: np.ndarray  # int32 for each pixel
    offsets: np.ndarray  # index offsets from a pixel to its four forward neighbours
    x_log_x: np.ndarray


class GainScales(NamedTuple):
    size_cost: float  # the balancing term's weight
    positive_scale: float  # squared levels per unit of positive gain
    negative_scale: float  # squared levels per unit of negative gain


@compile_inline_kernel
def set_edge_weights(
    distances: np.ndarray, weight_table: np.ndarray, graph: PixelGraph, direction: int, width: int
) -> None:
    """Set the weights of the edges in `direction` to `weight_table[distances]`."""
    weights, levels, self_loops = graph.weights, graph.levels, graph.self_loops
    offset = uint64(graph.offsets[direction])
    for y in range(distances.shape[0]):
        row_start = y * width + (direction == 1)
        for x in range(distances.shape[1]):
            pixel, weight = uint64(row_start + x), weight_table[distances[y, x]]
            edge = uint64(4) * pixel + uint64(direction)
            weights[edge], levels[edge] = weight, 0
            self_loops[pixel] += weight
            self_loops[pixel + offset] += weight


@compile_inline_kernel
def find_max_entropy_gain(graph: PixelGraph, start: int, stop: int) -> float:
    """Return the maximum entropy gain among the edges of pixels [`start`, `stop`)."""
    weights, levels, self_loops, _, offsets, x_log_x = graph
    max_gain = np.float32(0)
    for index in range(4 * start, 4 * stop):
        edge = uint64(index)
        if levels[edge] != INACTIVE:
            pixel, neighbour = _get_endpoints(edge, offsets)
            loop, other_loop = self_loops[pixel], self_loops[neighbour]
            max_gain = max(
                max_gain, _compute_entropy_gain(weights[edge], loop, other_loop, x_log_x)
            )
    return float(max_gain)


@compile_inline_kernel
def sweep_level(
    graph: PixelGraph, scales: GainScales, level: int, start: int, stop: int, limit: int
) -> int:
    """Select up to `limit` of the edges queued at `level`, and return their count.

    Edges whose gain has fallen are requeued at a later level. Only pixels [`start`, `stop`) are
    modified; both bounds are multiples of `BLOCK_SIZE`. An edge whose regions extend outside that
    band stays queued, so concurrent sweeps of disjoint bands are deterministic.
    """
    weights, levels, self_loops, parent, offsets, x_log_x = graph
    band_start, band_length = uint64(start), uint64(stop - start)
    selected_count = 0
    for block in range(4 * start, 4 * stop, BLOCK_SIZE):
        queued_bits = _compare_block(levels, block, level)
        while queued_bits:
            edge = uint64(block) + trailing_zeros(queued_bits)
            queued_bits &= queued_bits - uint64(1)
            pixel, neighbour = _get_endpoints(edge, offsets)
            root = _find_root(parent, pixel, band_start, band_length)
            other_root = _find_root(parent, neighbour, band_start, band_length)
            if root == other_root:
                levels[edge] = INACTIVE
                continue
            if root - band_start >= band_length or other_root - band_start >= band_length:
                continue
            size, other_size, weight = -parent[root], -parent[other_root], weights[edge]
            gain = _compute_entropy_gain(weight, self_loops[pixel], self_loops[neighbour], x_log_x)
            size_loss = _compute_size_loss(size, other_size, x_log_x)
            new_level = _quantize_gain(gain - scales.size_cost * size_loss, scales)
            if new_level > level:
                levels[edge] = new_level
                continue
            if selected_count == limit:
                return selected_count
            if size < other_size:
                root, other_root = other_root, root
            parent[root], parent[other_root] = -size - other_size, root
            self_loops[pixel] -= weight
            self_loops[neighbour] -= weight
            levels[edge] = INACTIVE
            selected_count += 1
    return selected_count


@compile_kernel
def label_regions(parent: np.ndarray) -> np.ndarray:
    """Return an int32 label for each pixel, numbered from 0 in order of first occurrence."""
    labels = np.full(parent.size, -1, np.int32)
    region_count = 0
    for pixel in range(parent.size):
        root = _find_root(parent, uint64(pixel), uint64(0), uint64(parent.size))
        if labels[root] < 0:
            labels[root] = region_count
            region_count += 1
        labels[pixel] = labels[root]
    return labels


# Indices are unsigned, which avoids Numba's wraparound check for negative indices.


@compile_inline_kernel
def _get_endpoints(edge: int, offsets: np.ndarray) -> tuple[int, int]:
    pixel = edge >> uint64(2)
    return pixel, pixel + uint64(offsets[edge & uint64(3)])


@compile_inline_kernel
def _find_root(parent: np.ndarray, pixel: int, band_start: int, band_length: int) -> int:
    """Return the union-find root of `pixel`, or its first ancestor outside the band."""
    node = pixel
    while node - band_start < band_length and parent[node] >= 0:
        node = uint64(parent[node])
    if node != pixel:
        parent[pixel] = node
    return node


@compile_inline_kernel
def _compute_entropy_gain(weight: int, loop: int, other_loop: int, x_log_x: np.ndarray) -> float:
    """Return the entropy rate gain (Eq. 9) of moving `weight` from two self-loops to an edge."""
    edge_term = x_log_x[weight]
    return (x_log_x[loop] - x_log_x[uint64(loop - weight)] - edge_term) + (
        x_log_x[other_loop] - x_log_x[uint64(other_loop - weight)] - edge_term
    )


@compile_inline_kernel
def _compute_size_loss(size: int, other_size: int, x_log_x: np.ndarray) -> float:
    """Return the size entropy loss (Eq. 12) of merging two regions, times the pixel count."""
    merged_size = size + other_size
    if merged_size < x_log_x.size:
        return x_log_x[uint64(merged_size)] - x_log_x[uint64(size)] - x_log_x[uint64(other_size)]
    return size * math.log(merged_size / size) + other_size * math.log(merged_size / other_size)


@compile_inline_kernel
def _quantize_gain(gain: float, scales: GainScales) -> int:
    """Quantize `gain`. Levels are narrowest near 0, where weak edges and small regions compete."""
    level_offset = math.sqrt(
        abs(gain) * (scales.positive_scale if gain > 0 else scales.negative_scale)
    )
    return int(min(POSITIVE_LEVEL_COUNT - math.copysign(level_offset, gain), LAST_LEVEL))


@intrinsic
def _compare_block(_context: Any, array: Any, start: Any, value: Any) -> Any:
    """Return a bit mask in which bit i is set if `array[start + i] == value`, using SIMD."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), BLOCK_SIZE)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), BLOCK_SIZE), None)
        byte = builder.trunc(arguments[2], vector.element)
        first = builder.insert_element(ir.Constant(vector, None), byte, ir.IntType(32)(0))
        repeated = builder.shuffle_vector(first, first, zeros)
        equal = builder.icmp_unsigned("==", builder.load(address, align=1), repeated)
        return builder.bitcast(equal, ir.IntType(BLOCK_SIZE))

    return types.uint64(array, types.int64, types.int64), generate_code
