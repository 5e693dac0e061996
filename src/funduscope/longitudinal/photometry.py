"""Pixel evidence for change: where both images are gradable, and whether a spot is in both.

A detector misses borderline lesions in one image and finds them in the next. A lesion detected only
once is therefore a change only if the other image lacks its contrast. The vessels, which do not
change, calibrate the contrast between the images.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import crop_with_padding, resize_image
from funduscope.core.region import RegionMask

_COARSE_FACTOR = 8  # the gradable mask and the contrast maps have this much lower resolution
_RIM_MARGIN = 0.015  # fraction of the field diameter
_MIN_RELATIVE_BRIGHTNESS = 0.3  # of the field's median
_MIN_GREEN_LEVEL = 12  # below this, JPEG quantization dominates
_GLARE_LEVEL = 240  # of the green channel
_MAX_LOCAL_CONTRAST_RATIO = 2.5  # between the images, relative to that of the whole overlap
_CONTRAST_SIGMA = 8  # coarse pixels
_MAX_SMALL_LESION_AREA = 80  # pixels
# Of a spot's expected contrast: to be found again, to be a change, and to be one as a candidate.
_MIN_SIGNAL_TO_NOISE = 2.5
_MIN_CHANGE_SIGNAL_TO_NOISE = 4
_MIN_CLEAR_SIGNAL_TO_NOISE = 12
_MAX_CLEAR_CONTRAST_FRACTION = 0.25
_MIN_CONTRAST_FRACTION = 0.5  # of the expected contrast, at which a spot is present


class SpotContrast(NamedTuple):
    """A spot's contrast in the image in which it was not detected, in log intensity."""

    expected: float
    observed: float
    noise: float

    @property
    def is_present(self) -> bool:
        is_measurable = self.expected >= _MIN_SIGNAL_TO_NOISE * self.noise
        return is_measurable and self.observed >= _MIN_CONTRAST_FRACTION * self.expected

    @property
    def is_absent(self) -> bool:
        return self.expected >= _MIN_CHANGE_SIGNAL_TO_NOISE * self.noise and not self.is_present

    @property
    def is_clearly_absent(self) -> bool:
        is_strong = self.expected >= _MIN_CLEAR_SIGNAL_TO_NOISE * self.noise
        return is_strong and self.observed < _MAX_CLEAR_CONTRAST_FRACTION * self.expected


@dataclass(frozen=True, eq=False)
class AlignedImage:
    """One image in the comparison frame."""

    green: np.ndarray  # uint8
    visible_mask: np.ndarray  # bool, coarse: inside the field, and neither dark nor saturated

    @classmethod
    def from_preview(
        cls, preview: np.ndarray, frame: WorkingFrame, coordinates: np.ndarray
    ) -> Self:
        """Resample `preview` at `coordinates`, a map from the comparison frame to its pixels.

        `frame` is any working frame of the same image.
        """
        green = cv2.remap(cv2.extractChannel(preview, 1), coordinates, None, cv2.INTER_LINEAR)
        coarse_coordinates = resize_image(coordinates, _get_coarse_shape(green.shape))
        rgb = cv2.blur(cv2.remap(preview, coarse_coordinates, None, cv2.INTER_LINEAR), (3, 3))
        field = frame.field
        x, y = np.moveaxis(coarse_coordinates, -1, 0) * field.image_shape[1] / preview.shape[1]
        radius = np.hypot((x - field.x) / field.radius_x, (y - field.y) / field.radius_y)
        left, top, right, bottom = field.box
        mask = (radius < 1 - _RIM_MARGIN) & (x > left) & (x < right) & (y > top) & (y < bottom)
        if mask.any():
            # Hemorrhages are dark in green but not in red; the closing removes them from green.
            background = cv2.morphologyEx(rgb[..., 1], cv2.MORPH_CLOSE, np.ones((13, 13), np.uint8))
            red_level, green_level = np.median(rgb[mask][:, :2], axis=0)
            mask &= rgb[..., 0] > _MIN_RELATIVE_BRIGHTNESS * red_level
            mask &= background > max(_MIN_GREEN_LEVEL, _MIN_RELATIVE_BRIGHTNESS * green_level)
        # The opening keeps saturated exudates, which are smaller than glare.
        saturated = (rgb[..., 1] >= _GLARE_LEVEL).view(np.uint8)
        mask &= cv2.morphologyEx(saturated, cv2.MORPH_OPEN, np.ones((9, 9), np.uint8)) == 0
        return cls(green, cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool))

    @cached_property
    def log_intensity(self) -> np.ndarray:
        table = np.log(np.arange(256, dtype=np.float32) + 4)
        return cv2.GaussianBlur(cv2.LUT(self.green, table), (0, 0), 1)

    def measure_vessel_contrast(self, vessel_weights: np.ndarray) -> np.ndarray:
        """Return coarse (h, w, 2) local sums of vessel contrast, in a fine and a wide band."""
        medium = cv2.blur(self.log_intensity, (7, 7))
        bands = medium - self.log_intensity, cv2.blur(medium, (21, 21)) - medium
        shape = self.visible_mask.shape
        return np.dstack([resize_image(band * vessel_weights, shape) for band in bands])


class ImagePair:
    """Two aligned images, indexed 0 (before) and 1 (after).

    Attributes:
        gradable_mask: Bool, at a low resolution: where both images show gradable retina.
    """

    def __init__(self, before: AlignedImage, after: AlignedImage, vessels: np.ndarray) -> None:
        """`vessels` is a uint8 vessel score map of the comparison frame."""
        self._images = before, after
        self._vessel_mask = vessels > 127
        visible_mask = before.visible_mask & after.visible_mask
        weights = self._vessel_mask.astype(np.float32)
        self._contrasts, relative_contrasts = [], []
        for image in self._images:
            contrast = image.measure_vessel_contrast(weights) * visible_mask[..., None]
            mean = np.maximum(contrast.sum(axis=(0, 1)) / max(1, visible_mask.sum()), 1e-6)
            # The mean is a prior, for regions with few vessels such as the fovea.
            local = np.maximum(cv2.GaussianBlur(contrast, (0, 0), _CONTRAST_SIGMA), 0) + 0.1 * mean
            self._contrasts.append(local)
            relative_contrasts.append(local[..., 1] / mean[1])
        log_ratio = np.abs(np.log(relative_contrasts[0] / relative_contrasts[1]))
        self.gradable_mask = visible_mask & (log_ratio < math.log(_MAX_LOCAL_CONTRAST_RATIO))

    def is_gradable(self, region: RegionMask) -> bool:
        """Return whether the centre of `region` is gradable in both images."""
        return bool(self.gradable_mask[self._get_coarse_index(region)])

    def measure_spot(
        self, region: RegionMask, is_dark: bool, source_index: int, search_radius: int
    ) -> SpotContrast:
        """Look for `region` of image `source_index` in the other, within `search_radius` pixels."""
        margin = max(10, round(math.sqrt(region.area)))
        template = np.pad(region.mask, margin)
        window = region.left - margin, region.top - margin, *template.shape[::-1]
        source, other = (
            crop_with_padding(self._images[index].log_intensity, *window) * (-1 if is_dark else 1)
            for index in (source_index, 1 - source_index)
        )
        background = cv2.dilate(template.view(np.uint8), np.ones((5, 5), np.uint8)) == 0
        background &= (source != 0) & (other != 0)
        is_vessel = crop_with_padding(self._vessel_mask.view(np.uint8), *window) > 0
        if np.count_nonzero(background & ~is_vessel) >= 30:
            background &= ~is_vessel
        if not background.any():
            return SpotContrast(0, 0, math.inf)
        gain = self._estimate_gain(region, source_index)
        expected = gain * float(source[template].mean() - np.median(source[background]))
        search = slice(margin - search_radius, search_radius - margin)
        kernel = region.mask.astype(np.float32) / region.area
        responses = cv2.matchTemplate(other[search, search], kernel, cv2.TM_CCORR)
        observed = float(responses.max() - np.median(other[background]))
        # The difference cancels structure that both images show. In a cluster of new lesions it
        # contains the neighbours, and the other image alone is the better estimate.
        side = min(9, max(1, round(math.sqrt(region.area))))
        noise = min(
            _estimate_deviation(cv2.blur(plane, (side, side))[background])
            for plane in (other - gain * source, other)
        )
        return SpotContrast(expected, observed, noise)

    def _estimate_gain(self, region: RegionMask, source_index: int) -> float:
        """Return the contrast in the other image of a spot with unit contrast in the source."""
        index = self._get_coarse_index(region)
        fine, wide = self._contrasts[1 - source_index][index] / self._contrasts[source_index][index]
        if region.area > _MAX_SMALL_LESION_AREA:
            return float(wide)
        # Blur attenuates a vessel along one axis, and a small spot along two.
        return float(wide * min(1.0, fine / wide) ** 2)

    def _get_coarse_index(self, region: RegionMask) -> tuple[int, int]:
        (x, y), (height, width) = region.centre, self.gradable_mask.shape
        return min(int(y / _COARSE_FACTOR), height - 1), min(int(x / _COARSE_FACTOR), width - 1)


def _get_coarse_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.ceil(shape[0] / _COARSE_FACTOR), math.ceil(shape[1] / _COARSE_FACTOR)


def _estimate_deviation(values: np.ndarray) -> float:
    """Return the standard deviation, estimated robustly from the median absolute deviation."""
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))
