"""Candidate classification and the image-level decision."""

import math
from dataclasses import dataclass

import numpy as np

from funduscope.core.errors import InputError
from funduscope.methods.ers.context import MIN_LOGIT, compute_context_features, find_peak_candidates
from funduscope.methods.ers.describing import Candidates
from funduscope.methods.ers.mlp import Perceptron
from funduscope.methods.ers.settings import MIN_LESION_AREA_FRACTION

_MAX_REJECTED_LOGIT = -0.1
# The image score is the mean of this many highest peak logits, with and without verifiers.
_VERIFIED_PEAK_COUNT, _UNVERIFIED_PEAK_COUNT = 3, 2


@dataclass(frozen=True)
class ImagePrediction:
    logits: np.ndarray  # (N,); a candidate is a lesion if its logit is >= 0
    has_red_lesions: bool
    details: dict[str, float]  # the decision statistic and its threshold, as stored in results


@dataclass(frozen=True)
class Classifier:
    """A perceptron ensemble, with an optional context stage and optional peak verifiers.

    The paper's classifier is a single perceptron with the area criterion.
    """

    feature_names: tuple[str, ...]
    perceptrons: tuple[Perceptron, ...]  # first stage; their logits are averaged
    context_perceptron: Perceptron | None = None  # second stage
    lesion_threshold: float = 0.0  # in logits
    image_threshold: float | None = None  # for the image score; None selects the area criterion
    # Logit that candidates need to count toward the area criterion; by default `lesion_threshold`.
    # If it is set, an image that fails the criterion has no lesions.
    area_threshold: float | None = None
    # Their mean logit is that a first-stage peak contains a lesion, however small.
    verifiers: tuple[Perceptron, ...] = ()

    def compute_base_logits(self, candidates: Candidates) -> np.ndarray:
        """Return the (N,) first-stage logits, which use no context."""
        return self._compute_mean_logits(self.perceptrons, candidates, slice(None))

    def compute_context_logits(self, candidates: Candidates, base_logits: np.ndarray) -> np.ndarray:
        """Return the (N,) second-stage logits, or `base_logits` if there is no second stage."""
        if self.context_perceptron is None:
            return base_logits
        context_features = compute_context_features(candidates, base_logits)
        return self.context_perceptron.predict_logits(context_features)

    def judge(self, candidates: Candidates, diameter: int) -> ImagePrediction:
        """Classify each candidate, and decide whether the image has red lesions.

        `diameter` is the field diameter of the working frame, in pixels. Raises `InputError` if the
        model requires a feature that `candidates` lacks.
        """
        base_logits = self.compute_base_logits(candidates)
        context_logits = self.compute_context_logits(candidates, base_logits)
        if self.image_threshold is None:
            return self._apply_area_criterion(candidates, context_logits, diameter)

        peaks, peak_logits = self._verify_peaks(candidates, base_logits)
        score = self._pool_peak_logits(peak_logits)
        logits = context_logits - np.float32(self.lesion_threshold)
        # A peak above the image threshold is always a lesion, so the decision has evidence.
        margins = peak_logits - np.float32(self.image_threshold)
        logits[peaks] = np.where(margins >= 0, np.maximum(logits[peaks], margins), logits[peaks])
        details = {"score": score, "needed": self.image_threshold}
        return ImagePrediction(logits, score >= self.image_threshold, details)

    def compute_image_score(self, candidates: Candidates) -> float:
        """Return the statistic that `judge` compares with `image_threshold`, in logits."""
        _, peak_logits = self._verify_peaks(candidates, self.compute_base_logits(candidates))
        return self._pool_peak_logits(peak_logits)

    def _compute_mean_logits(
        self, perceptrons: tuple[Perceptron, ...], candidates: Candidates, rows: np.ndarray | slice
    ) -> np.ndarray:
        if not len(candidates.areas):
            return np.empty(0, np.float32)
        if unknown_names := set(self.feature_names) - set(candidates.feature_names):
            raise InputError(
                f"The model requires the unknown feature {min(unknown_names)!r}. Retrain it with "
                "`funduscope train ers`."
            )
        columns = [candidates.feature_names.index(name) for name in self.feature_names]
        inputs = candidates.features[rows][:, columns]
        return np.mean([member.predict_logits(inputs) for member in perceptrons], axis=0)

    def _verify_peaks(
        self, candidates: Candidates, base_logits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the first stage's local maxima, and their verified logits.

        A verified logit is the mean of the first stage's and the verifiers'. Alone, the verifiers
        accept the sensor noise and pigment texture of cameras that they were not trained on. The
        context stage is not used, because it suppresses isolated microaneurysms.
        """
        peaks = find_peak_candidates(candidates, base_logits)
        if not self.verifiers:
            return peaks, base_logits[peaks]
        verifier_logits = self._compute_mean_logits(self.verifiers, candidates, peaks)
        return peaks, (base_logits[peaks] + verifier_logits) / 2

    def _pool_peak_logits(self, peak_logits: np.ndarray) -> float:
        count = _VERIFIED_PEAK_COUNT if self.verifiers else _UNVERIFIED_PEAK_COUNT
        return float(np.sort(peak_logits)[-count:].mean()) if len(peak_logits) else MIN_LOGIT

    def _apply_area_criterion(
        self, candidates: Candidates, logits: np.ndarray, diameter: int
    ) -> ImagePrediction:
        threshold = self.lesion_threshold if self.area_threshold is None else self.area_threshold
        area = candidates.areas[logits >= threshold].sum()
        area_fraction = float(area / _compute_field_area(diameter))
        has_red_lesions = area_fraction >= MIN_LESION_AREA_FRACTION
        if has_red_lesions or self.area_threshold is None:
            logits = logits - np.float32(min(threshold, self.lesion_threshold))
        else:
            logits = np.minimum(logits - np.float32(threshold), _MAX_REJECTED_LOGIT)
        details = {"area_share": area_fraction, "needed": MIN_LESION_AREA_FRACTION}
        return ImagePrediction(logits, has_red_lesions, details)


def compute_area_score(candidates: Candidates, logits: np.ndarray, diameter: int) -> float:
    """Return the highest `area_threshold` at which the image meets the area criterion."""
    order = np.argsort(-logits)
    area_fractions = np.cumsum(candidates.areas[order]) / _compute_field_area(diameter)
    return float(logits[order][area_fractions >= MIN_LESION_AREA_FRACTION].max(initial=MIN_LOGIT))


def _compute_field_area(diameter: int) -> float:
    return math.pi * diameter**2 / 4
