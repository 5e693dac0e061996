"""Pseudo-labels and losses of the lesion network."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from funduscope.methods.net.outputs import TTA_SCALE, TTA_WEIGHTS, VEIN_OUTPUT
from funduscope.methods.net.training.lesion_batches import LESION_CHANNELS, Batch
from funduscope.methods.net.training.networks import LesionOutputs, run_network

_PSEUDO_LABEL_WEIGHT = 0.35  # against 1 for a mask or a grade
_PIXEL_WEIGHTS = (10, 5, 5, 5, 3)  # by layer
_DICE_WEIGHTS = (0.3, 0.3, 0.25, 0.25, 0.6)
_IMAGE_WEIGHTS = (1, 1.5, 0.7, 0.9, 0.4, 0.6, 0.6, 0.4)  # by image output
_CELL_SIZE = 32
_HARD_NEGATIVE_COUNT = 12  # cells of each image and layer

compute_cross_entropy = F.binary_cross_entropy_with_logits


class Teacher(NamedTuple):
    """The starting model, which labels what the data leaves unlabelled."""

    network: Callable[[Tensor], LesionOutputs]
    head_outputs: tuple[str, ...]  # those that it was trained on


class Targets(NamedTuple):
    masks: Tensor  # (N, 5, S, S)
    weights: Tensor  # (N, 5)
    vein: Tensor  # (N, 1, S / 4, S / 4)
    vein_weight: Tensor


@torch.no_grad()
def make_targets(batch: Batch, teacher: Teacher | None) -> Targets:
    """The batch's masks, completed by the teacher's predictions with test-time augmentation."""
    masks, weights = batch.masks, batch.is_known
    arteries, veins = F.avg_pool2d(batch.vessel_kinds, 4).split(1, 1)
    vein_weight = (arteries + veins).clamp(max=1)
    vein = veins / (arteries + veins + 1e-6)
    if teacher:
        logits, vein_logits = _predict_with_tta(teacher.network, batch.clean_image)
        is_known = batch.is_known[..., None, None] > 0
        masks = torch.where(is_known, masks, logits.sigmoid() * batch.fov_mask)
        weights = weights.clamp(min=_PSEUDO_LABEL_WEIGHT)
        if VEIN_OUTPUT in teacher.head_outputs:
            is_labelled = vein_weight.amax((2, 3), keepdim=True) > 0
            vein = torch.where(is_labelled, vein, (1.5 * vein_logits).sigmoid())
            vein_weight = torch.where(is_labelled, vein_weight, _PSEUDO_LABEL_WEIGHT / 2)
        vein_weight = vein_weight * F.avg_pool2d(masks[:, -1:], 4)
    lesions = torch.maximum(masks[:, LESION_CHANNELS], batch.pasted_masks)
    vessels = masks[:, -1:] * (1 - lesions[:, 1:2])  # a hemorrhage is never a vessel
    return Targets(torch.cat([lesions, vessels], 1), weights, vein, vein_weight)


def compute_losses(outputs: LesionOutputs, batch: Batch, targets: Targets) -> Tensor:
    """Pixel, Dice, peak, hard-negative, multiple-instance, artery/vein and image losses."""
    logits, masks, weights = outputs.segmentation.float(), targets.masks, targets.weights
    pixel_losses = compute_cross_entropy(logits, masks, reduction="none").mean((2, 3))
    pixel_losses = (pixel_losses * weights).sum(0) / weights.sum(0).clamp(min=1)
    probabilities = logits.sigmoid()
    overlap = ((probabilities * masks).sum((2, 3)) * batch.is_known).sum(0)
    total = ((probabilities + masks).sum((2, 3)) * batch.is_known).sum(0)
    dice_losses = 1 - (2 * overlap + 100) / (total + 100)

    # A false dot costs a pixel loss almost nothing, yet a few of them refer an eye.
    peaks = F.max_pool2d(logits[:, LESION_CHANNELS], _CELL_SIZE)
    coarse = F.max_pool2d(masks[:, LESION_CHANNELS], _CELL_SIZE // 4)
    cell_targets = F.max_pool2d(coarse, 4)
    is_unambiguous = F.max_pool2d(coarse, 6, 4, 1) - cell_targets < 0.3  # no lesion at its border
    cell_weights = weights[:, LESION_CHANNELS, None, None] * is_unambiguous
    peak_loss = (compute_cross_entropy(peaks, cell_targets, reduction="none") * cell_weights).mean()
    hardest = F.softplus(peaks.flatten(2).topk(_HARD_NEGATIVE_COUNT).values).mean(2)
    negative_loss = (hardest * batch.is_absent).sum() / batch.is_absent.sum().clamp(min=8)
    # Non-proliferative retinopathy has a red lesion somewhere.
    has_red = (batch.labels[:, 0] == 1) & (batch.labels[:, 3] == 0)
    bag_loss = (F.softplus(-peaks[:, :2].amax((1, 2, 3))) * has_red).sum() / has_red.sum().clamp(3)

    vein_losses = compute_cross_entropy(outputs.vein.float(), targets.vein, reduction="none")
    vein_loss = (vein_losses * targets.vein_weight).sum() / targets.vein_weight.sum().clamp(
        min=2000
    )
    return torch.stack(
        [
            _sum_weighted(pixel_losses, _PIXEL_WEIGHTS),
            _sum_weighted(dice_losses, _DICE_WEIGHTS),
            3 * peak_loss,
            0.15 * negative_loss,
            0.04 * bag_loss,
            0.4 * vein_loss,
            0.3 * compute_image_loss(outputs.image, batch.labels),
        ]
    )


def compute_image_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy with label smoothing, over the (N, 8) `labels` that are not NaN."""
    is_known = ~labels.isnan()
    smoothed = labels.nan_to_num() * 0.98 + 0.01
    losses = compute_cross_entropy(logits.float(), smoothed, reduction="none") * is_known
    return _sum_weighted(losses.sum(0) / is_known.sum(0).clamp(min=4), _IMAGE_WEIGHTS)


def _sum_weighted(losses: Tensor, weights: tuple[float, ...]) -> Tensor:
    return torch.stack([loss * weight for loss, weight in zip(losses, weights, strict=True)]).sum()


def _predict_with_tta(
    network: Callable[[Tensor], LesionOutputs], image: Tensor
) -> tuple[Tensor, Tensor]:
    size = image.shape[-1]
    outputs = run_network(network, image)
    reduced = F.interpolate(image, round(size * TTA_SCALE / 32) * 32, mode="bilinear")
    second = run_network(network, reduced.flip(2, 3)).segmentation.contiguous()
    second = F.interpolate(second.flip(2, 3).float(), size, mode="bilinear")
    planes = zip(outputs.segmentation.float().unbind(1), second.unbind(1), TTA_WEIGHTS, strict=True)
    blended = torch.stack([torch.lerp(first, other, weight) for first, other, weight in planes], 1)
    return blended, outputs.vein.float()
