"""Fit the image head and the verifier on the frozen network, from one pass over the images."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from funduscope.core.image_scores import IMAGE_OUTPUTS
from funduscope.core.layers import LESION_KINDS
from funduscope.methods.net.outputs import VERIFIER_OUTPUT
from funduscope.methods.net.training.lesion_batches import (
    has_lesion_masks,
    make_example,
    make_grade_sampler,
    paste_lesions,
)
from funduscope.methods.net.training.lesion_losses import Teacher, compute_image_loss
from funduscope.methods.net.training.loop import Schedule, fit_network
from funduscope.methods.net.training.networks import ImageHead, LesionNetwork, run_network
from funduscope.methods.net.training.records import ImageStore, Record
from funduscope.methods.net.training.verification import collect_detected_cells, fit_verifier

_logger = logging.getLogger(__name__)

_BATCH_SIZE = 16
_ARTEFACT_PROBABILITY = 0.45
_PASTE_PROBABILITY = 0.25
_VERIFIER_STEP_FACTOR = 4  # its steps are far cheaper than the image head's
_VERIFIER_LEARNING_RATE = 2e-3


def fit_heads(
    network: LesionNetwork,
    teacher: Teacher | None,
    records: Sequence[Record],
    store: ImageStore,
    schedule: Schedule,
    thresholds: Sequence[float],
    output_names: Collection[str],
    directory: Path,
) -> None:
    """Train the heads of `output_names`, keeping features and checkpoints in `directory`.

    `teacher` labels those of its image outputs that `records` leave unlabelled.
    """
    taught_names = teacher.head_outputs if teacher else ()
    is_taught = torch.tensor([name in taught_names for name in IMAGE_OUTPUTS], device=store.device)
    labels, detections = {}, []
    donors = list(filter(has_lesion_masks, records))
    _logger.info("Computing the features of %d images.", len(records))
    for index, record in enumerate(records):
        # A painted artefact is known to be false only where all lesions are known.
        is_known = record.absent_layers == LESION_KINDS or has_lesion_masks(record)
        rng = np.random.default_rng([schedule.seed, index])
        example = make_example(record, store, rng, _ARTEFACT_PROBABILITY * is_known)
        # Lesions in an otherwise healthy eye keep the verifier from judging them by their context.
        if donors and record.absent_layers == LESION_KINDS and rng.random() < _PASTE_PROBABILITY:
            paste_lesions(make_example(donors[rng.integers(len(donors))], store, rng), example, rng)
        with torch.no_grad():
            outputs = run_network(network.eval(), example.image)
            torch.save(outputs.cells.half().cpu(), record.path.with_suffix(".pt"))
            if is_known or record.labels.get(IMAGE_OUTPUTS[0]):
                features = torch.cat(outputs.verifier_features, 1)
                detections.append(
                    collect_detected_cells(outputs.segmentation, features, example, thresholds)
                )
            if teacher and teacher.network is not network and is_taught.any():
                outputs = run_network(teacher.network, example.image)
        is_missing = example.labels.isnan() & is_taught
        labels[record.path] = torch.where(
            is_missing, outputs.image.float().sigmoid(), example.labels
        )
    if any(name in output_names for name in IMAGE_OUTPUTS):
        network.image_head.train(not is_taught.any())  # a trained head keeps its batch statistics
        fit_image_head(network.image_head, records, labels, schedule, directory / "image_head.pt")
    if VERIFIER_OUTPUT in output_names and any(len(cells.group) for cells in detections):
        steps = _VERIFIER_STEP_FACTOR * schedule.steps
        schedule = replace(schedule, steps=steps, learning_rate=_VERIFIER_LEARNING_RATE)
        fit_verifier(network.verifier, detections, schedule, directory / "verifier.pt")


def fit_image_head(
    head: ImageHead,
    records: Sequence[Record],
    labels: dict[Path, Tensor],
    schedule: Schedule,
    checkpoint_path: Path,
) -> None:
    """Train on the features saved beside each record, and its (1, 8) entry in `labels`."""
    sampler = make_grade_sampler(records)

    def compute_losses(rng: np.random.Generator) -> Tensor:
        paths = [sampler.draw_record(rng).path for _ in range(_BATCH_SIZE)]
        targets = torch.cat([labels[path] for path in paths])
        grids = [torch.load(path.with_suffix(".pt"), weights_only=True) for path in paths]
        batch = torch.cat([_rotate_and_mirror(grid, rng) for grid in grids]).to(targets.device)
        return compute_image_loss(run_network(head, batch.float()), targets)[None]

    fit_network(head, compute_losses, schedule, checkpoint_path)


def _rotate_and_mirror(cells: Tensor, rng: np.random.Generator) -> Tensor:
    rotated = cells.rot90(int(rng.integers(4)), (2, 3))
    return rotated.flip(3) if rng.random() < 0.5 else rotated
