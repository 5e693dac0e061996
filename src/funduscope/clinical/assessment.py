"""Build an `Analysis` from findings: screening, final gradability and measurements."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from funduscope.clinical.grid import infer_laterality
from funduscope.clinical.measurements import compute_measurements
from funduscope.clinical.quality import flag_borderline_blur, is_macula_obscured
from funduscope.clinical.referral import list_image_signs
from funduscope.clinical.screening import screen_findings
from funduscope.core.analysis import Analysis, Calibration, Provenance, Quality, Screening
from funduscope.core.findings import Findings

_MIN_PROBABILITY_UNDER_DOUBT = 0.5

type Assessment = tuple[Quality, bool | None, Screening | None]


def assess_findings(
    findings: Findings,
    quality: Quality,
    provenance: Provenance,
    load_preview: Callable[[], np.ndarray],
) -> Analysis:
    """Screen and measure `findings`. Both the pipeline and reviews use this function."""
    quality, has_red_lesions, screening = _screen_with_quality(
        findings, quality, provenance.calibration
    )
    return Analysis(
        findings,
        provenance,
        load_preview,
        quality,
        eye=provenance.stated_eye or infer_laterality(findings.landmarks),
        has_red_lesions=has_red_lesions,
        screening=screening,
        measurements=compute_measurements(findings, provenance, quality.gradable),
    )


def assess_screening(
    findings: Findings, quality: Quality, calibration: Calibration | None
) -> Assessment:
    """Return the quality, `has_red_lesions` and screening of an automatic result.

    `quality` may come from a result with another calibration; no pixels are needed.
    """
    quality = flag_borderline_blur(quality, findings, calibration)
    return _screen_with_quality(findings, quality, calibration)


def _screen_with_quality(
    findings: Findings, quality: Quality, calibration: Calibration | None
) -> Assessment:
    has_red_lesions, screening = screen_findings(findings, calibration, is_macula_obscured(quality))
    if quality.doubt:
        # As in manual grading, a degraded image can show disease but cannot rule it out.
        is_gradable = _shows_disease(findings, calibration, has_red_lesions, screening)
        reason = None if is_gradable else quality.doubt
        quality = replace(quality, gradable=is_gradable, reason=reason)
    return (quality, has_red_lesions, screening) if quality.gradable else (quality, None, None)


def _shows_disease(
    findings: Findings,
    calibration: Calibration | None,
    has_red_lesions: bool | None,
    screening: Screening,
) -> bool:
    """Artefacts in a poor image can pass for lesions, so an image head must agree with them."""
    if findings.image_scores is None or calibration is None:
        return bool(screening.referable or (screening.referable is None and has_red_lesions))
    is_probable = (screening.referable_probability or 0) >= _MIN_PROBABILITY_UNDER_DOUBT
    image_signs = list_image_signs(findings.image_scores.logits, calibration)
    return bool(screening.referable and (is_probable or image_signs))
