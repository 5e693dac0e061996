"""An image's row in summary.csv. Imports no scientific library."""

from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from funduscope.core.analysis import Analysis
    from funduscope.core.review import Review

Row = dict[str, Any]  # a table row: column name -> bool, int, float, str or None
NAME_SEPARATOR = "; "


class ImageStatus(StrEnum):
    OK = "ok"
    UNGRADABLE = "ungradable"
    ERROR = "error"
    # These two have no row in summary.csv, but count as gaps of their eye.
    PENDING = "pending"  # registered, and not yet analysed
    MISSING = "missing"  # listed in a manifest, and never supplied


class SummaryRow(TypedDict):
    """The columns of every row, in order. Measurements and quality scores follow them."""

    image: str
    status: ImageStatus
    reason: str | None
    eye: str | None
    has_red_lesions: bool | None
    referable: bool | None
    referable_probability: float | None
    grade: int | None
    min_grade: int | None
    dme_risk: int | None
    evidence: str | None
    not_assessed: str
    reviewed: bool
    review_finished: bool
    method: str | None
    reviewed_by: str | None
    reviewed_at: str | None
    signed_by: str | None
    signed_at: str | None
    blind_read_by: str | None  # names, joined by NAME_SEPARATOR
    needs_arbitration: bool | None


COLUMNS = tuple(SummaryRow.__annotations__)


def build_summary_row(image: str, analysis: Analysis, review: Review | None = None) -> Row:
    screening = analysis.screening
    blind_reads = review.blind_reads if review else ()
    row: SummaryRow = {
        "image": image,
        "status": ImageStatus.OK if analysis.quality.gradable else ImageStatus.UNGRADABLE,
        "reason": analysis.quality.reason,
        "eye": analysis.eye,
        "has_red_lesions": analysis.has_red_lesions,
        "referable": screening.referable if screening else None,
        "referable_probability": screening.referable_probability if screening else None,
        "grade": screening.grade if screening else None,
        "min_grade": screening.min_grade if screening else None,
        "dme_risk": screening.dme_risk if screening else None,
        "evidence": screening.evidence if screening else None,
        "not_assessed": "; ".join(screening.not_assessed) if screening else "everything",
        "reviewed": review is not None,
        "review_finished": review is not None and review.finished,
        "method": analysis.provenance.method,
        "reviewed_by": review.by if review else None,
        "reviewed_at": review.at if review else None,
        "signed_by": review.signed_by if review else None,
        "signed_at": review.signed_at if review else None,
        "blind_read_by": NAME_SEPARATOR.join(read.by for read in blind_reads) or None,
        "needs_arbitration": review.needs_arbitration if review and blind_reads else None,
    }
    quality_scores = {f"quality_{name}": score for name, score in analysis.quality.scores.items()}
    return {**row, **analysis.measurements, **quality_scores}


def build_error_row(image: str, reason: str) -> Row:
    return dict.fromkeys(COLUMNS) | {
        "image": image,
        "status": ImageStatus.ERROR,
        "reason": reason[:1].upper() + reason[1:],
        "not_assessed": "everything",
        "reviewed": False,
        "review_finished": False,
    }
