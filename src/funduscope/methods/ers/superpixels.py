"""Entropy rate superpixels (Liu, Tuzel, Ramalingam and Chellappa, CVPR 2011)."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from numbers import Integral

import numpy as np

from funduscope.core.errors import InputError
from funduscope.core.threads import get_thread_count
from funduscope.methods.ers import greedy

MAX_PIXELS = 100_000_000  # at about 30 bytes each

_STEPS_PER_LEVEL = 64  # quantization steps per grey level, for images of more than 8 bits
# Bands depend only on the image shape, so the thread count cannot change the result.
_MIN_BAND_ROWS = 192
_MAX_BANDS = 8
_ALL, _FIRST, _LAST = slice(None), slice(None, -1), slice(1, None)
_DIRECTIONS = (  # slices for both endpoints of the edges, and their squared length
    ((_ALL, _FIRST), (_ALL, _LAST), 1),
    ((_FIRST, _LAST), (_LAST, _FIRST), 2),
    ((_FIRST, _ALL), (_LAST, _ALL), 1),
    ((_FIRST, _FIRST), (_LAST, _LAST), 2),
)


def ers_superpixels(
    image: np.ndarray, n_segments: int, *, balance: float = 0.08, sigma: float = 2.0
) -> np.ndarray:
    """Segment a grey (H, W) or colour (H, W, 3) image into exactly `n_segments` regions.

    Returns int32 (H, W) labels from 0. Each region is 8-connected, and the result is deterministic.
    A higher `balance` (λ) gives more uniform sizes. `sigma` is the bandwidth of the Gaussian edge
    weights, in grey levels of 0..255; uint16 images, and floats that all lie in 0..1, are scaled to
    that range. `cv2.setNumThreads` limits its threads. Raises `InputError` if an argument has
    an invalid shape, type or range.
    """
    image = np.asarray(image)
    _validate_arguments(image, n_segments, balance, sigma)
    shape = image.shape[:2]
    pixel_count = shape[0] * shape[1]
    if n_segments == pixel_count:
        return np.arange(pixel_count, dtype=np.int32).reshape(shape)
    graph = _build_graph(image, sigma)
    bands = _split_into_bands(shape, graph.parent.size)
    thread_count = min(get_thread_count(), len(bands))
    with ThreadPoolExecutor(thread_count) as executor:
        map_function = executor.map if thread_count > 1 else map
        _select_edges(graph, bands, pixel_count, int(n_segments), balance, map_function)
    return greedy.label_regions(graph.parent[:pixel_count]).reshape(shape)


def _validate_arguments(image: np.ndarray, n_segments: int, balance: float, sigma: float) -> None:
    if image.ndim < 2 or image.shape[2:] not in {(), (1,), (3,)} or image.dtype.kind not in "buif":
        raise InputError(
            "`image` must be a numeric array of shape (H, W) or (H, W, 3), without an alpha "
            f"channel, got {image.dtype} of shape {image.shape}."
        )
    pixel_count = image.shape[0] * image.shape[1]
    if not 0 < pixel_count <= MAX_PIXELS:
        raise InputError(f"`image` must have 1 to {MAX_PIXELS:,} pixels, got {pixel_count:,}.")
    if not isinstance(n_segments, Integral) or not 1 <= n_segments <= pixel_count:
        raise InputError(
            f"`n_segments` must be an integer from 1 to {pixel_count:,}, got {n_segments!r}."
        )
    if not 0 <= balance < math.inf:
        raise InputError(f"`balance` must be finite and >= 0 (default 0.08), got {balance}.")
    if not 0 < sigma < math.inf:
        raise InputError(f"`sigma` must be finite and > 0 grey levels (default 2), got {sigma}.")


def _quantize_image(image: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the image as unsigned integers, and the number of integer steps per grey level."""
    if image.dtype == np.uint8:
        return image, 1
    low, high = image.min(), image.max()
    if image.dtype == np.uint16:
        scale = 1 / 257
    elif image.dtype.kind in "bf" and low >= 0 and high <= 1:
        scale = 255
    elif float(high) - float(low) <= 255:
        scale = 1
    else:
        raise InputError(
            f"`image` values must span at most 255, got {low} to {high}. Scale them to 0..1."
        )
    scaled = (image.astype(np.float64) - low) * (scale * _STEPS_PER_LEVEL)
    return np.rint(scaled).astype(np.uint16), _STEPS_PER_LEVEL


def _compute_l1_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the uint16 (H, W) absolute differences, summed over the channels."""
    difference = np.maximum(first, second) - np.minimum(first, second)
    total = difference[..., 0].astype(np.uint16, order="C")
    for channel in range(1, difference.shape[2]):
        total += difference[..., channel]
    return total


def _build_graph(image: np.ndarray, sigma: float) -> greedy.PixelGraph:
    """Build the pixel graph, with one region per pixel and edge weights from Eq. 7."""
    values, steps_per_level = _quantize_image(np.atleast_3d(image))
    height, width, channel_count = values.shape
    padded_count = height * width + -(height * width) % greedy.BLOCK_SIZE
    graph = greedy.PixelGraph(
        weights=np.zeros(4 * padded_count, np.uint16),
        levels=np.full(4 * padded_count, greedy.INACTIVE, np.uint8),
        self_loops=np.zeros(padded_count, np.uint16),
        parent=np.full(padded_count, -1, np.int32),
        offsets=np.array([1, width - 1, width, width + 1]),
        x_log_x=greedy.X_LOG_X,
    )
    edges = [
        (_compute_l1_distances(values[source], values[target]), squared_length)
        for source, target, squared_length in _DIRECTIONS
    ]
    # Only weight ratios matter, so the weights are scaled to a maximum of `MAX_WEIGHT`.
    min_squared_distance = min(
        squared_length * int(distances.min()) ** 2
        for distances, squared_length in edges
        if distances.size
    )
    squares = np.arange(255 * steps_per_level * channel_count + 1.0) ** 2
    for direction, (distances, squared_length) in enumerate(edges):
        relative_distances = np.sqrt(np.maximum(squared_length * squares - min_squared_distance, 0))
        z_scores = relative_distances / (sigma * steps_per_level * channel_count)
        weight_table = np.rint(greedy.MAX_WEIGHT * np.exp(-(z_scores**2) / 2)).astype(np.uint16)
        greedy.set_edge_weights(distances, weight_table, graph, direction, width)
    return graph


def _split_into_bands(shape: tuple[int, ...], pixel_count: int) -> list[tuple[int, int]]:
    """Return block-aligned pixel ranges. Their count is a power of two, to balance the threads."""
    band_count = min(2 ** int(math.log2(max(shape[0] / _MIN_BAND_ROWS, 1))), _MAX_BANDS)
    block_count = pixel_count // greedy.BLOCK_SIZE
    first_blocks = (block_count * band // band_count for band in range(band_count + 1))
    return list(pairwise(block * greedy.BLOCK_SIZE for block in first_blocks))


def _select_edges(
    graph: greedy.PixelGraph,
    bands: list[tuple[int, int]],
    pixel_count: int,
    n_segments: int,
    balance: float,
    map_function: Callable,
) -> None:
    starts, stops = zip(*bands, strict=True)
    # If all entropy gains are 0, the balancing term decides at any positive scale.
    max_gain = max(1.0, *map_function(partial(greedy.find_max_entropy_gain, graph), starts, stops))
    # Eq. 14 and 15.
    size_cost = balance * n_segments * max_gain / (max(pixel_count - 2, 1) * math.log(2))
    scales = greedy.GainScales(
        size_cost=size_cost,
        positive_scale=greedy.POSITIVE_LEVEL_COUNT**2 / max_gain,
        negative_scale=greedy.NEGATIVE_LEVEL_COUNT**2 / (2 * max(balance, 1e-9) * max_gain),
    )
    remaining_merges = pixel_count - n_segments
    for level in range(greedy.LAST_LEVEL + 1):
        sweep_level = partial(greedy.sweep_level, graph, scales, level)
        if len(bands) > 1:
            limits = [remaining_merges // len(bands)] * len(bands)
            remaining_merges -= sum(map_function(sweep_level, starts, stops, limits))
        # A serial sweep selects the edges whose regions cross band boundaries.
        remaining_merges -= sweep_level(0, stops[-1], remaining_merges)
        if not remaining_merges:
            return
