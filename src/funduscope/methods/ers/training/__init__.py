"""Training method `ers`."""
