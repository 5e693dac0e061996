"""Method `isri`: texture boxes and a weighted vote (Popescu and Ichim 2018)."""

from pathlib import Path

from funduscope.methods import Method


def load(model_directory: Path, device: str) -> Method:
    """Load the model in `model_directory`. The vessel network runs on `device`."""
    # Deferred, so that importing `box_features` does not import the model.
    from funduscope.methods.isri.inference import IsriMethod

    return IsriMethod.load(model_directory, device)
