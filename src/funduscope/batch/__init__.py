"""Batch analysis: input discovery, planning, worker processes and the cohort's tables."""

from funduscope.batch.streaming import analyze_many

__all__ = ["analyze_many"]
