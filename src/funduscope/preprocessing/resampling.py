"""An image resampled to a working frame."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from funduscope.core.field import FieldOfView
from funduscope.core.frame import WorkingFrame
from funduscope.core.geometry import resize_image
from funduscope.preprocessing.field_detection import detect_field


@dataclass(frozen=True, eq=False)
class ResampledImage:
    """An image cropped to its field of view and scaled to `frame`."""

    rgb: np.ndarray  # uint8 (h, w, 3), where (h, w) is `frame.shape`
    frame: WorkingFrame

    @classmethod
    def from_image(cls, rgb: np.ndarray, diameter: int, field: FieldOfView | None = None) -> Self:
        """Resample uint8 (H, W, 3) `rgb` so that its field of view is `diameter` pixels wide.

        The field of view is detected unless `field` is given.
        """
        frame = WorkingFrame(field or detect_field(rgb), diameter)
        return cls(frame.resample_to_frame(rgb), frame)

    def resize_to_diameter(self, diameter: int) -> Self:
        """Resample to another field diameter; faster than resampling the source image again."""
        frame = WorkingFrame(self.frame.field, diameter)
        return type(self)(resize_image(self.rgb, frame.shape), frame)
