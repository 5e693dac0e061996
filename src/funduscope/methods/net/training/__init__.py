"""Training of the lesion and landmark networks. Needs the `train` extra."""
