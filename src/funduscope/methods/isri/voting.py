"""The vote on every box of an image (the paper's Eq. 12)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from funduscope.core.frame import WorkingFrame
from funduscope.methods.isri.classifier import VotingClassifier
from funduscope.methods.isri.features import BoxFeatures, compute_features
from funduscope.methods.isri.grid import BoxGrid
from funduscope.methods.isri.planes import FeaturePlanes
from funduscope.methods.isri.settings import REGIONS, VOTE_THRESHOLD, IsriSettings


@dataclass(frozen=True)
class VoteMap:
    """One region's votes on a grid of boxes. The arrays have shape (rows, columns)."""

    grid: BoxGrid
    classifier: VotingClassifier
    features: BoxFeatures
    vote_fraction: np.ndarray
    is_accepted: np.ndarray

    @property
    def weighted_vote(self) -> np.ndarray:
        return self.vote_fraction * self.classifier.total_weight

    def describe_box(self, row: int, column: int, frame: WorkingFrame) -> dict[str, Any]:
        """Return a box's entry in `details`: its bounds in the original image, and its votes."""
        y_slice, x_slice = self.grid.get_slices(row, column)
        x, y = frame.to_image_coordinates(x_slice.start - 0.5, y_slice.start - 0.5)
        features = {name: values[row, column, ...] for name, values in self.features.items()}
        supporting_names = [
            voter.feature_name for voter in self.classifier.voters if voter.cast_votes(features)
        ]
        return {
            "left": math.ceil(x),
            "top": math.ceil(y),
            "width": math.ceil(x + self.grid.size * frame.scale[0]) - math.ceil(x),
            "height": math.ceil(y + self.grid.size * frame.scale[1]) - math.ceil(y),
            "vote": round(float(self.vote_fraction[row, column]), 3),
            "for": supporting_names,
            "against": [
                name for name in self.classifier.feature_names if name not in supporting_names
            ],
        }


def compute_vote_maps(
    classifiers: Mapping[str, VotingClassifier], planes: FeaturePlanes, settings: IsriSettings
) -> dict[str, VoteMap]:
    """Accept, by region, the boxes centred in the field whose vote exceeds `VOTE_THRESHOLD`.

    The paper's preset also requires that the other region of the same box size has no higher vote
    fraction. The default preset is multi-label, because a tile often contains both lesions.
    """

    def compute_map(region: str, grid: BoxGrid) -> VoteMap:
        classifier, parameters = classifiers[region], settings.get_cooccurrence_parameters(region)
        channels = planes.get_channels(region)
        features = compute_features(channels, classifier.feature_names, grid, *parameters)
        vote_fraction = classifier.compute_vote_fraction(features)
        x, y = grid.get_centres(planes.fov_mask)
        is_accepted = (vote_fraction > VOTE_THRESHOLD) & planes.fov_mask[y, x]
        return VoteMap(grid, classifier, features, vote_fraction, is_accepted)

    vote_maps = {region: compute_map(region, settings.get_grid(region)) for region in REGIONS}
    if not settings.is_paper:
        return vote_maps
    for region, other_region in permutations(REGIONS, 2):
        vote_map, other = vote_maps[region], vote_maps[other_region]
        if settings.is_legacy:  # all regions compete, by their sums of weights
            other_votes = compute_map(other_region, vote_map.grid).weighted_vote
            vote_map.is_accepted[vote_map.weighted_vote < other_votes - 1e-6] = False
        elif other.grid == vote_map.grid:
            vote_map.is_accepted[vote_map.vote_fraction < other.vote_fraction] = False
    return vote_maps
