"""Fit the graph model that tells arteries from veins, to the vein output of a `net` model."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from funduscope.clinical.vessels.classification import build_graph, compute_disc_offsets
from funduscope.clinical.vessels.graph_model import (
    ArrayOperations,
    VesselGraph,
    compute_potentials,
    propagate_beliefs,
)
from funduscope.clinical.vessels.sampling import sample_nearest
from funduscope.clinical.vessels.tree import trace_and_measure_vessels
from funduscope.core.findings import Findings
from funduscope.core.layers import ARTERIES, VEINS
from funduscope.datasets.samples import Sample
from funduscope.inference.model_store import CARD_FILE, VESSEL_GRAPH_FILE
from funduscope.io.photograph import read_photograph
from funduscope.pipeline import load_model
from funduscope.preprocessing.resampling import ResampledImage

MIN_IMAGE_COUNT = 100  # the weights start at random, so fewer masks would give a worse model
STEP_COUNT = 1600
HIDDEN_SIZE = 24
BATCH_SIZE = 7  # photographs
LEARNING_RATE = 0.008
WEIGHT_DECAY = 0.05
FEATURE_NOISE = (0.3, 0.05)  # standard deviations, for segments and for edges
LABEL_NOISE = 0.1  # the assumed fraction of wrong labels

# The upper and the lower half of the retina each have arteries and veins. The veins' fraction of a
# half's cross-section, in an annulus around the disc, therefore varies little between eyes.
ANNULUS_RADII = (0.8, 2.5)  # disc diameters
PLAUSIBLE_VEIN_FRACTIONS = (0.42, 0.85)  # beyond these, a half's labels are discarded
TYPICAL_VEIN_FRACTION = 0.6
VEIN_FRACTION_TOLERANCE = 0.06
BALANCE_WEIGHT = 5.0  # of the squared deviation beyond that tolerance
ANNULUS_WEIGHT = 0.7  # the annulus's additional weight in the loss, relative to all labels


class Example(NamedTuple):
    graph: VesselGraph
    areas: np.ndarray  # (L, 2): of each segment that is labelled artery, and vein
    cross_sections: np.ndarray  # (2, L): each segment's fraction of each half of the annulus


class TensorOperations(ArrayOperations):
    matmul = torch.matmul
    tanh = torch.tanh
    arctanh = torch.arctanh
    flip = torch.flip

    def take_rows(self, values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        return values.index_select(0, indices)

    def sum_rows(self, values: torch.Tensor, indices: torch.Tensor, row_count: int) -> torch.Tensor:
        return values.new_zeros(row_count, *values.shape[1:]).index_add(0, indices, values)


def make_example(
    findings: Findings, rgb: np.ndarray, masks: Sequence[np.ndarray]
) -> Example | None:
    """`findings` is a method's output; `rgb` and the artery and vein `masks` are in its frame."""
    traced = trace_and_measure_vessels(findings, rgb)
    segments, widths = traced.segments, np.fmax(traced.widths, 3)
    if not len(segments):
        return None
    offsets = compute_disc_offsets(segments.complex_points, findings)

    def sum_by_segment(values: Sequence[np.ndarray]) -> np.ndarray:
        return np.add.reduceat(values, segments.first_indices, axis=1, dtype=float)

    areas = sum_by_segment([sample_nearest(mask, segments.points) * widths for mask in masks]).T
    halves = offsets.imag < 0, offsets.imag >= 0
    is_in_annulus = np.digitize(abs(offsets), ANNULUS_RADII) == 1
    cross_sections = sum_by_segment(
        [traced.mask_widths**2 * is_in_annulus * half for half in halves]
    )
    cross_sections /= cross_sections.sum(axis=1, keepdims=True) + 1e-9
    for fractions, point_counts in zip(cross_sections, sum_by_segment(halves), strict=True):
        vein_fraction = fractions @ (areas[:, 1] > areas[:, 0]) / (fractions @ areas.any(1) + 1e-9)
        if fractions.any() and np.digitize(vein_fraction, PLAUSIBLE_VEIN_FRACTIONS) != 1:
            areas[2 * point_counts > segments.point_counts] = 0
    label_fractions = areas / (areas.sum(axis=1, keepdims=True) + 1e-6)
    areas += ANNULUS_WEIGHT * areas.sum() * cross_sections.mean(axis=0)[:, None] * label_fractions
    return Example(build_graph(traced, findings, rgb), areas, cross_sections)


def generate_examples(samples: Sequence[Sample], model_directory: Path) -> Iterator[Example]:
    """Yield the example of each of `samples` in which the model classifies vessels."""
    model = load_model("net", model_directory)
    for sample in samples:
        rgb = read_photograph(sample.image).rgb
        image = ResampledImage.from_image(rgb, model.method.diameter)
        findings = model.method.detect(image, model.landmark_detector.detect(image), None)
        masks = [
            image.frame.resample_mask_to_frame(sample.read_mask(layer, rgb.shape[:2])) > 127
            for layer in (ARTERIES, VEINS)
        ]
        if findings.vein_probability is not None and (
            example := make_example(findings, image.rgb, masks)
        ):
            yield example


def initialize_weights(graph: VesselGraph) -> dict[str, torch.Tensor]:
    """Return the layers of `compute_potentials`; the last row of each is its bias."""
    feature_count, size = graph.segment_features.shape[1], HIDDEN_SIZE
    shapes = {
        f"{name}{side}": (size, size)
        for name in ("edge1", "node2", "edge2")
        for side in ("", "_wider", "_narrower")
    }
    shapes |= {"node1": (feature_count, size), "edge1": (graph.edge_features.shape[1], size)}
    shapes |= {"logit": (size, 1), "linear_logit": (feature_count, 1), "coupling": (size, 1)}
    return {
        name: (
            torch.randn(rows + 1, columns) * (0.6 if columns > 1 else 0.05) / rows**0.5
        ).requires_grad_()
        for name, (rows, columns) in shapes.items()
    }


def make_batch(examples: Sequence[Example]) -> tuple[VesselGraph, torch.Tensor]:
    """Join `examples` into one graph of tensors, and return it with its labelled areas."""
    features, scales, edges, edge_features = zip(*(item.graph for item in examples), strict=True)
    offsets = np.cumsum([0, *map(len, features[:-1])])
    joined_edges = np.hstack([item + offset for item, offset in zip(edges, offsets, strict=True)])

    def join_arrays(arrays: Sequence[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(arrays, dtype=np.float32))

    graph = VesselGraph(
        join_arrays(features),
        join_arrays(scales),
        torch.from_numpy(joined_edges),
        join_arrays(edge_features),
    )
    return graph, join_arrays([item.areas for item in examples])


def add_feature_noise(graph: VesselGraph) -> VesselGraph:
    """Regularization: without it, the model memorizes the labels' errors."""
    segment_features, edge_features = (
        features + (torch.rand_like(features) - 0.5) * (12**0.5 * deviation)
        for features, deviation in zip(
            (graph.segment_features, graph.edge_features), FEATURE_NOISE, strict=True
        )
    )
    return graph._replace(segment_features=segment_features, edge_features=edge_features)


def compute_loss(logits: torch.Tensor, areas: torch.Tensor) -> torch.Tensor:
    """Cross-entropy by area, bounded so that a confidently wrong label has little gradient."""
    probabilities = torch.stack([-logits, logits], 1).sigmoid()
    likelihoods = LABEL_NOISE + (1 - 2 * LABEL_NOISE) * probabilities
    return -(areas * likelihoods.log()).sum() / areas.sum().clamp(min=1)


def compute_balance_loss(logits: torch.Tensor, examples: Sequence[Example]) -> torch.Tensor:
    """Penalize a half of the retina whose trunks are nearly all arteries, or all veins."""
    cross_sections = torch.block_diag(*(torch.tensor(item.cross_sections) for item in examples))
    deviations = cross_sections.float() @ (logits.sigmoid() - TYPICAL_VEIN_FRACTION)
    return (deviations.abs() - VEIN_FRACTION_TOLERANCE).relu().square().mean()


def fit_weights(
    examples: Sequence[Example], step_count: int, seed: int = 0
) -> dict[str, np.ndarray]:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # saturated messages are otherwise slow
    rng, operations = np.random.default_rng(seed), TensorOperations()
    weights = initialize_weights(examples[0].graph)
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, step_count, pct_start=0.1
    )
    for _ in range(step_count):
        batch = [examples[index] for index in rng.choice(len(examples), BATCH_SIZE)]
        graph, areas = make_batch(batch)
        graph = add_feature_noise(graph)
        logits, correlations = compute_potentials(graph, weights, operations)
        beliefs = propagate_beliefs(logits, graph.edges, correlations, operations)
        optimizer.zero_grad()
        loss = compute_loss(beliefs, areas) + BALANCE_WEIGHT * compute_balance_loss(beliefs, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 0.5)
        optimizer.step()
        schedule.step()
    torch.set_flush_denormal(False)
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def fit_vessel_graph(
    model_directory: Path, samples: Sequence[Sample], start_directory: Path | None, seed: int
) -> str:
    """Give a newly trained `net` model its graph weights, and say how in its card and the result.

    With fewer than `MIN_IMAGE_COUNT` artery and vein masks in `samples`, those of the model in
    `start_directory` are kept.
    """
    path = model_directory / VESSEL_GRAPH_FILE
    masked = [sample for sample in samples if sample.has_mask(ARTERIES) and sample.has_mask(VEINS)]
    if len(masked) >= MIN_IMAGE_COUNT and (
        examples := list(generate_examples(masked, model_directory))
    ):
        np.savez(path, allow_pickle=False, **fit_weights(examples, STEP_COUNT, seed))
        message = f"The vessel graph model was fitted on {len(examples)} photographs."
    else:
        if start_directory and (start_path := start_directory / VESSEL_GRAPH_FILE).exists():
            with suppress(shutil.SameFileError):
                shutil.copy(start_path, path)
        message = (
            f"The vessel graph model was not refitted: that needs {MIN_IMAGE_COUNT} photographs "
            f"with masks of arteries and veins, got {len(masked)}."
        )
    with (model_directory / CARD_FILE).open("a", encoding="utf-8") as card:
        card.write(f"\n{message}\n")
    return message
