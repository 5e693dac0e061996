"""Raster geometry: ellipse masks, resizing and cropping."""

import cv2
import numpy as np


def make_ellipse_mask(
    shape: tuple[int, int], x: float, y: float, radius_x: float, radius_y: float
) -> np.ndarray:
    """Return a bool array of `shape`, true inside an axis-aligned ellipse centred on (x, y)."""
    dx = (np.arange(shape[1], dtype=np.float32) - np.float32(x)) / np.float32(radius_x)
    dy = (np.arange(shape[0], dtype=np.float32) - np.float32(y)) / np.float32(radius_y)
    return dx[None, :] ** 2 <= 1 - dy[:, None] ** 2


def resize_image(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize `image` to `shape` (height, width) with anti-aliasing.

    Repeated halving followed by bilinear interpolation is several times faster in OpenCV than
    area averaging by an arbitrary ratio.
    """
    height, width = shape
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        image = cv2.resize(
            image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR
        )
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def downsample_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Divide the height and width of `image` by `factor`, rounding down to at least 1 pixel."""
    height, width = image.shape[:2]
    return resize_image(image, (max(1, height // factor), max(1, width // factor)))


def crop_with_padding(
    image: np.ndarray, left: int, top: int, width: int, height: int
) -> np.ndarray:
    """Return a (height, width) crop of `image` at (left, top), zero outside the image bounds."""
    translation = np.array([[1.0, 0, -left], [0, 1, -top]])
    return cv2.warpAffine(image, translation, (width, height), flags=cv2.INTER_NEAREST)
