"""Lesions of two registered images in one frame, and the correspondences between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from funduscope.core.findings import Lesion
from funduscope.core.frame import WorkingFrame
from funduscope.core.layers import is_red_lesion
from funduscope.core.region import RegionMask
from funduscope.core.region_operations import clip_to_image
from funduscope.longitudinal.registration import Registration, to_frame_points

COMPARISON_DIAMETER = 1280

_MATCH_TOLERANCE = 5  # pixels of the comparison frame
_MIN_COVERAGE = 0.2  # fraction of a lesion's area that the other image's lesions must cover


@dataclass(frozen=True, eq=False)
class AlignedLesion:
    """A lesion with its pixels in the comparison frame; `region` is `None` outside that frame."""

    lesion: Lesion
    region: RegionMask | None


@dataclass(frozen=True, eq=False)
class AlignedLesions:
    """The lesions of both images in `frame`, a working frame of the later image."""

    frame: WorkingFrame
    before: list[AlignedLesion]
    after: list[AlignedLesion]

    @classmethod
    def from_lesions(
        cls, before: Sequence[Lesion], after: Sequence[Lesion], registration: Registration
    ) -> Self:
        frame = WorkingFrame(registration.after_frame.field, COMPARISON_DIAMETER)
        return cls(
            frame,
            _align_lesions(before, frame, registration),
            _align_lesions(after, frame, None),
        )


def find_counterparts(
    lesions: Sequence[AlignedLesion], others: Sequence[AlignedLesion], shape: tuple[int, int]
) -> list[Lesion | None]:
    """Return, for each of `lesions`, the lesion of `others` at the same location, if any.

    Red lesions match only red ones, and bright lesions only bright ones. Within each group the
    kind may differ, because a detector can call one spot a microaneurysm and then a hemorrhage.
    """
    labels = np.zeros((2, *shape), np.int32)
    for label, other in enumerate(others, 1):
        if other.region:
            plane = labels[int(is_red_lesion(other.lesion.kind))]
            plane[other.region.slices][other.region.mask] = label
    counterparts: list[Lesion | None] = []
    for aligned in lesions:
        counterpart = None
        if aligned.region and (dilated := dilate_region(aligned.region, _MATCH_TOLERANCE, shape)):
            nearby = labels[int(is_red_lesion(aligned.lesion.kind))][dilated.slices][dilated.mask]
            nearby = nearby[nearby > 0]
            if len(nearby) >= _MIN_COVERAGE * aligned.region.area:
                counterpart = others[int(np.bincount(nearby).argmax()) - 1].lesion
        counterparts.append(counterpart)
    return counterparts


def dilate_region(region: RegionMask, radius: int, shape: tuple[int, int]) -> RegionMask | None:
    """Dilate `region` by `radius` pixels, and clip it to `shape`."""
    background = np.pad(~region.mask, radius, constant_values=True).view(np.uint8)
    mask = cv2.distanceTransform(background, cv2.DIST_L2, 3) <= radius
    return clip_to_image(RegionMask(region.left - radius, region.top - radius, mask), shape)


def _align_lesions(
    lesions: Sequence[Lesion], frame: WorkingFrame, registration: Registration | None
) -> list[AlignedLesion]:
    """Map the lesions' outlines, through `registration` if given, and fill them again."""
    outlines = [outline for lesion in lesions for outline in lesion.region.outlines]
    if not outlines:
        return []
    points = np.concatenate(outlines).astype(float)
    points = to_frame_points(frame, registration.map_points(points) if registration else points)
    ends = np.cumsum([len(outline) for outline in outlines])
    mapped_outlines = iter(np.split(np.rint(points).astype(np.int32), ends[:-1]))
    aligned = []
    for lesion in lesions:
        polygons = [next(mapped_outlines) for _ in lesion.region.outlines]
        left, top, width, height = cv2.boundingRect(np.concatenate(polygons))
        mask = np.zeros((height, width), np.uint8)
        cv2.fillPoly(mask, polygons, 1, offset=(-left, -top))
        region = clip_to_image(RegionMask(left, top, mask.view(bool)), frame.shape)
        aligned.append(AlignedLesion(lesion, region))
    return aligned
