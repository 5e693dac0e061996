"""JPEG rendering for the viewer: a downscaled preview, and full-resolution tiles."""

from enum import StrEnum
from functools import cached_property

import cv2
import numpy as np

from funduscope.core.errors import InputError
from funduscope.core.field import FieldOfView
from funduscope.core.overlay import make_preview
from funduscope.io.encoding import encode_jpeg
from funduscope.preprocessing.illumination import Illumination
from funduscope.preprocessing.resampling import ResampledImage

TILE_SIZE = 512

_ILLUMINATION_DIAMETER = 320
# Both modes flatten the illumination, which gives contrast in units of about one vessel.
_ENHANCED_LEVEL = (165, 98, 56)  # RGB of the background.
_ENHANCED_GAIN = (54, 36, 16)  # RGB levels per unit.
# Red-free: the contrast is quantized to uint8, then mapped by a curve that is steep for faint dark
# lesions and compresses highlights, so that vessels on the optic disc stay visible.
_RED_FREE_ZERO, _RED_FREE_CODES = 64, 20  # The code of the background, and codes per unit.
_RED_FREE_CURVE = np.interp(
    (np.arange(256) - _RED_FREE_ZERO) / _RED_FREE_CODES,
    (-3, -1.5, -1, 0, 0.5, 1.5, 4, 9),
    (0, 38, 66, 140, 174, 202, 230, 255),
).astype(np.uint8)
_DENOISING_SIGMA = 0.0005  # Of the field diameter: a fraction of the smallest microaneurysm.
_JPEG_QUALITY = 95


class DisplayMode(StrEnum):
    COLOUR = "colour"
    RED_FREE = "red_free"
    ENHANCED = "enhanced"


def encode_tile(pixels: np.ndarray) -> bytes:
    return encode_jpeg(pixels, _JPEG_QUALITY)


class TileRenderer:
    """Renders the image `rgb`, uint8 (H, W, 3), whose field of view is `field`."""

    def __init__(self, rgb: np.ndarray, field: FieldOfView) -> None:
        self.rgb, self._field = rgb, field

    def make_preview(self, mode: DisplayMode) -> np.ndarray:
        height, width = self.rgb.shape[:2]
        return self._apply_mode(make_preview(self.rgb), (0, 0, width, height), mode)

    def render_preview(self, mode: DisplayMode) -> bytes:
        return encode_tile(self.make_preview(mode))

    def render_tile(self, mode: DisplayMode, column: int, row: int) -> bytes:
        left, top = column * TILE_SIZE, row * TILE_SIZE
        crop = self.rgb[top : top + TILE_SIZE, left : left + TILE_SIZE]
        if not crop.size:
            raise InputError(f"Tile (column {column}, row {row}) is outside the image bounds.")
        return encode_tile(self._apply_mode(crop, (left, top, *crop.shape[1::-1]), mode))

    @cached_property
    def _illumination(self) -> Illumination:
        return Illumination.from_image(
            ResampledImage.from_image(self.rgb, _ILLUMINATION_DIAMETER, self._field)
        )

    def _apply_mode(
        self, rgb: np.ndarray, region: tuple[int, ...], mode: DisplayMode
    ) -> np.ndarray:
        """Transform `rgb`, which covers `region` (left, top, width, height) of the image.

        Illumination is estimated over the whole field, so tiles match each other and the preview.
        """
        if mode is DisplayMode.COLOUR:
            return rgb
        illumination = self._illumination
        background, gain = illumination.background, illumination.compute_gain()
        if mode is DisplayMode.RED_FREE:
            sigma = _DENOISING_SIGMA * self._field.diameter * rgb.shape[1] / region[2]
            rgb = cv2.GaussianBlur(cv2.extractChannel(rgb, 1), (0, 0), sigma)
            background, gain = background[..., 1], gain[..., 1]
            gain, level = gain * _RED_FREE_CODES, np.array(_RED_FREE_ZERO, np.float32)
        else:
            gain = gain * np.array(_ENHANCED_GAIN, np.float32)
            level = np.array(_ENHANCED_LEVEL, np.float32)
        scaled = cv2.multiply(rgb, self._upsample_region(gain, region, rgb.shape), dtype=cv2.CV_32F)
        offset = self._upsample_region(level - background * gain, region, rgb.shape)
        normalized = cv2.add(scaled, offset, dtype=cv2.CV_8U)
        if mode is DisplayMode.RED_FREE:
            normalized = cv2.LUT(normalized, _RED_FREE_CURVE)
        return cv2.copyTo(normalized, self._crop_field_mask(region, rgb.shape))

    def _upsample_region(
        self, coarse_map: np.ndarray, region: tuple[int, ...], shape: tuple[int, ...]
    ) -> np.ndarray:
        """Resample `region` of `coarse_map`, which spans the field's bounding box, to `shape`."""
        box_origin = np.array(self._field.box[:2])
        density = coarse_map.shape[1::-1] / (self._field.box[2:] - box_origin)
        step = np.divide(region[2:], shape[1::-1]) * density
        origin = (region[:2] - box_origin) * density + step / 2 - 0.5
        flags, matrix = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, np.c_[np.diag(step), origin]
        return cv2.warpAffine(coarse_map, matrix, shape[1::-1], None, flags, cv2.BORDER_REPLICATE)

    def _crop_field_mask(self, region: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
        left, top, width, height = region
        mask = self._field_mask[top : top + height, left : left + width]
        return cv2.resize(mask, shape[1::-1], interpolation=cv2.INTER_NEAREST)

    @cached_property
    def _field_mask(self) -> np.ndarray:
        return self._field.to_mask().view(np.uint8)
