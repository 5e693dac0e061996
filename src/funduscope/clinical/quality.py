"""Gradability: the limits on the quality scores, and the reason that each gives.

The limits were chosen on training and validation photographs, and on degraded copies of them.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum

import numpy as np

from funduscope.clinical.grid import infer_centring
from funduscope.clinical.quality_scores import compute_quality_scores
from funduscope.clinical.screening import screen_findings
from funduscope.core.activation import apply_sigmoid
from funduscope.core.analysis import Calibration, Quality
from funduscope.core.errors import InputError
from funduscope.core.findings import Findings, Landmarks
from funduscope.core.frame import WorkingFrame
from funduscope.core.image_scores import QUALITY_OUTPUTS
from funduscope.core.layers import VESSELS
from funduscope.preprocessing.resampling import ResampledImage

_HAZE_VESSEL_CONTRAST = 0.016
_MIN_CLARITY_UNDER_HAZE = 0.6  # from this learnt score up, haze is no worse than mild blur
_BORDERLINE_FRACTION = 0.5  # of `referable_threshold`
_NOT_FUNDUS = "not a standard colour fundus photograph"
_MIN_WARM_SHARE = 0.6  # below it, only a smooth, round field is a retina: one with a colour cast
_MAX_ROUGHNESS_WITH_COLOUR_CAST = 0.025
_MIN_PERIPHERAL_VESSEL_DENSITY = 0.02
_DISC_DIAMETER_RANGE = (0.07, 0.4)  # of the field diameter
# With a landmark missing, the other can be a false positive, so these stricter limits apply.
_MAX_ROUGHNESS_WITHOUT_LANDMARK = 0.04
_MIN_WARM_SHARE_WITHOUT_LANDMARK_OR_RIM = 0.95


class _Provisional(StrEnum):
    """Reasons that the method's findings, or another calibration, can withdraw."""

    HAZE = "blurred or hazy"
    NO_LANDMARK = "too little retina: neither the optic disc nor the macula was found"
    BORDERLINE_BLUR = "slightly blurred, and close to referral"


@dataclass(frozen=True)
class _QualityLimit:
    """Beyond `doubtful`, lesions can be detected but not ruled out."""

    score_name: str
    reason: str
    _: KW_ONLY
    ungradable: float | None = None
    ungradable_if_irregular: float | None = None  # replaces it without a smooth, round field
    doubtful: float | None = None
    is_upper_bound: bool = False

    def is_violated(self, scores: Mapping[str, float], threshold: float | None) -> bool:
        if threshold is None or (value := scores.get(self.score_name)) is None:
            return False
        return value > threshold if self.is_upper_bound else value < threshold


# In order of precedence: the first violated limit gives the reason.
_LIMITS = (
    _QualityLimit("brightness", "too dark", ungradable=0.03, doubtful=0.06),
    _QualityLimit(
        "overexposed_share", "overexposed", ungradable=0.35, doubtful=0.1, is_upper_bound=True
    ),
    _QualityLimit(
        "warm_share",
        f"{_NOT_FUNDUS}: the colours do not fit",
        ungradable=0.1,
        ungradable_if_irregular=_MIN_WARM_SHARE,
    ),
    _QualityLimit(
        "circle_share", "too little retina: the field is cut off", ungradable=0.45, doubtful=0.56
    ),
    _QualityLimit(
        "vessel_contrast", _Provisional.HAZE.value, ungradable=0.008, doubtful=_HAZE_VESSEL_CONTRAST
    ),
    _QualityLimit("sharpness", "blurred", ungradable=0.2, doubtful=0.28),
    _QualityLimit(
        "roughness",
        f"{_NOT_FUNDUS}: the texture does not fit",
        ungradable=0.055,
        is_upper_bound=True,
    ),
    _QualityLimit(
        "usable_share", "too little retina: part is dark or covered", ungradable=0.6, doubtful=0.85
    ),
    _QualityLimit("warm_share", "a strong colour cast", doubtful=_MIN_WARM_SHARE),
)
_MACULA_LIMITS = (
    _QualityLimit("macula_brightness", "the macula is in shadow", doubtful=0.4),
    _QualityLimit("macula_detail", "the macula shows no detail", doubtful=0.15),
)
# Beyond these, the faintest lesions are missed.
_MILD_LIMITS = (
    _QualityLimit("sharpness", _Provisional.BORDERLINE_BLUR.value, doubtful=0.36),
    _QualityLimit(
        "vessel_contrast", _Provisional.BORDERLINE_BLUR.value, doubtful=_HAZE_VESSEL_CONTRAST
    ),
)
_LEARNED_LIMITS = (
    _QualityLimit("clarity", "too unclear to show small lesions", doubtful=0.45),
    _QualityLimit("artifact", "artefacts cover the retina", doubtful=0.8, is_upper_bound=True),
)


def require_colour_image(image: ResampledImage, name: str) -> None:
    """Raise `InputError`, naming the image `name`, if it is greyscale or blank."""
    sampled_pixels = image.rgb[::8, ::8][image.frame.mask[::8, ::8]]
    if not sampled_pixels.size or np.percentile(np.ptp(sampled_pixels, axis=1), 75) < 2:
        raise InputError(
            f"{name}: not a colour fundus photograph: it is grey or blank. Use the camera's "
            "colour image, not a red-free one, an angiogram or an OCT scan."
        )


def assess_quality(image: ResampledImage, landmarks: Landmarks) -> Quality:
    """Score the image, and decide its gradability independently of any lesions."""
    scores = compute_quality_scores(image, landmarks)
    has_rim = not image.frame.mask.all()
    failure = _find_failure(scores, has_rim)
    if reason := failure or _find_anatomy_failure(landmarks, image.frame, scores, has_rim):
        return Quality(False, reason, scores)
    # A disc-centred field is not taken for the macula, which is then simply not assessed.
    is_disc_centred = infer_centring(landmarks, image.frame.field) == "disc"
    limits = _LIMITS if is_disc_centred else _MACULA_LIMITS + _LIMITS
    return Quality(True, None, scores, _find_doubt(limits, scores))


def refine_quality(quality: Quality, findings: Findings) -> Quality:
    """Apply what the method found: its vessels, and its image head's quality scores (0 to 1)."""
    if quality.reason == _Provisional.NO_LANDMARK and findings.vessels is not None:
        # Vessels show that this is a peripheral field, which can refer an eye but not clear it.
        vessel_density = np.mean(findings.make_vessel_mask(VESSELS)[findings.frame.mask])
        if vessel_density >= _MIN_PERIPHERAL_VESSEL_DENSITY:
            quality = Quality(True, None, quality.scores, quality.reason)
    logits = findings.image_scores.logits if findings.image_scores else {}
    scores = dict(quality.scores) | {
        name: round(float(apply_sigmoid(logits[name])), 4)
        for name in QUALITY_OUTPUTS
        if name in logits
    }
    doubt = quality.doubt
    if doubt == _Provisional.HAZE and scores.get("clarity", 0) >= _MIN_CLARITY_UNDER_HAZE:
        # Illumination normalization restores contrast, so haze hides little while detail remains.
        doubt = _find_doubt(_LIMITS, scores | {"vessel_contrast": _HAZE_VESSEL_CONTRAST})
    doubt = doubt or (_find_doubt(_LEARNED_LIMITS, scores) if quality.gradable else None)
    return replace(quality, scores=scores, doubt=doubt)


def flag_borderline_blur(
    quality: Quality, findings: Findings, calibration: Calibration | None
) -> Quality:
    """Set `doubt` if the image is mildly blurred or hazy, and has red lesions or nearly refers."""
    if quality.doubt == _Provisional.BORDERLINE_BLUR:  # set under an earlier calibration
        quality = Quality(True, None, quality.scores)
    mild_doubt = _find_doubt(_MILD_LIMITS, quality.scores)
    if not quality.gradable or quality.doubt or not mild_doubt:
        return quality
    has_red_lesions, screening = screen_findings(findings, calibration)
    if calibration is None or screening.referable is not False:
        return quality
    probability = screening.referable_probability or 0.0
    is_near_threshold = probability >= _BORDERLINE_FRACTION * calibration.referable_threshold
    is_borderline = has_red_lesions or is_near_threshold
    return replace(quality, doubt=mild_doubt) if is_borderline else quality


def is_macula_obscured(quality: Quality) -> bool:
    """Return whether the macula is in view, but too dark or featureless to assess."""
    return _find_doubt(_MACULA_LIMITS, quality.scores) is not None


def _find_failure(scores: Mapping[str, float], has_rim: bool) -> str | None:
    is_smooth_field = has_rim and scores["roughness"] <= _MAX_ROUGHNESS_WITH_COLOUR_CAST
    for limit in _LIMITS:
        stricter_threshold = None if is_smooth_field else limit.ungradable_if_irregular
        if limit.is_violated(scores, stricter_threshold or limit.ungradable):
            return limit.reason
    return None


def _find_doubt(limits: tuple[_QualityLimit, ...], scores: Mapping[str, float]) -> str | None:
    return next(
        (limit.reason for limit in limits if limit.is_violated(scores, limit.doubtful)), None
    )


def _find_anatomy_failure(
    landmarks: Landmarks, frame: WorkingFrame, scores: Mapping[str, float], has_rim: bool
) -> str | None:
    if not (landmarks.disc and landmarks.fovea):
        is_warm = scores["warm_share"] >= _MIN_WARM_SHARE_WITHOUT_LANDMARK_OR_RIM
        if scores["roughness"] > _MAX_ROUGHNESS_WITHOUT_LANDMARK or not (has_rim or is_warm):
            missing = "the macula" if landmarks.disc else "the optic disc"
            return f"{missing} was not found, and the colours or texture are unlike a retina's"
        if not (landmarks.disc or landmarks.fovea):
            return _Provisional.NO_LANDMARK.value
    if landmarks.disc is None:
        return None
    min_diameter, max_diameter = _DISC_DIAMETER_RANGE
    is_plausible = min_diameter <= landmarks.disc.diameter_px / frame.field.diameter <= max_diameter
    return None if is_plausible else f"{_NOT_FUNDUS}: the disc's size does not fit"
