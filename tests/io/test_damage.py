"""Zeroed sectors and tails are rejected; padding and black margins are not."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from funduscope.core.errors import InputError
from funduscope.io.photograph import read_photograph

JPEG_OPTIONS = [
    {"quality": 90},
    {"quality": 100, "subsampling": 0},
    {"quality": 90, "optimize": True},
    {"quality": 90, "progressive": True},
    {"quality": 90, "restart_marker_rows": 1},
]
TAIL_FORMATS = ["BMP", "PPM", "TIFF", "planar TIFF", "WEBP", "lossless WEBP", "JPEG2000"]


@pytest.fixture(scope="module")
def rgb(retina):
    return cv2.resize(retina, (320, 320), interpolation=cv2.INTER_AREA)


def encode(rgb, name="JPEG", **options):
    file = io.BytesIO()
    if name == "planar TIFF":
        tifffile.imwrite(file, np.moveaxis(rgb, 2, 0), photometric="rgb", planarconfig="separate")
    elif name == "lossless WEBP":
        Image.fromarray(rgb).save(file, "WEBP", lossless=True, method=1, quality=0)
    else:
        Image.fromarray(rgb).save(file, name, **options)
    return file.getvalue()


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@given(fraction=st.floats(0.15, 0.9), has_stray_header_bytes=st.booleans())
def test_jpeg_with_zeroed_sector_is_rejected(options, fraction, has_stray_header_bytes, rgb):
    content = bytearray(encode(rgb, **options))
    start = round(fraction * len(content))
    content[start : start + 512] = bytes(512)
    if has_stray_header_bytes:
        content[20:20] = b"\0\0"
    with pytest.raises(InputError, match="damaged"):
        read_photograph(content)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_jpeg_padding_is_ignored(options, rgb):
    content = encode(rgb, **options)
    image_data, end_marker = content[:-2], content[-2:]
    for padded in (
        image_data + bytes(4096) + end_marker,
        image_data + b"\xff" * 4096 + end_marker,
        image_data + bytes(range(1, 30)) + end_marker,
        content + bytes(4096) + b"camera trailer",
    ):
        assert np.array_equal(read_photograph(padded).rgb, read_photograph(content).rgb)


@pytest.mark.parametrize("name", TAIL_FORMATS)
@pytest.mark.parametrize("kept_fraction", [0.35, 0.6, 0.81, 0.93])
def test_zeroed_tail_is_rejected(name, kept_fraction, rgb):
    content = encode(rgb, name)
    damaged = content[: round(kept_fraction * len(content))].ljust(len(content), b"\0")
    with pytest.raises(InputError, match="damaged"):
        read_photograph(damaged)


@pytest.mark.parametrize("name", [*TAIL_FORMATS, "JPEG"])
@pytest.mark.parametrize(
    ("crop", "top", "bottom"), [(0, 0, 200), (30, 50, 50), (30, 0, 99), (30, 99, 0)]
)
def test_black_margin_is_not_damage(name, crop, top, bottom, rgb):
    field = np.where(rgb[..., :1] > 30, rgb, 0)[crop : len(rgb) - crop]
    padded = np.pad(field, ((top, bottom), (9, 9), (0, 0)))
    assert (
        np.abs(read_photograph(encode(padded, name, optimize=True)).rgb - padded.astype(int)).mean()
        < 4
    )


def test_tiff_with_zeroed_directory_is_called_damaged(rgb):
    content = cv2.imencode(".tif", rgb)[1].tobytes()  # its directory follows the pixels
    with pytest.raises(InputError, match="damaged"):
        read_photograph(content[:-5000] + bytes(5000))
