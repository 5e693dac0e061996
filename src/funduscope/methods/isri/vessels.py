"""Vessel segmentation with the paper's patch network, run fully convolutionally."""

import cv2
import numpy as np

from funduscope.core.geometry import resize_image
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.preprocessing.illumination import RIM_MARGIN, Illumination, normalize_illumination
from funduscope.preprocessing.resampling import ResampledImage

VESSEL_NETWORK_FILE = "vessels.onnx"
VESSEL_CARD_FILE = "vessels.md"
INPUT_DIAMETER = 800  # of the field in the network's input, in pixels
RECEPTIVE_RADIUS = 17  # in pixels
_MEDIAN_KERNEL_SIZE = 25  # wider than two vessels


def prepare_network_input(resampled: ResampledImage, illumination: Illumination) -> np.ndarray:
    """Return float32 (H, W): the illumination-normalized green channel minus its local median."""
    green = cv2.extractChannel(
        normalize_illumination(
            resampled.rgb, resampled.frame.make_inner_mask(RIM_MARGIN), illumination
        ),
        1,
    )
    # OpenCV supports large median kernels only for uint8.
    quantized = cv2.addWeighted(green, 32, green, 0, 128, dtype=cv2.CV_8U)
    return 2 * green - (cv2.medianBlur(quantized, _MEDIAN_KERNEL_SIZE) - np.float32(128)) / 16


def predict_vessel_logits(network: OnnxNetwork, network_input: np.ndarray) -> np.ndarray:
    """Return float32 logits with the (H, W) shape of `network_input`."""
    return network(np.pad(network_input, RECEPTIVE_RADIUS)[None, None])[0, 0]


def segment_vessels(
    network: OnnxNetwork, resampled: ResampledImage, illumination: Illumination
) -> np.ndarray:
    """Return the uint8 vessel probability, in the shape of `resampled`. Above 127 is vessel."""
    network_input = prepare_network_input(
        resampled.resize_to_diameter(INPUT_DIAMETER), illumination
    )
    logits = resize_image(predict_vessel_logits(network, network_input), resampled.frame.shape)
    probability = cv2.convertScaleAbs(np.tanh(logits / 2), None, 127.5, 127.5)  # 255 × sigmoid
    return cv2.copyTo(probability, resampled.frame.make_inner_mask(RIM_MARGIN).view(np.uint8))
