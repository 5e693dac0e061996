"""Skeletonization by the thinning algorithm of Guo and Hall (Commun. ACM 32(3), 1989).

scikit-image implements it too, but importing it takes longer than two analyses.
"""

import cv2
import numpy as np

# East first, then anticlockwise, as (dy, dx).
_NEIGHBOUR_OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
_BIT_KERNEL = np.array([[8, 4, 2], [16, 0, 1], [32, 64, 128]], np.float32)  # in that order


def _build_deletion_table(rotation: int) -> np.ndarray:
    """Return, for each of the 256 neighbourhoods, whether a subiteration deletes its centre."""
    bits = np.roll((np.arange(256) >> np.arange(8)[:, None] & 1).astype(bool), rotation, axis=0)
    sides, corners, next_sides = bits[::2], bits[1::2], np.roll(bits[::2], -1, axis=0)
    is_simple = (~sides & (corners | next_sides)).sum(axis=0) == 1
    neighbour_count = np.minimum((sides | corners).sum(axis=0), (corners | next_sides).sum(axis=0))
    return (
        is_simple & np.isin(neighbour_count, (2, 3)) & ~((bits[1] | bits[2] | ~bits[7]) & bits[0])
    )


_DELETION_TABLES = (_build_deletion_table(0), _build_deletion_table(4))


def skeletonize(mask: np.ndarray) -> np.ndarray:
    """Return the one-pixel-wide skeleton of a bool (H, W) `mask`, preserving its connectivity."""
    padded = np.pad(mask, 1)
    pixels = padded.ravel().view(np.uint8)
    offsets = [dy * padded.shape[1] + dx for dy, dx in _NEIGHBOUR_OFFSETS]
    foreground, previous_count = np.flatnonzero(padded), -1
    # A bit for each neighbour. Only the codes around a deleted pixel need an update.
    codes = cv2.filter2D(padded.view(np.uint8), -1, _BIT_KERNEL).ravel()
    while len(foreground) != previous_count:
        previous_count = len(foreground)
        for deletion_table in _DELETION_TABLES:
            is_deleted = deletion_table.take(codes.take(foreground))
            deleted, foreground = foreground[is_deleted], foreground[~is_deleted]
            pixels[deleted] = 0
            for bit, offset in enumerate(offsets):
                codes[deleted - offset] -= 1 << bit
    return padded[1:-1, 1:-1].copy()
