"""Image encoding."""

import struct
import zlib

import cv2
import imagecodecs
import numpy as np

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COMPRESSION_LEVEL = 2


def encode_jpeg(image: np.ndarray, quality: int = 85) -> bytes:
    """Encode a uint8 RGB (H, W, 3) or grayscale (H, W) image."""
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    # 4:4:4, because chroma subsampling erases thin outlines and the smallest red lesions.
    options = [cv2.IMWRITE_JPEG_QUALITY, quality]
    options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", image, options)[1].tobytes()


def encode_grayscale_png(image: np.ndarray) -> bytes:
    """Encode an (H, W) image: bool at 1 bit per pixel, or uint8.

    For a 12-megapixel mask this takes a fifth of libpng's time, most of which is bit packing.
    """
    is_mask = image.dtype == bool
    rows = np.pad(np.packbits(image, axis=1) if is_mask else image, ((0, 0), (1, 0)))  # filter 0
    header = struct.pack(">IIB4x", image.shape[1], image.shape[0], 1 if is_mask else 8)
    compressed = bytes(imagecodecs.zlibng_encode(rows, _PNG_COMPRESSION_LEVEL))
    chunks = (b"IHDR" + header, b"IDAT" + compressed, b"IEND")
    return _PNG_SIGNATURE + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
