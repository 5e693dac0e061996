"""Evaluation against ground-truth labels, and screening calibration."""
