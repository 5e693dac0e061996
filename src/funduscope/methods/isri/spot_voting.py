"""The default preset's two votes on each spot: by its appearance, and then in its context."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.methods.isri.classifier import LogisticVote
from funduscope.methods.isri.features import BoxFeatures
from funduscope.methods.isri.settings import LAYER_BY_LESION_REGION
from funduscope.methods.isri.spots import SPOT_FEATURES, Spots, SpotTable
from funduscope.methods.isri.voting import VoteMap

TILE_VOTE = "TileVote"  # the highest among a spot's accepted tiles, or 0 if it has none
_APPEARANCE_LOGIT = "AppearanceVote"
_NEIGHBOUR_SIGMAS = {"Adjacent": 30.0, "Nearby": 120.0, "Other": np.inf}  # in frame pixels
_MIN_NEIGHBOUR_PROBABILITY = 0.2
_REPEATED_FEATURES = (
    *("Area", "Texture", "SurroundVessel", "NearIsolation"),
    *("DistanceToCentre", "DistanceToDisc", "DistanceToFovea"),
)
APPEARANCE_FEATURES = (*SPOT_FEATURES, TILE_VOTE)
CONTEXT_FEATURES = (
    _APPEARANCE_LOGIT,
    *_REPEATED_FEATURES,
    *(extent + region.title() for region in LAYER_BY_LESION_REGION for extent in _NEIGHBOUR_SIGMAS),
)


@dataclass(frozen=True)
class SpotClassifier:
    appearance: LogisticVote  # on `APPEARANCE_FEATURES`
    context: LogisticVote  # on `CONTEXT_FEATURES`; a spot is a lesion if this logit is positive


def add_tile_votes(table: SpotTable, accepted_votes: np.ndarray) -> SpotTable:
    """Add `TILE_VOTE`, given the tiles' vote fractions with 0 for a rejected tile."""
    votes, (spot_indices, tile_indices) = np.zeros(len(table.centres)), table.overlaps
    np.maximum.at(votes, spot_indices, accepted_votes.take(tile_indices))
    return table._replace(features=table.features | {TILE_VOTE: votes})


def compute_context_features(
    appearance_votes: Mapping[str, LogisticVote], tables: Mapping[str, SpotTable]
) -> dict[str, BoxFeatures]:
    """Return `CONTEXT_FEATURES` for one image's spots. All three mappings are by lesion region.

    Lesions cluster, so a faint spot beside clear lesions is more probably one than a lone spot.
    """
    features = {
        region: {_APPEARANCE_LOGIT: appearance_votes[region].compute_logits(table.features)}
        | {name: table.features[name] for name in _REPEATED_FEATURES}
        for region, table in tables.items()
    }
    for neighbour_region, neighbours in tables.items():
        probabilities = apply_sigmoid(features[neighbour_region][_APPEARANCE_LOGIT])
        is_counted = (probabilities > _MIN_NEIGHBOUR_PROBABILITY) & (
            neighbours.features[TILE_VOTE] > 0
        )
        for region, table in tables.items():
            offsets = table.centres.T[..., None] - neighbours.centres[is_counted].T[:, None]
            square_distances = (offsets.astype(np.float32) ** 2).sum(axis=0)
            for extent, sigma in _NEIGHBOUR_SIGMAS.items():
                kernel = np.exp(square_distances / (-2 * sigma**2)) * (square_distances > 0)
                features[region][extent + neighbour_region.title()] = (
                    kernel @ probabilities[is_counted] ** 2
                )
    return features


def verify_spots(
    classifiers: Mapping[str, SpotClassifier],
    spots: Mapping[str, tuple[Spots, SpotTable]],
    vote_maps: Mapping[str, VoteMap],
    scores: Mapping[str, np.ndarray],
) -> None:
    """Erase the rejected spots from `scores` in place, and scale each other to peak at its vote.

    All four mappings are by lesion region. `scores` are those of `segment_tiles`.
    """
    tables = {
        region: add_tile_votes(
            table, vote_maps[region].vote_fraction * vote_maps[region].is_accepted
        )
        for region, (_, table) in spots.items()
    }
    appearance_votes = {region: classifier.appearance for region, classifier in classifiers.items()}
    for region, features in compute_context_features(appearance_votes, tables).items():
        probabilities = apply_sigmoid(classifiers[region].context.compute_logits(features))
        _rescale_scores(scores[region], spots[region][0], probabilities)


def _rescale_scores(scores: np.ndarray, spots: Spots, probabilities: np.ndarray) -> None:
    peak_margins = spots.interior.compute_maxima(spots.interior.get_values(scores) - 0.5)
    is_lesion = (probabilities > 0.5) & (peak_margins > 0)
    gains = (probabilities - 0.5) / np.maximum(peak_margins, 1e-6)
    # The surround is scaled too, so that the outline keeps its sub-pixel position.
    for pixels in (spots.interior, spots.surround):
        values = 0.5 + (pixels.get_values(scores) - 0.5) * gains[pixels.spot_indices]
        scores.put(pixels.pixel_indices, values.clip(0, 1) * is_lesion[pixels.spot_indices])
