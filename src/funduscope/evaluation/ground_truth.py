"""Ground truth of one image, cached so that several models are scored with one read."""

import math
from contextlib import suppress
from functools import cached_property, reduce

import numpy as np
from PIL import Image

from funduscope.core import layers
from funduscope.core.field import FieldOfView
from funduscope.core.geometry import resize_image
from funduscope.core.region import RegionMask, find_connected_regions
from funduscope.datasets.samples import Sample
from funduscope.preprocessing.field_detection import detect_field

_DEFAULT_DISC_RADIUS_FRACTION = 0.076  # of the field-of-view diameter
_THUMBNAIL_SIZE = 720
_DEFAULT_SHAPE = (2848, 4288)  # determines the landmark penalty when no file gives the image size


class GroundTruth:
    """The labels of `sample`, in the pixel coordinates of its image.

    Args:
        sample: The labelled image.
        rgb: uint8 (H, W, 3), or `None` if the image is unreadable.
        field: The field of view, or `None` to detect it from `rgb`.
    """

    def __init__(self, sample: Sample, rgb: np.ndarray | None, field: FieldOfView | None) -> None:
        self.sample = sample
        self._rgb = np.zeros((*_read_mask_shape(sample), 3), np.uint8) if rgb is None else rgb
        self.shape: tuple[int, int] = self._rgb.shape[:2]
        self.field = field or detect_field(self._rgb)
        self._masks: dict[str, np.ndarray] = {}
        self._regions: dict[str, list[RegionMask]] = {}

    def get_mask(self, layer: str) -> np.ndarray:
        """Return the bool (H, W) mask of a labelled `layer`."""
        if layer not in self._masks:
            if layer not in self.sample.masks:  # a composite layer
                component_masks = map(self.get_mask, layers.get_components(layer))
                self._masks[layer] = reduce(np.logical_or, component_masks)
            else:
                self._masks[layer] = np.ascontiguousarray(self.sample.read_mask(layer, self.shape))
        return self._masks[layer]

    def get_regions(self, layer: str) -> list[RegionMask]:
        """Return the connected regions of a labelled `layer`."""
        if layer not in self._regions:
            self._regions[layer] = find_connected_regions(self.get_mask(layer))
        return self._regions[layer]

    def get_landmark(self, name: str) -> tuple[float, float] | None:
        """Return the (x, y) centre of "disc" or "fovea", or `None` if it is unlabelled."""
        if name == "fovea":
            return self.sample.fovea
        return self.sample.disc or (self._disc_region.centre if self._disc_region else None)

    @property
    def disc_radius(self) -> float:
        if self._disc_region:
            return math.sqrt(self._disc_region.area / math.pi)
        return _DEFAULT_DISC_RADIUS_FRACTION * self.field.diameter

    @property
    def has_dr(self) -> bool | None:
        if self.sample.has_dr is None and self.sample.has_mask(layers.RED_LESIONS):
            return bool(self.get_mask(layers.RED_LESIONS).any())
        return self.sample.has_dr

    @property
    def has_no_exudate(self) -> bool:
        if self.sample.has_mask(layers.HARD_EXUDATES):
            return not self.get_mask(layers.HARD_EXUDATES).any()
        return layers.HARD_EXUDATES in self.sample.get_absent_kinds() and not self.sample.dme_risk

    @cached_property
    def thumbnail(self) -> np.ndarray:
        scale = _THUMBNAIL_SIZE / max(self.shape)
        height, width = (max(1, round(size * scale)) for size in self.shape)
        return resize_image(self._rgb, (height, width))

    @cached_property
    def _disc_region(self) -> RegionMask | None:
        if not self.sample.has_mask(layers.DISC):
            return None
        return RegionMask.from_mask(self.get_mask(layers.DISC))


def _read_mask_shape(sample: Sample) -> tuple[int, int]:
    for path in filter(None, sample.masks.values()):
        with suppress(OSError), Image.open(path) as mask:
            return mask.height, mask.width
    return _DEFAULT_SHAPE
