"""Conversion between logits and probabilities."""

import math
from typing import Any

import numpy as np


def apply_sigmoid(logits: Any) -> Any:
    """Return the logistic function of a float or an array, preserving a float32 dtype.

    The tanh form cannot overflow, and avoids importing SciPy on the inference path.
    """
    return (1 + np.tanh(logits / 2)) / 2


def compute_logit(probability: float) -> float:
    """Return the inverse of `apply_sigmoid`, for a `probability` in (0, 1)."""
    return math.log(probability / (1 - probability))
