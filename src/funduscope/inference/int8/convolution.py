"""A convolution layer: its weights packed for a kernel, and the kernel's calls."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from funduscope.core.threads import run_concurrently
from funduscope.inference.int8.feature_map import (
    MARGIN,
    FeatureMap,
    Quantization,
    allocate_aligned,
    allocate_logits,
    compute_output_size,
)
from funduscope.inference.int8.kernels import (
    BLOCK_SIZE,
    TILE_SIDE,
    WINOGRAD_MAX_SUM,
    WINOGRAD_SIDE,
    WINOGRAD_WEIGHT_TRANSFORM,
    KernelArguments,
    KernelKind,
    get_kernel,
)
from funduscope.inference.int8.matrix_product import CHUNK_SIZE, LANE_COUNT, MAX_BYTE_WEIGHT

_MAX_WINOGRAD_DILATION = 2  # its tiles span 4 times the dilation, which `MARGIN` must cover


class Window(NamedTuple):
    """The geometry of a square convolution or pooling window, in pixels."""

    size: int
    stride: int
    padding: int
    dilation: int

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1


class Addition(NamedTuple):
    """The sum of a convolution's output and another map."""

    coefficients: np.ndarray  # float32: the factor of each operand, and the offset
    is_addend_first: bool

    @classmethod
    def from_quantizations(
        cls, first: Quantization, second: Quantization, total: Quantization, is_addend_first: bool
    ) -> Self:
        ratios = first.scale / total.scale, second.scale / total.scale
        offset = total.zero_point - (ratios[0] * first.zero_point + ratios[1] * second.zero_point)
        return cls(np.array([*ratios, offset], np.float32), is_addend_first)


class Convolution:
    """Computes `(sum(weights * (input - input_zero_point)) + biases) * scales` per channel.

    Args:
        weights: Int8 (output channels, input channels, size, size), at most `MAX_BYTE_WEIGHT`.
            Each channel of a float output is the sum of two; see `split_float_weights`.
        biases: Integers, one per channel of `weights`.
        scales: Float32, likewise.
        window: Its size must be that of `weights`.
        source_depth: The last dimension of the input's buffer.
        zero_points: Those of the input and of the output; the latter is `None` for float32.
        shuffle_factor: That of the pixel shuffle which follows a float output.

    Raises:
        ValueError: The arguments are inconsistent, or a kernel would read beyond `MARGIN`.
    """

    def __init__(
        self,
        weights: np.ndarray,
        biases: np.ndarray,
        scales: np.ndarray,
        window: Window,
        source_depth: int,
        zero_points: tuple[int, int | None],
        shuffle_factor: int = 1,
    ) -> None:
        is_supported = (
            weights.size > 0
            and -MAX_BYTE_WEIGHT <= weights.min() <= weights.max() <= MAX_BYTE_WEIGHT
            and weights.shape[2:] == (window.size, window.size)
            and {len(biases), len(scales)} <= {1, len(weights)}
            and (zero_points[1] is not None or len(weights) % (2 * shuffle_factor**2) == 0)
            and min(window.stride, window.dilation, window.padding + 1, shuffle_factor) > 0
            and window.padding + (TILE_SIDE - 1) * window.stride < MARGIN  # the last tile's reach
        )
        if not is_supported:
            raise ValueError(f"No kernel supports weights of shape {weights.shape} with {window}.")
        self._window, self._source_depth = window, source_depth
        self._input_zero_point, self._zero_point = zero_points
        self._channel_count = len(weights)
        self._shuffle_factor = shuffle_factor
        self.output_depth = self._channel_count + -self._channel_count % LANE_COUNT
        padded = np.zeros((self.output_depth, source_depth, *weights.shape[2:]), weights.dtype)
        padded[: len(weights), : weights.shape[1]] = weights
        weight_sums = padded.reshape(len(padded), -1).sum(1, np.int32)
        self._biases = np.resize(biases, len(padded)) - self._input_zero_point * weight_sums
        self._biases = self._biases.astype(np.int32)
        self._scales = np.resize(scales, len(padded)).astype(np.float32)
        self._kind = self._select_kernel(padded, weight_sums)
        self._chunk_origins = np.zeros((0, 2), np.int64)  # row, and byte within the row
        if self._kind is KernelKind.WINOGRAD:
            self._depth, self._weights = source_depth, _pack_winograd_weights(padded)
        else:
            self._chunk_origins, self._weights = _pack_direct_weights(padded, window)
            self._depth = len(self._chunk_origins) * CHUNK_SIZE

    def __call__(self, source: FeatureMap, thread_count: int) -> FeatureMap | np.ndarray:
        """Return a `FeatureMap`, or the array of `allocate_logits` for a float output."""
        return self.convolve_and_add(None, source, None, thread_count)

    def convolve_and_add(
        self,
        addition: Addition | None,
        source: FeatureMap,
        addend: FeatureMap | None,
        thread_count: int,
    ) -> FeatureMap | np.ndarray:
        """Like a call, but add `addend` to the quantized output."""
        window = self._window
        count, *sides, depth = source.pixels.shape
        height, width = (
            compute_output_size(side, window.extent, window.stride, window.padding)
            for side in sides
        )
        if depth != self._source_depth or min(count, height, width) < 1:
            raise ValueError(f"An input of shape {source.pixels.shape} does not fit {window}.")
        padded = source.pad(window.padding, self._input_zero_point)
        if self._zero_point is None:
            tiled_height, tiled_width = (side + -side % TILE_SIDE for side in (height, width))
            shape = count, self._channel_count // 2, tiled_height, tiled_width
            logits = allocate_logits(shape, self._shuffle_factor)
            self._run_kernel(thread_count, padded, np.moveaxis(logits, (4, 5), (1, 2)))
            return logits[..., :height, :width]
        output = FeatureMap.allocate((count, height, width, self.output_depth), self._channel_count)
        if addend and addend.buffer.shape != output.buffer.shape:
            shapes = f"{output.pixels.shape} and {addend.pixels.shape}"
            raise ValueError(f"Maps of shapes {shapes} cannot be added.")
        self._run_kernel(thread_count, padded, output.pixels, addition, addend)
        return output

    def _select_kernel(self, weights: np.ndarray, weight_sums: np.ndarray) -> KernelKind:
        if self._zero_point is None:
            return KernelKind.DIRECT_FLOAT
        size, stride, padding, dilation = self._window
        if (size, stride) != (3, 1) or not padding <= dilation <= _MAX_WINOGRAD_DILATION:
            return KernelKind.DIRECT
        positive_sums = np.maximum(weights, 0).reshape(len(weights), -1).sum(1, np.int32)
        max_sum = 255 * int(np.maximum(positive_sums, positive_sums - weight_sums).max())
        is_exact = max_sum < WINOGRAD_MAX_SUM and self._source_depth % LANE_COUNT == 0
        return KernelKind.WINOGRAD if is_exact else KernelKind.DIRECT

    def _run_kernel(
        self,
        thread_count: int,
        source: np.ndarray,
        output: np.ndarray,
        addition: Addition | None = None,
        addend: FeatureMap | None = None,
    ) -> None:
        # A dilated Winograd tile takes every `spacing`-th pixel, so it sees no dilation.
        spacing = self._window.dilation if self._kind is KernelKind.WINOGRAD else 1
        stride = self._window.stride
        source_strides = source.strides[0], source.strides[1] * stride, source.strides[2] * stride
        tiles = _list_tiles(output.shape[:3], (source_strides, output.strides[:3]), spacing)
        chunk_offsets = self._chunk_origins[:, 0] * source.strides[1] + self._chunk_origins[:, 1]
        channel_indices = np.indices(output.shape[3:], np.int64).reshape(output.ndim - 3, -1)
        channel_offsets = output.strides[3:] @ channel_indices
        next_tile = np.zeros(1, np.int64)
        kernel = get_kernel(self._kind)

        def run_blocks() -> None:  # its closure keeps the arrays alive, even after an interrupt
            scratch = allocate_aligned((self._kind.get_scratch_size(self._depth),), np.uint8)
            arguments = KernelArguments(
                source=source.ctypes.data,
                output=output.ctypes.data,
                tiles=tiles.ctypes.data,
                tile_count=len(tiles),
                next_tile=next_tile.ctypes.data,
                source_row_stride=source_strides[1] * spacing,
                source_column_stride=source_strides[2] * spacing,
                chunk_offsets=chunk_offsets.ctypes.data,
                depth=self._depth,
                weights=self._weights.ctypes.data,
                biases=self._biases.ctypes.data,
                scales=self._scales.ctypes.data,
                zero_point=self._zero_point or 0,
                channel_count=self._channel_count,
                row_stride=output.strides[1] * spacing,
                column_stride=output.strides[2] * spacing,
                channel_offsets=channel_offsets.ctypes.data,
                addition=addition.coefficients.ctypes.data if addition else 0,
                addend_offset=addend.pixels.ctypes.data - output.ctypes.data if addend else 0,
                is_addend_first=bool(addition and addition.is_addend_first),
                scratch=scratch.ctypes.data,
            )
            kernel(*arguments)

        worker_count = min(thread_count, math.ceil(len(tiles) / BLOCK_SIZE))
        run_concurrently(*[run_blocks] * worker_count, thread_count=thread_count)


def split_float_weights(weights: np.ndarray, biases: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the `weights`, `biases` and `scales` of a `Convolution` with a float output.

    Each channel is quantized to 14 bits, and split into two channels of 7 bits.
    """
    base = 2 * MAX_BYTE_WEIGHT
    steps = np.abs(weights).max((1, 2, 3)) / (base * MAX_BYTE_WEIGHT)
    steps = np.maximum(steps, np.abs(biases) / 2**30 + 1e-30)  # the biases must fit int32
    integers = np.rint(weights / steps[:, None, None, None])
    high = np.rint(integers / base)
    pairs = (
        [high, integers - base * high],
        [0 * steps, np.rint(biases / steps)],
        [base * steps, steps],
    )
    return tuple(
        np.stack(pair, 1).reshape(-1, *pair[0].shape[1:]).astype(dtype)
        for pair, dtype in zip(pairs, (np.int8, np.int32, np.float32), strict=True)
    )


@lru_cache(maxsize=128)
def _list_tiles(
    shape: tuple[int, ...], strides: tuple[tuple[int, ...], ...], spacing: int
) -> np.ndarray:
    """Return int64 (tile count, 2): the byte offsets of each tile's first input and first output.

    `shape` is the output's (N, H, W), and `strides` are the input's and the output's along it.
    """
    rows, columns = (
        np.flatnonzero(np.arange(side) % (TILE_SIDE * spacing) < spacing) for side in shape[1:]
    )
    origins = np.stack(np.meshgrid(np.arange(shape[0]), rows, columns, indexing="ij"), -1)
    return origins.reshape(-1, 3) @ np.array(strides, np.int64).T


def _interleave_terms(matrices: np.ndarray, term_count: int) -> np.ndarray:
    """Reorder (channels, depth, ...) to (blocks, depth / term_count, lanes, term_count, ...)."""
    _, depth, *rest = matrices.shape
    blocks = matrices.reshape(-1, LANE_COUNT, depth // term_count, term_count, *rest)
    return blocks.swapaxes(1, 2)


def _pack_winograd_weights(weights: np.ndarray) -> np.ndarray:
    transform = np.kron(WINOGRAD_WEIGHT_TRANSFORM, WINOGRAD_WEIGHT_TRANSFORM)
    blocks = _interleave_terms(weights, 2)
    shape = len(blocks), WINOGRAD_SIDE**2, weights.shape[1] * LANE_COUNT
    packed = allocate_aligned(shape, np.int16)
    for block, packed_block in zip(blocks, packed, strict=True):
        packed_block[...] = transform @ block.astype(np.float32, order="C").reshape(-1, 9).T
    return packed


def _pack_direct_weights(weights: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Split each row of the window into chunks of bytes, and keep those that have a weight.

    Returns:
        The row and first byte of each chunk, and the packed weights.
    """
    channel_count, depth = weights.shape[:2]
    row_length = window.extent * depth
    rows = np.zeros((channel_count, window.size, row_length + -row_length % CHUNK_SIZE), np.int8)
    for x in range(window.size):
        start = x * window.dilation * depth
        rows[:, :, start : start + depth] = weights[..., x].swapaxes(1, 2)
    chunks = rows.reshape(channel_count, window.size, -1, CHUNK_SIZE)
    is_kept = chunks.any(0).any(2)
    is_kept[0, 0] = True  # a kernel's loops run at least once
    blocks = _interleave_terms(chunks[:, is_kept].reshape(channel_count, -1), 4)
    packed = allocate_aligned(blocks.shape, np.int8)
    packed[...] = blocks
    return np.argwhere(is_kept) * (window.dilation, CHUNK_SIZE), packed
