"""`Analysis`, the result for one image, and the types of its attributes."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from pathlib import Path

import numpy as np
from PIL import Image

from funduscope.core import layers
from funduscope.core.findings import Disc, Findings, Lesion, Point
from funduscope.core.overlay import draw_banner, draw_overlay
from funduscope.core.region import paint_regions
from funduscope.core.summary import build_summary_row

CellValue = bool | int | float | str | None


@dataclass(frozen=True)
class Quality:
    """Image quality. `reason` explains why `gradable` is false."""

    gradable: bool
    reason: str | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    doubt: str | None = None  # a defect under which lesions can be detected but not excluded


@dataclass(frozen=True)
class Screening:
    """The screening result. An attribute that could not be assessed is `None`."""

    referable_probability: float | None
    referable: bool | None
    min_grade: int | None  # lower bound of the ICDR grade
    dme_risk: int | None  # risk of diabetic macular edema, 0 to 2
    evidence: str
    not_assessed: tuple[str, ...]
    grade: int | None = None  # estimated ICDR grade; never below `min_grade`
    grade_probabilities: tuple[float, ...] | None = None  # of grades 0 to 4


@dataclass(frozen=True)
class Calibration:
    """Parameters that map one model's findings to a `Screening`; see `clinical.screening`."""

    confidence_range: tuple[float, float]  # logits over which a lesion's weight rises from 0 to 1
    weights: Mapping[str, float]  # by lesion kind or image output
    intercept: float
    referable_threshold: float
    sure_counts: Mapping[str, float]  # weighted count of one kind that refers by itself
    red_threshold: float
    exudate_threshold: float
    central_exudate_threshold: float
    sign_thresholds: Mapping[str, float] = field(
        default_factory=dict
    )  # image output -> probability


@dataclass(frozen=True)
class Provenance:
    """The inputs of an analysis. With the findings, they suffice to recompute its result."""

    method: str
    models: Mapping[str, str]  # model name -> SHA-256
    calibration: Calibration | None
    path: Path | None = None
    content_hash: str | None = None  # SHA-256 of the source file
    stated_eye: str | None = None  # laterality in the DICOM header
    pixel_size_mm: float | None = None
    scale_source: str | None = None  # "dicom" or "user"
    scale_note: str | None = None  # why the file's scale was dropped


class LazyLayerMap(Mapping[str, np.ndarray]):
    """Layer name -> image-sized array, computed on first access and then cached."""

    def __init__(self, names: tuple[str, ...], compute_layer: Callable[[str], np.ndarray]) -> None:
        self._names, self._compute_layer = names, compute_layer
        self._cache: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(f"Layer {name!r} was not assessed. Available: {', '.join(self._names)}.")
        if name not in self._cache:
            self._cache[name] = self._compute_layer(name)
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True, eq=False)
class Analysis:
    """The result for one image. What was not assessed is absent or `None`."""

    findings: Findings = field(repr=False)
    provenance: Provenance = field(repr=False)
    load_preview: Callable[[], np.ndarray] = field(repr=False)  # RGB; see `make_preview`
    quality: Quality
    eye: str | None
    has_red_lesions: bool | None
    screening: Screening | None
    measurements: Mapping[str, CellValue] = field(repr=False)
    stages: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def lesions(self) -> list[Lesion]:
        """The lesions that masks, counts and screening follow, most confident first."""
        return list(self.findings.lesions)

    @property
    def candidates(self) -> list[Lesion]:
        """Detections that are too doubtful to count, kept for a reviewer; most confident first."""
        return list(self.findings.candidates)

    @property
    def disc(self) -> Disc | None:
        return self.findings.landmarks.disc

    @property
    def fovea(self) -> Point | None:
        return self.findings.landmarks.fovea

    @property
    def shape(self) -> tuple[int, int]:
        """Image height and width in pixels."""
        return self.findings.frame.field.image_shape

    @cached_property
    def masks(self) -> Mapping[str, np.ndarray]:
        """Layer name -> bool (H, W), for the assessed layers."""
        names = [layers.FIELD, *self.findings.vessel_layers, *self.findings.lesion_layers]
        if self.findings.landmarks.disc_region:
            names.append(layers.DISC)
        return LazyLayerMap(
            tuple(sorted(names, key=layers.LAYERS.index)), partial(_compute_mask, self.findings)
        )

    @cached_property
    def probabilities(self) -> Mapping[str, np.ndarray]:
        """Lesion layer name -> float32 (H, W) in [0, 1]."""
        names = self.findings.lesion_layers if self.findings.probabilities else ()
        return LazyLayerMap(names, partial(_compute_probability_map, self.findings))

    def mask(self, layer: str) -> np.ndarray:
        """Return `masks[layer]` without caching it. Raises `KeyError` if it was not assessed."""
        return _compute_mask(self.findings, layer)

    def iter_masks(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the items of `masks` without caching them; faster than `mask` for each layer."""
        yield from self.findings.iter_vessel_masks(at_image_size=True)
        for layer in self.masks:
            if layer not in self.findings.vessel_layers:
                yield layer, self.mask(layer)

    def probability(self, layer: str) -> np.ndarray:
        """Return `probabilities[layer]` without caching it. Raises `KeyError` if absent."""
        return _compute_probability_map(self.findings, layer)

    def to_dict(self) -> dict[str, CellValue]:
        """Return this result's row of summary.csv, with the file's name as `image`."""
        path = self.provenance.path
        return build_summary_row(path.name if path else "", self)

    def draw_overlay(self) -> np.ndarray:
        """Return the pixels of `overlay` as uint8 (H, W, 3)."""
        canvas = draw_overlay(self.load_preview(), self.findings)
        if not self.quality.gradable:
            draw_banner(canvas, f"UNGRADABLE: {self.quality.reason}")
        return canvas

    def overlay(self) -> Image.Image:
        """Return the image, at most 2,200 pixels a side, with the findings outlined."""
        return Image.fromarray(self.draw_overlay())

    def _repr_jpeg_(self) -> bytes:
        encoded = io.BytesIO()
        self.overlay().save(encoded, "JPEG", quality=90)
        return encoded.getvalue()


# Module-level functions: a bound method in `LazyLayerMap` would form a reference cycle with its
# `Analysis`, and delay freeing the arrays.
def _compute_mask(findings: Findings, layer: str) -> np.ndarray:
    shape = findings.frame.field.image_shape
    if layer == layers.FIELD:
        return findings.frame.field.to_mask()
    if layer in findings.vessel_layers:
        return findings.make_vessel_mask(layer, at_image_size=True)
    if layer == layers.DISC and findings.landmarks.disc_region:
        return paint_regions([findings.landmarks.disc_region], shape)
    if layer not in findings.lesion_layers:
        raise KeyError(layer)
    return paint_regions((lesion.region for lesion in findings.get_lesions(layer)), shape)


def _compute_probability_map(findings: Findings, layer: str) -> np.ndarray:
    maps = findings.probabilities
    sources = (layer,) if layer in maps else layers.get_components(layer) or (layer,)
    resampled = findings.frame.resample_to_image(reduce(np.maximum, (maps[s] for s in sources)))
    return np.minimum(resampled, 1, out=resampled)  # interpolation can exceed 1 by rounding error
