"""TIFF decoding: page selection, and samples of any depth."""

import io
import math
from itertools import islice
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffPage

from funduscope.core.errors import InputError
from funduscope.io.colour_profiles import find_profile
from funduscope.io.pixels import (
    apply_orientation,
    convert_pil_image,
    convert_to_srgb8,
    round_up_to_sensor_depth,
)
from funduscope.io.validation import (
    GRAYSCALE_MESSAGE,
    check_dimensions,
    check_image_count,
    make_unsupported_error,
)
from funduscope.io.zero_tail import check_uncompressed_tail, has_zero_tail

_MAX_PAGES = 1000
_MAX_THUMBNAIL_SIDE = 320  # of a page that is not flagged as reduced; too small to grade
_PILLOW_PHOTOMETRICS = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR)


def select_page(file: BinaryIO) -> TiffPage:
    """Return the only full-size page of the TIFF `file`, without decoding it.

    Raises `InputError` if there are several, or if it is grey, too large or unsupported.
    """
    top_pages = [
        page.aspage() for page in islice(tifffile.TiffFile(file, name="").pages, _MAX_PAGES)
    ]
    sub_pages = [child.aspage() for page in top_pages[:1] for child in page.pages or ()]
    pages = [page for page in top_pages + sub_pages if page.imagewidth and not page.is_mask]
    if not pages:
        raise ValueError("the TIFF has no readable page")
    page = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    full_pages = [other for other in pages if other is page or not _is_thumbnail(other, page)]
    check_image_count(len(full_pages) * page.imagedepth, "full-size pages")
    check_dimensions(page.imagewidth, page.imagelength)
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        if page.samplesperpixel < 3:
            raise InputError(GRAYSCALE_MESSAGE)
    elif page.photometric not in (PHOTOMETRIC.RGB, *_PILLOW_PHOTOMETRICS):
        raise make_unsupported_error(f"TIFF in the colour space {_get_name(page.photometric)}")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise make_unsupported_error(f"TIFF with the compression {_get_name(page.compression)}")
    if page.dtype is None:
        raise make_unsupported_error(f"TIFF with {page.bitspersample} bits per sample")
    return page


def decode_tiff(content: bytes) -> np.ndarray:
    """Decode the full-size page of the TIFF `content` to upright uint8 (H, W, 3) sRGB."""
    page = select_page(io.BytesIO(content))
    _check_segments(page, content)
    if page.photometric in _PILLOW_PHOTOMETRICS:
        image = Image.open(io.BytesIO(content), formats=["TIFF"])
        image.seek(page.index)
        rgb, orientation = convert_pil_image(image), None  # Pillow applies it while loading
    else:
        samples = np.moveaxis(page.asarray(maxworkers=1), page.axes.index("S"), -1)[..., :3]
        exif = Image.Exif()
        if not page.parent.is_bigtiff:
            exif.load(content)
        profile = find_profile({"icc_profile": page.iccprofile}, exif)
        rgb = convert_to_srgb8(samples, _get_stated_max(page), profile)
        orientation = page.tags.valueof("Orientation")
    if page.compression == COMPRESSION.NONE:
        check_uncompressed_tail(rgb, is_planar=page.planarconfig == PLANARCONFIG.SEPARATE)
    return apply_orientation(rgb, orientation)


def _is_thumbnail(page: TiffPage, main_page: TiffPage) -> bool:
    side = max(page.imagewidth, page.imagelength)
    is_smaller = side < max(main_page.imagewidth, main_page.imagelength)
    return page.is_reduced or (is_smaller and side <= _MAX_THUMBNAIL_SIDE)


def _check_segments(page: TiffPage, content: bytes) -> None:
    """tifffile fills missing strips and tiles with zeros, and only logs it."""
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if len(segments) < math.prod(page.chunked) or not all(
        offset and size for offset, size in segments
    ):
        raise ValueError("the TIFF's list of strips is incomplete")
    offset, size = max(segments)
    if offset + size > len(content):
        raise ValueError(f"{offset + size - len(content):,} bytes of pixel data are missing")
    if page.compression != COMPRESSION.NONE and has_zero_tail(content[offset : offset + size]):
        raise ValueError("its last pixels are zeroed")


def _get_stated_max(page: TiffPage) -> int | None:
    if page.bitspersample not in (8, 16):
        return 2**page.bitspersample - 1
    # Either tag may hold the largest value in use instead of the sensor's white level.
    max_value = page.tags.valueof("MaxSampleValue") or page.tags.valueof("SMaxSampleValue")
    return round_up_to_sensor_depth(np.max(max_value)) if max_value else None


def _get_name(value: int) -> str:
    return getattr(value, "name", str(value))
