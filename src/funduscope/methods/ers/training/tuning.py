"""Threshold selection and metrics on the validation images."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.methods.ers.classifier import Classifier, compute_area_score
from funduscope.methods.ers.training.examples import TrainingExample
from funduscope.methods.ers.training.mask_scores import compute_pixel_criterion, compute_pooled_dice

_TEMPERATURE = 0.15  # in logits; smooths Youden's index so that no single image sets the threshold
_MIN_GRADED_IMAGES = 5  # per class
_LESION_THRESHOLDS = np.arange(-60, 101) / 20  # in logits
_PAPER_IMAGE_SENSITIVITY = 0.84  # Table 3


class ValidationMetric(NamedTuple):
    name: str
    value: float
    image_count: int


def tune_thresholds(
    classifier: Classifier,
    annotated: Sequence[TrainingExample],
    graded: Sequence[TrainingExample],
    diameter: int,
) -> Classifier:
    """Choose the image threshold by Youden's index, and the lesion threshold by pooled Dice.

    With fewer than `_MIN_GRADED_IMAGES` in either class, the paper's area criterion is kept.
    """
    if _has_both_classes(graded):
        classifier = replace(classifier, image_threshold=_tune_image_threshold(classifier, graded))
    dice = _score_thresholds(classifier, annotated, diameter, compute_pooled_dice)
    # Dice is flat near its maximum; the highest threshold there has the fewest false positives.
    threshold = _LESION_THRESHOLDS[dice >= 0.98 * dice.max()].max()
    return replace(classifier, lesion_threshold=float(threshold))


def tune_paper_thresholds(
    classifier: Classifier,
    annotated: Sequence[TrainingExample],
    graded: Sequence[TrainingExample],
    diameter: int,
) -> Classifier:
    """Choose the output thresholds of the paper's perceptron, which the paper does not give.

    The lesion threshold maximises the lower of the pixel criterion's sensitivity and PPV. The area
    threshold gives `_PAPER_IMAGE_SENSITIVITY` on `graded`, if that has enough of both classes.
    """
    scores = _score_thresholds(classifier, annotated, diameter, compute_pixel_criterion).min(axis=1)
    best_thresholds = _LESION_THRESHOLDS[scores == scores.max()]
    classifier = replace(classifier, lesion_threshold=float(np.median(best_thresholds)))
    if not _has_both_classes(graded):
        return classifier
    area_scores = [
        compute_area_score(candidates, classifier.compute_base_logits(candidates), diameter)
        for candidates in (example.candidates for example in graded if example.sample.has_dr)
    ]
    threshold = float(np.quantile(area_scores, 1 - _PAPER_IMAGE_SENSITIVITY))
    return replace(classifier, area_threshold=round(max(threshold, classifier.lesion_threshold), 3))


def _tune_image_threshold(classifier: Classifier, graded: Sequence[TrainingExample]) -> float:
    scores = [classifier.compute_image_score(example.candidates) for example in graded]
    has_dr = np.array([example.sample.has_dr for example in graded], bool)
    thresholds = np.linspace(min(scores), max(scores), 500)
    soft_predictions = apply_sigmoid((np.array(scores) - thresholds[:, None]) / _TEMPERATURE)
    true_positive_rate = soft_predictions[:, has_dr].mean(axis=1)
    false_positive_rate = soft_predictions[:, ~has_dr].mean(axis=1)
    youden_index = true_positive_rate - false_positive_rate
    return round(float(thresholds[youden_index.argmax()]), 3)


def _score_thresholds(
    classifier: Classifier,
    examples: Sequence[TrainingExample],
    diameter: int,
    compute_metric: Callable[[Sequence[TrainingExample], Sequence[np.ndarray]], object],
) -> np.ndarray:
    """Return the metric's value for each of `_LESION_THRESHOLDS`."""
    strict_classifier = replace(classifier, lesion_threshold=math.inf)
    logits = []
    for candidates in (example.candidates for example in examples):
        base_logits = classifier.compute_base_logits(candidates)
        context_logits = classifier.compute_context_logits(candidates, base_logits)
        is_verified = strict_classifier.judge(candidates, diameter).logits >= 0
        logits.append(np.where(is_verified, np.inf, context_logits))
    return np.array(
        [
            compute_metric(examples, [scores >= threshold for scores in logits])
            for threshold in _LESION_THRESHOLDS
        ]
    )


def _has_both_classes(graded: Sequence[TrainingExample]) -> bool:
    counts = Counter(example.sample.has_dr for example in graded)
    return min(counts[True], counts[False]) >= _MIN_GRADED_IMAGES


def compute_validation_metrics(
    classifier: Classifier,
    annotated: Sequence[TrainingExample],
    graded: Sequence[TrainingExample],
    diameter: int,
) -> list[ValidationMetric]:
    """Return mask metrics on `annotated`, and image metrics on each data set of `graded`."""
    metrics = []
    if annotated:
        accepted = [
            classifier.judge(example.candidates, diameter).logits >= 0 for example in annotated
        ]
        sensitivity, ppv = compute_pixel_criterion(annotated, accepted)
        values = {
            "Pixel Dice, pooled": compute_pooled_dice(annotated, accepted),
            "Pixel criterion, sensitivity": sensitivity,
            "Pixel criterion, PPV": ppv,
        }
        metrics += [ValidationMetric(*item, len(annotated)) for item in values.items()]
    outcomes = defaultdict(list)
    for example in graded:
        sample, prediction = example.sample, classifier.judge(example.candidates, diameter)
        rate_name = "sensitivity" if sample.has_dr else "specificity"
        name = f"{sample.dataset}: `has_red_lesions` {rate_name}"
        outcomes[name].append(prediction.has_red_lesions == sample.has_dr)
    return metrics + [
        ValidationMetric(name, float(np.mean(is_correct)), len(is_correct))
        for name, is_correct in sorted(outcomes.items())
    ]
