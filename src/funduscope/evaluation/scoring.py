"""Analyse one labelled image and score the result against its ground truth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from funduscope.core import layers
from funduscope.core.analysis import Analysis, CellValue
from funduscope.core.errors import InputError
from funduscope.core.overlay import draw_overlay
from funduscope.datasets.samples import Sample
from funduscope.evaluation import image_metrics
from funduscope.evaluation.bootstrap import Statistics, make_mean_statistic
from funduscope.evaluation.error_examples import (
    ErrorExample,
    draw_landmark_marker,
    draw_mask_difference,
)
from funduscope.evaluation.ground_truth import GroundTruth
from funduscope.evaluation.histogram import build_score_histogram
from funduscope.evaluation.mask_metrics import (
    count_overlap,
    count_tiles,
    count_vessel_kind_agreement,
    match_lesions,
)
from funduscope.evaluation.model_spec import ModelSpec
from funduscope.io.photograph import Photograph, read_photograph
from funduscope.pipeline import analyze

_TILE_SCORED_LAYERS = (layers.HARD_EXUDATES, layers.HEMORRHAGES)
_VESSEL_KINDS = (layers.ARTERIES, layers.VEINS)
_SCREENING_COLUMNS = ("referable_probability", "referable", "grade", "min_grade", "dme_risk")


@dataclass
class ImageScore:
    """The score of one model on one image.

    Attributes:
        has_failed: Whether reading or analysing the image raised an exception.
        row: The image's entry in evaluation.json.
        statistics: Additive statistics, by name.
        error_examples: Illustrated errors, by topic.
        unsupported_patterns: Glob patterns of the statistics that the model cannot produce.
    """

    has_failed: bool
    row: dict[str, CellValue]
    statistics: Statistics = field(default_factory=dict)
    error_examples: dict[str, ErrorExample] = field(default_factory=dict)
    unsupported_patterns: set[str] = field(default_factory=set)


def score_sample(sample: Sample, model_specs: Sequence[ModelSpec]) -> list[ImageScore]:
    """Decode `sample` once, and return its score for each of `model_specs`."""
    try:
        image = read_photograph(sample.image)
    except InputError as error:
        return [score_result(GroundTruth(sample, None, None), error)] * len(model_specs)
    results = [_try_analyze(image, spec) for spec in model_specs]
    fields = (result.findings.frame.field for result in results if isinstance(result, Analysis))
    ground_truth = GroundTruth(sample, image.rgb, next(fields, None))
    return [score_result(ground_truth, result) for result in results]


def _try_analyze(image: Photograph, spec: ModelSpec) -> Analysis | Exception:
    try:
        return analyze(image, method=spec.method, model=spec.model, device=spec.device)
    except Exception as error:  # any exception is scored and reported as a failure
        return error


def score_result(ground_truth: GroundTruth, result: Analysis | Exception) -> ImageScore:
    """Score an analysis, or the exception that it raised, against `ground_truth`."""
    analysis = result if isinstance(result, Analysis) else None
    score = ImageScore(analysis is None, _build_row(ground_truth.sample, result))
    is_gradable = bool(analysis and analysis.quality.gradable)
    score.statistics["photographs.failed"] = make_mean_statistic(score.has_failed)
    score.statistics["photographs.gradable"] = make_mean_statistic(is_gradable)
    for layer in filter(ground_truth.sample.has_mask, layers.LAYERS):
        # An undetected disc is a false negative; any other absent layer was not assessed.
        if (
            analysis is None
            or layer in analysis.masks
            or (layer == layers.DISC and not analysis.disc)
        ):
            _score_layer(score, ground_truth, analysis, layer)
    if all(map(ground_truth.sample.has_mask, _VESSEL_KINDS)) and analysis:
        _score_vessel_kinds(score, ground_truth, analysis)
    score.statistics |= image_metrics.compute_image_statistics(ground_truth, analysis)
    if analysis:
        score.unsupported_patterns = _get_unsupported_patterns(analysis)
        _add_error_examples(score, ground_truth, analysis)
    return score


def _get_unsupported_patterns(analysis: Analysis) -> set[str]:
    supported_layers = {*analysis.masks, layers.DISC}
    patterns = {f"{layer}.*" for layer in layers.LAYERS if layer not in supported_layers}
    patterns |= {f"{name}.scores" for name in layers.LAYERS if name not in analysis.probabilities}
    if analysis.disc and layers.DISC not in analysis.masks:  # localized, but not segmented
        patterns |= {"disc.overlap", "disc.mean_*"}
    if layers.RED_LESIONS not in supported_layers:
        patterns.add("pixel_criterion")
    if layers.HARD_EXUDATES not in supported_layers:
        patterns.add("dme_risk")
    if analysis.provenance.calibration is None:
        patterns |= {"referable*", "gradable_only", "no_exudate*", "*.referred", "*.cleared"}
        patterns |= {"min_grade", "dme_risk"}
    return patterns


def _build_row(sample: Sample, result: Analysis | Exception) -> dict[str, CellValue]:
    row: dict[str, CellValue] = {"image": sample.image.name, "split": sample.split}
    row |= {f"true_{name}": getattr(sample, name) for name in ("has_dr", "grade", "dme_risk")}
    if isinstance(result, Exception):
        reason = str(result).removeprefix(f"{sample.image}: ") or repr(result)
        return row | {"status": "error", "reason": reason[:1].upper() + reason[1:]}
    return row | {
        "status": "ok" if result.quality.gradable else "ungradable",
        "reason": result.quality.reason,
        "eye": result.eye,
        "has_red_lesions": result.has_red_lesions,
        "lesions": len(result.lesions),
        **{name: getattr(result.screening, name, None) for name in _SCREENING_COLUMNS},
    }


def _score_layer(
    score: ImageScore, ground_truth: GroundTruth, analysis: Analysis | None, layer: str
) -> None:
    true_mask, statistics = ground_truth.get_mask(layer), score.statistics
    if analysis and layer in analysis.masks:
        predicted_mask = analysis.mask(layer)
    else:
        predicted_mask = np.zeros(ground_truth.shape, bool)
    statistics[f"{layer}.overlap"] = overlap = count_overlap(true_mask, predicted_mask)
    intersection, total_area = overlap[0], overlap[1:].sum()
    if total_area:
        score.row[f"{layer}_dice"] = dice = float(2 * intersection / total_area)
        statistics[f"{layer}.mean_dice"] = make_mean_statistic(dice)
        if layer == layers.DISC:
            jaccard = intersection / (total_area - intersection)
            statistics["disc.mean_jaccard"] = make_mean_statistic(jaccard)
        if analysis and dice < 1:
            # Lesion layers rank by pixel error rate: by Dice, an image with one tiny lesion would
            # always rank first.
            error_rate = (total_area - 2 * intersection) / true_mask.size
            severity = error_rate if layer in layers.LESION_LAYERS else 1 - dice
            image = draw_mask_difference(ground_truth.thumbnail, true_mask, predicted_mask)
            score.error_examples[layer] = ErrorExample(severity, f"Dice {dice:.3f}", image)
    if layer not in layers.LESION_LAYERS:
        return
    lesions = analysis.findings.get_lesions(layer) if analysis else []
    histogram, areas = match_lesions(true_mask, ground_truth.get_regions(layer), lesions)
    statistics[f"{layer}.lesions"], statistics[f"{layer}.photographs"] = histogram, np.ones(1)
    if layer == layers.RED_LESIONS:
        statistics["pixel_criterion"] = areas
    if layer in _TILE_SCORED_LAYERS:
        statistics[f"{layer}.tiles"] = count_tiles(true_mask, predicted_mask, ground_truth.field)
    if analysis is None or layer in analysis.probabilities:
        probabilities = analysis.probability(layer) if analysis else predicted_mask
        statistics[f"{layer}.scores"] = build_score_histogram(probabilities, true_mask)


def _score_vessel_kinds(score: ImageScore, ground_truth: GroundTruth, analysis: Analysis) -> None:
    if all(layer in analysis.masks for layer in _VESSEL_KINDS):
        counts = count_vessel_kind_agreement(
            *map(ground_truth.get_mask, _VESSEL_KINDS), *map(analysis.mask, _VESSEL_KINDS)
        )
        score.statistics["artery_vein.accuracy"] = counts
        score.row["artery_vein_accuracy"] = float(counts[0] / counts[1]) if counts[1] else None


def _add_error_examples(score: ImageScore, ground_truth: GroundTruth, analysis: Analysis) -> None:
    examples = score.error_examples
    overlay = draw_overlay(ground_truth.thumbnail, analysis.findings)
    for name in image_metrics.LANDMARK_NAMES:
        error = image_metrics.compute_landmark_error(ground_truth, analysis, name)
        if error is not None and (point := ground_truth.get_landmark(name)):
            score.row[f"{name}_error_px"] = error if math.isfinite(error) else None
            caption = f"{error:.0f} px from the label (×)" if math.isfinite(error) else "Not found"
            image = draw_landmark_marker(overlay, point, ground_truth.shape[1])
            examples[f"{name}_centre"] = ErrorExample(error, caption, image)
    is_referable, screening = ground_truth.sample.referable, analysis.screening
    if screening is None:
        examples["ungradable"] = ErrorExample(0, analysis.quality.reason or "", overlay)
    elif analysis.provenance.calibration and is_referable is not None:
        probability, is_referred = image_metrics.get_scored_referral(analysis, is_referable)
        if is_referred != is_referable:
            topic = "missed_referrals" if is_referable else "false_referrals"
            caption = f"Probability {probability:.2f}. {screening.evidence}"
            examples[topic] = ErrorExample(abs(probability - is_referable), caption, overlay)
    if screening and ground_truth.has_dr is False and analysis.has_red_lesions:
        count = len(analysis.findings.get_lesions(layers.RED_LESIONS))
        examples["red_lesions_in_healthy_eyes"] = ErrorExample(count, screening.evidence, overlay)
