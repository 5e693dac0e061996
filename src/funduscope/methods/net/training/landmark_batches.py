"""Batches for the landmark network: whole fields, and mosaics of four close-ups of the disc."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from funduscope.core.layers import DISC
from funduscope.inference.landmarks import CROP_DISC_DIAMETER, INPUT_SIZE
from funduscope.methods.net.training import artefacts, augmentation
from funduscope.methods.net.training.illumination import compute_fov_masks, normalize_illumination
from funduscope.methods.net.training.networks import LANDMARK_OUTPUTS
from funduscope.methods.net.training.records import ImageStore, Record, WeightedSampler

_CANVAS_SIZE = 640
_HEATMAP_SIGMA = 0.13  # disc diameters
_FOVEA_DISTANCE = 2.5  # disc diameters, in a typical eye
_TYPICAL_DISC_DIAMETER = 0.3  # field radii
_CROSS_ENTROPY_WEIGHTS = (3, 40, 80)  # by output
_WINDOWS_PER_IMAGE = 2


class LandmarkBatch(NamedTuple):
    image: Tensor  # (N, 3, S, S)
    target: Tensor  # (N, 3, S, S) in 0..1
    is_known: Tensor  # the same shape; 0 where `target` is unlabelled


class LandmarkSampler:
    """Half of the whole fields and all close-ups come from `labelled`, the rest from `others`."""

    def __init__(
        self, labelled: Sequence[Record], others: Sequence[Record], store: ImageStore
    ) -> None:
        self._store = store
        self._disc_diameters: dict[Path, float] = {}
        labelled = [self._measure_disc(record) for record in labelled]
        whole_samplers = (
            WeightedSampler(labelled, lambda record: 2.0 if record.fovea else 1.0),
            # Fields that are not centred on the macula are the rare and the hard ones.
            WeightedSampler(others, lambda r: 1 if r.fovea and math.hypot(*r.fovea) < 0.45 else 3),
        )
        self._whole_samplers = [sampler for sampler in whole_samplers if sampler]
        self._disc_sampler = WeightedSampler(
            (record for record in labelled if record.disc),
            lambda record: 4.0 if DISC in record.mask_layers else 1.0,
        )

    def draw_batch(self, image_count: int, rng: Generator) -> LandmarkBatch:
        """Two whole fields of each of `image_count` images, and a mosaic for every four."""
        examples = []
        for index in range(image_count):
            record = self._whole_samplers[index % len(self._whole_samplers)].draw_record(rng)
            canvas = normalize_canvas(record, self._store.read(record.path), rng)
            canvas = F.avg_pool2d(canvas, 2)
            examples += [self._cut_whole(record, canvas, rng) for _ in range(_WINDOWS_PER_IMAGE)]
        for _ in range(math.ceil(image_count / 2) if self._disc_sampler else 0):
            record = self._disc_sampler.draw_record(rng)
            canvas = normalize_canvas(record, self._store.read(record.path), rng)
            tiles = [self._cut_close_up(record, canvas, rng) for _ in range(4)]
            examples.append(LandmarkBatch(*map(_join_tiles, zip(*tiles, strict=True))))
        return LandmarkBatch(*map(torch.cat, zip(*examples, strict=True)))

    def _measure_disc(self, record: Record) -> Record:
        if DISC not in record.mask_layers:
            return record
        mask = self._store.read(record.get_mask_path(DISC))[0, 0] > 127
        if not mask.any():
            return record
        y, x = ((mask.nonzero().float().mean(0) + 0.5) * 2 / len(mask) - 1).tolist()
        self._disc_diameters[record.path] = 4 * math.sqrt(float(mask.float().mean()) / math.pi)
        return replace(record, disc=(x, y))

    def _get_disc_diameter(self, record: Record) -> float:
        if record.path in self._disc_diameters:
            return self._disc_diameters[record.path]
        if record.disc and record.fovea:
            return math.dist(record.disc, record.fovea) / _FOVEA_DISTANCE
        return _TYPICAL_DISC_DIAMETER

    def _cut_whole(self, record: Record, canvas: Tensor, rng: Generator) -> LandmarkBatch:
        centre, zoom = rng.normal(0, 0.06, 2), augmentation.draw_log_uniform(rng, 0.75, 1.2)
        if rng.random() < 0.3:  # a narrower field, aimed at the disc or at the periphery
            zoom = augmentation.draw_log_uniform(rng, 1.0, 1.7)
            centre += record.disc if record.disc and rng.random() < 0.6 else rng.normal(0, 0.44, 2)
        linear = augmentation.draw_linear_map(rng, zoom, max_angle=0.4)
        return self._cut_window(record, canvas, np.column_stack([linear, centre]), INPUT_SIZE, rng)

    def _cut_close_up(self, record: Record, canvas: Tensor, rng: Generator) -> LandmarkBatch:
        diameter, size = self._get_disc_diameter(record), INPUT_SIZE // 2
        zoom = 2 * CROP_DISC_DIAMETER / size / diameter
        zoom *= augmentation.draw_log_uniform(rng, 0.8, 1.25)
        centre = rng.normal(np.array(record.disc), 0.08 * diameter)
        affine_map = np.column_stack([augmentation.draw_linear_map(rng, zoom), centre])
        return self._cut_window(record, canvas, affine_map, size, rng)

    def _cut_window(
        self, record: Record, canvas: Tensor, affine_map: np.ndarray, size: int, rng: Generator
    ) -> LandmarkBatch:
        grid = augmentation.make_grid(affine_map, size, canvas.device)
        fov_mask = compute_fov_masks(grid, record.box)[:, :1]
        if size == INPUT_SIZE:
            axis = torch.linspace(-1, 1, size, device=canvas.device)
            fov_mask = fov_mask & (torch.hypot(axis, axis[:, None]) < 1)
        image = augmentation.jitter_colours(augmentation.warp_canvas(canvas, grid), 1.7, rng)
        shape = (2, 1, len(LANDMARK_OUTPUTS), size, size)
        target, is_known = torch.zeros(shape, device=canvas.device)
        for channel, point in ((1, record.disc), (2, record.fovea)):
            if point is None:
                continue
            distance = torch.hypot(grid[..., 0] - point[0], grid[..., 1] - point[1])
            distance /= self._get_disc_diameter(record)
            target[:, channel] = torch.exp(-0.5 * (distance / _HEATMAP_SIGMA).clamp(max=9) ** 2)
            is_known[:, channel] = 1
            if channel == 1:  # a centre alone still tells where the disc is, and is not
                target[:, 0], is_known[:, 0] = distance < 0.3, (distance < 0.3) | (distance > 0.75)
        if DISC in record.mask_layers:
            mask = self._store.read(record.get_mask_path(DISC))
            target[:, :1], is_known[:, 0] = augmentation.warp_canvas(mask, grid) / 255, 1
        return LandmarkBatch(image * fov_mask, target * fov_mask, is_known)


def normalize_canvas(record: Record, rgb: Tensor, rng: Generator | None = None) -> Tensor:
    """The (1, 3, 640, 640) network input of a canvas; degraded at random if `rng` is given."""
    rgb = F.interpolate(rgb, _CANVAS_SIZE, mode="bilinear", antialias=rgb.shape[-1] > 1280)
    if rng:
        if rng.random() < 0.15:
            artefacts.paint_artefacts(rgb, rng)
        if rng.random() < 0.15:
            rgb = artefacts.paint_shadow(rgb, 0.95, rng)
        rgb, _ = augmentation.degrade_image(rgb, 1.0, rng)
    grid = augmentation.make_grid(np.eye(2, 3), _CANVAS_SIZE, rgb.device)
    return normalize_illumination(rgb, compute_fov_masks(grid, record.box))


def compute_landmark_losses(logits: Tensor, batch: LandmarkBatch) -> Tensor:
    """The weighted cross-entropy of each output, and the disc's Dice loss."""
    logits, pooled = logits.float(), (0, 2, 3)
    losses = F.binary_cross_entropy_with_logits(logits, batch.target, reduction="none")
    losses = (losses * batch.is_known).sum(pooled) / (batch.is_known.sum(pooled) + 1)
    predicted, expected = (m[:, 0] * batch.is_known[:, 0] for m in (logits.sigmoid(), batch.target))
    dice = (2 * (predicted * expected).sum() + 100) / (predicted.sum() + expected.sum() + 100)
    return torch.cat([losses * losses.new_tensor(_CROSS_ENTROPY_WEIGHTS), 1 - dice[None]])


def _join_tiles(tiles: Sequence[Tensor]) -> Tensor:
    return torch.cat([torch.cat(list(tiles[:2]), 3), torch.cat(list(tiles[2:]), 3)], 2)
