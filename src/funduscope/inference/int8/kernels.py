"""Convolution kernels: uint8 activations and exact int32 sums.

A kernel computes tiles of 4×4 output pixels, one block of tiles and 16 output channels at a time.

A 3×3 convolution uses Winograd's F(4×4, 3×3), which needs 36 multiplications per tile instead of
144 (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016). With
`WINOGRAD_WEIGHT_TRANSFORM` scaled to integers, each output is 576 times the direct sum, modulo 2³².
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from funduscope.inference.int8.codegen import (
    FLOAT,
    INT8,
    INT16,
    INT32,
    INT64,
    CompiledModule,
    FunctionBuilder,
    Value,
)
from funduscope.inference.int8.matrix_product import (
    LANE_COUNT,
    SUM_SIZE,
    SUMS,
    WORD_ROW_COUNT,
    emit_byte_product,
    emit_word_product,
)

TILE_SIDE = 4
BLOCK_SIZE = 4 * WORD_ROW_COUNT  # tiles whose matrices stay in the L2 cache
WINOGRAD_SIDE = 6
WINOGRAD_MAX_SUM = 2**25  # 2³¹ over the factor 64 of 576; the factor 9 is invertible modulo 2³²
# 24 G, but with the last row divided by 4 to fit int16; `_transform_output` compensates.
WINOGRAD_WEIGHT_TRANSFORM = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]], np.float32
)

_INVERSE_OF_9 = pow(9, -1, 2**32)
_BYTES, _WORDS, _FLOATS = (ir.VectorType(lane, LANE_COUNT) for lane in (INT8, INT16, FLOAT))
# Between Winograd's 36 matrices: an extra cache line keeps them in different cache sets.
_MATRIX_GAP = 64
_SUM_STRIDE = BLOCK_SIZE * SUM_SIZE + _MATRIX_GAP


class KernelKind(StrEnum):
    WINOGRAD = "winograd"  # to uint8
    DIRECT = "direct"  # likewise
    DIRECT_FLOAT = "direct_float"  # to float32: each channel is the sum of two of the weights'

    def get_scratch_size(self, depth: int) -> int:
        """Return the size of `KernelArguments.scratch` in bytes."""
        size = WINOGRAD_SIDE**2 * (_SUM_STRIDE + _compute_input_stride(depth))
        return size if self is KernelKind.WINOGRAD else TILE_SIDE * SUM_SIZE


class KernelArguments(NamedTuple):
    """Addresses, counts and strides in bytes: `int` in a call, and `Value` in code generation."""

    source: Any
    output: Any
    tiles: Any  # int64 (tile_count, 2): each tile's offset in `source` and in `output`
    tile_count: Any
    next_tile: Any  # int64, initially 0, shared by the threads
    source_row_stride: Any  # between the inputs of adjacent pixels of a tile
    source_column_stride: Any
    chunk_offsets: Any  # from a pixel's first input; direct only
    depth: Any  # terms of each sum: input channels for Winograd, otherwise the chunks' bytes
    weights: Any  # for each 16 channels: 36 int16 matrices for Winograd, otherwise one of int8
    biases: Any  # int32 per output channel
    scales: Any  # float32 per output channel
    zero_point: Any  # of a uint8 output
    channel_count: Any  # of `weights`; arrays are padded to a multiple of `LANE_COUNT`
    row_stride: Any  # of the output
    column_stride: Any
    channel_offsets: Any  # int64 per channel of a float32 output
    addition: Any  # 0, or float32 (3,): the factors of a sum's two operands, and its offset
    addend_offset: Any  # from an output value to the one that is added to it
    is_addend_first: Any  # the order of the operands affects rounding
    scratch: Any  # memory of the calling thread


@cache
def get_kernel(kind: KernelKind) -> Callable[..., None]:
    """Return the function that takes `*KernelArguments`. It checks no bounds."""
    return compile_kernels().get_function(kind, len(KernelArguments._fields))


@cache
def compile_kernels() -> CompiledModule:
    module = ir.Module()
    for kind in KernelKind:
        _KernelEmitter(FunctionBuilder(module, kind, len(KernelArguments._fields))).emit(kind)
    return CompiledModule(module)


def _compute_input_stride(depth: Any) -> Any:
    return depth * (2 * BLOCK_SIZE) + _MATRIX_GAP


def _transform_input(d: Sequence[Value]) -> list[Value]:
    """Multiply by Bᵀ. Its rows' absolute sums are at most 10, so two passes fit int16."""
    first_even, first_odd = d[4] - d[2] * 4, d[3] - d[1] * 4
    second_even, half_odd = d[4] - d[2], d[3] - d[1]
    second_odd = half_odd + half_odd
    return [
        (d[0] - d[2]) * 4 + second_even,
        first_even + first_odd,
        first_even - first_odd,
        second_even + second_odd,
        second_even - second_odd,
        d[5] - d[3] - half_odd * 4,
    ]


def _transform_output(m: Sequence[Value]) -> list[Value]:
    """Multiply by Aᵀ, with its last column times 4."""
    first_sum, first_difference = m[1] + m[2], m[1] - m[2]
    second_sum, second_difference = m[3] + m[4], (m[3] - m[4]) * 2
    return [
        m[0] + first_sum + second_sum,
        first_difference + second_difference,
        first_sum + second_sum * 4,
        first_difference + (second_difference + m[5]) * 4,
    ]


def _round(floats: Value) -> Value:
    return floats.call_intrinsic("llvm.lrint.v16i32.v16f32", result_type=SUMS)


def _clip_to_uint8(integers: Value) -> Value:
    return integers.call_intrinsic("llvm.smax.v16i32", 0).call_intrinsic("llvm.smin.v16i32", 255)


class _KernelEmitter:
    def __init__(self, function: FunctionBuilder) -> None:
        self._function, self._arguments = function, KernelArguments(*function.arguments)
        # Winograd's scratch memory: 36 matrices of sums, and then 36 of transformed inputs.
        self._inputs = self._arguments.scratch + WINOGRAD_SIDE**2 * _SUM_STRIDE
        self._input_stride = _compute_input_stride(self._arguments.depth)

    def emit(self, kind: KernelKind) -> None:
        function, arguments = self._function, self._arguments
        with function.loop_shared(arguments.next_tile, arguments.tile_count, BLOCK_SIZE) as first:
            self._block_tiles = arguments.tiles + first * 16
            remaining_count = arguments.tile_count - first
            self._block_size = remaining_count.call_intrinsic("llvm.smin.i64", BLOCK_SIZE)
            if kind is KernelKind.WINOGRAD:
                self._emit_winograd_block()
            else:
                is_float = kind is KernelKind.DIRECT_FLOAT
                self._emit_direct_block(self._store_floats if is_float else self._store_bytes)
        function.emit_return()

    @contextmanager
    def _loop_over_tiles(self) -> Iterator[tuple[Value, Value, Value]]:
        """Yield a tile's index in the block, and the addresses of its first input and output."""
        with self._function.loop(self._block_size) as tile:
            source, output = ((self._block_tiles + tile * 16 + byte).load(INT64) for byte in (0, 8))
            yield tile, self._arguments.source + source, self._arguments.output + output

    def _emit_direct_block(self, store_row: Callable[[Value, Value, list[Value]], None]) -> None:
        function, arguments = self._function, self._arguments
        with (
            function.loop(arguments.channel_count, LANE_COUNT) as channel,
            self._loop_over_tiles() as (_, source, output),
            function.loop(TILE_SIDE) as y,
        ):
            row = source + y * arguments.source_row_stride
            pixels = [row + arguments.source_column_stride * x for x in range(TILE_SIDE)]
            weights = arguments.weights + channel * arguments.depth
            sums = emit_byte_product(
                function, pixels, arguments.chunk_offsets, weights, arguments.depth
            )
            store_row(output + y * arguments.row_stride, channel, sums)

    def _emit_winograd_block(self) -> None:
        function, arguments = self._function, self._arguments
        with self._loop_over_tiles() as (tile, source, _):
            self._transform_inputs(source, tile)
        with function.loop(arguments.channel_count, LANE_COUNT) as channel:
            with function.loop(WINOGRAD_SIDE**2) as matrix:
                first_column = channel * WINOGRAD_SIDE**2 + matrix * LANE_COUNT
                emit_word_product(
                    function,
                    self._inputs + matrix * self._input_stride,
                    arguments.weights + first_column * arguments.depth * 2,
                    arguments.scratch + matrix * _SUM_STRIDE,
                    [self._block_size, arguments.depth * 2],
                )
            with self._loop_over_tiles() as (tile, _, output):
                self._transform_sums(arguments.scratch + tile * SUM_SIZE, output, channel)

    def _transform_inputs(self, source: Value, tile: Value) -> None:
        function, arguments, indices = self._function, self._arguments, range(WINOGRAD_SIDE)
        word_size, temporary = 2 * LANE_COUNT, arguments.scratch
        with function.loop(arguments.depth, LANE_COUNT) as channel:
            with function.loop(WINOGRAD_SIDE) as row_index:
                row = source + channel + row_index * arguments.source_row_stride
                pixels = [(row + arguments.source_column_stride * x).load(_BYTES) for x in indices]
                words = [pixel.apply("zext", _WORDS) for pixel in pixels]
                for x, value in enumerate(_transform_input(words)):
                    (temporary + (row_index + x * WINOGRAD_SIDE) * word_size).store(value)
            with function.loop(WINOGRAD_SIDE) as column_index:
                column = temporary + column_index * (WINOGRAD_SIDE * word_size)
                words = [(column + y * word_size).load(_WORDS) for y in indices]
                first = self._inputs + (tile * arguments.depth + channel) * 2
                for y, value in enumerate(_transform_input(words)):
                    (first + (column_index + y * WINOGRAD_SIDE) * self._input_stride).store(value)

    def _transform_sums(self, sums: Value, output: Value, channel: Value) -> None:
        indices = range(WINOGRAD_SIDE)
        with self._function.loop(WINOGRAD_SIDE) as column_index:
            addresses = [sums + (column_index + y * WINOGRAD_SIDE) * _SUM_STRIDE for y in indices]
            values = _transform_output([address.load(SUMS) for address in addresses])
            for address, value in zip(addresses, values, strict=False):
                address.store(value)
        with self._function.loop(TILE_SIDE) as row_index:
            addresses = [sums + (row_index * WINOGRAD_SIDE + x) * _SUM_STRIDE for x in indices]
            values = _transform_output([address.load(SUMS) for address in addresses])
            row_sums = [(value * _INVERSE_OF_9).apply("ashr", 6) for value in values]
            self._store_bytes(output + row_index * self._arguments.row_stride, channel, row_sums)

    def _store_bytes(self, row: Value, channel: Value, row_sums: list[Value]) -> None:
        """Requantize one row of a tile, with the rounding of ONNX Runtime."""
        arguments = self._arguments
        zero_points = arguments.zero_point.apply("trunc", INT32).broadcast(LANE_COUNT)
        addresses = [row + channel + arguments.column_stride * x for x in range(TILE_SIDE)]
        values = [_round(scaled) + zero_points for scaled in self._scale_sums(channel, row_sums)]
        with self._function.branch_if_nonzero(arguments.addition) as (with_addend, without_addend):
            with with_addend:
                for address, value in zip(addresses, values, strict=True):
                    addend = (address + arguments.addend_offset).load(_BYTES).apply("zext", SUMS)
                    total = self._add_quantized(_clip_to_uint8(value), addend)
                    address.store(_clip_to_uint8(total).apply("trunc", _BYTES))
            with without_addend:
                for address, value in zip(addresses, values, strict=True):
                    address.store(_clip_to_uint8(value).apply("trunc", _BYTES))

    def _add_quantized(self, value: Value, addend: Value) -> Value:
        addition, is_addend_first = self._arguments.addition, self._arguments.is_addend_first
        first_ratio, second_ratio, total = (
            (addition + 4 * index).load(FLOAT).broadcast(LANE_COUNT) for index in range(3)
        )
        for ratio, operands in [(second_ratio, (value, addend)), (first_ratio, (addend, value))]:
            operand = is_addend_first.select_if_positive(*operands).apply("sitofp", _FLOATS)
            total = operand.call_intrinsic("llvm.fma.v16f32", ratio, total)
        return _round(total)

    def _scale_sums(self, channel: Value, row_sums: list[Value]) -> list[Value]:
        biases = (self._arguments.biases + channel * 4).load(SUMS)
        scales = (self._arguments.scales + channel * 4).load(_FLOATS)
        return [(sums + biases).apply("sitofp", _FLOATS).apply("fmul", scales) for sums in row_sums]

    def _store_floats(self, row: Value, channel: Value, row_sums: list[Value]) -> None:
        """Combine each pair of lanes into one channel, and scatter the channels."""
        arguments = self._arguments
        for x, scaled in enumerate(self._scale_sums(channel, row_sums)):
            high, low = scaled.split_pairs()
            (arguments.scratch + x * SUM_SIZE).store(high.apply("fadd", low))
        lane_count = (arguments.channel_count - channel).call_intrinsic("llvm.smin.i64", LANE_COUNT)
        with self._function.loop(lane_count, 2) as lane:
            plane = row + (arguments.channel_offsets + (channel + lane) * 4).load(INT64)
            for x in range(TILE_SIDE):
                value = (arguments.scratch + lane * 2 + x * SUM_SIZE).load(FLOAT)
                (plane + arguments.column_stride * x).store(value)
