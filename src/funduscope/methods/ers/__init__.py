"""Method `ers`: entropy rate superpixels and a perceptron (Romero-Oraá et al. 2019)."""

from pathlib import Path

from funduscope.methods import Method


def load(model_directory: Path, device: str) -> Method:
    """Load the model in `model_directory`. `device` is ignored: the method runs on the CPU."""
    # Deferred, so that importing `ers_superpixels` does not import the classifier.
    from funduscope.methods.ers.model import ErsMethod

    return ErsMethod.load(model_directory)
