"""Training of the default preset's votes on spots, from lesion masks."""

from collections.abc import Mapping, Sequence

import numpy as np

from funduscope.methods.isri.classifier import LogisticVote, VotingClassifier
from funduscope.methods.isri.features import BoxFeatures, concatenate_features
from funduscope.methods.isri.settings import LAYER_BY_LESION_REGION, VOTE_THRESHOLD
from funduscope.methods.isri.spot_voting import (
    TILE_VOTE,
    SpotClassifier,
    add_tile_votes,
    compute_context_features,
)
from funduscope.methods.isri.spots import SpotTable
from funduscope.methods.isri.training.boosting import fit_logistic_vote
from funduscope.methods.isri.training.image_tables import LabelledSpots

MIN_SPOTS_PER_CLASS = 100  # true and false ones, of each lesion
_APPEARANCE_ROUNDS, _CONTEXT_ROUNDS = 250, 80
_UNIT_WEIGHT_AREA = 30  # in frame pixels; a spot's weight is the square root of its relative area
_WEIGHT_RANGE = (0.3, 6.0)
# Added to the final log-odds. False spots are few after the vote, so a missed lesion costs more.
_LOGIT_OFFSET = 2.0

type ImageSpots = Mapping[str, LabelledSpots]  # by lesion region


def has_enough_spots(images: Sequence[ImageSpots]) -> bool:
    """Return whether the masks label `MIN_SPOTS_PER_CLASS` true and false spots of each lesion."""
    return all(
        sum(image[region].is_positive.sum() for image in images) >= MIN_SPOTS_PER_CLASS
        and sum(image[region].is_negative.sum() for image in images) >= MIN_SPOTS_PER_CLASS
        for region in LAYER_BY_LESION_REGION
    )


def fit_spot_classifiers(
    images: Sequence[ImageSpots], tile_classifiers: Mapping[str, VotingClassifier]
) -> dict[str, SpotClassifier]:
    """Fit both votes of each lesion on the labelled spots that touch an accepted tile."""
    tables = [
        {region: _vote_on_tiles(spots, tile_classifiers[region]) for region, spots in image.items()}
        for image in images
    ]

    def fit_vote(region: str, features: Sequence[BoxFeatures], round_count: int) -> LogisticVote:
        spot_features = concatenate_features([table[region].features for table in tables])
        is_positive = np.concatenate([image[region].is_positive for image in images])
        is_negative = np.concatenate([image[region].is_negative for image in images])
        is_used = (is_positive | is_negative) & (spot_features[TILE_VOTE] > 0)
        weights = np.sqrt(spot_features["Area"][is_used] / _UNIT_WEIGHT_AREA).clip(*_WEIGHT_RANGE)
        columns = {name: values[is_used] for name, values in concatenate_features(features).items()}
        return fit_logistic_vote(columns, is_positive[is_used], weights, round_count)

    appearance_votes = {
        region: fit_vote(region, [table[region].features for table in tables], _APPEARANCE_ROUNDS)
        for region in LAYER_BY_LESION_REGION
    }
    contexts = [compute_context_features(appearance_votes, table) for table in tables]
    classifiers = {}
    for region, appearance_vote in appearance_votes.items():
        vote = fit_vote(region, [context[region] for context in contexts], _CONTEXT_ROUNDS)
        context_vote = LogisticVote(round(vote.bias + _LOGIT_OFFSET, 4), vote.voters)
        classifiers[region] = SpotClassifier(appearance_vote, context_vote)
    return classifiers


def _vote_on_tiles(spots: LabelledSpots, classifier: VotingClassifier) -> SpotTable:
    votes = classifier.compute_vote_fraction(spots.tile_features)
    return add_tile_votes(spots.table, votes * (votes > VOTE_THRESHOLD) * spots.is_tile_in_field)
