"""Batches for the lesion network, from images that are each labelled only in part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from funduscope.core.image_scores import GRADE_OUTPUTS, IMAGE_OUTPUTS, LASER_SCARS, QUALITY_OUTPUTS
from funduscope.core.layers import ARTERIES, LESION_KINDS, VEINS, VESSELS
from funduscope.methods.net.outputs import DIAMETER, OUTPUT_LAYERS, TTA_SCALE
from funduscope.methods.net.training import artefacts, augmentation
from funduscope.methods.net.training.illumination import (
    blur_weighted,
    compute_fov_masks,
    normalize_illumination,
)
from funduscope.methods.net.training.records import ImageStore, Record, WeightedSampler

VESSEL_KINDS = (ARTERIES, VEINS)
LESION_CHANNELS = slice(0, len(LESION_KINDS))

_GRADE_COLUMNS = slice(0, len(GRADE_OUTPUTS))
_QUALITY_COLUMNS = slice(-len(QUALITY_OUTPUTS), None)
_MIN_REFERABLE_AREA = 600  # pixels of pasted hemorrhages and exudates
_CROP_SIZE = 320
_CROPS_PER_IMAGE = 3


class Batch(NamedTuple):
    image: Tensor  # (N, 3, S, S): the augmented input
    clean_image: Tensor  # the same geometry without degradation, for the teacher
    fov_mask: Tensor  # (N, 1, S, S)
    masks: Tensor  # (N, 5, S, S) in 0..1
    pasted_masks: Tensor  # (N, 4, S, S) in 0..1
    vessel_kinds: Tensor  # (N, 2, S, S): masks of arteries and of veins
    is_known: Tensor  # (N, 5), 1 where `masks` holds for the whole image
    is_absent: Tensor  # (N, 4), 1 where the image has no lesion of that kind
    labels: Tensor  # (N, 8) targets of `IMAGE_OUTPUTS`; NaN if unknown


class BatchSampler:
    """Draws augmented batches in which images with masks have slots of their own."""

    def __init__(self, records: Sequence[Record], store: ImageStore, batch_size: int) -> None:
        self._store = store
        with_lesions = WeightedSampler(filter(has_lesion_masks, records))
        with_vessels = WeightedSampler(r for r in records if VESSELS in r.mask_layers)
        others = make_grade_sampler(
            [r for r in records if not has_lesion_masks(r) and VESSELS not in r.mask_layers]
        )
        pattern = [with_lesions, with_vessels, others, others, others, others]
        pattern += [with_lesions, others, others, others, others, others]
        available = [sampler for sampler in pattern if sampler]
        self._slots = [available[index % len(available)] for index in range(batch_size)]

    def draw_batch(self, rng: Generator) -> Batch:
        records = [sampler.draw_record(rng) for sampler in self._slots]
        examples = [make_example(record, self._store, rng) for record in records]
        donors = [e for e, r in zip(examples, records, strict=True) if has_lesion_masks(r)]
        for example, record in zip(examples, records, strict=True):
            is_healthy = record.absent_layers == LESION_KINDS
            probability = 0.5 if VESSELS in record.mask_layers else 0.2 * is_healthy
            if donors and not has_lesion_masks(record) and rng.random() < probability:
                paste_lesions(donors[rng.integers(len(donors))], example, rng)
        for example in examples:
            example.image.copy_(augmentation.jitter_colours(example.image, 1.0, rng))
        return Batch(*map(torch.cat, zip(*examples, strict=True)))


def has_lesion_masks(record: Record) -> bool:
    return any(kind in record.mask_layers for kind in LESION_KINDS)


def make_grade_sampler(records: Sequence[Record]) -> WeightedSampler:
    """Evens out the grades within each data set, so that the camera predicts little."""
    graded_datasets = {r.dataset for r in records if r.labels.get(GRADE_OUTPUTS[1]) == 1}

    def get_weight(record: Record) -> float:
        weight = 1.0 if GRADE_OUTPUTS[-1] in record.labels else 0.4
        weight *= 1.0 if record.dataset in graded_datasets else 0.45
        weight *= 1.5 if record.absent_layers == LESION_KINDS else 1.0  # one stratum against four
        return weight * (2.0 if VESSEL_KINDS[0] in record.mask_layers else 1.0)

    def get_stratum(record: Record) -> tuple[float | None, ...]:
        return tuple(map(record.labels.get, (*GRADE_OUTPUTS, LASER_SCARS)))

    return WeightedSampler(records, get_weight, get_stratum)


def make_example(
    record: Record, store: ImageStore, rng: Generator, artefact_probability: float = 0.25
) -> Batch:
    """A batch of one augmented image."""
    device = store.device
    has_masks = any(layer in record.mask_layers for layer in OUTPUT_LAYERS)
    zoom_range = (0.8, 1.35) if has_masks else (0.88, 1.15)
    if has_lesion_masks(record) and rng.random() < 0.1:
        zoom_range = (0.9 * TTA_SCALE, 0.8)
    affine_map = augmentation.draw_affine_map(rng, zoom_range, DIAMETER)
    grid = augmentation.make_grid(affine_map, DIAMETER, device)
    fov_masks = compute_fov_masks(grid, record.box)
    fov_mask = fov_masks[:, :1]

    def warp_masks(layers: Sequence[str]) -> Tensor:
        masks = torch.zeros(1, len(layers), DIAMETER, DIAMETER, device=device)
        for channel, layer in enumerate(layers):
            if layer in record.mask_layers:
                canvas = store.read(record.get_mask_path(layer))
                masks[:, channel] = augmentation.warp_canvas(canvas, grid)[:, 0] * fov_mask[0] / 255
        return masks

    rgb = augmentation.warp_canvas(store.read(record.path), grid)
    clean_image = normalize_illumination(rgb, fov_masks)
    has_artefacts, has_shadow = rng.random(2) < (artefact_probability, artefact_probability / 3)
    if has_artefacts:
        artefacts.paint_artefacts(rgb, rng)
    if has_shadow:  # a deep shadow would hide labelled lesions
        max_depth = 1.0 if record.absent_layers == LESION_KINDS and not has_masks else 0.75
        rgb = artefacts.paint_shadow(rgb, max_depth, rng)
    rgb, is_degraded = augmentation.degrade_image(rgb, 0.7 if has_masks else 1.0, rng)
    labels = np.array([record.labels.get(name, np.nan) for name in IMAGE_OUTPUTS])
    if has_artefacts or has_shadow or is_degraded:
        labels[_QUALITY_COLUMNS] = np.nan
    is_absent = [k in record.absent_layers and k not in record.mask_layers for k in LESION_KINDS]
    is_known = [layer in record.mask_layers + record.absent_layers for layer in OUTPUT_LAYERS]
    return Batch(
        normalize_illumination(rgb, fov_masks),
        clean_image,
        fov_mask,
        warp_masks(OUTPUT_LAYERS),
        torch.zeros(1, len(LESION_KINDS), DIAMETER, DIAMETER, device=device),
        warp_masks(VESSEL_KINDS),
        *(
            augmentation.upload_array(np.array([row]), device)
            for row in (is_known, is_absent, labels)
        ),
    )


def crop_batch(batch: Batch, rng: Generator) -> Batch:
    """Square crops of each image, half of them around labelled lesions, without image labels."""
    crops = []
    for example in zip(*batch, strict=True):
        fields = Batch(*example)
        lesions = torch.maximum(fields.masks[LESION_CHANNELS], fields.pasted_masks)
        for _ in range(_CROPS_PER_IMAGE):
            target = lesions[rng.integers(len(lesions))] > 0.5
            region = target if rng.random() < 0.5 and target.any() else fields.fov_mask[0]
            points = region[::2, ::2].nonzero()
            centre = 2 * points[rng.integers(len(points))].cpu().numpy()
            corner = centre - rng.integers(_CROP_SIZE // 5, _CROP_SIZE * 4 // 5, 2)
            top, left = corner.clip(0, DIAMETER - _CROP_SIZE)
            window = ..., slice(top, top + _CROP_SIZE), slice(left, left + _CROP_SIZE)
            crops.append([tensor[window] if tensor.ndim == 3 else tensor for tensor in fields])
    cropped = Batch(*map(torch.stack, zip(*crops, strict=True)))
    return cropped._replace(labels=torch.full_like(cropped.labels, torch.nan))


def paste_lesions(donor: Batch, host: Batch, rng: Generator) -> None:
    """Add some of the donor's lesions to `host`, as differences from the retina around them."""
    lesions = donor.masks[:, LESION_CHANNELS]
    dilated = F.max_pool2d((lesions.amax(1, keepdim=True) > 0.3).float(), 5, 1, 2)
    weight = (1 - F.avg_pool2d(dilated, 4)) ** 4 + 1e-4
    background = blur_weighted(F.avg_pool2d(donor.clean_image, 4) * weight, weight, 4.0)
    difference = donor.clean_image - F.interpolate(background, DIAMETER, mode="bilinear")
    difference *= F.avg_pool2d(dilated, 5, 1, 2)
    shift = rng.integers(-250, 251, 2).tolist()
    noise = augmentation.draw_smooth_noise(rng, 9, dilated)
    opacity = ((noise - rng.uniform(0.2, 0.9)) * 30).clamp(0, 1) * host.fov_mask
    host.image.add_(difference.roll(shift, (2, 3)) * opacity * rng.uniform(0.75, 1.2))
    host.pasted_masks.copy_(lesions.roll(shift, (2, 3)) * opacity)
    host.is_absent.zero_()
    host.labels[:, _GRADE_COLUMNS] = torch.nan
    is_referable = host.pasted_masks[:, 1:].sum() > _MIN_REFERABLE_AREA
    host.labels[:, :2] = torch.where(is_referable, 1.0, torch.nan)
