"""The paper preset's choice of 10 + 10 boxes a class.

The paper's authors chose theirs by eye and "experimentally". Here boxes are exchanged one at a
time, and an exchange is kept if the paper's rule then classifies all training boxes no worse.
"""

import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.methods.isri.lesions import PAPER_THRESHOLDS
from funduscope.methods.isri.settings import CLASSES, VOTE_THRESHOLD
from funduscope.methods.isri.training.box_table import BoxTable
from funduscope.methods.isri.training.greedy_selection import LOSS_TEMPERATURE
from funduscope.methods.isri.training.image_tables import PEAK_CONTRAST
from funduscope.methods.isri.training.learning_set import (
    MIN_BOXES_PER_CLASS,
    LearningSet,
    TrainingTables,
)
from funduscope.methods.isri.training.selection import fit_paper_classifier

_MAX_EXCHANGES = 3000
_EXCHANGES_PER_BOX = 2  # bounds the search if there are few boxes
_OWN_CLASS_PROBABILITY = 0.6  # the region's own boxes set its intervals, so they matter most


def select_examples(region: str, tables: TrainingTables, rng: np.random.Generator) -> LearningSet:
    """Return the learning set of `region`, with all five classes measured at its box size."""
    pools = {label: _get_candidate_pool(tables.positives[region, label]) for label in CLASSES}
    positives, positive_cost = _select_segmentable(region, tables.positives[region, region])
    negatives, negative_cost = _select_segmentable(region, tables.negatives[region])

    def compute_loss(learning_set: LearningSet) -> float:
        classifier = fit_paper_classifier(region, learning_set)
        if not classifier.voters:
            return np.inf
        positive_margins, negative_margins = (
            (classifier.compute_vote_fraction(table.features) - VOTE_THRESHOLD) / LOSS_TEMPERATURE
            for table in (positives, negatives)
        )
        false_negatives, false_positives = (
            apply_sigmoid(-positive_margins),
            apply_sigmoid(negative_margins),
        )
        return float(positive_cost * false_negatives.sum() + negative_cost * false_positives.sum())

    def assign_boxes(base: LearningSet, label: str, order: np.ndarray) -> LearningSet:
        ls1, ls2 = map(pools[label].select_rows, np.split(order[:MIN_BOXES_PER_CLASS], 2))
        return LearningSet(base.ls1 | {label: ls1}, base.ls2 | {label: ls2}, base.negatives)

    # The first boxes in a class's order are LS1, and the next are LS2.
    orders = {label: rng.permutation(pool.row_count) for label, pool in pools.items()}
    best = LearningSet({}, {}, tables.negatives)
    for label, order in orders.items():
        best = assign_boxes(best, label, order)
    best_loss, box_count = compute_loss(best), sum(map(len, orders.values()))
    for _ in range(min(_MAX_EXCHANGES, _EXCHANGES_PER_BOX * box_count)):
        is_own_class = rng.random() < _OWN_CLASS_PROBABILITY
        label = region if is_own_class else CLASSES[rng.integers(len(CLASSES))]
        order = orders[label].copy()
        pair = rng.integers([MIN_BOXES_PER_CLASS, len(order)])
        order[pair] = order[pair[::-1]]
        trial = assign_boxes(best, label, order)
        if (loss := compute_loss(trial)) <= best_loss:
            best, best_loss, orders[label] = trial, loss, order
    return best


def _get_candidate_pool(table: BoxTable) -> BoxTable:
    features = {name: values for name, values in table.features.items() if name != PEAK_CONTRAST}
    return BoxTable(features, table.box_ids).remove_jittered_copies()


def _select_segmentable(region: str, table: BoxTable) -> tuple[BoxTable, float]:
    """Drop the tiles that binarisation leaves empty, as their vote decides nothing.

    Also returns the fraction of `table` that one row represents.
    """
    row_fraction = 1 / max(table.row_count, 1)
    if region in PAPER_THRESHOLDS:
        table = table.select_rows(table.features[PEAK_CONTRAST] > PAPER_THRESHOLDS[region])
    return table, row_fraction
