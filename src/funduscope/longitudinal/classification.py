"""The status of each lesion of two registered images."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from funduscope.core.findings import Lesion
from funduscope.core.layers import is_red_lesion
from funduscope.core.region import RegionMask
from funduscope.longitudinal.artefacts import is_camera_artefact
from funduscope.longitudinal.change import LesionChange, LesionStatus
from funduscope.longitudinal.matching import AlignedLesion, AlignedLesions, find_counterparts
from funduscope.longitudinal.photometry import ImagePair, SpotContrast
from funduscope.longitudinal.registration import Registration

_BEFORE, _AFTER = 0, 1
_MIN_CHANGED_AREA = 6  # pixels of the comparison frame; about 30 µm across in a 45° field
_MIN_PRECISE_CORRELATION = 0.97  # of a registration whose error is under one pixel


@dataclass(frozen=True, eq=False)
class LesionClassifier:
    registration: Registration
    image_pair: ImagePair
    previews: tuple[np.ndarray, np.ndarray]  # before, after; not aligned
    kinds: tuple[str, ...]  # assessed in both images

    def classify_lesions(self, lesions: AlignedLesions) -> Iterator[LesionChange]:
        """Yield an entry for each lesion of the later image, then for the earlier one's others."""
        shape = lesions.frame.shape
        centres, areas = self._map_geometry([aligned.lesion for aligned in lesions.before])
        # Lesions can merge or split, so an earlier lesion adds its area to one later lesion.
        merged_indices: dict[Lesion | None, list[int]] = defaultdict(list)
        for index, successor in enumerate(find_counterparts(lesions.before, lesions.after, shape)):
            merged_indices[successor].append(index)

        predecessors = find_counterparts(lesions.after, lesions.before, shape)
        for aligned, predecessor in zip(lesions.after, predecessors, strict=True):
            lesion, indices = aligned.lesion, merged_indices[aligned.lesion]
            status = self._determine_status(aligned, _AFTER, is_matched=predecessor is not None)
            area_before = sum(areas[index] for index in indices)
            if status is LesionStatus.PERSISTENT and not predecessor:
                area_before = lesion.area_px
            earlier = predecessor or (lesions.before[indices[0]].lesion if indices else None)
            yield LesionChange(
                status,
                lesion.kind,
                earlier,
                lesion,
                lesion.x,
                lesion.y,
                area_before,
                lesion.area_px,
            )

        for index in merged_indices[None]:
            lesion, (x, y), area = lesions.before[index].lesion, centres[index], areas[index]
            status = self._determine_status(lesions.before[index], _BEFORE, is_matched=False)
            area_after = area if status is LesionStatus.PERSISTENT else 0
            yield LesionChange(status, lesion.kind, lesion, None, x, y, area, area_after)

    def classify_candidates(
        self, candidates: AlignedLesions, lesions: AlignedLesions
    ) -> Iterator[LesionChange]:
        """Yield an entry for each candidate that one image shows clearly, and the other not at all.

        A method doubts a lone lesion, because healthy eyes have lasting spots that look like one.
        A spot that has appeared or vanished is not one of those.
        """
        detections = lesions.before + candidates.before, lesions.after + candidates.after
        changed: tuple[list[AlignedLesion], list[AlignedLesion]] = [], []
        for index, group in enumerate((candidates.before, candidates.after)):
            counterparts = find_counterparts(group, detections[1 - index], lesions.frame.shape)
            changed[index].extend(
                aligned
                for aligned, counterpart in zip(group, counterparts, strict=True)
                if not counterpart and self._is_clear_change(aligned, index)
            )
        if any(changed):
            changes = self.classify_lesions(AlignedLesions(lesions.frame, *changed))
            yield from (item for item in changes if item.status is not LesionStatus.NOT_ASSESSED)

    def _is_clear_change(self, aligned: AlignedLesion, source_index: int) -> bool:
        if not aligned.region or aligned.region.area < _MIN_CHANGED_AREA:
            return False
        return self._measure_spot(aligned.lesion, aligned.region, source_index).is_clearly_absent

    def _measure_spot(self, lesion: Lesion, region: RegionMask, source_index: int) -> SpotContrast:
        search_radius = 1 if self.registration.correlation >= _MIN_PRECISE_CORRELATION else 3
        is_dark = is_red_lesion(lesion.kind)
        return self.image_pair.measure_spot(region, is_dark, source_index, search_radius)

    def _determine_status(
        self, aligned: AlignedLesion, source_index: int, is_matched: bool
    ) -> LesionStatus:
        lesion, region = aligned.lesion, aligned.region
        if not (region and lesion.kind in self.kinds and self.image_pair.is_gradable(region)):
            return LesionStatus.NOT_ASSESSED
        if is_matched:
            return LesionStatus.PERSISTENT
        contrast = self._measure_spot(lesion, region, source_index)
        if not contrast.is_absent:
            return LesionStatus.PERSISTENT if contrast.is_present else LesionStatus.NOT_ASSESSED
        if not lesion.confirmed and (
            region.area < _MIN_CHANGED_AREA or self._is_camera_artefact(lesion, source_index)
        ):
            return LesionStatus.NOT_ASSESSED
        return LesionStatus.NEW if source_index == _AFTER else LesionStatus.RESOLVED

    def _is_camera_artefact(self, lesion: Lesion, source_index: int) -> bool:
        registration = self.registration
        image_shape = registration.before_frame.field.image_shape
        if image_shape != registration.after_frame.field.image_shape:
            return False
        map_points = (
            registration.unmap_points if source_index == _AFTER else registration.map_points
        )
        centre = lesion.x, lesion.y
        displacement = math.dist(centre, map_points(np.array([centre]))[0])
        source, other = self.previews[source_index], self.previews[1 - source_index]
        scale = source.shape[1] / image_shape[1]
        return is_camera_artefact(lesion, displacement, source, other, scale)

    def _map_geometry(self, lesions: list[Lesion]) -> tuple[list[list[float]], list[float]]:
        """Return the centroids and areas of earlier `lesions` in pixels of the later image."""
        points = np.array([(lesion.x, lesion.y) for lesion in lesions]).reshape(-1, 2)
        centres = self.registration.map_points(points)
        dx, dy = (self.registration.map_points(points + step) - centres for step in np.eye(2))
        determinants = np.abs(dx[:, 0] * dy[:, 1] - dx[:, 1] * dy[:, 0])
        return centres.tolist(), (determinants * [lesion.area_px for lesion in lesions]).tolist()
