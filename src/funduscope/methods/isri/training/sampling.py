"""Positions of the training boxes: annotated, or sampled from masks and landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from funduscope.core import layers
from funduscope.core.frame import WorkingFrame
from funduscope.core.region import RegionMask
from funduscope.datasets.samples import Sample
from funduscope.methods.isri.features import compute_features
from funduscope.methods.isri.grid import BoxGrid
from funduscope.methods.isri.settings import (
    BACKGROUND,
    CLASSES,
    DISC,
    LANDMARK_REGIONS,
    LAYER_BY_LESION_REGION,
    MACULA,
    REGIONS,
    IsriSettings,
)
from funduscope.methods.presets import Preset

JITTER_OFFSETS = np.array([(0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)])
# Of a positive tile. The paper's is the smallest in its Tables 7 and 8.
_MIN_LESION_COVERAGE = {Preset.PAPER: 0.03, Preset.DEFAULT: 0.01}
_MAX_POSITIVES, _MAX_NEGATIVES = 30, 150  # per class and image
_MIN_NEGATIVE_DISTANCE = 0.35  # from a landmark, in units of the sliding box's size
_NO_POINTS = np.empty((0, 2))

type LesionMasks = dict[str, np.ndarray]  # by layer; uint8 coverage of the frame's pixels


@dataclass(frozen=True)
class BoxCentres:
    """Box centres in one image's working frame, as (N, 2) arrays of x and y by class.

    A region's negatives are boxes that are known not to contain it.
    """

    positives: dict[str, np.ndarray] = field(
        default_factory=lambda: dict.fromkeys(CLASSES, _NO_POINTS)
    )
    negatives: dict[str, np.ndarray] = field(
        default_factory=lambda: dict.fromkeys(REGIONS, _NO_POINTS)
    )


def get_derivable_classes(sample: Sample) -> set[str]:
    """Return the classes whose boxes can be sampled from the sample's masks and landmarks."""
    labels = {region for region, layer in LAYER_BY_LESION_REGION.items() if sample.masks.get(layer)}
    if sample.disc or sample.masks.get(layers.DISC):
        labels.add(DISC)
    if sample.fovea:
        labels.add(MACULA)
    if all(_has_ground_truth(sample, layer) for layer in LAYER_BY_LESION_REGION.values()):
        labels.add(BACKGROUND)
    return labels


def read_lesion_masks(sample: Sample, frame: WorkingFrame) -> LesionMasks:
    """Return the masks that the sample's labels decide; none if it has annotated boxes."""
    layers_in_use = (
        () if sample.boxes else (*LAYER_BY_LESION_REGION.values(), layers.MICROANEURYSMS)
    )
    return {
        layer: frame.resample_mask_to_frame(sample.read_mask(layer, frame.field.image_shape))
        if sample.masks.get(layer)
        else np.zeros(frame.shape, np.uint8)
        for layer in layers_in_use
        if _has_ground_truth(sample, layer)
    }


def sample_box_centres(
    sample: Sample,
    lesion_masks: LesionMasks,
    frame: WorkingFrame,
    settings: IsriSettings,
    rng: np.random.Generator,
) -> BoxCentres:
    """Return the sample's annotated boxes or, if it has none, boxes derived from its labels."""
    if sample.boxes:
        centres = _get_annotated_centres(sample, frame, settings)
    else:
        centres = _derive_centres(sample, lesion_masks, frame, settings)
    positives, negatives = centres.positives, centres.negatives
    for region in LANDMARK_REGIONS:
        if len(positives[region]):
            negatives[region] = _sample_landmark_negatives(positives[region], frame, settings, rng)
    for region in REGIONS:
        negatives[region] = rng.permutation(negatives[region])[:_MAX_NEGATIVES]
    if not sample.boxes:
        for label in CLASSES:
            positives[label] = rng.permutation(positives[label])[:_MAX_POSITIVES]
    return centres


def jitter_points(points: np.ndarray, distance: float) -> np.ndarray:
    """Return each point and four diagonal shifts of it, as grid boxes are rarely centred."""
    return (points[:, None] + JITTER_OFFSETS * distance).reshape(-1, 2)


def _get_annotated_centres(
    sample: Sample, frame: WorkingFrame, settings: IsriSettings
) -> BoxCentres:
    centres = BoxCentres()
    for label in CLASSES:
        points = [(box.x, box.y) for box in sample.boxes if box.label == label]
        centres.positives[label] = _map_to_frame(points, frame)
    for region in REGIONS:
        others = np.concatenate([centres.positives[label] for label in CLASSES if label != region])
        box_size = settings.get_grid(region).size
        is_distant = _compute_nearest_distances(others, centres.positives[region]) > box_size
        centres.negatives[region] = jitter_points(others[is_distant], box_size / 4)
    return centres


def _derive_centres(
    sample: Sample, lesion_masks: LesionMasks, frame: WorkingFrame, settings: IsriSettings
) -> BoxCentres:
    centres, image_shape = BoxCentres(), frame.field.image_shape
    disc = sample.disc
    if disc is None and sample.has_mask(layers.DISC):
        disc_mask = RegionMask.from_mask(sample.read_mask(layers.DISC, image_shape))
        disc = disc_mask.centre if disc_mask else None
    centres.positives[DISC] = _map_to_frame([disc] if disc else [], frame)
    centres.positives[MACULA] = _map_to_frame([sample.fovea] if sample.fovea else [], frame)

    grid = settings.get_grid(BACKGROUND)
    if min(frame.shape) < grid.size:
        return centres
    tile_centres = np.dstack(np.broadcast_arrays(*grid.get_centres(frame.mask)))
    is_usable = _compute_coverage(frame.mask.view(np.uint8) * np.uint8(255), grid) > 0.5
    # Inference does not search the disc for lesions.
    disc_distances = _compute_nearest_distances(tile_centres, centres.positives[DISC])
    is_usable &= disc_distances > settings.get_grid(DISC).size / 2
    is_background = is_usable & (BACKGROUND in get_derivable_classes(sample))
    for region, layer in LAYER_BY_LESION_REGION.items():
        if layer in lesion_masks:
            coverage = _compute_coverage(lesion_masks[layer], grid)
            is_covered = coverage >= _MIN_LESION_COVERAGE[settings.preset]
            centres.positives[region] = tile_centres[is_usable & is_covered]
            centres.negatives[region] = tile_centres[is_usable & (coverage == 0)]
            is_background &= coverage == 0
    macula_distances = _compute_nearest_distances(tile_centres, centres.positives[MACULA])
    centres.positives[BACKGROUND] = tile_centres[is_background & (macula_distances > 2 * grid.size)]
    return centres


def _sample_landmark_negatives(
    positives: np.ndarray, frame: WorkingFrame, settings: IsriSettings, rng: np.random.Generator
) -> np.ndarray:
    """Return random points in the field that miss the landmark; a third are hard negatives."""
    box_size, max_coordinates = settings.get_grid(DISC).size, np.array(frame.shape[::-1]) - 1
    uniform_points = rng.uniform(0, max_coordinates, (_MAX_NEGATIVES, 2))
    nearby_points = positives[0] + rng.uniform(-box_size, box_size, (_MAX_NEGATIVES // 2, 2))
    points = np.concatenate([uniform_points, nearby_points]).clip(0, max_coordinates).astype(int)
    is_in_field = frame.mask[points[:, 1], points[:, 0]]
    is_distant = _compute_nearest_distances(points, positives) > _MIN_NEGATIVE_DISTANCE * box_size
    return points[is_in_field & is_distant]


def _has_ground_truth(sample: Sample, layer: str) -> bool:
    return sample.has_mask(layer) or layer in sample.get_absent_kinds()


def _compute_coverage(mask: np.ndarray, grid: BoxGrid) -> np.ndarray:
    """Return the fraction of each box that the uint8 `mask`, in 0..255, covers."""
    return compute_features({"Mask": mask}, ["ImMask"], grid)["ImMask"]


def _map_to_frame(points: Sequence[tuple[float, float]], frame: WorkingFrame) -> np.ndarray:
    """Map image coordinates to `frame`, and drop the points outside it."""
    mapped = np.array([frame.to_frame_coordinates(*point) for point in points]).reshape(-1, 2)
    return mapped[((mapped >= -0.5) & (mapped <= frame.shape[::-1])).all(axis=1)]


def _compute_nearest_distances(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the distance from each point to the nearest of `targets`, or inf if there is none."""
    return np.linalg.norm(points[..., None, :] - targets, axis=-1).min(axis=-1, initial=np.inf)
