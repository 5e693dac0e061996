"""Labelled data sets: readers, splits and duplicate detection."""
