"""Training examples: the candidates of labelled images, with their ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from funduscope.core.geometry import resize_image
from funduscope.core.layers import RED_LESIONS
from funduscope.datasets.samples import Sample
from funduscope.inference.landmarks import LandmarkDetector
from funduscope.io.photograph import read_photograph
from funduscope.methods.ers.describing import Candidates, describe
from funduscope.methods.ers.preprocessing import ColourMeans
from funduscope.methods.ers.regions import Regions
from funduscope.methods.ers.settings import ErsSettings
from funduscope.preprocessing.resampling import ResampledImage

MIN_LESION_OVERLAP = 0.25  # a candidate is positive if more than this fraction overlaps the mask
_MAX_COLOUR_SAMPLES = 40  # images sampled for the colour means
_AUGMENTATION_COUNT = 1  # augmented copies of each image with lesions
_DUST_SPOT_COUNT = 25  # per augmented copy


@dataclass(frozen=True)
class TrainingExample:
    sample: Sample
    candidates: Candidates
    overlaps: np.ndarray  # (N,) fraction of each candidate's area inside the lesion mask
    lesion_area: float  # area of the lesion mask, in pixels of the working frame
    is_augmented: bool = False
    # (R,) areas of the mask's connected regions, and (M, 2) candidate and region of each overlap.
    region_areas: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    region_hits: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))

    @property
    def is_lesion(self) -> np.ndarray:
        return self.overlaps > MIN_LESION_OVERLAP


def has_red_lesion_mask(sample: Sample) -> bool:
    return sample.has_mask(RED_LESIONS)


def compute_colour_means(samples: Sequence[Sample]) -> ColourMeans:
    subset = samples[:: 1 + len(samples) // _MAX_COLOUR_SAMPLES]
    thumbnails = (
        ResampledImage.from_image(read_photograph(sample.image).rgb, 256) for sample in subset
    )
    image_means = [
        ColourMeans.from_image(thumbnail.rgb, thumbnail.frame.mask) for thumbnail in thumbnails
    ]
    return ColourMeans.from_average(image_means)


def read_examples(
    sample: Sample,
    settings: ErsSettings,
    means: ColourMeans,
    landmark_detector: LandmarkDetector,
    rng: np.random.Generator | None = None,
) -> Iterator[TrainingExample]:
    """Yield the sample's example and, if `rng` is given, those of its augmented copies."""
    rgb = read_photograph(sample.image).rgb
    resampled = ResampledImage.from_image(rgb, settings.diameter)
    landmarks = landmark_detector.detect(resampled)
    ground_truth = np.zeros(resampled.frame.shape, np.uint8)
    if has_red_lesion_mask(sample):
        ground_truth = resampled.frame.resample_mask_to_frame(
            sample.read_mask(RED_LESIONS, rgb.shape[:2])
        )
    _, region_labels, statistics, _ = cv2.connectedComponentsWithStats(
        (ground_truth > 127).view(np.uint8)
    )
    for copy_index in range(1 + (_AUGMENTATION_COUNT if rng and ground_truth.any() else 0)):
        input_image = simulate_camera(rgb, resampled, rng) if rng and copy_index else resampled
        outputs = describe(input_image, landmarks, settings, means)
        overlaps = outputs.regions.sample_mean(ground_truth) / 255
        yield TrainingExample(
            sample,
            outputs.candidates,
            overlaps,
            ground_truth.sum() / 255,
            is_augmented=copy_index > 0,
            region_areas=statistics[1:, cv2.CC_STAT_AREA],
            region_hits=_find_region_hits(outputs.regions, region_labels),
        )


def _find_region_hits(candidates: Regions, region_labels: np.ndarray) -> np.ndarray:
    candidate_indices = candidates.expand_to_pixels(np.arange(len(candidates)))
    pairs = np.column_stack([candidate_indices, candidates.sample_pixels(region_labels) - 1])
    return np.unique(pairs[pairs[:, 1] >= 0], axis=0)


def simulate_camera(
    rgb: np.ndarray, resampled: ResampledImage, rng: np.random.Generator
) -> ResampledImage:
    """Augment `resampled` of `rgb` with random colour, blur, noise, JPEG compression and dust.

    Images with lesion masks and healthy images tend to come from different cameras. Without this
    augmentation the classifier learns to identify the camera.
    """
    image = ResampledImage.from_image(
        rgb, int(rng.uniform(0.75, 1.4) * resampled.frame.diameter), resampled.frame.field
    ).rgb
    image = cv2.multiply(image, _generate_dust_transmittance(image.shape[:2], rng), dtype=cv2.CV_8U)
    colour_matrix = np.diag(rng.uniform((0.75, 0.75, 0.6), (1.1, 1.25, 1.2)))
    colour_matrix[2, 1] = rng.uniform(0, 0.6)
    haze = rng.uniform(0, 15)
    gamma_curve = 255 * (np.arange(256) / 255) ** rng.uniform(0.8, 1.35)
    image = cv2.LUT(image, np.rint(gamma_curve).astype(np.uint8))
    image = cv2.transform(image, np.column_stack([colour_matrix, np.full(3, haze)]))
    image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.1, 1.0))
    noise = rng.standard_normal(image.shape, np.float32) * rng.uniform(0, 2.5)
    image = cv2.cvtColor(cv2.add(image, noise, dtype=cv2.CV_8U), cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(70, 92))))
    return ResampledImage(
        resize_image(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), resampled.frame.shape),
        resampled.frame,
    )


def _generate_dust_transmittance(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return the float32 (H, W, 3) transmittance of random Gaussian dust spots."""
    transmittance = np.ones((*shape, 3), np.float32)
    for _ in range(_DUST_SPOT_COUNT):
        sigma = max(shape) * rng.uniform(0.002, 0.008)
        profile = cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma)
        opacity = rng.uniform(0.06, 0.3) * rng.uniform((0.6, 1, 0.7), (1.1, 1, 1.2))
        top, left = rng.integers(0, shape)
        window = transmittance[top : top + len(profile), left : left + len(profile)]
        spot = (profile * profile.T / profile.max() ** 2)[: len(window), : window.shape[1]]
        window *= 1 - spot[..., None] * opacity
    return transmittance
