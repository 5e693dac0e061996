"""Size limits and errors shared by the decoders. The caller adds the file name to errors."""

from funduscope.core.errors import InputError
from funduscope.io.formats import MAX_FILE_SIZE, MAX_PIXELS, MAX_SIDE, MIN_SIDE

GRAYSCALE_MESSAGE = "it is grey, not a colour fundus photograph. Give the camera's colour image."

_MAX_BYTES_PER_PIXEL = 32  # float64 RGBA
_MAX_METADATA_SIZE = 64_000_000  # previews, maker notes and the video of a phone's motion photo


def check_dimensions(width: int, height: int) -> None:
    """Raise `InputError` if an image of `width` × `height` pixels is outside the limits."""
    prefix = f"it has {width} × {height} pixels"
    if width * height > MAX_PIXELS:
        raise InputError(f"{prefix}, over {MAX_PIXELS // 10**6} megapixels. Scale it down.")
    if max(width, height) > MAX_SIDE:
        raise InputError(f"{prefix}, over {MAX_SIDE:,} pixels a side. Crop it or scale it down.")
    if min(width, height) < MIN_SIDE:
        raise InputError(f"{prefix}, under {MIN_SIDE} pixels a side. Give the whole photograph.")


def check_file_size(file_size: int, pixel_count: int = MAX_PIXELS) -> None:
    """Raise `InputError` if `file_size` bytes exceed the limit for `pixel_count` pixels."""
    max_size = min(MAX_FILE_SIZE, _MAX_METADATA_SIZE + _MAX_BYTES_PER_PIXEL * pixel_count)
    if file_size > max_size:
        scope = "" if max_size == MAX_FILE_SIZE else f" for {pixel_count:,} pixels"
        raise InputError(
            f"the file has {file_size / 10**6:,.0f} MB, over the limit of "
            f"{max_size / 10**6:,.0f} MB{scope}. Export the photograph alone."
        )


def check_image_count(image_count: int, unit: str) -> None:
    """Raise `InputError` if a file holds several images; `unit` names them, such as "frames"."""
    if image_count > 1:
        raise InputError(f"it holds {image_count} {unit}. Export one photograph per file.")


def make_unsupported_error(description: str) -> InputError:
    """Build the error for an intact file whose encoding, `description`, is not supported."""
    return InputError(
        f"{description} is not supported. Export it as an RGB image in JPEG, PNG, TIFF or DICOM."
    )
