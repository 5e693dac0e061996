"""The paper's feature selection (section 2.3.2)."""

from collections.abc import Mapping
from itertools import starmap

import numpy as np

from funduscope.methods.isri.classifier import IntervalVoter, VotingClassifier
from funduscope.methods.isri.planes import VESSEL
from funduscope.methods.isri.settings import BACKGROUND, CLASSES, DISC, LANDMARK_REGIONS
from funduscope.methods.isri.training.learning_set import LearningSet

MIN_RECALL = 0.75  # threshold of the first and second selection rules
# The paper's smallest classifier has four. Ranking thousands of sliding boxes needs a finer vote.
_MIN_LESION_FEATURES, _MIN_LANDMARK_FEATURES = 4, 8
_MIN_FALLBACK_RECALL = 0.4  # twice that of a random choice among five classes
# L1 distance between confusion matrices, as a fraction of the box count: one box in 50 differs.
_REDUNDANCY_DISTANCE = 0.04

ArraysByFeature = Mapping[str, np.ndarray]


def compute_class_means(learning_set: LearningSet) -> ArraysByFeature:
    """Return the paper's class representatives: each class's mean over LS1, (5, bins)."""
    features = [learning_set.ls1[label].features for label in CLASSES]
    means = np.array([np.column_stack(list(table.values())).mean(axis=0) for table in features])
    return dict(
        zip(features[0], np.split(means, _get_column_offsets(features[0])[1:], axis=1), strict=True)
    )


def compute_confusion_matrices(
    learning_set: LearningSet, class_means: ArraysByFeature
) -> ArraysByFeature:
    """Return each feature's (5, 5) nearest-mean confusion matrix on LS2. Rows are true classes."""
    means, offsets = np.column_stack(list(class_means.values())), _get_column_offsets(class_means)

    def count_predictions(label: str) -> np.ndarray:
        features = learning_set.ls2[label].remove_jittered_copies().features
        values = np.column_stack([features[name] for name in class_means])
        distances = np.add.reduceat(np.abs(values[:, None] - means), offsets, axis=2)
        # Ties count as background; otherwise a constant feature would always predict the disc.
        is_tie = (distances == distances.min(axis=1, keepdims=True)).sum(axis=1) > 1
        predictions = np.where(is_tie, CLASSES.index(BACKGROUND), distances.argmin(axis=1))
        return (predictions[..., None] == np.arange(len(CLASSES))).sum(axis=0)

    return dict(zip(class_means, np.stack(list(map(count_predictions, CLASSES)), 1), strict=True))


def _get_column_offsets(arrays: ArraysByFeature) -> np.ndarray:
    """Return the first column of each feature in `np.column_stack` of `arrays`."""
    return np.cumsum([0, *(values[0].size for values in arrays.values())])[:-1]


def select_features(
    region: str,
    matrices: ArraysByFeature,
    redundancy_distance: float | None = _REDUNDANCY_DISTANCE,
    min_count: int = 0,
) -> dict[str, float]:
    """Return the weight (Eq. 9) of each feature that the paper's three rules select for `region`.

    A feature is selected if its accuracy is high, or its recall of that region. Of two features
    whose confusion matrices are within `redundancy_distance`, the one with lower recall is dropped;
    `None` disables that rule. Until there are `min_count`, a lower recall suffices.
    """
    names, stacked = list(matrices), np.array(list(matrices.values()))
    class_index, box_count = CLASSES.index(region), stacked[0].sum()
    recalls = stacked[:, class_index, class_index] / stacked[0, class_index].sum()
    traces = stacked.trace(axis1=1, axis2=2)
    is_relevant = (traces >= MIN_RECALL * box_count) & (recalls > 0) | (recalls > MIN_RECALL)
    selected: list[int] = []
    for index in np.lexsort((-traces, -recalls, ~is_relevant)).tolist():
        is_needed = len(selected) < min_count and recalls[index] >= _MIN_FALLBACK_RECALL
        if not (is_relevant[index] or is_needed):
            break
        distances = np.abs(stacked[selected] - stacked[index]).sum(axis=(1, 2))
        is_redundant = (
            redundancy_distance is not None and (distances <= redundancy_distance * box_count).any()
        )
        if not is_redundant and (region == DISC or not names[index].endswith(VESSEL)):
            selected.append(index)
    return {names[index]: float(recalls[index]) for index in selected}


def fit_paper_classifier(region: str, learning_set: LearningSet) -> VotingClassifier:
    """Return the region's selected features, with their ranges in LS1 as intervals (Eq. 10)."""
    matrices = compute_confusion_matrices(learning_set, compute_class_means(learning_set))

    def fit_voter(name: str, weight: float) -> IntervalVoter:
        values = learning_set.ls1[region].features[name]
        low, high = to_bounds(values.min(axis=0)), to_bounds(values.max(axis=0))
        return IntervalVoter(name, weight, low, high)

    min_count = _MIN_LANDMARK_FEATURES if region in LANDMARK_REGIONS else _MIN_LESION_FEATURES
    weights = select_features(region, matrices, min_count=min_count)
    return VotingClassifier(tuple(starmap(fit_voter, weights.items())))


def to_bounds(values: np.ndarray) -> tuple[float, ...]:
    """Convert a scalar or a histogram to one side of an `IntervalVoter`'s interval."""
    return tuple(np.atleast_1d(values).tolist())
