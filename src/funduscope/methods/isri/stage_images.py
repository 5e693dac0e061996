"""Visualizations of the intermediate stages, for `analyze --stages`."""

from collections.abc import Mapping

import cv2
import numpy as np

from funduscope.methods.isri.planes import FeaturePlanes
from funduscope.methods.isri.voting import VoteMap

_ACCEPTED_TINT, _REJECTED_TINT = (130, 110, 0), (0, 40, 130)


def render_stage_images(
    planes: FeaturePlanes, vote_maps: Mapping[str, VoteMap], scores: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return uint8 images by stage name, in pipeline order. They include the planes' padding."""
    images = {
        "input": cv2.merge([planes.with_vessels[name] for name in "RGB"]),
        "hue": planes.with_vessels["H"],
        "vessels": planes.vessels,
        "without_vessels": cv2.merge([planes.without_vessels[name] for name in "RGB"]),
    }
    for region, vote_map in vote_maps.items():
        images[f"{region}_votes"] = _draw_votes(vote_map, planes.with_vessels["G"])
    for region, region_scores in scores.items():
        images[f"{region}_binarised"] = cv2.compare(region_scores, 0.5, cv2.CMP_GE)
    return images


def _draw_votes(vote_map: VoteMap, green: np.ndarray) -> np.ndarray:
    """Tint each box's centre in proportion to its vote: yellow if accepted, otherwise blue."""
    grid = vote_map.grid
    colours = np.where(vote_map.is_accepted[..., None], _ACCEPTED_TINT, _REJECTED_TINT)
    tint = (vote_map.vote_fraction[..., None] * colours).astype(np.uint8)
    overlay = tint.repeat(grid.step, axis=0).repeat(grid.step, axis=1)
    image, offset = cv2.merge([green // 2] * 3), (grid.size - grid.step) // 2
    window = image[offset:, offset:][: overlay.shape[0], : overlay.shape[1]]
    window[:] = cv2.add(window, overlay)
    return image
