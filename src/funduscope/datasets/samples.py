"""Labelled samples: an image path and its ground truth."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from funduscope.core.errors import InputError
from funduscope.core.grading import is_referable
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.layers import (
    HARD_EXUDATES,
    LESION_KINDS,
    MICROANEURYSMS,
    get_components,
)

TRAIN, VALIDATION, TEST = "train", "validation", "test"
MAX_GRADE = 4  # ICDR scale
MAX_DME_RISK = 2
MAX_QUALITY_SCORE = 10


@dataclass(frozen=True)
class Sample:
    """An image and its labels. A missing label is `None`, or absent from `masks`."""

    image: Path
    dataset: str
    split: str = TRAIN
    masks: dict[str, Path | None] = field(default_factory=dict)  # None: labelled as empty
    patient: str | None = None
    eye: str | None = None
    has_dr: bool | None = None
    grade: int | None = None
    dme_risk: int | None = None
    disc: tuple[float, float] | None = None
    fovea: tuple[float, float] | None = None
    boxes: tuple[LabelledBox, ...] = ()
    visit: str | None = None
    laser_scars: bool | None = None
    other_disease: bool | None = None  # than diabetic retinopathy
    good_quality: bool | None = None
    # Quality scores from 0 to `MAX_QUALITY_SCORE`, as in DeepDRiD.
    clarity: int | None = None  # higher is better
    artifact: int | None = None  # 0 is none, higher is worse
    field_definition: int | None = None  # higher is better

    @property
    def group(self) -> str:
        """Key shared by samples that are not independent: those of one patient, if known."""
        return f"{self.patient} in {self.dataset}" if self.patient else str(self.image)

    @property
    def referable(self) -> bool | None:
        """Whether the labels imply referable retinopathy; `None` if they do not decide it."""
        grade = 0 if self.grade is None and self.has_dr is False else self.grade
        return is_referable(grade, self.dme_risk)

    def has_mask(self, layer: str) -> bool:
        """Whether `layer` is labelled, directly or through the layers that it is made of."""
        components = get_components(layer)
        return layer in self.masks or (bool(components) and self.masks.keys() >= set(components))

    def read_mask(self, layer: str, shape: tuple[int, int]) -> np.ndarray:
        """Read the bool (H, W) mask of a labelled `layer`; `shape` is the image's (H, W)."""
        if layer not in self.masks and (components := get_components(layer)):
            return np.logical_or.reduce([self.read_mask(name, shape) for name in components])
        path = self.masks[layer]
        return np.zeros(shape, bool) if path is None else read_mask_file(path, shape)

    def get_absent_kinds(self) -> tuple[str, ...]:
        """Return the lesion kinds that the image-level labels rule out, regardless of masks."""
        if self.has_dr is False:
            return LESION_KINDS
        if self.grade == 1:
            return tuple(kind for kind in LESION_KINDS if kind != MICROANEURYSMS)
        return (HARD_EXUDATES,) if self.dme_risk == 0 else ()


def read_mask_file(path: Path, shape: tuple[int, int]) -> np.ndarray:
    """Read a bool (H, W) mask: true where any channel is above 0 and the pixel is not transparent.

    With lossy compression, the threshold is half the label's level instead of 0.

    Raises `InputError` if the file at `path` is unreadable or its (H, W) differs from `shape`.
    """
    try:
        with Image.open(path) as image:
            values = np.asarray(image)
            has_alpha = image.mode.endswith("A")
            is_lossy = _is_lossy(image, path)
    except OSError as error:
        raise InputError(
            f"{path}: cannot read this mask ({error}). Save it again as PNG."
        ) from error
    if values.shape[:2] != tuple(shape):
        raise InputError(
            f"{path}: the mask is {values.shape[1]} × {values.shape[0]} and its photograph "
            f"{shape[1]} × {shape[0]}. Save the mask at the photograph's size."
        )
    if has_alpha:
        values = values[..., :-1] * (values[..., -1:] > 0)
    levels = values.max(axis=2) if values.ndim == 3 else values
    return levels > (_get_lossy_threshold(levels) if is_lossy else 0)


def _is_lossy(image: Image.Image, path: Path) -> bool:
    if image.format == "WEBP":
        return b"VP8L" not in path.read_bytes()
    return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def _get_lossy_threshold(levels: np.ndarray) -> float:
    """Half the label's level, above compression ringing. The maximum itself may overshoot."""
    label_levels = levels[levels > levels.max() / 2]
    return float(np.median(label_levels)) / 2 if label_levels.size else 0
