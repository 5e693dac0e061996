"""Training the vessel network from patches."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional

from funduscope.core.errors import InputError
from funduscope.core.layers import HEMORRHAGES, VESSELS
from funduscope.datasets.samples import Sample
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.io.photograph import read_photograph
from funduscope.methods.isri.training.card import format_dataset_list
from funduscope.methods.isri.training.vessel_network import (
    STRIDE,
    PatchNetwork,
    export_dense_network,
)
from funduscope.methods.isri.vessels import (
    INPUT_DIAMETER,
    RECEPTIVE_RADIUS,
    VESSEL_CARD_FILE,
    VESSEL_NETWORK_FILE,
    predict_vessel_logits,
    prepare_network_input,
)
from funduscope.preprocessing.illumination import Illumination
from funduscope.preprocessing.resampling import ResampledImage

logger = logging.getLogger(__name__)

_CROP_SIZE = 2 * RECEPTIVE_RADIUS + 1 + 17 * STRIDE  # contains 18 × 18 patches
_VESSEL_CROP_COUNT, _HEMORRHAGE_CROP_COUNT = 13, 3  # per batch
_HOLDOUT_INTERVAL = 5  # every fifth image is held out to choose the threshold
_CARD_TEMPLATE = """# The vessel network of method `isri`

It was trained on the vessel masks, with the hemorrhage masks as hard negatives, of:

{data}

Made with seed {seed} by:

    {command}

Its Dice is {dice:.3f} on every fifth photograph with a vessel mask, which set its threshold and
were not trained on. It misses the thinnest vessels, and takes some long hemorrhages for vessels.
"""


@dataclass(frozen=True)
class _TrainingImage:
    planes: np.ndarray  # float32 (H, W, 3): network input, soft target and loss mask
    crop_centres: np.ndarray  # (N, 2) x and y of the possible crop centres


def train_vessels(
    samples: Sequence[Sample], output_directory: Path, *, steps: int, seed: int, command: str
) -> float:
    """Train for `steps` batches, write the network and its card, and return the held-out Dice.

    Hemorrhage masks, if there are any, provide hard negatives. `command` is recorded in the card.
    Raises `InputError` if fewer than two samples have a vessel mask.
    """
    vessel_images = _read_training_images(samples, VESSELS)
    if len(vessel_images) < 2:
        raise InputError(
            "Training requires at least 2 photographs with a vessel mask, got "
            f"{len(vessel_images)}. Add masks to masks/vessels, or omit --vessels to use the "
            "bundled network."
        )
    hemorrhage_images = _read_training_images(samples, HEMORRHAGES)
    training_images = [
        image for index, image in enumerate(vessel_images) if index % _HOLDOUT_INTERVAL
    ]
    network = _fit_network(training_images, hemorrhage_images, steps, seed)
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / VESSEL_NETWORK_FILE
    export_dense_network(network, path)
    dice, threshold = _select_threshold(OnnxNetwork(path), vessel_images[::_HOLDOUT_INTERVAL])
    network.state_dict()["last.bias"] -= threshold
    export_dense_network(network, path)
    used_samples = [
        sample for sample in samples if sample.masks.get(VESSELS) or sample.masks.get(HEMORRHAGES)
    ]
    card = _CARD_TEMPLATE.format(
        data=format_dataset_list(used_samples), command=command, seed=seed, dice=dice
    )
    (output_directory / VESSEL_CARD_FILE).write_text(card, encoding="utf-8")
    return dice


def _read_training_images(samples: Sequence[Sample], layer: str) -> list[_TrainingImage]:
    return [image for sample in samples if (image := _read_training_image(sample, layer))]


def _read_training_image(sample: Sample, layer: str) -> _TrainingImage | None:
    if not sample.masks.get(layer):
        return None
    rgb = read_photograph(sample.image).rgb
    resampled = ResampledImage.from_image(rgb, INPUT_DIAMETER)
    coverage = resampled.frame.resample_mask_to_frame(
        sample.read_mask(layer, rgb.shape[:2])
    ) / np.float32(255)
    if layer == VESSELS:
        target, loss_mask = coverage, resampled.frame.mask
    else:  # only the lesion's own pixels are known not to be vessel
        target, loss_mask = np.zeros_like(coverage), coverage > 0.5
    if not loss_mask.any():
        return None
    planes = np.dstack(
        [prepare_network_input(resampled, Illumination.from_image(resampled)), target, loss_mask]
    )
    return _TrainingImage(planes, cv2.findNonZero(loss_mask.view(np.uint8)))


def _fit_network(
    vessel_images: list[_TrainingImage],
    hemorrhage_images: list[_TrainingImage],
    steps: int,
    seed: int,
) -> PatchNetwork:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = PatchNetwork().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.015, total_steps=steps)
    image_pools = [vessel_images] * _VESSEL_CROP_COUNT
    image_pools += [hemorrhage_images or vessel_images] * _HEMORRHAGE_CROP_COUNT
    output_pixels = slice(RECEPTIVE_RADIUS, -RECEPTIVE_RADIUS, STRIDE)
    for step in range(1, steps + 1):
        crops = [_sample_crop(pool[rng.integers(len(pool))], rng) for pool in image_pools]
        batch = torch.from_numpy(np.stack(crops))
        _, target, loss_mask = batch[:, output_pixels, output_pixels].unbind(3)
        logits = network(batch[..., :1].contiguous().permute(0, 3, 1, 2))[:, 0]
        loss = functional.binary_cross_entropy_with_logits(logits, target, loss_mask)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        scheduler.step()
        if step % 1000 == 0:
            logger.info("Step %d of %d", step, steps)
    return network.eval()


def _sample_crop(image: _TrainingImage, rng: np.random.Generator) -> np.ndarray:
    """Return a random crop, augmented with rotation, scale, contrast and noise."""
    centre = image.crop_centres[rng.integers(len(image.crop_centres))].ravel().astype(float)
    angle, scale = rng.uniform(0, 360), rng.uniform(0.85, 1.2)
    transform = cv2.getRotationMatrix2D(centre.tolist(), angle, scale)
    transform[:, 2] += _CROP_SIZE / 2 - centre
    crop = cv2.warpAffine(image.planes, transform, (_CROP_SIZE, _CROP_SIZE))
    noise = rng.standard_normal(crop.shape[:2], np.float32) * rng.uniform(0, 0.06)
    crop[..., 0] = crop[..., 0] * rng.uniform(0.75, 1.3) + noise
    return crop


def _select_threshold(network: OnnxNetwork, images: list[_TrainingImage]) -> tuple[float, float]:
    """Return the maximum mean Dice, and the logit threshold that gives it."""
    thresholds = np.linspace(-2, 1, 16)
    dice = np.zeros(len(thresholds))
    for image in images:
        green, coverage, loss_mask = cv2.split(image.planes)
        logits = predict_vessel_logits(network, green)[loss_mask > 0]
        predicted, ground_truth = logits > thresholds[:, None], coverage[loss_mask > 0] > 0.5
        intersection = (predicted & ground_truth).sum(axis=1)
        dice += 2 * intersection / np.maximum(predicted.sum(axis=1) + ground_truth.sum(), 1)
    return float(dice.max() / len(images)), float(thresholds[dice.argmax()])
