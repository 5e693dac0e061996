"""Causes of ungradability that lie in the kind of image, not in its photographic quality."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from funduscope.core.analysis import Quality
from funduscope.core.errors import InputError
from funduscope.core.field import FieldOfView
from funduscope.core.findings import Landmarks
from funduscope.preprocessing.field_layout import FieldLayout, classify_field_layout
from funduscope.preprocessing.resampling import ResampledImage
from funduscope.preprocessing.thumbnail import find_fundus_colours

# Pixels. Between the two, lesions are detectable but cannot be ruled out.
MIN_FIELD_DIAMETER, MIN_CONCLUSIVE_FIELD_DIAMETER = 350, 450

# Fractions of the field's diameter. At 45°, the disc spans about 0.15 and lies 0.38 from the fovea;
# at 60°, 0.11 and 0.28. The widefield limits correspond to about 80°.
_MAX_WIDEFIELD_DISC = 0.095
_MAX_WIDEFIELD_DISTANCE = 0.215
_MAX_WIDEFIELD_LONE_DISC = 0.075  # where the fovea is not found, or not plausibly
_MIN_STANDARD_DISC = 0.1
_MIN_STANDARD_DISTANCE = 0.23
_FOVEA_DISTANCE_RANGE = (1.8, 3.8)  # disc diameters

_MULTIPLE_FIELD_MESSAGES = {
    FieldLayout.MULTIPLE: "it shows more than one field. Crop it to one file per field.",
    FieldLayout.MONTAGE: (
        "it is a montage of more than one field. Give the single fields, or crop it to one."
    ),
}

type LandmarkFunction = Callable[[ResampledImage], Landmarks]


def diagnose_input(
    quality: Quality,
    rgb: np.ndarray,
    image: ResampledImage,
    landmarks: Landmarks,
    detect_landmarks: LandmarkFunction,
    name: str,
) -> Quality:
    """Return `quality`, made ungradable with the cause if the image is of an unsupported kind.

    Args:
        quality: The assessment of `image`.
        rgb: The photograph, uint8 (H, W, 3).
        image: `rgb` in its working frame.
        landmarks: Those of `image`.
        detect_landmarks: Runs on a magnified view where `landmarks` may be a widefield image's.
        name: Identifies the photograph in errors.

    Raises:
        InputError: There is more than one field. This is not an ungradable photograph, which a
            retake could replace: the part that is not analysed may show disease.
    """
    field, samples = image.frame.field, image.rgb[::8, ::8][image.frame.mask[::8, ::8]]
    layout = classify_field_layout(rgb, field)
    has_landmark = bool(landmarks.disc or landmarks.fovea)
    is_retina = quality.gradable or (has_landmark and _compute_fundus_fraction(samples) > 0.85)
    if is_retina and layout in _MULTIPLE_FIELD_MESSAGES:
        raise InputError(f"{name}: {_MULTIPLE_FIELD_MESSAGES[layout]}")

    if _compute_fundus_fraction(samples[:, ::-1]) > 0.8:  # a pigmented retina can reach 0.7
        reason = "red and blue are swapped (BGR), or it is not a fundus photograph; give RGB"
    elif layout is not FieldLayout.SINGLE and is_retina:
        reason = "the retina fills only part of the frame; crop it to the round retinal image"
    elif layout is not FieldLayout.SINGLE or (not quality.gradable and _is_framed(image)):
        reason = f"{quality.reason}; if a retina fills only part of the frame, crop it to one field"
    elif field.mean_diameter < MIN_FIELD_DIAMETER:
        reason = _describe_small_field(field)
    elif disc_fraction := _measure_widefield_disc(rgb, image, landmarks, detect_landmarks):
        reason = (
            f"widefield: the disc spans {disc_fraction:.0%} of the field; give a 30° to 60° "
            "photograph, or crop away what surrounds the retina"
        )
    elif quality.gradable and field.mean_diameter < MIN_CONCLUSIVE_FIELD_DIAMETER:
        return replace(quality, doubt=_describe_small_field(field))
    else:
        return quality
    return replace(quality, gradable=False, reason=reason, doubt=None)


def _describe_small_field(field: FieldOfView) -> str:
    return (
        f"too small: the field is {math.floor(field.mean_diameter)} pixels wide, and "
        f"{MIN_CONCLUSIVE_FIELD_DIAMETER} are needed; export it at full size"
    )


def _compute_fundus_fraction(samples: np.ndarray) -> float:
    """The fraction of (N, 3) RGB `samples` that have a retina's colour."""
    return float(find_fundus_colours(samples).mean()) if samples.size else 0.0


def _is_framed(image: ResampledImage) -> bool:
    """Whether fundus colours dominate the centre of the field, but not the whole of it."""
    colour_mask = find_fundus_colours(image.rgb[::8, ::8])
    field_mask, centre_mask = (
        image.frame.mask[::8, ::8],
        image.frame.make_inner_mask(0.42)[::8, ::8],
    )
    if not centre_mask.any():
        return False
    return bool(colour_mask[centre_mask].mean() > 0.8 and colour_mask[field_mask].mean() < 0.5)


def _measure_widefield_disc(
    rgb: np.ndarray, image: ResampledImage, landmarks: Landmarks, detect_landmarks: LandmarkFunction
) -> float | None:
    """The disc's fraction of the field's diameter if the image is widefield, and else `None`.

    The landmark network misses or overestimates so small a disc, so unless it finds standard
    anatomy, it runs again on the central half of the field.
    """
    field = image.frame.field
    disc, distance = _measure_anatomy(landmarks, field)
    if disc and disc >= _MIN_STANDARD_DISC and (distance or 1) >= _MIN_STANDARD_DISTANCE:
        return None
    if _is_widefield_anatomy(disc, distance):
        return disc
    centre = ResampledImage.from_image(rgb, image.frame.diameter, _halve_field(field))
    zoomed_disc, zoomed_distance = _measure_anatomy(detect_landmarks(centre), field)
    if (
        _is_widefield_anatomy(zoomed_disc, zoomed_distance)
        and (distance or 0) < _MIN_STANDARD_DISTANCE
    ):
        return zoomed_disc
    is_small_in_both = disc and zoomed_disc and max(disc, zoomed_disc) < _MAX_WIDEFIELD_LONE_DISC
    return zoomed_disc if is_small_in_both and (distance or 0) < _MIN_STANDARD_DISTANCE else None


def _measure_anatomy(landmarks: Landmarks, field: FieldOfView) -> tuple[float | None, float | None]:
    """The disc's diameter and its distance to the fovea, as fractions of the field's diameter."""
    disc, fovea = landmarks.disc, landmarks.fovea
    if disc is None:
        return None, None
    # A circle fitted to a partly dark rim can be far larger than the retina in view.
    left, top, right, bottom = field.box
    visible_diameter = min(field.mean_diameter, max(right - left, bottom - top))
    disc_fraction = disc.diameter_px / visible_diameter
    if fovea is None:
        return disc_fraction, None
    dx, dy = (fovea.x - disc.x) / field.radius_x, (fovea.y - disc.y) / field.radius_y
    return disc_fraction, math.hypot(dx, dy) / 2 * field.mean_diameter / visible_diameter


def _is_widefield_anatomy(disc: float | None, distance: float | None) -> bool:
    if not (disc and distance):
        return False
    is_consistent = _FOVEA_DISTANCE_RANGE[0] <= distance / disc <= _FOVEA_DISTANCE_RANGE[1]
    return is_consistent and disc < _MAX_WIDEFIELD_DISC and distance < _MAX_WIDEFIELD_DISTANCE


def _halve_field(field: FieldOfView) -> FieldOfView:
    radius_x, radius_y = field.radius_x / 2, field.radius_y / 2
    height, width = field.image_shape
    box = (
        max(0, math.floor(field.x - radius_x)),
        max(0, math.floor(field.y - radius_y)),
        min(width, math.ceil(field.x + radius_x)),
        min(height, math.ceil(field.y + radius_y)),
    )
    return replace(field, radius_x=radius_x, radius_y=radius_y, box=box)
