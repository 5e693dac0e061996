"""The evidence of a screening result, in words."""

from collections import Counter

from funduscope.clinical import grid
from funduscope.clinical.evidence import KINDS_BEYOND_MILD
from funduscope.core import layers
from funduscope.core.findings import Findings
from funduscope.core.image_scores import LASER_SCARS, PROLIFERATIVE

_SIGN_SENTENCES = {
    PROLIFERATIVE: "The photograph as a whole suggests proliferative retinopathy.",
    LASER_SCARS: "The photograph as a whole suggests scars of laser treatment.",
}


def describe_lesions(findings: Findings) -> str:
    counts = Counter(lesion.kind for lesion in findings.lesions)
    phrases = [
        f"{count} {layer.label if count > 1 else layer.singular_label}"
        for layer in layers.REGISTRY.values()
        if (count := counts[layer.name])
    ]
    disc, fovea = findings.landmarks.disc, findings.landmarks.fovea
    exudates = findings.get_lesions(layers.HARD_EXUDATES)
    if disc and fovea and (distance := grid.compute_nearest_distance(fovea, exudates)) is not None:
        distance_dd = distance / disc.diameter_px
        phrases.append(f"hard exudate {distance_dd:.1f} disc diameters from the fovea")
    assessed_kinds = ", ".join(layers.REGISTRY[kind].label for kind in findings.kinds)
    return "; ".join(phrases) + "." if phrases else f"None found of: {assessed_kinds}."


def explain_referral(findings: Findings, image_signs: list[str]) -> str:
    """Return the evidence of a referral, including what the lesions alone do not explain."""
    sentences = [describe_lesions(findings), *(_SIGN_SENTENCES[name] for name in image_signs)]
    has_referable_lesion = any(lesion.kind in KINDS_BEYOND_MILD for lesion in findings.lesions)
    if findings.image_scores and not (image_signs or has_referable_lesion):
        sentences.append(
            "The photograph as a whole suggests more than mild retinopathy, although no "
            "hemorrhage or exudate could be outlined with confidence."
        )
    return " ".join(sentences)


def explain_non_referral(findings: Findings, has_red_lesions: bool | None) -> str:
    """Return the evidence of a result that does not refer, saying why listed lesions do not."""
    description = describe_lesions(findings)
    has_other_kinds = any(lesion.kind != layers.MICROANEURYSMS for lesion in findings.lesions)
    if has_other_kinds or (findings.lesions and not has_red_lesions):
        return f"{description} Too few or too doubtful to refer."
    return description
