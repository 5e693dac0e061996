"""Candidate extraction and feature computation, shared by training and inference."""

from dataclasses import dataclass

import cv2
import numpy as np

from funduscope.core.findings import Landmarks
from funduscope.methods.ers.candidates import keep_dark, merge_similar
from funduscope.methods.ers.contrast import measure_contrast
from funduscope.methods.ers.darkness import DarknessImages, find_dark_pixels
from funduscope.methods.ers.features import table_features
from funduscope.methods.ers.preprocessing import ColourMeans, PreprocessedImages, preprocess
from funduscope.methods.ers.regions import Regions
from funduscope.methods.ers.settings import ErsSettings
from funduscope.methods.ers.superpixels import ers_superpixels
from funduscope.methods.ers.surroundings import compute_surrounding_features
from funduscope.preprocessing.resampling import ResampledImage


@dataclass(frozen=True)
class Candidates:
    """The classifier's input for one image."""

    feature_names: tuple[str, ...]
    features: np.ndarray  # float32 (N, F)
    areas: np.ndarray  # in pixels
    centres: np.ndarray  # (N, 2) of x and y, as fractions of the field's diameter
    neighbours: np.ndarray  # (M, 2) index pairs of adjacent candidates


@dataclass(frozen=True)
class StageOutputs:
    """The output of every stage before classification."""

    preprocessed: PreprocessedImages
    darkness: DarknessImages
    superpixel_input: np.ndarray  # uint8 (H, W)
    superpixels: np.ndarray
    dark_regions: Regions
    regions: Regions
    candidates: Candidates


def describe(
    resampled: ResampledImage, landmarks: Landmarks, settings: ErsSettings, means: ColourMeans
) -> StageOutputs:
    """Run all stages from preprocessing to feature extraction (sections 2.1 to 2.3.1).

    `resampled` must have the field diameter `settings.diameter`. `means` are the colour means of
    the training images.
    """
    frame = resampled.frame
    preprocessed = preprocess(resampled, means)
    fov_mask, enhanced = preprocessed.fov_mask, preprocessed.enhanced
    darkness = find_dark_pixels(enhanced, frame.diameter, filter_bright=settings.filter_bright)
    if settings.beyond_paper:
        contrast = measure_contrast(resampled, preprocessed.extended, fov_mask)
        superpixel_input = contrast.darkness
    else:
        contrast = None
        superpixel_input = cv2.extractChannel(darkness.dark, 1) * fov_mask
    segment_count = min(settings.segments, superpixel_input.size)
    superpixels = ers_superpixels(
        superpixel_input, segment_count, balance=settings.balance, sigma=settings.sigma
    )
    dark_regions = keep_dark(superpixels, superpixel_input, settings.darkness_threshold)
    regions = merge_similar(dark_regions, darkness.dark, settings.merge_distance)

    features = {}
    if len(regions):
        features = table_features(regions, enhanced, darkness.dark, frame, landmarks)
        if contrast:
            features |= compute_surrounding_features(regions, contrast, fov_mask, features)
    columns = np.array(list(features.values()), np.float32).reshape(len(features), len(regions))
    centres = regions.centres / frame.diameter
    candidates = Candidates(tuple(features), columns.T, regions.areas, centres, regions.neighbours)
    return StageOutputs(
        preprocessed, darkness, superpixel_input, superpixels, dark_regions, regions, candidates
    )
