"""Vessel analysis: centre lines, arteries and veins, widths, calibres and morphology."""
