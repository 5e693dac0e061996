"""The features of one training image: of its boxes and, for the default preset, of its spots."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from funduscope.core import layers
from funduscope.core.findings import Landmarks
from funduscope.datasets.samples import Sample
from funduscope.inference.landmarks import LandmarkDetector
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.io.photograph import read_photograph
from funduscope.methods.isri.features import BoxFeatures, compute_features
from funduscope.methods.isri.grid import BoxGrid
from funduscope.methods.isri.lesions import exclude_landmarks, get_contrast_plane
from funduscope.methods.isri.planes import FeaturePlanes, compute_planes, list_candidate_features
from funduscope.methods.isri.settings import (
    BACKGROUND,
    CLASSES,
    DISC,
    EXUDATE,
    FIELD_DIAMETER,
    HEMORRHAGE,
    LANDMARK_REGIONS,
    LAYER_BY_LESION_REGION,
    MACULA,
    REGIONS,
    IsriSettings,
)
from funduscope.methods.isri.spots import SpotTable, extract_spots
from funduscope.methods.isri.training.box_table import BoxTable
from funduscope.methods.isri.training.sampling import (
    JITTER_OFFSETS,
    LesionMasks,
    jitter_points,
    read_lesion_masks,
    sample_box_centres,
)
from funduscope.preprocessing.resampling import ResampledImage

# A column of the paper preset's lesion tables that is no candidate: the peak above their median.
PEAK_CONTRAST = "PeakContrast"
_MIN_LESION_OVERLAP = 0.25  # of a positive spot's area
_EQUIVALENT_CLASSES = {MACULA: DISC, BACKGROUND: EXUDATE}  # with the same box size and planes


class LabelledSpots(NamedTuple):
    """One image's spots of one lesion class. A doubtful spot is neither positive nor negative."""

    table: SpotTable
    is_positive: np.ndarray
    is_negative: np.ndarray
    tile_features: BoxFeatures
    is_tile_in_field: np.ndarray


class ImageTables(NamedTuple):
    # By (region, class): the class's boxes, measured as the region's classifier measures a box.
    positives: dict[tuple[str, str], BoxTable]
    negatives: dict[str, BoxTable]  # by region
    spots: dict[str, LabelledSpots]  # by lesion region; both, or none


def compute_image_tables(
    sample: Sample,
    rng: np.random.Generator,
    vessel_network: OnnxNetwork,
    landmark_detector: LandmarkDetector,
    settings: IsriSettings,
) -> ImageTables:
    """Read the sample's image, sample its boxes, and compute their features.

    A table without rows is left out. Raises `InputError` if a file is unreadable.
    """
    resampled = ResampledImage.from_image(read_photograph(sample.image).rgb, FIELD_DIAMETER)
    masks = read_lesion_masks(sample, resampled.frame)
    centres = sample_box_centres(sample, masks, resampled.frame, settings, rng)
    planes = compute_planes(resampled, vessel_network, settings)
    grid_features = _GridFeatures(planes, settings, is_dense=bool(sample.boxes))
    tables = ImageTables({}, {}, {})
    for label in CLASSES:
        if not len(points := centres.positives[label]):
            continue
        for region in REGIONS if settings.is_paper else [label]:
            is_jittered = region == label and (bool(sample.boxes) or label in LANDMARK_REGIONS)
            tables.positives[region, label] = grid_features.look_up_boxes(
                region, points, is_jittered
            )
    for region, points in centres.negatives.items():
        if len(points):
            tables.negatives[region] = grid_features.look_up_boxes(region, points, False)
    if not settings.is_paper and masks.keys() & set(LAYER_BY_LESION_REGION.values()):
        landmarks = landmark_detector.detect(resampled)
        for region in LAYER_BY_LESION_REGION:
            tables.spots[region] = _label_spots(region, grid_features, masks, resampled, landmarks)
    return tables


class _GridFeatures:
    """All candidate features on a grid, which is faster than computing boxes one by one.

    Tiles overlap if `is_dense`, because annotated boxes do not lie on the tile grid.
    """

    def __init__(self, planes: FeaturePlanes, settings: IsriSettings, is_dense: bool) -> None:
        self.planes, self.settings, self._is_dense = planes, settings, is_dense
        self._cache: dict[str, BoxFeatures] = {}

    def get_grid(self, label: str) -> BoxGrid:
        grid = self.settings.get_grid(label)
        is_dense = self._is_dense and label not in LANDMARK_REGIONS
        return BoxGrid(grid.size, grid.size // 4) if is_dense else grid

    def get_features(self, label: str) -> BoxFeatures:
        label, settings = _EQUIVALENT_CLASSES.get(label, label), self.settings
        if label not in self._cache:
            grid, names = self.get_grid(label), list_candidate_features(settings)
            parameters = settings.get_cooccurrence_parameters(label)
            features = compute_features(self.planes.get_channels(label), names, grid, *parameters)
            if settings.is_paper and label in LAYER_BY_LESION_REGION:
                contrast = get_contrast_plane(self.planes, label, settings)
                boxes = sliding_window_view(contrast, (grid.size,) * 2)[:: grid.step, :: grid.step]
                features[PEAK_CONTRAST] = boxes.max(axis=(2, 3)) - np.median(boxes, axis=(2, 3))
            self._cache[label] = features
        return self._cache[label]

    def look_up_boxes(self, label: str, points: np.ndarray, is_jittered: bool) -> BoxTable:
        """Return the features of the grid box nearest to each of the (N, 2) `points`."""
        grid, box_ids = self.get_grid(label), np.arange(len(points))
        if is_jittered:
            points, box_ids = jitter_points(points, grid.step), box_ids.repeat(len(JITTER_OFFSETS))
        indices = np.rint((points[:, ::-1] - grid.size // 2) / grid.step).astype(int)
        rows, columns = np.clip(indices, 0, np.array(grid.get_shape(self.planes.fov_mask)) - 1).T
        features = {
            name: values[rows, columns] for name, values in self.get_features(label).items()
        }
        return BoxTable(features, box_ids)


def _label_spots(
    region: str,
    grid_features: _GridFeatures,
    masks: LesionMasks,
    resampled: ResampledImage,
    landmarks: Landmarks,
) -> LabelledSpots:
    planes, settings, frame = grid_features.planes, grid_features.settings, resampled.frame
    # The fovea is not excluded, so that the vote also rejects one that inference misplaces.
    search_mask = exclude_landmarks(planes.fov_mask, region, Landmarks(), landmarks, frame)
    spots, table = extract_spots(planes, region, search_mask, settings, frame, landmarks)

    def compute_overlaps(layer: str) -> np.ndarray:
        mask = planes.pad_plane(masks[layer])
        return spots.interior.compute_means(spots.interior.get_values(mask)) / 255

    is_positive = is_negative = np.zeros(len(table.centres), bool)
    if (layer := LAYER_BY_LESION_REGION[region]) in masks:
        overlaps = compute_overlaps(layer)
        is_positive, is_negative = overlaps > _MIN_LESION_OVERLAP, overlaps == 0
    # A microaneurysm looks like a dot hemorrhage, and is no counterexample.
    if region == HEMORRHAGE and layers.MICROANEURYSMS in masks:
        is_negative = is_negative & (compute_overlaps(layers.MICROANEURYSMS) == 0)
    x, y = settings.get_grid(region).get_centres(planes.fov_mask)
    tile_features = grid_features.get_features(region)
    return LabelledSpots(table, is_positive, is_negative, tile_features, planes.fov_mask[y, x])
