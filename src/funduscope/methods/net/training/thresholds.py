"""Choose each layer's threshold, and the lesions' minimum confidence, on validation images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from funduscope.core.findings import Landmarks
from funduscope.core.layers import LESION_KINDS
from funduscope.datasets.samples import Sample
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.io.photograph import read_photograph
from funduscope.methods.net import NetModel
from funduscope.methods.net.outputs import OUTPUT_LAYERS
from funduscope.methods.net.schema import NetSettingsSchema
from funduscope.preprocessing.resampling import ResampledImage

_BIN_COUNT = 20
_ALLOWED_BINS = slice(4, 15)  # 0.2 to 0.7: with a dozen images, an optimum outside is noise
_CONFIDENCE_LEVELS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85)
_MAX_FALSE_LESIONS = 1.0  # in an average healthy image
_MIN_HEALTHY_COUNT = 30


@dataclass(frozen=True)
class TunedThreshold:
    threshold: float
    dice: float


def tune_thresholds(
    network: OnnxNetwork, settings: NetSettingsSchema, samples: Sequence[Sample]
) -> dict[str, TunedThreshold]:
    """Return the threshold with the best pooled Dice for each layer that has labelled pixels."""
    unshifted = settings.model_copy(update={"thresholds": dict.fromkeys(OUTPUT_LAYERS, 0.5)})
    model = NetModel(network, unshifted)
    histograms = {layer: np.zeros((_BIN_COUNT, 2)) for layer in OUTPUT_LAYERS}
    for sample in samples:
        if not (layers := list(filter(sample.has_mask, OUTPUT_LAYERS))):
            continue
        rgb = read_photograph(sample.image).rgb
        image = ResampledImage.from_image(rgb, model.diameter)
        maps = model.predict(image).probabilities
        for layer in layers:
            mask = image.frame.resample_mask_to_frame(sample.read_mask(layer, rgb.shape[:2])) > 127
            bins = np.minimum(maps[layer] * _BIN_COUNT, _BIN_COUNT - 1).astype(np.uint8) * 2 + mask
            histograms[layer] += np.bincount(bins.ravel(), minlength=2 * _BIN_COUNT).reshape(-1, 2)
    return {
        layer: _select_threshold(histogram)
        for layer, histogram in histograms.items()
        if histogram[:, 1].any()
    }


def tune_min_confidence(
    network: OnnxNetwork, settings: NetSettingsSchema, samples: Sequence[Sample]
) -> float:
    """Return the lowest confidence level that leaves few lesions in the healthy `samples`.

    With too few healthy images, `settings.min_confidence` is kept.
    """
    healthy = [sample for sample in samples if sample.get_absent_kinds() == LESION_KINDS]
    if len(healthy) < _MIN_HEALTHY_COUNT:
        return settings.min_confidence
    model, confidences = NetModel(network, settings), []
    for sample in healthy:
        image = ResampledImage.from_image(read_photograph(sample.image).rgb, model.diameter)
        findings = model.detect(image, Landmarks(), None)
        confidences += [lesion.confidence for lesion in findings.lesions + findings.candidates]
    return next(
        (
            level
            for level in _CONFIDENCE_LEVELS
            if np.sum(np.array(confidences) >= level) <= _MAX_FALSE_LESIONS * len(healthy)
        ),
        _CONFIDENCE_LEVELS[-1],
    )


def _select_threshold(histogram: np.ndarray) -> TunedThreshold:
    false_positives, true_positives = np.cumsum(histogram[::-1], axis=0)[::-1].T
    dice = 2 * true_positives / (true_positives + false_positives + true_positives[0])
    best_bin = _ALLOWED_BINS.start + int(dice[_ALLOWED_BINS].argmax())
    return TunedThreshold(best_bin / _BIN_COUNT, float(dice[best_bin]))
