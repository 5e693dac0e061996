"""A reviewer's corrections: stored beside the automatic result, and applied on top of it."""

from funduscope.core.review import Review
from funduscope.core.verdict import Verdict
from funduscope.corrections.apply import apply_review, load_reviewed
from funduscope.storage.reviews import REVIEW_FILE, read_review

__all__ = ["REVIEW_FILE", "Review", "Verdict", "apply_review", "load_reviewed", "read_review"]
