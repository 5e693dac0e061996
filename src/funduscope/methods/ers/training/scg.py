"""Scaled conjugate gradient (Møller, Neural Networks 6:525, 1993), and the perceptron's fit."""

from collections.abc import Callable
from functools import partial

import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.methods.ers.mlp import Perceptron, standardise_features

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the value and its gradient

_CURVATURE_STEP = 1e-2  # finite-difference step for the curvature; smaller steps vanish in float32
_CHUNK_SIZE = 2048  # rows per chunk, sized to stay in the CPU cache for the backward pass


def minimise_objective(
    objective: Objective, initial_weights: np.ndarray, iterations: int
) -> np.ndarray:
    """Return the weights after at most `iterations` steps from `initial_weights`."""
    weights, damping, is_accepted = initial_weights, 1e-6, True
    value, gradient = objective(weights)
    direction = -gradient
    for iteration in range(1, iterations + 1):
        if gradient @ gradient < 1e-14 or damping > 1e12:
            break
        if is_accepted:
            if direction @ gradient >= 0:
                direction = -gradient
            squared_norm = direction @ direction
            step = _CURVATURE_STEP / np.sqrt(squared_norm)
            curvature = direction @ (objective(weights + step * direction)[1] - gradient) / step
        if curvature + damping * squared_norm <= 0:
            damping = -2 * curvature / squared_norm + 1e-12
        slope, damped_curvature = -direction @ gradient, curvature + damping * squared_norm
        trial_weights = weights + slope / damped_curvature * direction
        trial_value, trial_gradient = objective(trial_weights)
        # Actual over predicted reduction, which is 1 for a quadratic objective.
        reduction_ratio = 2 * damped_curvature * (value - trial_value) / slope**2
        if is_accepted := reduction_ratio >= 0:
            beta = trial_gradient @ (trial_gradient - gradient) / slope
            is_restart = iteration % len(initial_weights) == 0
            direction = (0 if is_restart else beta) * direction - trial_gradient
            weights, value, gradient = trial_weights, trial_value, trial_gradient
        if reduction_ratio >= 0.75:
            damping /= 4
        elif reduction_ratio < 0.25:
            damping += damped_curvature * (1 - reduction_ratio) / squared_norm
    return weights


def fit_perceptron(
    features: np.ndarray,
    targets: np.ndarray,
    hidden_units: int,
    penalty: float,
    iterations: int,
    rng: np.random.Generator,
) -> Perceptron:
    """Fit a perceptron to float32 (N, F) `features` and (N,) `targets` in 0..1.

    Features are standardised, and may be NaN. `penalty` is the regularization ratio υ in 0..1, and
    `rng` initialises the weights.
    """
    finite_features = np.ma.masked_invalid(features, copy=False)
    mean = finite_features.mean(axis=0).filled(0).astype(np.float32)
    deviation = finite_features.std(axis=0).filled(0).astype(np.float32)
    deviation[deviation < 1e-6] = 1
    feature_count = features.shape[1]
    initial_weights = np.zeros((feature_count + 2) * hidden_units + 1)
    hidden_weights, _, output_weights, _ = _unpack_weights(initial_weights, feature_count)
    hidden_weights[:] = rng.normal(0, 0.5 / np.sqrt(feature_count), hidden_weights.shape)
    output_weights[:] = rng.normal(0, 1 / np.sqrt(hidden_units), hidden_units)
    inputs = standardise_features(features, mean, deviation)
    objective = partial(compute_regularized_loss, inputs, targets.astype(np.float32), penalty)
    weights = minimise_objective(objective, initial_weights, iterations).astype(np.float32)
    return Perceptron(mean, deviation, *_unpack_weights(weights, feature_count))


def compute_regularized_loss(
    inputs: np.ndarray, targets: np.ndarray, penalty: float, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return (1 - υ) × mean cross-entropy + υ × mean squared weight, and its gradient."""
    feature_count = inputs.shape[1]
    hidden_weights, hidden_biases, output_weights, bias = _unpack_weights(
        weights.astype(inputs.dtype), feature_count
    )
    cross_entropy, gradient = 0.0, np.zeros_like(weights)
    hidden_weight_gradient, hidden_bias_gradient, output_weight_gradient, output_bias_gradient = (
        _unpack_weights(gradient, feature_count)
    )
    for start in range(0, len(inputs), _CHUNK_SIZE):
        chunk = inputs[start : start + _CHUNK_SIZE]
        chunk_targets = targets[start : start + _CHUNK_SIZE]
        hidden = np.tanh(chunk @ hidden_weights + hidden_biases)
        logits = hidden @ output_weights + bias
        row_losses = np.logaddexp(0, logits) - chunk_targets * logits
        cross_entropy += float(row_losses.sum(dtype=np.float64))
        residuals = apply_sigmoid(logits) - chunk_targets
        derivatives = 1 - hidden * hidden
        output_bias_gradient += residuals.sum()
        output_weight_gradient += residuals @ hidden
        hidden_bias_gradient += residuals @ derivatives * output_weights
        derivatives *= residuals[:, None]
        hidden_weight_gradient += chunk.T @ derivatives * output_weights
    data_scale, penalty_scale = (1 - penalty) / len(inputs), penalty / len(weights)
    loss = data_scale * cross_entropy + penalty_scale * (weights @ weights)
    return loss, data_scale * gradient + 2 * penalty_scale * weights


def _unpack_weights(weights: np.ndarray, feature_count: int) -> tuple[np.ndarray, ...]:
    """Return views of `weights`: hidden weights, hidden biases, output weights and output bias."""
    matrix = weights[:-1].reshape(feature_count + 2, -1)
    return matrix[:feature_count], matrix[feature_count], matrix[feature_count + 1], weights[-1:]
