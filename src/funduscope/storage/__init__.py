"""Stored formats: schemas, result directories and reviews."""
