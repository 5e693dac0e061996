"""The output of a method: lesions, landmarks and score maps, before measurement and screening."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from funduscope.core.frame import WorkingFrame
from funduscope.core.image_scores import ImageScores
from funduscope.core.layers import ARTERIES, VEINS, VESSELS, add_components, add_composites
from funduscope.core.region import RegionMask, find_connected_regions, paint_regions
from funduscope.core.vessel_tree import VesselTree


@dataclass(frozen=True)
class Point:
    """A position in image pixels; x increases to the right and y downward."""

    x: float
    y: float


@dataclass(frozen=True)
class Disc(Point):
    """The optic disc's centre, and the diameter of the circle with its area."""

    diameter_px: float


@dataclass(frozen=True)
class Landmarks:
    """Optic disc and fovea in image pixels; `None` if not visible."""

    disc: Disc | None = None
    fovea: Point | None = None
    disc_region: RegionMask | None = field(default=None, repr=False)
    eye: str | None = None  # "left" or "right", from the vessels and the disc, without the fovea


@dataclass(frozen=True)
class Lesion:
    """One connected lesion. `x` and `y` are its centroid in image pixels."""

    id: int
    kind: str  # name of a lesion layer
    confidence: float  # in [0, 1]
    region: RegionMask = field(repr=False)
    confirmed: bool = False  # by a reviewer

    @property
    def x(self) -> float:
        return self.region.centre[0]

    @property
    def y(self) -> float:
        return self.region.centre[1]

    @property
    def area_px(self) -> int:
        return self.region.area


@dataclass(frozen=True, eq=False)
class Findings:
    """What a method detected in one image.

    Attributes:
        frame: The working frame of the per-pixel maps.
        kinds: The lesion layers that the method assessed.
        lesions: In descending order of confidence.
        landmarks: Optic disc and fovea.
        probabilities: Lesion layer name -> float32 map in [0, 1].
        vessels: Uint8 vessel score map; a score above 127 is vessel.
        has_red_lesions: The method's own image-level decision, if it makes one.
        details: Method-specific, JSON-serializable diagnostics.
        vein_probability: Uint8 map from 0 for artery to 255 for vein, meaningful on vessels only;
            `None` if the model does not classify vessels.
        vessel_tree: Centre lines and widths; added to a method's output by the pipeline.
        candidates: Detections below the model's minimum confidence. Their ids follow the lesions'.
        image_scores: The output of the model's image head, if it has one.
    """

    frame: WorkingFrame
    kinds: tuple[str, ...]
    lesions: tuple[Lesion, ...]
    landmarks: Landmarks
    probabilities: Mapping[str, np.ndarray] = field(default_factory=dict)
    vessels: np.ndarray | None = None
    has_red_lesions: bool | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    vein_probability: np.ndarray | None = None
    vessel_tree: VesselTree | None = None
    candidates: tuple[Lesion, ...] = ()
    image_scores: ImageScores | None = None

    @property
    def vessel_layers(self) -> tuple[str, ...]:
        """The vessel layers that were assessed."""
        if self.vessels is None:
            return ()
        return (VESSELS,) if self.vein_probability is None else (VESSELS, ARTERIES, VEINS)

    @property
    def lesion_layers(self) -> tuple[str, ...]:
        """`kinds`, plus each composite layer whose components were all assessed."""
        return add_composites(self.kinds)

    def get_lesions(self, layer: str) -> list[Lesion]:
        """Return the lesions of `layer`, including those of its components."""
        kinds = add_components([layer])
        return [lesion for lesion in self.lesions if lesion.kind in kinds]

    def make_vessel_mask(self, layer: str, *, at_image_size: bool = False) -> np.ndarray:
        """Return the bool mask of one of `vessel_layers`, by default in `frame`.

        Arteries and veins partition the vessels. Raises `KeyError` for any other `layer`.
        """
        if layer not in self.vessel_layers:
            raise KeyError(layer)
        masks = self.iter_vessel_masks(at_image_size=at_image_size)
        return next(mask for name, mask in masks if name == layer)

    def iter_vessel_masks(self, *, at_image_size: bool = False) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each of `vessel_layers` with its mask; see `make_vessel_mask`."""

        def threshold_scores(scores: np.ndarray) -> np.ndarray:
            return (self.frame.resample_to_image(scores) if at_image_size else scores) > 127

        if self.vessels is not None:
            yield VESSELS, (vessels := threshold_scores(self.vessels))
            if self.vein_probability is not None:
                veins = threshold_scores(self.vein_probability)
                veins &= vessels
                yield VEINS, veins
                yield ARTERIES, vessels ^ veins


def extract_lesions(
    scores: Mapping[str, np.ndarray], frame: WorkingFrame, threshold: float = 0.5
) -> list[Lesion]:
    """Return one lesion for each connected region in which any score map reaches `threshold`.

    Args:
        scores: Lesion kind -> float32 score map of `frame`. The kinds are mutually exclusive: a
            region is assigned to the kind with the largest summed score.
        frame: The working frame of the maps.
        threshold: Minimum score of a lesion pixel.

    Returns:
        Lesions whose confidence is their peak score and whose id is 0; see `assign_lesion_ids`.
    """
    foreground = np.logical_or.reduce([plane >= threshold for plane in scores.values()])
    lesions = []
    for component in find_connected_regions(foreground):
        rows, columns = component.slices
        left, top = max(columns.start - 1, 0), max(rows.start - 1, 0)
        window = slice(top, rows.stop + 1), slice(left, columns.stop + 1)
        shifted = RegionMask(component.left - left, component.top - top, component.mask)
        component_mask = paint_regions([shifted], foreground[window].shape)
        # Other components are zeroed. Sub-threshold pixels are kept for a sub-pixel outline.
        is_kept = component_mask | ~foreground[window]
        crops = {kind: plane[window] * is_kept for kind, plane in scores.items()}
        kind = max(crops, key=lambda name: crops[name][component_mask].sum())
        max_scores = np.maximum.reduce(list(crops.values()))
        if region := RegionMask.from_frame_scores(max_scores, left, top, frame, threshold):
            lesions.append(Lesion(0, kind, float(max_scores[component_mask].max()), region))
    return lesions


def assign_lesion_ids(lesions: Iterable[Lesion], first_id: int = 1) -> tuple[Lesion, ...]:
    """Sort `lesions` by descending confidence and number them from `first_id`."""
    ordered = sorted(
        lesions, key=lambda lesion: (-lesion.confidence, lesion.region.top, lesion.region.left)
    )
    return tuple(
        replace(lesion, id=lesion_id) for lesion_id, lesion in enumerate(ordered, first_id)
    )
