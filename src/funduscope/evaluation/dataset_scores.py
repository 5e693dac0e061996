"""Aggregate the image scores of one model on one data set."""

import fnmatch
from collections import defaultdict
from typing import Any

from funduscope.core.analysis import CellValue
from funduscope.core.layers import FIELD
from funduscope.datasets.samples import Sample
from funduscope.evaluation.bootstrap import BootstrapAccumulator
from funduscope.evaluation.error_examples import ErrorExample
from funduscope.evaluation.intervals import MetricEstimate
from funduscope.evaluation.metrics import compute_curves, compute_metrics
from funduscope.evaluation.scoring import ImageScore

_MAX_EXAMPLES_PER_TOPIC = 3
_CONFUSION_MATRIX_NAMES = ("has_red_lesions", "referable", "grade", "min_grade", "dme_risk")


class DatasetScores:
    """Streaming aggregate of `ImageScore`s. Only `rows` grows with the image count."""

    def __init__(self) -> None:
        self.rows: list[dict[str, CellValue]] = []
        # Topic -> (image name, example), by descending severity.
        self.worst_examples: dict[str, list[tuple[CellValue, ErrorExample]]] = defaultdict(list)
        self._accumulator = BootstrapAccumulator()
        self._unsupported_patterns: set[str] = set()

    def add(self, sample: Sample, score: ImageScore) -> None:
        self.rows.append(score.row)
        # The group seeds the bootstrap, so it must not depend on the data set's location.
        group = sample.patient or f"{len(self.rows)} {sample.image.name}"
        self._accumulator.add(score.statistics, group)
        self._unsupported_patterns |= score.unsupported_patterns
        for topic, example in score.error_examples.items():
            examples = self.worst_examples[topic]
            examples.append((score.row["image"], example))
            examples.sort(key=lambda entry: -entry[1].severity)
            del examples[_MAX_EXAMPLES_PER_TOPIC:]

    def to_json(self) -> dict[str, Any]:
        """Return this model's entry under a data set in evaluation.json."""
        accumulator = self._accumulator
        # A failed image contributes to every statistic, including unsupported ones.
        for pattern in self._unsupported_patterns:
            for name in fnmatch.filter(accumulator.totals, pattern):
                accumulator.remove(name)
        metrics = compute_metrics(accumulator)
        if f"{FIELD}.dice" in metrics:
            dices = [
                float(dice) for row in self.rows if (dice := row.get("field_dice")) is not None
            ]
            metrics[f"{FIELD}.lowest_dice"] = MetricEstimate(min(dices), None, len(dices))
        return {
            "figures": {
                name: {
                    "value": estimate.value,
                    "interval": estimate.interval,
                    "photographs": estimate.sample_size,
                }
                for name, estimate in metrics.items()
            },
            "confusion": {
                name: accumulator.totals[name].astype(int).tolist()
                for name in _CONFUSION_MATRIX_NAMES
                if name in accumulator.totals
            },
            "curves": compute_curves(accumulator),
            "photographs": self.rows,
        }
