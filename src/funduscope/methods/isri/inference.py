"""Inference, which the paper calls the operating phase (section 2.4)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from funduscope.core.findings import (
    Findings,
    Landmarks,
    Lesion,
    assign_lesion_ids,
    extract_lesions,
)
from funduscope.core.frame import WorkingFrame
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.methods.isri.landmarks import locate_landmarks
from funduscope.methods.isri.lesions import exclude_landmarks, measure_lesion_areas, segment_tiles
from funduscope.methods.isri.model import IsriModel
from funduscope.methods.isri.planes import compute_planes
from funduscope.methods.isri.settings import (
    FIELD_DIAMETER,
    LAYER_BY_LESION_REGION,
)
from funduscope.methods.isri.spot_voting import verify_spots
from funduscope.methods.isri.spots import extract_spots
from funduscope.methods.isri.stage_images import render_stage_images
from funduscope.methods.isri.vessels import VESSEL_NETWORK_FILE
from funduscope.methods.isri.voting import compute_vote_maps
from funduscope.preprocessing.resampling import ResampledImage


@dataclass(frozen=True)
class IsriMethod:
    model: IsriModel
    vessel_network: OnnxNetwork
    diameter: int = FIELD_DIAMETER

    @classmethod
    def load(cls, directory: Path, device: str) -> Self:
        return cls(IsriModel.load(directory), OnnxNetwork(directory / VESSEL_NETWORK_FILE, device))

    def detect(
        self, resampled: ResampledImage, landmarks: Landmarks, stages: dict[str, np.ndarray] | None
    ) -> Findings:
        frame, settings = resampled.frame, self.model.settings
        planes = compute_planes(resampled, self.vessel_network, settings)
        vote_maps = compute_vote_maps(self.model.classifiers, planes, settings)
        voted_landmarks, details = locate_landmarks(vote_maps, frame, settings, landmarks)
        scores, spots = {}, {}
        for region in LAYER_BY_LESION_REGION:
            search_mask = planes.fov_mask
            if not settings.is_paper:
                search_mask = exclude_landmarks(
                    search_mask, region, voted_landmarks, landmarks, frame
                )
            scores[region] = segment_tiles(vote_maps[region], planes, region, search_mask, settings)
            if self.model.spot_classifiers:
                spots[region] = extract_spots(
                    planes, region, search_mask, settings, frame, landmarks
                )
        if spots:
            verify_spots(self.model.spot_classifiers, spots, vote_maps, scores)
        lesions: list[Lesion] = []
        for region, layer in LAYER_BY_LESION_REGION.items():
            region_lesions = extract_lesions({layer: _crop_to_frame(scores[region], frame)}, frame)
            details[region] = measure_lesion_areas(vote_maps[region], region_lesions, frame)
            lesions += region_lesions
        if stages is not None:
            images = render_stage_images(planes, vote_maps, scores)
            stages |= {
                name: _crop_to_frame(stage_image, frame) for name, stage_image in images.items()
            }
        return Findings(
            frame,
            tuple(LAYER_BY_LESION_REGION.values()),
            assign_lesion_ids(lesions),
            voted_landmarks,
            vessels=planes.vessels,
            details=details,
        )


def _crop_to_frame(padded_image: np.ndarray, frame: WorkingFrame) -> np.ndarray:
    return padded_image[: frame.shape[0], : frame.shape[1]]
