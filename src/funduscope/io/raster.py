"""Decoding of the formats whose headers Pillow parses: JPEG, PNG, BMP, PPM, WebP and JPEG 2000."""

import io
import struct
from contextlib import suppress
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from funduscope.core.errors import InputError
from funduscope.io.colour_profiles import find_profile
from funduscope.io.jpeg import JpegStream, decode_jpeg
from funduscope.io.pixels import apply_orientation, convert_pil_image, convert_to_srgb8
from funduscope.io.validation import (
    GRAYSCALE_MESSAGE,
    check_dimensions,
    check_image_count,
    make_unsupported_error,
)
from funduscope.io.zero_tail import check_uncompressed_tail, has_zero_tail

PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "WEBP", "JPEG2000")

# (offset, bytes) -> format, to name what Pillow is not asked to identify.
_UNSUPPORTED_SIGNATURES = {
    (0, b"GIF8"): "GIF",
    (0, b"%PDF"): "PDF",
    (0, b"8BPS"): "Photoshop's format",
    (0, b"\xff\x0a"): "JPEG XL",
    (4, b"JXL "): "JPEG XL",
    (4, b"ftypavi"): "AVIF",
    (4, b"ftyphei"): "HEIC",
    (4, b"ftypmif1"): "HEIF",
    (0, b"FOCT"): "Topcon's FDA or FDS format",
    (0, b"CMDb"): "Heidelberg's E2E format",
}
_MAX_JPEG_HEADER_SIZE = 1_000_000
_MP_ENTRIES = 0xB002
_PNG_SIGNATURE_LENGTH, _PNG_BIT_DEPTH_OFFSET = 8, 24
_JPEG_2000_SOT, _JPEG_2000_EOC = b"\xff\x90", b"\xff\xd9"
_RIFF_HEADER_LENGTH = 12
_MAX_MARGIN_RANGE = 24  # 8-bit levels


def open_image(file: BinaryIO) -> ImageFile.ImageFile:
    """Parse and check the header of `file`, without decoding pixels.

    Raises `InputError` if the image is grey, outside the size limits, one of several, or in an
    unknown or unsupported format.
    """
    try:
        image = Image.open(file, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        raise _describe_unidentified(file.read(_MAX_JPEG_HEADER_SIZE)) from None
    check_pil_header(image)
    check_image_count(_count_full_frames(image), "frames")
    return image


def check_pil_header(image: Image.Image) -> None:
    """Raise `InputError` if `image` is grey or outside the size limits."""
    check_dimensions(*image.size)
    if image.mode not in ("P", "PA") and Image.getmodebase(image.mode) == "L":
        raise InputError(GRAYSCALE_MESSAGE)


def decode_raster(image: ImageFile.ImageFile, content: bytes) -> np.ndarray:
    """Decode `content`, whose header is `image`, to upright uint8 (H, W, 3) sRGB."""
    if image.format == "JPEG2000" and content.rfind(_JPEG_2000_EOC) < content.rfind(_JPEG_2000_SOT):
        raise ValueError("the JPEG 2000 data ends before its end marker")
    white_level = _get_header_white_level(image, content)
    if image.format in ("JPEG", "MPO"):
        samples = decode_jpeg(content)  # also for CMYK, to detect corruption
        if image.mode == "CMYK":
            rgb = convert_pil_image(image)
        else:
            rgb = convert_to_srgb8(samples, profile=find_profile(image.info, image.getexif()))
    elif white_level:
        profile = find_profile(image.info, image.getexif())
        rgb = convert_to_srgb8(_decode_with_opencv(content), white_level, profile)
    else:
        rgb = convert_pil_image(image)
    _check_tail(image.format, content, rgb)
    return apply_orientation(rgb, image.getexif().get(ExifTags.Base.Orientation))


def _describe_unidentified(content: bytes) -> InputError:
    for (offset, signature), name in _UNSUPPORTED_SIGNATURES.items():
        if content.startswith(signature, offset):
            return make_unsupported_error(name)
    if content.startswith(b"\xff\xd8\xff"):
        stream = JpegStream.from_bytes(content)
        if stream.precision != 8:
            return make_unsupported_error(f"a JPEG file with {stream.precision} bits per sample")
    return InputError(
        "it is cut off, or not JPEG, PNG, TIFF, BMP, PPM, WebP, JPEG 2000 or DICOM. "
        "Export it again in one of those."
    )


def _count_full_frames(image: ImageFile.ImageFile) -> int:
    if image.format != "MPO":
        return getattr(image, "n_frames", 1)
    # Cameras append previews, depth maps and gain maps, which are smaller, grey or marked as such.
    frame_count, size = 1, image.size
    for index, entry in enumerate(image.mpinfo[_MP_ENTRIES][1:], 1):  # type: ignore[attr-defined]
        if "Thumbnail" not in entry["Attribute"]["MPType"]:
            # Editors drop the appended images and keep their index.
            with suppress(OSError, ValueError, SyntaxError):
                image.seek(index)
                frame_count += image.size == size and image.mode == "RGB"
    image.seek(0)
    return frame_count


def _get_header_white_level(image: ImageFile.ImageFile, content: bytes) -> int | None:
    """The header's white level if it is above 255, where Pillow would discard bits."""
    white_level = 255
    if image.format == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16:
        white_level = 2 ** _read_png_significant_bits(content) - 1
        return max(white_level, 255)
    if image.format == "JPEG2000":
        from openjpeg import get_parameters

        white_level = 2 ** int(get_parameters(content)["precision"]) - 1
    elif image.format == "PPM" and isinstance(arguments := image.tile[0].args, tuple):
        white_level = int(arguments[-1])
    return white_level if white_level > 255 else None


def _read_png_significant_bits(content: bytes) -> int:
    file = io.BytesIO(content)
    file.seek(_PNG_SIGNATURE_LENGTH)
    chunks = PngImagePlugin.ChunkStream(file)
    while (chunk := chunks.read())[0] != b"IDAT":
        chunk_type, offset, length = chunk
        if chunk_type == b"sBIT":
            return max(content[offset : offset + 3])
        file.seek(offset + length + 4)  # past the CRC
    return 16


def _decode_with_opencv(content: bytes) -> np.ndarray:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if samples is None:
        raise ValueError("its pixels do not decode")
    return samples


def _check_tail(image_format: str | None, content: bytes, rgb: np.ndarray) -> None:
    if image_format == "PPM":
        check_uncompressed_tail(rgb)
    elif image_format == "BMP":
        is_top_down = int.from_bytes(content[22:26], "little", signed=True) < 0
        check_uncompressed_tail(rgb if is_top_down else rgb[::-1])
    elif image_format == "WEBP":
        _check_webp_tail(content, rgb)


def _check_webp_tail(content: bytes, rgb: np.ndarray) -> None:
    offset = _RIFF_HEADER_LENGTH
    while offset < len(content):
        chunk_type, length = struct.unpack_from("<4sI", content, offset)
        offset += 8 + length + length % 2
        if chunk_type in (b"VP8 ", b"VP8L"):
            # A uniform margin may compress to zeros, but only in the lossy format.
            has_margin = (
                chunk_type == b"VP8 " and np.ptp(rgb[-1], axis=0).max() <= _MAX_MARGIN_RANGE
            )
            if has_zero_tail(content[:offset]) and not has_margin:
                raise ValueError("its last bytes are zeroed")
            return
