"""Geometric and photometric augmentation of (1, C, S, S) canvases, imitating other cameras."""

import math
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from funduscope.methods.net.training.illumination import INPUT_LIMIT

_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_linear_map(rng: Generator, zoom: float, max_angle: float = math.pi) -> np.ndarray:
    """(2, 2), from output to canvas coordinates: a rotation, mirroring, stretch and `zoom`."""
    angle = rng.uniform(-max_angle, max_angle)
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    return rotation * rng.choice([-1, 1], 2) * rng.uniform(0.96, 1.04, 2) / zoom


def draw_affine_map(rng: Generator, zoom_range: tuple[float, float], size: int) -> np.ndarray:
    """(2, 3), from output to canvas coordinates, for an output of `size` pixels."""
    shift = rng.integers(-16, 17, 2) * 2 / size
    if rng.random() < 0.25:  # right angles and whole pixels, which interpolation does not blur
        return np.column_stack([rng.permutation(np.diag(rng.choice([-1.0, 1.0], 2))), shift])
    zoom = draw_log_uniform(rng, *zoom_range)
    shift += rng.uniform(-1, 1, 2) * max(0, 1 - 1 / zoom)
    return np.column_stack([draw_linear_map(rng, zoom), shift])


def make_grid(affine_map: np.ndarray, size: int, device: torch.device) -> Tensor:
    """The (1, size, size, 2) sampling grid of a (2, 3) map."""
    axis = (2 * torch.arange(size, device=device) + 1) / size - 1
    planes = [xx * axis + yy * axis[:, None] + offset for xx, yy, offset in affine_map.tolist()]
    return torch.stack(planes, -1)[None]


def warp_canvas(canvas: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(canvas, grid, align_corners=False)


def upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    """A float32 copy on `device`, made without waiting for the device's queue."""
    tensor = torch.from_numpy(np.ascontiguousarray(array, np.float32))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def draw_smooth_noise(rng: Generator, cell_count: int, like: Tensor) -> Tensor:
    """(1, 1, S, S) in 0..1, interpolated from `cell_count`² random values."""
    cells = upload_array(rng.random((1, 1, cell_count, cell_count)), like.device)
    coarse = F.interpolate(cells, 160, mode="bicubic").clamp(0, 1)
    return F.interpolate(coarse, like.shape[-1], mode="bilinear")


def degrade_image(rgb: Tensor, strength: float, rng: Generator) -> tuple[Tensor, bool]:
    """Change the tone, light and optics of `rgb` in 0..255.

    The flag is true if the change would alter a grader's quality scores.
    """
    rgb = _change_tone(rgb, rng)
    is_shaded = rng.random() < 0.15 * strength
    if is_shaded:  # uneven illumination, or haze
        field = draw_smooth_noise(rng, 5, rgb) ** 2
        is_haze = rng.random() < 0.4
        rgb = (
            rgb + rng.uniform(10, 70) * field
            if is_haze
            else rgb * (1 - rng.uniform(0.3, 0.85) * field)
        )
    size = reduced_size = rgb.shape[-1]
    optics = rng.random() / strength
    is_blurred = optics < 0.28
    if optics < 0.1:
        rgb = _blur_gaussian(rgb, rng.uniform(0.5, 1.6))
    elif is_blurred:
        reduced_size = 16 * round(size * rng.uniform(0.38, 0.88) / 16)
        rgb = F.interpolate(rgb, reduced_size, mode="bilinear", antialias=rng.random() < 0.7)
    elif optics < 0.48:  # many cameras sharpen
        rgb = rgb + rng.uniform(0.3, 1.6) * (rgb - _blur_gaussian(rgb, rng.uniform(1, 2)))
    if rng.random() < 0.35 * strength:
        generator = torch.Generator(rgb.device).manual_seed(int(rng.integers(2**31)))
        shape = (1, int(rng.choice([1, 3])), reduced_size, reduced_size)
        noise = torch.randn(shape, generator=generator, device=rgb.device)
        rgb = rgb + noise * draw_log_uniform(rng, 0.5, 3.5)
    if rng.random() < 0.25 * strength:
        rgb = _simulate_jpeg(rgb, rng.uniform(1.5, 7))
    if reduced_size != size:
        rgb = F.interpolate(rgb.round(), size, mode="bilinear")
    return rgb.clamp(0, 255).round(), bool(is_shaded or is_blurred)


def jitter_colours(normalized: Tensor, strength: float, rng: Generator) -> Tensor:
    """Change each channel's contrast in a normalized image, and mix the channels slightly."""
    gains = np.exp(strength * (rng.normal(0, 0.15) + rng.normal(0, (0.2, 0.07, 0.3))))
    mixing = np.diag(gains) + strength * rng.normal(0, 0.04, (3, 3))
    return _mix_channels(normalized, mixing).clamp(-INPUT_LIMIT, INPUT_LIMIT)


def _change_tone(rgb: Tensor, rng: Generator) -> Tensor:
    if rng.random() < 0.6:
        gammas = draw_log_uniform(rng, 0.75, 1.3) * np.exp(rng.uniform(-0.13, 0.13, (3, 1, 1)))
        rgb = 255 * (rgb / 255) ** upload_array(gammas, rgb.device)
    if rng.random() < 0.5:
        gains = [draw_log_uniform(rng, *limits) for limits in ((0.8, 1.35), (0.8, 1.2), (0.4, 1.6))]
        exposure = draw_log_uniform(rng, 0.55, 1.2) * np.reshape(gains, (3, 1, 1))
        rgb = (rgb * upload_array(exposure, rgb.device)).clamp(max=255)
    return rgb


def _mix_channels(image: Tensor, matrix: np.ndarray) -> Tensor:
    return (upload_array(matrix[..., None, None], image.device) * image[:, None]).sum(2)


def _blur_gaussian(image: Tensor, sigma: float) -> Tensor:
    kernel = torch.exp(-(torch.arange(-5, 6, device=image.device) ** 2) / (2 * sigma**2))
    kernel = (kernel / kernel.sum()).repeat(3, 1, 1, 1)
    rows = F.conv2d(image, kernel, padding=(0, 5), groups=3)
    return F.conv2d(rows, kernel.mT, padding=(5, 0), groups=3)


def _simulate_jpeg(rgb: Tensor, step: float) -> Tensor:
    """Subsample the chroma and quantize 8 × 8 DCT blocks; `step` is the finest quantization."""
    ycbcr = _mix_channels(rgb, _TO_YCBCR)
    chroma = _quantize_blocks(F.avg_pool2d(ycbcr[:, 1:], 2), 1.4 * step)
    planes = (
        _quantize_blocks(ycbcr[:, :1], step),
        F.interpolate(chroma, rgb.shape[-1], mode="bilinear"),
    )
    return _mix_channels(torch.cat(planes, 1), np.linalg.inv(_TO_YCBCR))


def _quantize_blocks(planes: Tensor, step: float) -> Tensor:
    transform, table = _make_dct_tables(planes.device)
    blocks = F.pixel_unshuffle(planes.transpose(0, 1), 8).movedim(1, -1)
    coefficients = (blocks @ transform.T / (step * table)).round() * (step * table)
    return F.pixel_shuffle((coefficients @ transform).movedim(-1, 1), 8).transpose(0, 1)


@cache
def _make_dct_tables(device: torch.device) -> tuple[Tensor, Tensor]:
    """The (64, 64) DCT of a flattened block, and each coefficient's relative quantization step."""
    index = torch.arange(8.0, device=device)
    dct = torch.cos(math.pi * index[:, None] * (2 * index + 1) / 16) / 2
    dct[0] /= math.sqrt(2)
    return torch.kron(dct, dct), (1 + 0.55 * (index[:, None] + index)).flatten()
