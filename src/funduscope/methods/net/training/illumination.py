"""Illumination normalization of canvases, on the training device.

It matches the analysis pipeline's normalization to within interpolation.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

INPUT_LIMIT = 8.0  # of the normalized image's absolute value
_COARSE_SIZE = 320
_RIM_MARGIN, _BACKGROUND_MARGIN = 0.006, 0.02  # fractions of the field's diameter


def compute_fov_masks(grid: Tensor, box: tuple[float, float, float, float]) -> Tensor:
    """Bool (1, 2, S, S) for a (1, S, S, 2) sampling grid: the field without each of two margins."""
    x, y = grid[0].unbind(-1)
    left, top, right, bottom = box
    pixel = 2 / grid.shape[1]
    in_box = (x > left + pixel) & (x < right - pixel) & (y > top + pixel) & (y < bottom - pixel)
    radius = torch.hypot(x, y)
    margins = (_RIM_MARGIN, _BACKGROUND_MARGIN)
    return torch.stack([in_box & (radius < 1 - 2 * margin) for margin in margins])[None]


def normalize_illumination(rgb: Tensor, fov_masks: Tensor) -> Tensor:
    """Network input from (N, 3, S, S) colours in 0..255; S is a multiple of 320."""
    size = rgb.shape[-1]
    step = size // _COARSE_SIZE
    coarse = F.avg_pool2d(rgb, step)
    inner = fov_masks[:, 1:, step // 2 :: step, step // 2 :: step].float()
    background = blur_weighted(F.avg_pool2d(coarse * inner, 4), F.avg_pool2d(inner, 4), 5.6)
    green = background[:, 1:2]
    floor = 0.1 * green.mean((2, 3), keepdim=True) + 1
    local = blur_weighted(coarse[:, 1:2] * inner, inner, 3.0)
    detail = torch.where(inner > 0, (coarse[:, 1:2] - local) / (local + floor), 9.0)
    darkest = detail.flatten(1).sort(1).values.gather(1, (inner.sum((2, 3)) * 0.02).long())
    contrast = (-darkest).clamp(0.05, 0.28)[..., None, None]
    gain = 0.8 / contrast / (torch.maximum(background, 0.7 * green) + floor)
    background, gain = (F.interpolate(plane, size, mode="bilinear") for plane in (background, gain))
    return ((rgb - background) * gain).clamp(-INPUT_LIMIT, INPUT_LIMIT) * fov_masks[:, :1]


def blur_weighted(weighted: Tensor, weight: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of square `weighted` images, divided by that of their `weight`."""
    matrix = _make_gaussian_matrix(weight.shape[-1], sigma, weight.device)
    return (matrix @ weighted @ matrix) / (matrix @ weight @ matrix + 1e-6)


@cache
def _make_gaussian_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    index = torch.arange(size, device=device)
    kernel = torch.exp(-((index[:, None] - index) ** 2) / (2 * sigma**2))
    # Denormal numbers make matrix products on a CPU many times slower.
    return kernel * (kernel > 1e-9) / (sigma * math.sqrt(2 * math.pi))
