"""A conditional random field over vessel segments, whose potentials come from a graph network.

The network gives each segment a logit of vein against artery, and each pair of segments a coupling:
positive at a continuation or a branch, negative at a crossing or between neighbours. Loopy belief
propagation combines them. The weights are fitted through these same functions, with PyTorch tensors
in place of arrays; see `evaluation.vessel_graph_fitting`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from funduscope.clinical.vessels.matrix_product import multiply_matrices
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY, VESSEL_GRAPH_FILE

_ITERATION_COUNT = 14
_DAMPING = 0.3  # prevents oscillation in cycles
_MAX_CORRELATION = 0.9995  # keeps a message finite

type Array = Any  # a NumPy array or a PyTorch tensor
type GraphWeights = Mapping[str, Array]


class VesselGraph(NamedTuple):
    segment_features: Array  # (L, F)
    evidence_scales: Array  # (L,): a longer segment has more evidence
    edges: Array  # int (2, E) segment indices
    edge_features: Array  # (E, G)


class ArrayOperations:
    """The operations in which NumPy and PyTorch differ."""

    matmul: Any = staticmethod(multiply_matrices)
    tanh: Any = np.tanh
    arctanh: Any = np.arctanh
    flip: Any = staticmethod(np.flip)

    def take_rows(self, values: Array, indices: Array) -> Array:
        return values.take(indices, axis=0)

    def sum_rows(self, values: Array, indices: Array, row_count: int) -> Array:
        """Return `row_count` sums of the (E,) or (E, C) `values`, grouped by their `indices`."""
        if values.ndim == 1:
            return np.bincount(indices, values, row_count)
        column_count = values.shape[1]
        flat_indices = indices[:, None] * column_count + np.arange(column_count)
        sums = np.bincount(flat_indices.ravel(), values.ravel(), row_count * column_count)
        return sums.reshape(row_count, column_count)


def read_graph_weights(model_directory: Path | None = None) -> GraphWeights:
    """Return the weights in `model_directory`, or those of the bundled `net` if it has none."""
    if model_directory is None or not (model_directory / VESSEL_GRAPH_FILE).exists():
        model_directory = BUNDLED_MODELS_DIRECTORY / "net"
    with np.load(model_directory / VESSEL_GRAPH_FILE) as stored:
        return dict(stored)


def compute_potentials(
    graph: VesselGraph, weights: GraphWeights, operations: ArrayOperations
) -> tuple[Array, Array]:
    """Return the (L,) logits of the segments, and the (E,) correlations of the edges."""
    wider, narrower = graph.edges

    def apply_layer(name: str, values: Array) -> Array:
        return operations.matmul(values, weights[name][:-1]) + weights[name][-1]

    def update_edges(name: str, edges: Array, nodes: Array) -> Array:
        return (
            apply_layer(name, edges)
            + operations.take_rows(apply_layer(f"{name}_wider", nodes), wider)
            + operations.take_rows(apply_layer(f"{name}_narrower", nodes), narrower)
        ).clip(min=0)

    nodes = apply_layer("node1", graph.segment_features).clip(min=0)
    edges = update_edges("edge1", graph.edge_features, nodes)
    nodes = (
        apply_layer("node2", nodes)
        + apply_layer("node2_wider", operations.sum_rows(edges, wider, len(nodes)) / 4)
        + apply_layer("node2_narrower", operations.sum_rows(edges, narrower, len(nodes)) / 4)
    ).clip(min=0)
    logits = apply_layer("logit", nodes) + apply_layer("linear_logit", graph.segment_features)
    couplings = apply_layer("coupling", update_edges("edge2", edges, nodes))
    correlations = _MAX_CORRELATION * operations.tanh(couplings[:, 0])
    return logits[:, 0] * graph.evidence_scales, correlations


def propagate_beliefs(
    logits: Array, edges: Array, correlations: Array, operations: ArrayOperations
) -> Array:
    """Return the (L,) marginal logits of the segments, by the sum-product algorithm."""
    # Messages and beliefs are half logits. `messages[i]` goes to `edges[i]`.
    targets, half_logits = edges.reshape(-1), logits / 2
    messages, beliefs = 0 * logits[edges], half_logits
    for _ in range(_ITERATION_COUNT):
        cavities = operations.take_rows(beliefs, targets).reshape(messages.shape) - messages
        updated = operations.arctanh(
            correlations * operations.tanh(operations.flip(cavities, (0,)))
        )
        messages = _DAMPING * messages + (1 - _DAMPING) * updated
        beliefs = half_logits + operations.sum_rows(messages.reshape(-1), targets, len(logits))
    return 2 * beliefs
