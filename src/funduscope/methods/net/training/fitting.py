"""Fit the whole of each network to prepared images."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from funduscope.core.layers import DISC
from funduscope.methods.net.outputs import DIAMETER
from funduscope.methods.net.training import augmentation
from funduscope.methods.net.training.illumination import compute_fov_masks, normalize_illumination
from funduscope.methods.net.training.landmark_batches import (
    LandmarkSampler,
    compute_landmark_losses,
)
from funduscope.methods.net.training.landmark_labels import add_landmark_pseudo_labels
from funduscope.methods.net.training.lesion_batches import (
    BatchSampler,
    crop_batch,
)
from funduscope.methods.net.training.lesion_losses import (
    Teacher,
    compute_losses,
    make_targets,
)
from funduscope.methods.net.training.loop import Schedule, fit_network
from funduscope.methods.net.training.networks import LandmarkNetwork, LesionNetwork, run_network
from funduscope.methods.net.training.records import ImageStore, Record

_logger = logging.getLogger(__name__)

_WHOLE_IMAGE_BATCH_SIZE = 12
_CROPPED_BATCH_SIZE = 3


def is_trained_on_whole_images(device: torch.device) -> bool:
    """Whole images take about 20 GB and a GPU; other devices train on crops."""
    return device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory > 30e9


def fit_lesion_network(
    network: LesionNetwork,
    teacher: Teacher | None,
    records: Sequence[Record],
    store: ImageStore,
    schedule: Schedule,
    checkpoint_path: Path,
) -> None:
    """Train all outputs on whole images, or all but the image head on crops; never the verifier."""
    uses_whole_images = is_trained_on_whole_images(store.device)
    batch_size = _WHOLE_IMAGE_BATCH_SIZE if uses_whole_images else _CROPPED_BATCH_SIZE
    sampler = BatchSampler(records, store, batch_size)
    # Crops of three images would distort the statistics that whole images gave.
    network.train(uses_whole_images or teacher is None)

    def optimize[Function: Callable](function: Function) -> Function:
        return torch.compile(function, dynamic=False) if uses_whole_images else function  # type: ignore[return-value]

    student, get_losses = optimize(network), optimize(compute_losses)
    if teacher:
        teacher = teacher._replace(network=optimize(teacher.network))

    def compute_batch_losses(rng: np.random.Generator) -> Tensor:
        batch = sampler.draw_batch(rng)
        batch = batch if uses_whole_images else crop_batch(batch, rng)
        targets = make_targets(batch, teacher)
        return get_losses(run_network(student, batch.image), batch, targets)

    fit_network(network, compute_batch_losses, schedule, checkpoint_path)


def fit_landmark_network(
    network: LandmarkNetwork,
    is_pretrained: bool,
    records: Sequence[Record],
    store: ImageStore,
    schedule: Schedule,
    checkpoint_path: Path,
) -> None:
    """A pretrained `network` first labels the images that have no landmark labels."""
    labelled = [record for record in records if has_landmark_labels(record)]
    others = []
    if is_pretrained:
        completed = add_landmark_pseudo_labels(records, network.eval(), store)
        pairs = list(zip(completed, map(has_landmark_labels, records), strict=True))
        labelled = [record for record, is_labelled in pairs if is_labelled]
        others = [record for record, is_labelled in pairs if record.disc and not is_labelled]
        fovea_count = sum(record.fovea is not None for record in others)
        _logger.info("Model-labelled %d discs and %d foveas.", len(others), fovea_count)
    sampler = LandmarkSampler(labelled, others, store)
    image_count = 8 if store.device.type == "cuda" else 4
    network.train()

    def compute_batch_losses(rng: np.random.Generator) -> Tensor:
        batch = sampler.draw_batch(image_count, rng)
        return compute_landmark_losses(run_network(network, batch.image), batch)

    fit_network(network, compute_batch_losses, schedule, checkpoint_path)


def has_landmark_labels(record: Record) -> bool:
    return bool(record.disc or record.fovea or DISC in record.mask_layers)


def read_network_input(record: Record, store: ImageStore) -> Tensor:
    """The lesion network's (1, 3, S, S) input for a canvas, without augmentation."""
    grid = augmentation.make_grid(np.eye(2, 3), DIAMETER, store.device)
    rgb = augmentation.warp_canvas(store.read(record.path), grid)
    return normalize_illumination(rgb, compute_fov_masks(grid, record.box))
