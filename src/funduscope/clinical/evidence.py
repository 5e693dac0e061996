"""The numbers that screening decides from: weighted lesion counts and image-level logits."""

from collections.abc import Collection, Iterable, Mapping

from funduscope.clinical import grid
from funduscope.core import layers
from funduscope.core.activation import apply_sigmoid, compute_logit
from funduscope.core.findings import Findings, Lesion
from funduscope.core.image_scores import ANY_RETINOPATHY, REFERABLE, SEVERE

type Evidence = Mapping[str, float]

CENTRAL_EXUDATES = "central_exudates"
RED_SCORE = "red_score"  # the count of red lesions, scaled from 0 to 2 by an image head
KINDS_BEYOND_MILD = (layers.HEMORRHAGES, layers.HARD_EXUDATES, layers.SOFT_EXUDATES)

_TYPICAL_DISC_DIAMETER = 0.15  # as a fraction of a 45° field; used when the disc is out of view
_UNLISTED_EVIDENCE = 1.0  # in lesions; rejecting one doubtful lesion must not clear a severe eye
_HEALTHY_LOGIT = -4.5  # what the image head gives a plainly healthy eye


def compute_evidence(findings: Findings, confidence_range: tuple[float, float]) -> Evidence:
    """Return the weighted count of each lesion layer, `CENTRAL_EXUDATES` and `RED_SCORE`.

    For a model with an image head, the result also holds its logits, by output name.
    """
    groups = {layer: findings.get_lesions(layer) for layer in layers.LESION_LAYERS}
    if findings.has_red_lesions is False:  # the method's own image-level rule rejected them
        red_lesions = groups[layers.RED_LESIONS]
        groups[layers.RED_LESIONS] = [lesion for lesion in red_lesions if lesion.confirmed]
    groups[CENTRAL_EXUDATES] = select_central_exudates(findings)
    counts = {
        name: compute_weighted_count(group, confidence_range) for name, group in groups.items()
    }
    logits = _discount_image_logits(findings)
    head_factor = 2 * float(apply_sigmoid(logits.get(ANY_RETINOPATHY, 0.0)))
    return counts | logits | {RED_SCORE: head_factor * counts[layers.RED_LESIONS]}


def compute_weighted_count(
    lesions: Iterable[Lesion], confidence_range: tuple[float, float]
) -> float:
    """Sum the lesions' weights, which rise linearly over the logits in `confidence_range`."""
    min_logit, max_logit = confidence_range
    total = 0.0
    for lesion in lesions:
        confidence = min(max(lesion.confidence, 1e-7), 1 - 1e-7)
        weight = (compute_logit(confidence) - min_logit) / (max_logit - min_logit)
        total += 1.0 if lesion.confirmed else min(max(weight, 0.0), 1.0)
    return total


def estimate_disc_diameter(findings: Findings) -> float:
    disc = findings.landmarks.disc
    return disc.diameter_px if disc else _TYPICAL_DISC_DIAMETER * findings.frame.field.diameter


def select_central_exudates(findings: Findings) -> list[Lesion]:
    """Return the hard exudates within one disc diameter of the fovea."""
    if not (fovea := findings.landmarks.fovea):
        return []
    exudates = findings.get_lesions(layers.HARD_EXUDATES)
    return grid.select_within_radius(fovea, estimate_disc_diameter(findings), exudates)


def _discount_image_logits(findings: Findings) -> dict[str, float]:
    """Move the grade logits toward health by the fraction of lesions that a reviewer rejected.

    The head saw the uncorrected image, so its belief rests on those lesions. New vessels and laser
    scars are not among them, and their logits stay.
    """
    if findings.image_scores is None:
        return {}
    logits, sums = dict(findings.image_scores.logits), findings.image_scores.confidence_sums

    def compute_retained_fraction(kinds: Collection[str]) -> float | None:
        detected = sum(sums.get(kind, 0.0) for kind in kinds)
        remaining = sum(lesion.confidence for lesion in findings.lesions if lesion.kind in kinds)
        fraction = (remaining + _UNLISTED_EVIDENCE) / (detected + _UNLISTED_EVIDENCE)
        return min(1.0, round(fraction, 4)) if detected else None

    of_all = compute_retained_fraction(layers.LESION_KINDS)
    of_referable = compute_retained_fraction(KINDS_BEYOND_MILD)
    of_referable = of_all if of_referable is None else of_referable
    for name, fraction in (
        (ANY_RETINOPATHY, of_all),
        (REFERABLE, of_referable),
        (SEVERE, of_referable),
    ):
        if fraction is not None and name in logits:
            logits[name] -= (1 - fraction) * max(0.0, logits[name] - _HEALTHY_LOGIT)
    return logits
