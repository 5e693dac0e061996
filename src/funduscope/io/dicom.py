"""DICOM decoding. The caller adds the file name to errors."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.datadict import tag_for_keyword
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, convert_color_space, get_decoder

from funduscope.core.errors import InputError
from funduscope.io.colour_profiles import find_profile, get_named_profile
from funduscope.io.formats import DICOM_SUFFIXES
from funduscope.io.jpeg import JpegStream, decode_jpeg
from funduscope.io.pixels import convert_to_srgb8
from funduscope.io.validation import (
    GRAYSCALE_MESSAGE,
    check_dimensions,
    check_image_count,
    make_unsupported_error,
)
from funduscope.io.zero_tail import check_uncompressed_tail, has_zero_tail

_EYE_BY_LATERALITY = {"L": "left", "R": "right"}
_PALETTE = "PALETTE COLOR"
_YCBCR_PHOTOMETRICS = ("YBR_FULL", "YBR_FULL_422")
_PHOTOMETRICS = ("RGB", "YBR_ICT", "YBR_RCT", _PALETTE, *_YCBCR_PHOTOMETRICS)
_WIDEFIELD_SOP_CLASSES = (
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
)


def read_dataset(source: Path | BinaryIO, *, header_only: bool = False) -> pydicom.Dataset:
    """Parse a DICOM file, which may lack its preamble."""
    return pydicom.dcmread(source, stop_before_pixels=header_only, force=True)


def check_header(header: pydicom.Dataset) -> None:
    """Raise `InputError` unless `header` describes one colour image within the size limits."""
    if not (header.get("Rows") and header.get("Columns")):
        raise InputError(
            "it is DICOM without an image, or is cut off or damaged. Give a photograph."
        )
    check_dimensions(header.Columns, header.Rows)
    if header.get("SOPClassUID") in _WIDEFIELD_SOP_CLASSES:
        raise InputError("its SOP class is widefield photography. Give a 30° to 60° photograph.")
    photometric = header.get("PhotometricInterpretation") or ""
    if photometric.startswith("MONOCHROME"):
        raise InputError(GRAYSCALE_MESSAGE)
    check_image_count(int(header.get("NumberOfFrames") or 1), "frames")
    if photometric not in _PHOTOMETRICS:
        raise make_unsupported_error(f"Photometric Interpretation {photometric!r}")
    sample_count, expected_count = (
        header.get("SamplesPerPixel"),
        1 if photometric == _PALETTE else 3,
    )
    if sample_count != expected_count:
        raise InputError(
            f"its Samples per Pixel is {sample_count}, but Photometric Interpretation "
            f"{photometric} requires {expected_count}. Export it again, or correct the header."
        )


def decode_pixels(dataset: pydicom.Dataset) -> np.ndarray:
    """Decode `dataset`, which passed `check_header`, to uint8 (H, W, 3) sRGB. It is not changed."""
    if not dataset.get("PixelData"):
        raise ValueError("its Pixel Data is missing")
    file_meta = getattr(dataset, "file_meta", {})
    syntax = uid.UID(file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
    profile = _find_dataset_profile(dataset)
    if syntax in uid.JPEGTransferSyntaxes:
        frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
        samples, is_ycbcr = _decode_jpeg_frame(frame, dataset)
        profile = profile or _find_jpeg_profile(frame)
    else:
        samples, is_ycbcr = _decode_with_pydicom(dataset, syntax)
    stated_max = 2 ** _get_bit_depth(dataset) - 1
    if dataset.PhotometricInterpretation == _PALETTE:
        samples, stated_max = apply_color_lut(samples, dataset)[..., :3], None
    if is_ycbcr:
        samples = convert_color_space(convert_to_srgb8(samples, stated_max), "YBR_FULL", "RGB")
        stated_max = None
    rgb = convert_to_srgb8(samples, stated_max, profile)
    if not syntax.is_encapsulated:
        if is_ycbcr and has_zero_tail(dataset.PixelData):  # zero chroma is green, never a margin
            raise ValueError("its last pixels are zeroed")
        check_uncompressed_tail(rgb, is_planar=dataset.get("PlanarConfiguration") == 1)
    return rgb


def get_laterality(header: pydicom.Dataset) -> str | None:
    """Return "left" or "right" if `header` states one eye."""
    return _EYE_BY_LATERALITY.get(
        header.get("ImageLaterality")
        or _get_functional_group_value(header, "FrameAnatomySequence", "FrameLaterality")
        or header.get("Laterality")
        or ""
    )


def get_pixel_size(header: pydicom.Dataset) -> float | None:
    """Return Pixel Spacing in millimetres, if it is positive and square within 1 %."""
    spacing = header.get("PixelSpacing") or _get_functional_group_value(
        header, "PixelMeasuresSequence", "PixelSpacing"
    )
    try:
        row_spacing, column_spacing = map(float, spacing)
    except TypeError, ValueError:
        return None
    is_square = row_spacing > 0 and abs(column_spacing / row_spacing - 1) < 0.01
    return (row_spacing + column_spacing) / 2 if is_square else None


def _get_bit_depth(header: pydicom.Dataset) -> int:
    """Bits Stored, plus the unused low bits of older files whose High Bit is above them."""
    return max(int(header.BitsStored), int(header.get("HighBit") or 0) + 1)


def _get_functional_group_value(header: pydicom.Dataset, sequence: str, keyword: str) -> Any:
    for groups_keyword in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for groups in header.get(groups_keyword) or ():
            for item in groups.get(sequence) or ():
                if value := item.get(keyword):
                    return value
    return None


def _find_dataset_profile(dataset: pydicom.Dataset) -> bytes | None:
    for item in (dataset, *(dataset.get("OpticalPathSequence") or ())):
        if profile := item.get("ICCProfile") or get_named_profile(item.get("ColorSpace") or ""):
            return bytes(profile)
    return None


def _find_jpeg_profile(frame: bytes) -> bytes | None:
    try:
        image = Image.open(io.BytesIO(frame), formats=["JPEG"])
    except OSError:  # Pillow parses only 8-bit JPEG
        return None
    return find_profile(image.info, image.getexif())


def _decode_jpeg_frame(frame: bytes, header: pydicom.Dataset) -> tuple[np.ndarray, bool]:
    """The samples, and whether they are still YCbCr."""
    stream = JpegStream.from_bytes(frame)
    expected_shape = (header.Rows, header.Columns, header.SamplesPerPixel)
    if stream.shape != expected_shape:
        raise InputError(
            f"its Rows, Columns and Samples per Pixel are {expected_shape}, but its JPEG data has "
            f"{stream.shape}. Export it again, or correct the header."
        )
    if header.PhotometricInterpretation == _PALETTE:
        return decode_jpeg(frame)[..., 0], False
    is_ycbcr = header.PhotometricInterpretation in _YCBCR_PHOTOMETRICS
    if stream.is_lossless:  # encoders store the samples unchanged, even if they write a JFIF marker
        return decode_jpeg(stream.with_colour_transform(False).to_bytes()), is_ycbcr
    if stream.is_ycbcr is not None:  # wrappers often label a camera's JPEG as RGB
        is_ycbcr = stream.is_ycbcr
    return decode_jpeg(stream.with_colour_transform(is_ycbcr).to_bytes()), False


def _decode_with_pydicom(dataset: pydicom.Dataset, syntax: uid.UID) -> tuple[np.ndarray, bool]:
    """The samples, and whether they are still YCbCr."""
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise make_unsupported_error(f"the transfer syntax {syntax.name}") from None
    options: dict[str, Any] = {"raw": True, "bits_stored": _get_bit_depth(dataset)}
    samples, properties = decoder.as_array(dataset, **options)
    if samples.dtype.kind == "i":  # colour samples are unsigned, whatever Pixel Representation says
        samples = samples.view(samples.dtype.str.replace("i", "u")) & (
            2 ** _get_bit_depth(dataset) - 1
        )
    return samples, properties["photometric_interpretation"] in _YCBCR_PHOTOMETRICS


def check_keywords(keywords: Iterable[str]) -> None:
    for keyword in keywords:
        if tag_for_keyword(keyword) is None:
            raise InputError(f"DICOM has no attribute {keyword!r}. Give one such as PatientID.")


def read_tags(path: Path, keywords: Iterable[str]) -> dict[str, str | None]:
    """Read the attributes `keywords` as text; `None` if absent or if `path` is not DICOM."""
    tags: dict[str, str | None] = dict.fromkeys(keywords)
    if not path.is_file():
        return tags
    try:
        may_lack_preamble = path.suffix.lower() in DICOM_SUFFIXES
        header = pydicom.dcmread(path, stop_before_pixels=True, force=may_lack_preamble)
        values = {keyword: header.get(keyword) for keyword in tags}
    except Exception:  # decoding the image reports the error
        return tags
    return {
        name: None if value is None else str(value).strip() or None
        for name, value in values.items()
    }
