"""The multilayer perceptron (section 2.3.3): one tanh layer and a logistic output."""

from dataclasses import dataclass

import numpy as np

_MAX_Z_SCORE = 6  # clipping bound for standardised features, in standard deviations


def standardise_features(
    features: np.ndarray, mean: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    """Return clipped z-scores. NaN (the distance to a missing landmark) is mean-imputed."""
    z_scores = np.clip((features - mean) / deviation, -_MAX_Z_SCORE, _MAX_Z_SCORE)
    z_scores[np.isnan(z_scores)] = 0
    return z_scores


@dataclass(frozen=True)
class Perceptron:
    """Input normalization and layer parameters, all float32."""

    mean: np.ndarray  # (F,)
    deviation: np.ndarray
    hidden_weights: np.ndarray  # (F, hidden units)
    hidden_biases: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray  # (1,)

    def predict_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the (N,) lesion logits of (N, F) `features`."""
        inputs = standardise_features(features, self.mean, self.deviation)
        hidden = np.tanh(inputs @ self.hidden_weights + self.hidden_biases)
        return hidden @ self.output_weights + self.output_bias
