"""Detection of interrupted copies: files of the right length whose last part is zeros.

Formats without a checksum or an end marker decode such a file without an error.
"""

import math

import numpy as np

_MIN_FOREGROUND_LEVEL = 24  # of the brightest channel
_MIN_CHANNEL_LEVEL = 8
_MIN_CHORD_FRACTION = 0.2  # of the widest row of the field
_CHORD_TOLERANCE = 0.04
_MIN_ZERO_BYTES = 64


def check_uncompressed_tail(rgb: np.ndarray, *, is_planar: bool = False) -> None:
    """Raise `ValueError` if uint8 (H, W, 3) `rgb`, with rows in file order, ends in lost data.

    A black margin also ends in zeros, but it starts either at the field's curved boundary or at
    a straight edge that the top of the field has too.
    """
    if is_planar and rgb.any() and not rgb[..., 2].any():
        raise ValueError("its last colour plane is zeroed")
    for channel in range(3):  # a planar file loses one channel at a time
        if not rgb[-1, :, channel].any() and _is_cut_off(rgb, channel):
            raise ValueError("its last pixels are zeroed, from the middle of the retina")


def has_zero_tail(content: bytes) -> bool:
    """Whether `content` ends in more zero bytes than alignment explains."""
    return content.endswith(bytes(_MIN_ZERO_BYTES))


def _is_cut_off(rgb: np.ndarray, channel: int) -> bool:
    plane = rgb[..., channel]
    rows = np.flatnonzero(plane.any(axis=1))
    if len(rows) < 3:
        return False
    first_row, last_row = rows[0], rows[-1]
    foreground = np.maximum(rgb[..., 0], rgb[..., 1]) >= _MIN_FOREGROUND_LEVEL
    signal = foreground[last_row - 1] & (plane[last_row - 1] >= _MIN_CHANNEL_LEVEL)
    # A circle's chord shrinks by at most sqrt(diameter) on each side from one row to the next.
    cut_column = np.flatnonzero(plane[last_row])[-1] + 1
    if signal[cut_column:].sum() > 2 * math.sqrt(max(plane.shape)):
        return True
    chords = foreground.sum(axis=1)
    has_longer_tail = len(plane) - 1 - last_row > first_row + 2
    if not has_longer_tail or signal.sum() <= _MIN_CHORD_FRACTION * chords.max():
        return False
    top_row = np.flatnonzero(chords)[0]
    top_chord = chords[top_row : top_row + 3].max()
    return bool(chords[last_row - 1] > top_chord + _CHORD_TOLERANCE * chords.max())
