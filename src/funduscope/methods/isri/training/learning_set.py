"""The training boxes of all images, and their split into the paper's LS1 and LS2 (Eq. 1 and 2)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from funduscope.core.errors import InputError
from funduscope.core.threads import map_in_threads
from funduscope.datasets.samples import Sample
from funduscope.inference.landmarks import LandmarkDetector
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.methods.isri.classifier import VotingClassifier
from funduscope.methods.isri.settings import (
    BACKGROUND,
    CLASSES,
    REGIONS,
    VOTE_THRESHOLD,
    IsriSettings,
)
from funduscope.methods.isri.training.box_table import BoxTable, concatenate_tables
from funduscope.methods.isri.training.image_tables import LabelledSpots, compute_image_tables
from funduscope.methods.isri.training.sampling import get_derivable_classes

MIN_BOXES_PER_CLASS = 20
# The images of each data set that boxes are derived from, rarest class first.
_IMAGES_PER_CLASS = dict.fromkeys(reversed(REGIONS), 100) | {BACKGROUND: 40}
_MAX_NEGATIVES_PER_REGION = 12_000


@dataclass(frozen=True)
class LearningSet:
    ls1: dict[str, BoxTable]  # by class; determines the class means and the intervals
    ls2: dict[str, BoxTable]  # by class; determines the confusion matrices and the weights
    negatives: dict[str, BoxTable]  # by region, computed at that region's box size

    def format_acceptance_rates(self, region: str, classifier: VotingClassifier) -> list[str]:
        """Return the percentages of the region's LS2 and of its negatives that pass the vote."""

        def format_rate(table: BoxTable) -> str:
            if not table.row_count:
                return "none"
            is_accepted = classifier.compute_vote_fraction(table.features) > VOTE_THRESHOLD
            return f"{100 * is_accepted.mean():.1f} %"

        return [format_rate(self.ls2[region]), format_rate(self.negatives[region])]


@dataclass(frozen=True)
class TrainingTables:
    """The `ImageTables` of all `samples`, with the boxes concatenated in image order."""

    positives: dict[tuple[str, str], BoxTable]
    negatives: dict[str, BoxTable]
    spots: list[dict[str, LabelledSpots]]
    samples: list[Sample]

    def split_all_boxes(self) -> LearningSet:
        """Halve each class. At most one image contributes to both LS1 and LS2."""
        ls1, ls2 = {}, {}
        for label in CLASSES:
            table = self.positives[label, label]
            halves = np.array_split(np.unique(table.box_ids), 2)
            ls1[label], ls2[label] = map(table.select_boxes, halves)
        return LearningSet(ls1, ls2, self.negatives)


def build_training_tables(
    samples: Sequence[Sample],
    vessel_network: OnnxNetwork,
    settings: IsriSettings,
    rng: np.random.Generator,
) -> TrainingTables:
    """Sample boxes and compute their features. Raises `InputError` if a class has too few."""
    samples = _select_samples(samples, rng)
    # Classes that only have annotated boxes can be counted before any image is read.
    derivable_classes = {
        label for sample in samples if not sample.boxes for label in get_derivable_classes(sample)
    }
    annotated_counts = Counter(box.label for sample in samples for box in sample.boxes)
    _validate_box_counts(
        {label: annotated_counts[label] for label in CLASSES if label not in derivable_classes}
    )

    networks = vessel_network, LandmarkDetector()
    jobs = zip(samples, rng.spawn(len(samples)), strict=True)
    images = list(map_in_threads(lambda job: compute_image_tables(*job, *networks, settings), jobs))
    positives = _concatenate_by_key([image.positives for image in images])
    box_counts = {label: table.box_count for (_, label), table in positives.items()}
    _validate_box_counts(dict.fromkeys(CLASSES, 0) | box_counts)
    all_negatives, negatives = _concatenate_by_key([image.negatives for image in images]), {}
    for region in REGIONS:
        table = all_negatives.get(region) or positives[region, region].select_rows(np.arange(0))
        negatives[region] = table.select_boxes(table.sample_box_ids(_MAX_NEGATIVES_PER_REGION, rng))
    spots = [image.spots for image in images if image.spots]
    return TrainingTables(positives, negatives, spots, samples)


def _concatenate_by_key[Key](images: Sequence[Mapping[Key, BoxTable]]) -> dict[Key, BoxTable]:
    keys = dict.fromkeys(key for image in images for key in image)
    return {
        key: concatenate_tables([image[key] for image in images if key in image]) for key in keys
    }


def _select_samples(samples: Sequence[Sample], rng: np.random.Generator) -> list[Sample]:
    """Return, shuffled, all samples with annotated boxes and `_IMAGES_PER_CLASS` of the others."""
    shuffled = [samples[index] for index in rng.permutation(len(samples))]
    selected_paths = {sample.image for sample in shuffled if sample.boxes}
    for label, image_count in _IMAGES_PER_CLASS.items():
        eligible = [sample for sample in shuffled if label in get_derivable_classes(sample)]
        eligible.sort(key=lambda sample: sample.image not in selected_paths)
        for dataset in {sample.dataset for sample in eligible}:
            paths = [sample.image for sample in eligible if sample.dataset == dataset]
            selected_paths.update(paths[:image_count])
    return [sample for sample in shuffled if sample.image in selected_paths]


def _validate_box_counts(box_counts: Mapping[str, int]) -> None:
    shortfalls = [
        f"{MIN_BOXES_PER_CLASS - count} of {label} (found {count})"
        for label, count in box_counts.items()
        if count < MIN_BOXES_PER_CLASS
    ]
    if shortfalls:
        raise InputError(
            f"Too few boxes: each class needs {MIN_BOXES_PER_CLASS}, centred in the field of a "
            f"training photograph. Add {', '.join(shortfalls)}. Mark them on the review page or in "
            "boxes.csv, or add photographs with lesion masks and with disc and fovea positions."
        )
