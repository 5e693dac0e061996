"""Preprocessing (the paper's input module, section 2.2): the planes that features are computed on.

Lengths are in pixels of the working frame.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from funduscope.core.geometry import downsample_image, resize_image
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.methods.isri.features import (
    CHANNELS,
    EXTRA_STATISTICS,
    PAPER_FEATURES,
    split_colour_planes,
)
from funduscope.methods.isri.settings import DISC, EXUDATE, HEMORRHAGE, IsriSettings
from funduscope.methods.isri.vessels import segment_vessels
from funduscope.preprocessing.contrast import apply_clahe
from funduscope.preprocessing.illumination import RIM_MARGIN, Illumination, normalize_illumination
from funduscope.preprocessing.resampling import ResampledImage

# Channel names are suffixes of the feature names in stored models, so the strings must not change.
VESSEL = "Vessel"  # vessel mask
_VERTICAL_VESSEL = "Upright"  # its vertical segments
BRIGHT = "Bright"  # green above the local median
_FINE_BRIGHT = "Sharp"  # its top-hat component
DARK = "Dark"  # green below the local median, without vessels
_COARSE_DARK = "Blot"  # its opening
_RED_DARK = "Red"  # darkness in green minus darkness in red
_RELATIVE_DARK = "Stark"  # darkness divided by the local texture level
CONTRAST_CHANNELS = (BRIGHT, _FINE_BRIGHT, DARK, _COARSE_DARK, _RED_DARK, _RELATIVE_DARK)
_EXTRA_CHANNELS = (VESSEL, _VERTICAL_VESSEL, *CONTRAST_CHANNELS)

_NORMALIZED_COLOUR = (144.0, 112.0, 80.0, 0.0)  # centres of the 8-level co-occurrence bins
_NORMALIZED_GAIN = 32  # grey levels per unit of normalized contrast, about that of a large vessel
_FAINT_VESSEL_THRESHOLD = 70  # of the network's output in 0..255
_MIN_VESSEL_LENGTH = 70  # slightly more than a tile
_CLAHE_CLIP_LIMIT, _LEGACY_CLAHE_CLIP_LIMIT = 8.0, 2.0
_SQUARE_KERNEL, _VERTICAL_KERNEL = np.ones((3, 3), np.uint8), np.ones((15, 3), np.uint8)


@dataclass(frozen=True)
class FeaturePlanes:
    """uint8 planes by channel name, padded at the bottom and right."""

    with_vessels: dict[str, np.ndarray]
    without_vessels: dict[str, np.ndarray]
    fov_mask: np.ndarray  # bool, padded
    vessels: np.ndarray  # uint8 probability, not padded; above 127 is vessel

    def pad_plane(self, plane: np.ndarray) -> np.ndarray:
        """Pad a plane of the working frame with zeros, to the shape of the others."""
        height, width = self.fov_mask.shape
        return np.pad(plane, [(0, height - plane.shape[0]), (0, width - plane.shape[1])])

    def get_channels(self, label: str) -> dict[str, np.ndarray]:
        """Return the planes for class `label`. Hemorrhages are classified with vessels removed."""
        return self.without_vessels if label == HEMORRHAGE else self.with_vessels


def list_candidate_features(settings: IsriSettings) -> list[str]:
    """Return the paper's 40 features, vessel density and, if not `is_paper`, our additions."""
    if settings.is_paper:
        return [*PAPER_FEATURES, "Im" + VESSEL]
    extra_statistics = ("Im", *EXTRA_STATISTICS)
    return [
        *PAPER_FEATURES,
        *(statistic + channel for statistic in EXTRA_STATISTICS for channel in "RGB"),
        *(statistic + channel for channel in _EXTRA_CHANNELS for statistic in extra_statistics),
    ]


def compute_planes(
    resampled: ResampledImage, vessel_network: OnnxNetwork, settings: IsriSettings
) -> FeaturePlanes:
    """Preprocess the image, and pad it so that tiles cover it and a sliding box fits."""
    illumination, fov_mask = (
        Illumination.from_image(resampled),
        resampled.frame.make_inner_mask(2 * RIM_MARGIN),
    )
    vessels = segment_vessels(vessel_network, resampled, illumination)
    if settings.is_legacy:
        image = apply_clahe(_remove_impulse_noise(resampled.rgb), _LEGACY_CLAHE_CLIP_LIMIT)
    elif settings.is_paper:  # hue is split off first, and is then processed as a fourth channel
        image = cv2.merge(list(split_colour_planes(resampled.rgb).values()))
        image = apply_clahe(_remove_impulse_noise(image), _CLAHE_CLIP_LIMIT)
    else:
        image = cv2.medianBlur(_normalize_colours(resampled, fov_mask, illumination), 3)
    vessel_mask = cv2.compare(vessels, 127, cv2.CMP_GT)
    background = _estimate_background(image, fov_mask)
    inpainted = cv2.copyTo(background, _extract_vessel_tree(vessels), image.copy())
    extra_planes = {VESSEL: vessel_mask}
    if not settings.is_paper:
        extra_planes[_VERTICAL_VESSEL] = cv2.morphologyEx(
            vessel_mask, cv2.MORPH_OPEN, _VERTICAL_KERNEL
        )
        extra_planes |= _compute_contrast_planes(image, inpainted, background, fov_mask)

    box_size, tile_size = settings.get_grid(DISC).size, settings.get_grid(EXUDATE).size
    padding = [(0, max(-side % tile_size, box_size - side)) for side in fov_mask.shape]
    extra_planes = {name: np.pad(plane, padding) for name, plane in extra_planes.items()}

    def build_planes(colours: np.ndarray) -> dict[str, np.ndarray]:
        padded = cv2.copyMakeBorder(colours, *padding[0], *padding[1], cv2.BORDER_REFLECT)
        if padded.shape[2] == len(CHANNELS):
            return dict(zip(CHANNELS, cv2.split(padded), strict=True)) | extra_planes
        return split_colour_planes(padded) | extra_planes

    padded_mask = np.pad(fov_mask, padding)
    return FeaturePlanes(build_planes(image), build_planes(inpainted), padded_mask, vessels)


def _remove_impulse_noise(image: np.ndarray) -> np.ndarray:
    opened = cv2.morphologyEx(cv2.medianBlur(image, 3), cv2.MORPH_OPEN, _SQUARE_KERNEL)
    return cv2.morphologyEx(opened, cv2.MORPH_CLOSE, _SQUARE_KERNEL)


def _normalize_colours(
    resampled: ResampledImage, fov_mask: np.ndarray, illumination: Illumination
) -> np.ndarray:
    """Return the image as uint8 with a fixed background colour and vessel contrast."""
    normalized_image = normalize_illumination(resampled.rgb, fov_mask, illumination)
    return cv2.add(normalized_image * _NORMALIZED_GAIN, _NORMALIZED_COLOUR, dtype=cv2.CV_8U)


def _extract_vessel_tree(vessels: np.ndarray) -> np.ndarray:
    """Return a dilated mask of the long vessel components. Short ones may be hemorrhages."""
    mask = (vessels > _FAINT_VESSEL_THRESHOLD).view(np.uint8)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask)
    lengths = np.hypot(statistics[:, cv2.CC_STAT_WIDTH], statistics[:, cv2.CC_STAT_HEIGHT])
    is_long = lengths > _MIN_VESSEL_LENGTH
    is_long[0] = False  # the background label
    return cv2.dilate(is_long.take(labels).view(np.uint8), _create_disc_kernel(5))


def _estimate_background(image: np.ndarray, fov_mask: np.ndarray) -> np.ndarray:
    """Return the median over about two tiles, after nearest-neighbour filling outside the field."""
    downsampled = downsample_image(image, 4)
    is_in_field = downsample_image(fov_mask.astype(np.float32), 4) > 0.99
    if is_in_field.any():
        _, nearest_labels = cv2.distanceTransformWithLabels(
            (~is_in_field).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        downsampled = downsampled[is_in_field][nearest_labels - 1]
    return resize_image(cv2.medianBlur(downsampled, 25), image.shape[:2])


def _compute_contrast_planes(
    rgb: np.ndarray, inpainted: np.ndarray, background: np.ndarray, fov_mask: np.ndarray
) -> dict[str, np.ndarray]:
    """`inpainted` is `rgb` with its vessels replaced by `background`."""
    green, mask = cv2.extractChannel(rgb, 1), fov_mask.view(np.uint8)
    bright = cv2.copyTo(cv2.subtract(green, cv2.extractChannel(background, 1)), mask)
    top_hat = cv2.morphologyEx(green, cv2.MORPH_TOPHAT, _create_disc_kernel(7))
    smoothed = cv2.GaussianBlur(inpainted, (0, 0), 1.2)
    dark_in_red, dark, _ = cv2.split(cv2.copyTo(cv2.subtract(background, smoothed), mask))
    dark = cv2.subtract(dark, _extract_thin_lines(dark))
    dark = cv2.morphologyEx(dark, cv2.MORPH_OPEN, _create_disc_kernel(5))
    # Mottled retina and the gaps between exudates are dark too, but lie in strong texture.
    texture_level = cv2.blur(cv2.min(cv2.add(dark, bright), 16) * 8, (121, 121))
    return {
        BRIGHT: bright,
        _FINE_BRIGHT: cv2.min(bright, top_hat),
        DARK: dark,
        _COARSE_DARK: cv2.morphologyEx(dark, cv2.MORPH_OPEN, _create_disc_kernel(9)),
        _RED_DARK: cv2.subtract(dark, dark_in_red),
        _RELATIVE_DARK: cv2.divide(dark, cv2.add(texture_level, 24), scale=128),
    }


def _extract_thin_lines(dark: np.ndarray) -> np.ndarray:
    """Return the long, thin structures of `dark`: the vessels that the network missed."""
    downsampled = downsample_image(dark, 2)
    openings = []
    for angle in np.arange(12) * np.pi / 12:
        dx, dy = round(9 * np.cos(angle)), round(9 * np.sin(angle))
        line = cv2.line(np.zeros((19, 19), np.uint8), (9 - dx, 9 - dy), (9 + dx, 9 + dy), 1)
        openings.append(cv2.morphologyEx(downsampled, cv2.MORPH_OPEN, line))
    lines = cv2.morphologyEx(np.max(openings, axis=0), cv2.MORPH_TOPHAT, _create_disc_kernel(7))
    return resize_image(lines, dark.shape)


def _create_disc_kernel(width: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
