"""The HTML summary of a training run: the paper's Tables 4 to 6 and Figure 9."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from funduscope.datasets.samples import Sample
from funduscope.io.templates import render_template
from funduscope.methods.isri.classifier import IntervalVoter, LogisticVote
from funduscope.methods.isri.model import IsriModel
from funduscope.methods.isri.settings import CLASSES, DISC, VOTE_THRESHOLD
from funduscope.methods.isri.training.learning_set import LearningSet
from funduscope.methods.isri.training.selection import (
    ArraysByFeature,
    compute_class_means,
    compute_confusion_matrices,
)

SUMMARY_PAGE_FILE = "learning.html"


class _SelectionTables(NamedTuple):
    region: str  # empty if all regions share one learning set
    class_means: ArraysByFeature
    confusion_matrices: ArraysByFeature


def write_summary_page(
    output_directory: Path,
    model: IsriModel,
    learning_sets: Mapping[str, LearningSet],
    samples: Sequence[Sample],
) -> None:
    distinct_sets = learning_sets if model.settings.is_paper else {"": learning_sets[DISC]}
    selections = []
    for region, learning_set in distinct_sets.items():
        class_means = compute_class_means(learning_set)
        matrices = compute_confusion_matrices(learning_set, class_means)
        selections.append(_SelectionTables(region, class_means, matrices))
    html = render_template(
        __package__,
        SUMMARY_PAGE_FILE,
        format_numbers=_format_numbers,
        format_interval=_format_interval,
        model=model,
        learning_sets=learning_sets,
        sum_weights=_sum_weights,
        datasets=sorted(Counter(sample.dataset for sample in samples).items()),
        selections=selections,
        classes=CLASSES,
        threshold=VOTE_THRESHOLD,
        weights={
            (region, voter.feature_name): voter.weight
            for region, classifier in model.classifiers.items()
            for voter in classifier.voters
        },
    )
    (output_directory / SUMMARY_PAGE_FILE).write_text(html, encoding="utf-8")


def _sum_weights(vote: LogisticVote) -> list[tuple[str, float]]:
    """Return each feature's summed weight, in descending order of magnitude."""
    totals: dict[str, float] = defaultdict(float)
    for voter in vote.voters:
        totals[voter.feature_name] += voter.weight
    return sorted(totals.items(), key=lambda item: -abs(item[1]))


def _format_numbers(values: np.ndarray | tuple[float, ...]) -> str:
    return " ".join(f"{value:.3g}" for value in np.atleast_1d(values))


def _format_interval(voter: IntervalVoter) -> str:
    if voter.low and voter.high:
        intervals = zip(voter.low, voter.high, strict=True)
        return ", ".join(f"{low:.4g} to {high:.4g}" for low, high in intervals)
    if voter.low:
        return f"at least {_format_numbers(voter.low)}"
    return f"at most {_format_numbers(voter.high or ())}"
