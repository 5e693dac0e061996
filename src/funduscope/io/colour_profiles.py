"""ICC profiles: lookup from file metadata, and conversion to sRGB."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

# White point, red, green and blue as CIE xy.
_SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_ROMM_CHROMATICITIES = (0.3457, 0.3585, 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001)
_BUILT_IN_PROFILES: dict[str, Any] = {
    "SRGB": "srgb",
    "ADOBERGB": "adobergb",
    "DISPLAYP3": "displayp3",
}
_SRGB_GAMMA = 2.2
_MAX_SRGB_DEVIATION = 2  # 8-bit levels; vendors' sRGB profiles differ by rounding
_EXIF_UNCALIBRATED, _EXIF_ADOBE_RGB = 0xFFFF, 2
_INTEROPERABILITY_INDEX = 1


@cache
def get_named_profile(name: str) -> bytes | None:
    """Return the ICC profile for a defined term of DICOM's Color Space, or `None` if unknown."""
    if name == "ROMMRGB":
        return _build_profile(_ROMM_CHROMATICITIES, gamma=1.8)
    return imagecodecs.cms_profile(_BUILT_IN_PROFILES[name]) if name in _BUILT_IN_PROFILES else None


def find_profile(info: Mapping[Any, Any], exif: Image.Exif) -> bytes | None:
    """Return the ICC profile that an image embeds or names; `info` has the keys of Pillow's."""
    if profile := info.get("icc_profile"):
        return profile
    if "srgb" in info:
        return None
    if _is_exif_adobe_rgb(exif):
        return get_named_profile("ADOBERGB")
    if "chromaticity" not in info and "gamma" not in info:
        return None
    chromaticities = info.get("chromaticity", _SRGB_CHROMATICITIES)
    gamma = 1 / (info.get("gamma") or 1 / _SRGB_GAMMA)
    # PNG writers use cHRM and gAMA with these values to mean sRGB.
    is_srgb = np.allclose(chromaticities, _SRGB_CHROMATICITIES, atol=0.005)
    if is_srgb and abs(gamma - _SRGB_GAMMA) < 0.05:
        return None
    try:
        return _build_profile(chromaticities, gamma)
    except imagecodecs.CmsError, ValueError:
        return None


@lru_cache(maxsize=16)
def differs_from_srgb(profile: bytes) -> bool:
    """Whether `profile` is a valid RGB profile whose conversion to sRGB changes colours."""
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    lattice = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(64, 64, 3)
    try:
        converted = convert_to_srgb(lattice, profile)
    except imagecodecs.CmsError, ValueError:
        return False  # as viewers do
    return bool(np.abs(converted.astype(int) - lattice).max() > _MAX_SRGB_DEVIATION)


def convert_to_srgb(samples: np.ndarray, profile: bytes, colour_space: str = "rgb") -> np.ndarray:
    """Convert uint8 or uint16 (H, W, C) `samples` from `profile` to uint8 (H, W, 3) sRGB."""
    return imagecodecs.cms_transform(
        np.ascontiguousarray(samples),
        profile,
        get_named_profile("SRGB"),
        colorspace=colour_space,
        planar=False,
        outcolorspace="rgb",
        outdtype=np.uint8,
        intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
        flags=imagecodecs.CMS.FLAGS.BLACKPOINTCOMPENSATION,
    )


def _is_exif_adobe_rgb(exif: Image.Exif) -> bool:
    """Cameras embed no profile; DCF marks Adobe RGB by the interoperability index R03."""
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    colour_space = tags.get(ExifTags.Base.ColorSpace)
    if colour_space == _EXIF_UNCALIBRATED and ExifTags.IFD.Interop in tags:
        return exif.get_ifd(ExifTags.IFD.Interop).get(_INTEROPERABILITY_INDEX) == "R03"
    return colour_space == _EXIF_ADOBE_RGB


def _build_profile(chromaticities: tuple[float, ...], gamma: float) -> bytes:
    return imagecodecs.cms_profile(
        "rgb", whitepoint=chromaticities[:2], primaries=chromaticities[2:], gamma=gamma
    )
