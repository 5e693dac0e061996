"""Decoding of a photograph from a path, bytes, a file object, a data set, an image or an array."""

import hashlib
import io
import stat
import sys
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeGuard, cast

import numpy as np
from PIL import ExifTags, Image, ImageFile

from funduscope.core.errors import InputError
from funduscope.io.formats import MAX_PIXELS, SIGNATURE_LENGTH, is_dicom
from funduscope.io.pixels import apply_orientation, convert_pil_image, convert_to_srgb8
from funduscope.io.raster import PILLOW_FORMATS, check_pil_header, decode_raster, open_image
from funduscope.io.validation import check_dimensions, check_file_size, make_unsupported_error

if TYPE_CHECKING:
    import pydicom

type ImageSource = (
    str | PathLike[str] | bytes | BinaryIO | pydicom.Dataset | Image.Image | np.ndarray
)

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_READ_SIZE = 2**20


@dataclass(frozen=True)
class Photograph:
    """Upright sRGB pixels, and the file's metadata."""

    rgb: np.ndarray  # uint8 (H, W, 3)
    path: Path | None = None
    content_hash: str | None = None  # SHA-256 of the file
    eye: str | None = None
    pixel_size_mm: float | None = None


def read_photograph(source: ImageSource) -> Photograph:
    """Decode `source`, which is left open and unchanged.

    A seekable file object is read from its start. An array is (H, W, 3) RGB or (H, W, 4) RGBA, of
    uint8, uint16, or floats in 0..1 or 0..255.

    Raises `InputError` if the source is unreadable, damaged, unsupported, grey or outside the size
    limits, or holds several images.
    """
    try:
        return _read_source(source)
    except MemoryError:
        raise
    except Exception as error:  # decoders raise many exception types for a corrupt file
        name = source if isinstance(source, str | PathLike) else "The image"
        raise InputError(f"{name}: {_describe_error(error)}") from error


def _read_source(source: ImageSource) -> Photograph:
    if isinstance(source, str | PathLike):
        return _read_path(Path(source))
    if isinstance(source, np.ndarray):
        return Photograph(_convert_array(source))
    if isinstance(source, Image.Image):
        return Photograph(_read_pil_image(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_file(io.BytesIO(source))
    # Importing pydicom is slow, and a caller who has a Dataset has already done it.
    if "pydicom" in sys.modules and isinstance(source, sys.modules["pydicom"].Dataset):
        return _read_dataset(source)
    if hasattr(source, "read") and isinstance(source.read(0), bytes):
        file = cast(BinaryIO, source)
        is_seekable = hasattr(file, "seekable") and file.seekable()
        return _read_file(file if is_seekable else _buffer_stream(file))
    raise InputError(
        f"`source` is of type {type(source).__name__}. Give a path, bytes, a file opened in "
        "binary mode, a pydicom Dataset, a PIL image or an RGB array."
    )


def _describe_error(error: Exception) -> str:
    detail = " ".join(str(error).split())
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return f"it has over {MAX_PIXELS // 10**6} megapixels. Scale it down."
    if isinstance(error, OSError) and error.strerror:
        return f"it cannot be opened ({error.strerror}). Check the path and its permissions."
    if isinstance(error, NotImplementedError) or detail.startswith("Unsupported"):
        return str(make_unsupported_error(f"its encoding ({detail})"))
    return f"it is cut off or damaged ({detail}). Copy or export it again."


def _read_path(path: Path) -> Photograph:
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("it is not an ordinary file. Give a photograph.")
    with path.open("rb") as file:
        return _read_file(file, path)


def _buffer_stream(stream: BinaryIO) -> io.BytesIO:
    buffer = io.BytesIO()
    while chunk := stream.read(_READ_SIZE):
        buffer.write(chunk)
        check_file_size(buffer.tell())
    return buffer


def _read_file(file: BinaryIO, path: Path | None = None) -> Photograph:
    """Check the header first, so that an oversized file is rejected before it is read."""
    file.seek(0, io.SEEK_END)
    file_size = file.tell()
    if not file_size:
        raise InputError("the file is empty. Copy or export it again.")
    file.seek(0)
    check_file_size(file_size)
    signature = file.read(SIGNATURE_LENGTH)
    file.seek(0)

    def read_content(pixel_count: int) -> tuple[bytes, str]:
        """Read once, so that the hash covers exactly the bytes that are decoded."""
        check_file_size(file_size, pixel_count)
        file.seek(0)
        content = file.read()
        return content, hashlib.sha256(content).hexdigest()

    if is_dicom(signature, path.suffix if path else ".dcm"):
        from funduscope.io import dicom

        header = dicom.read_dataset(file, header_only=True)
        dicom.check_header(header)
        content, content_hash = read_content(header.Rows * header.Columns)
        return _read_dataset(dicom.read_dataset(io.BytesIO(content)), path, content_hash)
    if signature.startswith(_TIFF_SIGNATURES):
        from funduscope.io import tiff

        page = tiff.select_page(file)
        content, content_hash = read_content(page.imagewidth * page.imagelength)
        return Photograph(tiff.decode_tiff(content), path, content_hash)
    image = open_image(file)
    content, content_hash = read_content(image.width * image.height)
    return Photograph(decode_raster(image, content), path, content_hash)


def _read_dataset(
    dataset: pydicom.Dataset, path: Path | None = None, content_hash: str | None = None
) -> Photograph:
    from funduscope.io import dicom

    dicom.check_header(dataset)
    rgb = dicom.decode_pixels(dataset)
    return Photograph(
        rgb, path, content_hash, dicom.get_laterality(dataset), dicom.get_pixel_size(dataset)
    )


def _read_pil_image(image: Image.Image) -> np.ndarray:
    check_pil_header(image)
    if _is_unloaded_file(image):  # Pillow would keep 8 of 16 bits, and ignore corruption
        return _read_file(cast(BinaryIO, image.fp)).rgb
    rgb = convert_pil_image(image)  # first: Pillow rotates a TIFF on loading, and removes the tag
    return apply_orientation(rgb, image.getexif().get(ExifTags.Base.Orientation))


def _is_unloaded_file(image: Image.Image) -> TypeGuard[ImageFile.ImageFile]:
    """Whether `image` is still exactly its file: not loaded, drafted or one of several frames."""
    return (
        isinstance(image, ImageFile.ImageFile)
        and image.format in (*PILLOW_FORMATS, "TIFF")
        and bool(image.tile and image.fp)
        and not image.decoderconfig
        and getattr(image, "n_frames", 1) == 1
    )


def _convert_array(array: np.ndarray) -> np.ndarray:
    if array.ndim != 3 or array.shape[2] not in (3, 4):
        raise InputError(f"its shape is {array.shape}. Give colour, as (height, width, 3) of RGB.")
    check_dimensions(array.shape[1], array.shape[0])
    return convert_to_srgb8(array[..., :3])
