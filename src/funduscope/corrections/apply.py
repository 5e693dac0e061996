"""Apply a review to an automatic result, and recompute screening and measurements."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from funduscope.clinical.assessment import assess_findings
from funduscope.core.analysis import Analysis, Quality
from funduscope.core.findings import Findings, Lesion, assign_lesion_ids
from funduscope.core.layers import (
    HARD_EXUDATES,
    LESION_LAYERS,
    add_components,
    add_composites,
    is_red_lesion,
)
from funduscope.core.region_operations import count_overlap, get_bounds
from funduscope.core.review import Review, replay_edits
from funduscope.corrections.signs import apply_referral_findings
from funduscope.corrections.verdict import apply_verdict
from funduscope.storage.results import load, load_without_maps, load_without_probabilities
from funduscope.storage.reviews import read_history

UNGRADABLE_REASON = "judged ungradable on review"
# Minimum overlap, as a fraction of the detected lesion's area, at which a reviewed lesion replaces
# it. Tolerates another model's slightly different outline, but keeps a much larger detection.
_MIN_REPLACEMENT_OVERLAP = 0.25


def load_reviewed(folder: str | PathLike[str]) -> tuple[Analysis, Review | None]:
    """Load the result in `OUT/images/<image>` with its review applied.

    Returns:
        The corrected analysis, and the review, which is `None` if there are no edits.

    Raises:
        InputError: The result or the review is damaged, or of a newer format version.
    """
    return _apply_stored_review(load(folder), Path(folder))


def load_reviewed_without_maps(directory: Path) -> tuple[Analysis, Review | None]:
    """Like `load_reviewed`, but several times faster: without probabilities or vessels."""
    return _apply_stored_review(load_without_maps(directory), directory)


def load_reviewed_without_probabilities(directory: Path) -> tuple[Analysis, Review | None]:
    """Like `load_reviewed`, but decode only the vessel maps."""
    return _apply_stored_review(load_without_probabilities(directory), directory)


def _apply_stored_review(automatic: Analysis, directory: Path) -> tuple[Analysis, Review | None]:
    provenance = automatic.provenance
    review = replay_edits(read_history(directory, provenance.content_hash).edits, provenance.models)
    return apply_review(automatic, review), review


def apply_review(automatic: Analysis, review: Review | None) -> Analysis:
    """Return `automatic` with the lesions, landmarks and grades of `review`."""
    if review is None:
        return automatic
    findings, verdict = correct_findings(automatic.findings, review), review.verdict
    quality = automatic.quality
    if verdict.ungradable:
        detail = f": {verdict.ungradable_reason.label}" if verdict.ungradable_reason else ""
        quality = Quality(False, UNGRADABLE_REASON + detail, quality.scores)
    elif verdict.grade is not None or verdict.dme_risk:  # risk 0 alone proves no gradability
        quality = Quality(True, None, quality.scores)
    analysis = assess_findings(findings, quality, automatic.provenance, automatic.load_preview)
    can_rule_out = automatic.quality.gradable and not automatic.quality.doubt
    analysis = apply_verdict(
        analysis,
        verdict,
        are_exudates_assessed=can_rule_out or HARD_EXUDATES in review.confirmed_layers,
    )
    return apply_referral_findings(analysis, review)


def correct_findings(findings: Findings, review: Review) -> Findings:
    """Merge `review` into `findings`. A confirmed layer keeps only the reviewer's lesions."""
    confirmed_layers = [layer for layer in review.confirmed_layers if layer in LESION_LAYERS]
    # Confirming the red lesions closes both of their kinds, and the reverse.
    complete_kinds = add_components(add_composites(confirmed_layers))

    reviewed_regions = _LesionIndex(review.reviewed_regions)

    def retain_unreviewed(detected: Sequence[Lesion]) -> list[Lesion]:
        return [
            lesion
            for lesion in detected
            if lesion.kind not in complete_kinds
            and not reviewed_regions.has_overlap(lesion, _MIN_REPLACEMENT_OVERLAP * lesion.area_px)
        ]

    lesions = assign_lesion_ids([*retain_unreviewed(findings.lesions), *review.lesions])
    return replace(
        findings,
        kinds=tuple(dict.fromkeys([*findings.kinds, *confirmed_layers])),
        lesions=lesions,
        candidates=assign_lesion_ids(retain_unreviewed(findings.candidates), len(lesions) + 1),
        landmarks=replace(findings.landmarks, **review.landmark_changes),
        probabilities={},  # the method's maps no longer match the lesions
    )


def find_rejected_lesions(automatic: Findings, corrected: Findings, review: Review) -> list[Lesion]:
    """Return the detected lesions that `review` removed without putting one in their place."""
    kept_regions = {lesion.region for lesion in corrected.lesions}
    reviewed_lesions = _LesionIndex(review.lesions)
    return [
        lesion
        for lesion in automatic.lesions
        if lesion.region not in kept_regions and not reviewed_lesions.has_overlap(lesion, 1)
    ]


class _LesionIndex:
    """Lesions with their bounding boxes, so that a query compares the pixels of only a few."""

    def __init__(self, lesions: Sequence[Lesion]) -> None:
        self._lesions = lesions
        bounds = np.array([get_bounds(lesion.region) for lesion in lesions], np.int32)
        self._bounds = bounds.reshape(-1, 4).T.copy()

    def has_overlap(self, lesion: Lesion, min_area: float) -> bool:
        """Return whether one lesion shares at least `min_area` pixels with `lesion`.

        Any kind of the same colour matches, so that a reclassified lesion replaces its origin.
        """
        left, top, right, bottom = get_bounds(lesion.region)
        lefts, tops, rights, bottoms = self._bounds
        is_intersecting = (lefts < right) & (tops < bottom) & (rights > left) & (bottoms > top)
        return any(
            is_red_lesion(other.kind) == is_red_lesion(lesion.kind)
            and count_overlap(lesion.region, other.region) >= min_area
            for other in map(self._lesions.__getitem__, np.flatnonzero(is_intersecting).tolist())
        )
