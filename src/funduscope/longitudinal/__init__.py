"""Change between visits: registration of two images of one eye, and lesion matching."""
