"""Quantized feature maps, and the operators on them that NumPy provides."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from funduscope.core.threads import process_row_bands

MARGIN = 12  # pixels around each image: padding, and the part of a tile beyond the last pixel

_ALIGNMENT = 64  # bytes in a cache line
_BAND_HEIGHT = 32


class Quantization(NamedTuple):
    """A uint8 value `q` stands for `(q - zero_point) * scale`."""

    scale: np.float32
    zero_point: int


def allocate_aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an uninitialized array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


@dataclass(frozen=True)
class FeatureMap:
    """A batch of uint8 images, channels last, each inside a margin of undefined content."""

    buffer: np.ndarray  # (N, H + 2 MARGIN, W + 2 MARGIN, at least `channel_count`)
    channel_count: int

    @classmethod
    def allocate(cls, shape: tuple[int, ...], channel_count: int) -> Self:
        """Return an uninitialized map whose `pixels` have `shape`."""
        count, height, width, depth = shape
        padded_shape = count, height + 2 * MARGIN, width + 2 * MARGIN, depth
        return cls(allocate_aligned(padded_shape, np.uint8), channel_count)

    @property
    def pixels(self) -> np.ndarray:
        return self.buffer[:, MARGIN:-MARGIN, MARGIN:-MARGIN]

    def pad(self, padding: int, value: int) -> np.ndarray:
        """Set `padding` pixels of the margin to `value`; return a view that starts with them."""
        padded = self.buffer[:, MARGIN - padding :, MARGIN - padding :]
        height, width = (side + padding for side in self.pixels.shape[1:3])
        padded[:, :padding] = padded[:, height : height + padding] = value
        padded[:, :, :padding] = padded[:, :, width : width + padding] = value
        return padded


def compute_output_size(size: int, extent: int, stride: int, padding: int) -> int:
    """Return how many windows of `extent` pixels fit along one padded axis."""
    return (size + 2 * padding - extent) // stride + 1


def quantize_images(
    quantization: Quantization, images: np.ndarray, thread_count: int
) -> FeatureMap:
    """Quantize float32 (N, H, W, C) `images`."""
    output = FeatureMap.allocate(images.shape, images.shape[3])

    def quantize_band(rows: slice) -> None:
        band = images[:, rows] / quantization.scale
        np.rint(band, out=band)
        band += quantization.zero_point
        output.pixels[:, rows] = np.clip(band, 0, 255, out=band)

    process_row_bands(quantize_band, images.shape[1], _BAND_HEIGHT, thread_count)
    return output


def upsample_map(factor: int, source: FeatureMap, _thread_count: int) -> FeatureMap:
    """Repeat each pixel `factor` times along both axes."""
    count, height, width, depth = source.pixels.shape
    shape = count, height * factor, width * factor, depth
    output = FeatureMap.allocate(shape, source.channel_count)
    pixel_type = np.dtype((np.void, depth))  # NumPy then copies a pixel at a time
    for x in range(factor):
        output.pixels.view(pixel_type)[:, ::factor, x::factor] = source.pixels.view(pixel_type)
    for y in range(1, factor):
        output.pixels[:, y::factor] = output.pixels[:, ::factor]
    return output


def pool_maximum(
    extent: int, stride: int, padding: int, source: FeatureMap, thread_count: int
) -> FeatureMap:
    """Max pooling over square windows of `extent` pixels."""
    count, *sides, depth = source.pixels.shape
    height, width = (compute_output_size(side, extent, stride, padding) for side in sides)
    output = FeatureMap.allocate((count, height, width, depth), source.channel_count)
    padded, pixel_type = source.pad(padding, 0), np.dtype((np.void, depth))
    last_start = (width - 1) * stride

    def pool_band(rows: slice) -> None:
        maxima = reduce(np.maximum, (padded[:, y::stride][:, rows] for y in range(extent)))
        # At every column first: contiguous operands are faster than `stride` times fewer pixels.
        maxima = reduce(np.maximum, (maxima[:, :, x : x + last_start + 1] for x in range(extent)))
        output.pixels.view(pixel_type)[:, rows] = maxima.view(pixel_type)[:, :, ::stride]

    process_row_bands(pool_band, height, _BAND_HEIGHT // 4, thread_count)
    return output


def allocate_logits(shape: tuple[int, int, int, int], factor: int) -> np.ndarray:
    """Return float32 (N, C / `factor`², `factor`, `factor`, H, W) for `shape` (N, C, H, W).

    Its memory is in the order of a pixel shuffle by `factor`, which therefore copies nothing.
    """
    count, channel_count, height, width = shape
    shuffled_shape = count, channel_count // factor**2, height, factor, width, factor
    return np.empty(shuffled_shape, np.float32).transpose(0, 1, 3, 5, 2, 4)


def shuffle_logits(factor: int, logits: np.ndarray, _thread_count: int) -> np.ndarray:
    """Pixel shuffle of `allocate_logits`' array to (N, C / `factor`², H `factor`, W `factor`)."""
    count, *_, height, width = logits.shape
    groups = logits.reshape(count, -1, factor, factor, height, width)
    return groups.transpose(0, 1, 4, 2, 5, 3).reshape(count, -1, height * factor, width * factor)


def pool_logits(extent: int, logits: np.ndarray, _thread_count: int) -> np.ndarray:
    """Max pooling of `allocate_logits`' array over disjoint windows of `extent` pixels."""
    for _ in range(2):  # the rows, and then the columns
        *outer_shape, height, width = logits.shape
        windows = logits[..., : height - height % extent, :]
        maxima = windows.reshape(*outer_shape, -1, extent, width).max(-2)
        logits = np.ascontiguousarray(maxima.swapaxes(-1, -2))
    return logits


def to_channels_first(tensor: FeatureMap | np.ndarray) -> np.ndarray:
    """Return (N, C, H, W), as ONNX expects it."""
    if isinstance(tensor, FeatureMap):
        tensor = tensor.pixels[..., : tensor.channel_count].transpose(0, 3, 1, 2)
    return np.ascontiguousarray(tensor.reshape(len(tensor), -1, *tensor.shape[-2:]))
