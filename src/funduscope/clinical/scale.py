"""Choice of the pixel size in millimetres, checked against the anatomy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from funduscope.core.errors import InputError

if TYPE_CHECKING:
    from funduscope.core.field import FieldOfView
    from funduscope.core.findings import Disc

_MAX_PIXEL_SIZE_MM = 0.2  # the disc would be 9 pixels wide
# Wider than the range of human eyes (about 1.2 to 2.6 mm), to allow for segmentation errors.
_DISC_DIAMETER_RANGE_MM = (0.8, 4.0)
_FIELD_DIAMETER_RANGE_MM = (3.0, 30.0)  # 10° to 100°
_UNGRADABLE_FIELD_DIAMETER_RANGE_MM = (2.0, 80.0)  # it may be widefield, or not a retina


@dataclass(frozen=True)
class Scale:
    """The fields of `Provenance` that describe the scale."""

    pixel_size_mm: float | None = None
    source: str | None = None  # "user" or "dicom"
    note: str | None = None  # why the file's scale was dropped


def check_pixel_size(pixel_size_mm: float | None) -> None:
    """Raise `InputError` if the user's `pixel_size_mm` is impossible for any photograph."""
    if pixel_size_mm is not None and not 0 < pixel_size_mm <= _MAX_PIXEL_SIZE_MM:
        raise InputError(
            f"The pixel size must be in (0, {_MAX_PIXEL_SIZE_MM}] millimetres, got "
            f"{pixel_size_mm:g}. For 6 micrometres, give 0.006."
        )


def resolve_scale(
    user_size_mm: float | None,
    file_size_mm: float | None,
    field: FieldOfView,
    disc: Disc | None,
    is_gradable: bool,
    name: str,
) -> Scale:
    """Return the user's pixel size, or else the file's if the anatomy that it gives is possible.

    Raises `InputError`, for the image `name`, if `user_size_mm` gives impossible anatomy.
    """
    pixel_size_mm = user_size_mm or file_size_mm
    if pixel_size_mm is None:
        return Scale()
    if is_gradable and disc:
        structure, size_px, (min_mm, max_mm) = "disc", disc.diameter_px, _DISC_DIAMETER_RANGE_MM
    else:
        structure, size_px = "field", field.mean_diameter
        min_mm, max_mm = (
            _FIELD_DIAMETER_RANGE_MM if is_gradable else _UNGRADABLE_FIELD_DIAMETER_RANGE_MM
        )
    if min_mm <= (size_mm := size_px * pixel_size_mm) <= max_mm:
        return Scale(pixel_size_mm, "user" if user_size_mm else "dicom")
    cause = f"gives a {structure} of {size_mm:,.1f} mm, outside {min_mm:g} to {max_mm:g} mm"
    if user_size_mm:
        raise InputError(
            f"{name}: a pixel size of {user_size_mm:g} mm {cause}. Give the width on the retina "
            "of one pixel of this file, or no pixel size."
        )
    return Scale(note=f"Pixel Spacing of {file_size_mm:g} mm was dropped: it {cause}")
