"""Text that image reports and patient letters share."""

from collections.abc import Iterable, Mapping
from typing import Any

from funduscope.clinical.triage import DME_RISK_LABELS, GRADE_LABELS
from funduscope.core import layers
from funduscope.core.analysis import Analysis
from funduscope.core.grading import CENTRAL_DME_RISK, PROLIFERATIVE_GRADE, REFERABLE_GRADE
from funduscope.core.review import Review, Verdict
from funduscope.io.templates import to_css_colour
from funduscope.report.illustrations import Illustrations

NOT_ASSESSED = "not assessed"


def describe_evidence(analysis: Analysis) -> str:
    if analysis.screening:
        return analysis.screening.evidence
    return f"Ungradable: {analysis.quality.reason}. It rules disease neither in nor out."


def describe_review(review: Review | None) -> str:
    if review is None:
        return "Automatic result, not reviewed"
    if review.finished:
        return f"Reviewed and signed{_format_author(review.signed_by, review.signed_at)}"
    return f"Review unfinished, not signed; last edited{_format_author(review.by, review.at)}"


def _format_author(name: str | None, timestamp: str | None) -> str:
    return (f" by {name}" if name else "") + (f" on {timestamp[:10]}" if timestamp else "")


def build_grade_rows(row: Mapping[str, Any], verdict: Verdict) -> list[tuple[str, str]]:
    """Return (label, text) pairs for the grade and edema risk in a summary or eye `row`.

    A value is marked as reviewed only if it is the one that `verdict` gives.
    """
    min_grade, grade, dme_risk = row["min_grade"], row.get("grade"), row["dme_risk"]
    if min_grade is None and grade is not None:
        min_grade = 0  # an incomplete eye has no lower bound
    if min_grade is None:
        grade_text = NOT_ASSESSED
    elif verdict.grade == min_grade and grade in (None, min_grade):
        grade_text = f"{min_grade}, {GRADE_LABELS[min_grade]} (reviewed)"
    elif grade is None:
        grade_text = f"{'at least ' if min_grade else ''}{min_grade}, {GRADE_LABELS[min_grade]}"
    else:
        bound = f"; at least {min_grade}" if min_grade else ""
        grade_text = f"{grade}, {GRADE_LABELS[grade]} (estimated{bound})"
    risk_text = NOT_ASSESSED if dme_risk is None else f"{dme_risk}, {DME_RISK_LABELS[dme_risk]}"
    if dme_risk is not None and verdict.dme_risk == dme_risk:
        risk_text += " (reviewed)"
    return [("Retinopathy grade", grade_text), ("Edema risk", risk_text)]


def describe_diagnosis(row: Mapping[str, Any]) -> str:
    """Return why a referable eye `row` is referred, in clinical terms."""
    grade, findings = row["grade"] or row["min_grade"] or 0, []
    if grade == REFERABLE_GRADE and (row["min_grade"] or 0) < grade and row["referral_reason"]:
        return row["referral_reason"]  # referred by the image head alone, perhaps for laser scars
    if grade >= REFERABLE_GRADE:
        qualifier = "at least " if row["grade"] is None and grade < PROLIFERATIVE_GRADE else ""
        stage = "" if grade == PROLIFERATIVE_GRADE else " non-proliferative"
        findings.append(f"{qualifier}{GRADE_LABELS[grade]}{stage} diabetic retinopathy")
    if row["dme_risk"] == CENTRAL_DME_RISK:
        findings.append(
            "hard exudates within one disc diameter of the fovea (possible macular edema)"
        )
    return f"Signs of {', and '.join(findings)}." if findings else row["referral_reason"]


def describe_models(analysis: Analysis) -> str:
    provenance = analysis.provenance
    models = ", ".join(f"{name} {digest[:12]}" for name, digest in provenance.models.items())
    return f"Method {provenance.method}. Models: {models}."


def format_layer_label(layer: str) -> str:
    return layers.REGISTRY[layer].label.capitalize()


def build_legend(analyses: Iterable[Analysis], has_vessels: bool = True) -> list[tuple[str, str]]:
    """Return the label and CSS colour of each layer that the overlays of `analyses` can show."""
    drawn_layers = {
        layer
        for analysis in analyses
        for layer in (*analysis.findings.kinds, *analysis.findings.vessel_layers, layers.DISC)
    } - {layers.VESSELS, *(() if has_vessels else (layers.ARTERIES, layers.VEINS))}
    return [
        (
            "Disc and fovea" if layer == layers.DISC else format_layer_label(layer),
            to_css_colour(rgb),
        )
        for layer, rgb in layers.LAYER_COLOURS.items()
        if layer in drawn_layers
    ]


def build_close_up_captions(illustrations: Illustrations, prefix: str = "") -> list[dict[str, str]]:
    return [
        {
            "file": f"{prefix}{letter}.jpg",
            "letter": letter,
            "kind": layers.REGISTRY[lesion.kind].singular_label.capitalize(),
            "detail": "confirmed" if lesion.confirmed else f"confidence {lesion.confidence:.2f}",
        }
        for letter, (lesion, _) in illustrations.close_ups.items()
    ]


def capitalize(text: str | None) -> str:
    """Upper-case the first letter only; `str.capitalize` would lower-case file names."""
    return text[:1].upper() + text[1:] if text else ""


def shorten(text: str, max_length: int = 44) -> str:
    return text if len(text) <= max_length else f"…{text[1 - max_length :]}"
