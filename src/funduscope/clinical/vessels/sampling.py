"""Read images at points, and find points that are close together."""

import cv2
import numpy as np

_MAX_REMAP_ROW_COUNT = 2**15 - 2  # of one call to cv2.remap


def sample_nearest(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the pixels of `image` nearest to (N, 2) `points`."""
    x, y = np.rint(points).astype(int).T
    return image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]


def sample_bilinear(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate `image` at complex (N, K) `positions`; the border is replicated."""
    positions = np.ascontiguousarray(positions, np.complex64)
    coordinates = positions.view(np.float32).reshape(*positions.shape, 2)
    starts = range(_MAX_REMAP_ROW_COUNT, len(positions), _MAX_REMAP_ROW_COUNT)
    return np.concatenate(
        [
            cv2.remap(image, chunk, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for chunk in np.split(coordinates, starts)
        ]
    )


def find_close_pairs(points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the index pairs of complex `points` within `radius`, by a sweep along x."""
    order = np.argsort(points.real, kind="stable")
    x, ranks = points.real[order], np.arange(len(points))
    counts = np.searchsorted(x, x + radius, "right") - ranks - 1
    source_ranks = np.repeat(ranks, counts)
    target_ranks = np.arange(len(source_ranks)) - np.repeat(
        np.cumsum(counts) - counts - ranks - 1, counts
    )
    sources, targets = order[source_ranks], order[target_ranks]
    is_close = abs(points[targets] - points[sources]) <= radius
    return sources[is_close], targets[is_close]
