"""Visualizations of the intermediate stages, for `analyze --stages`."""

import cv2
import numpy as np

from funduscope.core.geometry import resize_image
from funduscope.methods.ers.describing import StageOutputs
from funduscope.methods.ers.features import compute_line_response, compute_prewitt_gradient
from funduscope.methods.ers.regions import Regions
from funduscope.preprocessing.resampling import ResampledImage

_BOUNDARY_COLOUR = (255, 200, 0)


def render_stage_images(
    resampled: ResampledImage, outputs: StageOutputs, probability: np.ndarray
) -> dict[str, np.ndarray]:
    """Return uint8 images of the working frame's size, by stage name, in pipeline order."""
    preprocessed, darkness, shape = outputs.preprocessed, outputs.darkness, resampled.frame.shape
    line_response = resize_image(
        compute_line_response(preprocessed.enhanced, resampled.frame.diameter), shape
    )
    gradient = compute_prewitt_gradient(preprocessed.enhanced)
    return {
        "border_removed": resampled.rgb * preprocessed.fov_mask[..., None],
        "background_extended": preprocessed.extended,
        "equalised": preprocessed.equalised,
        "denoised": preprocessed.denoised,
        "contrast_enhanced": preprocessed.enhanced,
        "sequential_filter": resize_image(darkness.filtered, shape),
        "bright": cv2.convertScaleAbs(darkness.bright, alpha=3),
        "dark": darkness.dark,
        "superpixel_input": outputs.superpixel_input,
        "superpixels": _draw_boundaries(outputs.superpixel_input, outputs.superpixels),
        "dark_superpixels": _colourise_regions(outputs.dark_regions),
        "candidates": _colourise_regions(outputs.regions),
        "border_gradient": cv2.convertScaleAbs(gradient, alpha=3),
        "line_operator": cv2.convertScaleAbs(np.maximum(line_response, 0), alpha=60),
        "probability": cv2.convertScaleAbs(probability, alpha=255),
    }


def _draw_boundaries(grey: np.ndarray, labels: np.ndarray) -> np.ndarray:
    image = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    image[:, 1:][labels[:, 1:] != labels[:, :-1]] = _BOUNDARY_COLOUR
    image[1:][labels[1:] != labels[:-1]] = _BOUNDARY_COLOUR
    return image


def _colourise_regions(regions: Regions) -> np.ndarray:
    colours = np.random.default_rng(0).integers(70, 256, (len(regions), 3), np.uint8)
    return regions.rasterize(colours)
