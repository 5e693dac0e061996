"""Training of the verifier, which tells the segmentation's true detections from its false ones.

It learns from the cells in which the frozen network detects a lesion. In a healthy eye all are
false. In a diseased eye without masks they are unlabelled: a mixture of true ones and of as many
false ones as a healthy eye has.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from funduscope.core.layers import LESION_KINDS
from funduscope.methods.net.outputs import VERIFIER_STRIDE
from funduscope.methods.net.training.lesion_batches import LESION_CHANNELS, Batch
from funduscope.methods.net.training.loop import Schedule, fit_network
from funduscope.methods.net.training.networks import Verifier

_MAX_CELLS = 250  # for each image and group of lesions
_BATCH_SIZE = 512


class DetectedCells(NamedTuple):
    features: Tensor  # (N, C)
    group: Tensor  # (N,): 0 red, 1 bright
    peak_logit: Tensor  # (N,), relative to the threshold
    label: Tensor  # (N,): 1 true, 0 false, NaN unlabelled
    is_healthy: Tensor  # (N,): the image has no lesion of this group
    weight: Tensor  # (N,): lower in large detections


def collect_detected_cells(
    logits: Tensor, features: Tensor, example: Batch, thresholds: Sequence[float]
) -> DetectedCells:
    """Sample one image's detections, from its segmentation `logits` and verifier `features`."""

    def pool_groups(planes: Tensor) -> Tensor:
        cells = F.max_pool2d(planes.float(), VERIFIER_STRIDE)[0]
        return cells.unflatten(0, (2, 2)).amax(1)

    shifts = logits.new_tensor(thresholds[: len(LESION_KINDS)]).float().logit()[:, None, None]
    peaks = pool_groups((logits[:, LESION_CHANNELS] - shifts) * example.fov_mask)
    targets = F.max_pool2d(
        pool_groups(torch.maximum(example.masks[:, LESION_CHANNELS], example.pasted_masks)), 3, 1, 1
    )
    is_known = example.is_known[0, LESION_CHANNELS].view(2, 2).amin(1) > 0
    is_healthy = example.is_absent[0].view(2, 2).amin(1) > 0
    density = F.avg_pool2d((peaks > 0).float(), 7, 1, 3, divisor_override=1)
    selections = []
    for group in range(2):
        cells = (peaks[group] > 0).nonzero()
        cells = cells[:: max(1, math.ceil(len(cells) / _MAX_CELLS))]
        selections.append(F.pad(cells, (1, 0), value=group))
    groups, rows, columns = torch.cat(selections).T
    return DetectedCells(
        features[0][:, rows, columns].T.half(),
        groups,
        peaks[groups, rows, columns],
        torch.where(is_known[groups], (targets[groups, rows, columns] > 0.3).float(), torch.nan),
        is_healthy[groups],
        density[groups, rows, columns].rsqrt(),
    )


def fit_verifier(
    verifier: Verifier, samples: Sequence[DetectedCells], schedule: Schedule, checkpoint_path: Path
) -> None:
    """Train `verifier` on the detections of about as many healthy images as diseased ones."""
    cells = DetectedCells(*map(torch.cat, zip(*samples, strict=True)))
    probabilities = cells.weight.double().cpu().numpy()
    cumulative = np.cumsum(probabilities / probabilities.sum())
    verifier.train()

    def compute_losses(rng: np.random.Generator) -> Tensor:
        indices = cumulative.searchsorted(rng.random(_BATCH_SIZE)).clip(max=len(cumulative) - 1)
        batch = DetectedCells(*(column[torch.from_numpy(indices)] for column in cells))
        features = batch.features.float()[..., None, None].split(list(verifier.in_channels), 1)
        logits = verifier(features)[..., 0, 0]
        logits = logits.gather(1, batch.group[:, None])[:, 0] + batch.peak_logit
        is_unlabelled = batch.label.isnan()
        # The odds that a detection is in a diseased eye are 1 + its odds of being true.
        mixture_losses = F.binary_cross_entropy_with_logits(
            F.softplus(logits), is_unlabelled.float(), reduction="none"
        )
        labelled_losses = F.binary_cross_entropy_with_logits(
            logits, batch.label.nan_to_num(), reduction="none"
        )
        return torch.stack(
            [
                (mixture_losses * (is_unlabelled | batch.is_healthy)).mean(),
                (labelled_losses * ~is_unlabelled).mean(),
            ]
        )

    fit_network(verifier, compute_losses, schedule, checkpoint_path)
