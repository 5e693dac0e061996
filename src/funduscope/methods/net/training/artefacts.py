"""Painted look-alikes of lesions, as hard negatives. Sizes are pixels of the network's input."""

import string

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from funduscope.methods.net.training.augmentation import (
    draw_log_uniform,
    draw_smooth_noise,
    upload_array,
)

_TILE_SIZE = 400
_CHARACTERS = list(string.ascii_letters + string.digits * 4 + ":/.-_,()   ")


def paint_artefacts(rgb: Tensor, rng: Generator) -> None:
    """Paint one kind of artefact on (1, 3, S, S) colours in 0..255, in place."""
    painters = (_paint_dust, _paint_specks, _paint_reflexes, _paint_text, _paint_drusen)
    paint = painters[rng.choice(len(painters), p=(0.28, 0.2, 0.2, 0.24, 0.08))]
    for _ in range(rng.integers(1, 4)):
        tile = np.zeros((2, 3, _TILE_SIZE, _TILE_SIZE), np.float32)  # gain - 1, and offset
        paint(tile, rng)
        gain, offset = upload_array(tile, rgb.device)
        left, top = rng.integers(0, rgb.shape[-1] - _TILE_SIZE + 1, 2)
        window = rgb[0, :, top : top + _TILE_SIZE, left : left + _TILE_SIZE]
        window.copy_((window * (1 + gain) + offset).clamp(0, 255))


def paint_shadow(rgb: Tensor, max_depth: float, rng: Generator) -> Tensor:
    """`rgb` under the shadow of a small pupil, which removes up to `max_depth` of the light."""
    axis = torch.linspace(-1, 1, rgb.shape[-1], device=rgb.device)
    x, y = rng.normal(0, 0.3, 2)
    distance = torch.hypot(axis - x, (axis[:, None] - y) * rng.uniform(0.7, 1.4))
    distance = (
        distance / draw_log_uniform(rng, 0.12, 0.5) * (0.8 + 0.4 * draw_smooth_noise(rng, 9, rgb))
    )
    profile = torch.exp(-(distance ** draw_log_uniform(rng, 2, 8)))
    return rgb * (1 - rng.uniform(0.5, 1) * max_depth * profile)


def _paint_dust(tile: np.ndarray, rng: Generator) -> None:
    # Dust attenuates all channels alike; blood attenuates mostly green.
    for _ in range(rng.integers(1, 6)):
        colour = -draw_log_uniform(rng, 0.04, 0.3) * rng.uniform(0.92, 1.08, 3)
        _add_spot(tile[0], rng, draw_log_uniform(rng, 2.5, 18), rng.uniform(2, 5), colour)


def _paint_specks(tile: np.ndarray, rng: Generator) -> None:
    depth, radius = rng.uniform(0.2, 0.95), rng.uniform(1.3, 4.5)
    for _ in range(rng.integers(3, 30)):
        colour = -depth * rng.uniform(0.7, 1) * rng.uniform(0.95, 1.05, 3)
        _add_spot(tile[0], rng, radius * rng.uniform(0.7, 1.4), rng.uniform(2.5, 6), colour)


def _paint_reflexes(tile: np.ndarray, rng: Generator) -> None:
    # The flash is reflected white, so it raises blue the most in relative terms.
    for _ in range(rng.integers(1, 4)):
        colour = draw_log_uniform(rng, 8, 90) * rng.uniform((0.5, 0.8, 0.9), (1, 1, 1.3))
        _add_spot(tile[1], rng, draw_log_uniform(rng, 2, 45), rng.uniform(1.5, 6), colour)


def _paint_drusen(tile: np.ndarray, rng: Generator) -> None:
    colour = rng.uniform(0.04, 0.13) * rng.uniform((0.4, 1, 0.1), (0.7, 1, 0.5))
    radius = rng.uniform(3.5, 9)
    for _ in range(rng.integers(6, 30)):
        _add_spot(tile[0], rng, radius * rng.uniform(0.7, 1.4), 2.5, colour * rng.uniform(0.5, 1.1))


def _paint_text(tile: np.ndarray, rng: Generator) -> None:
    canvas = Image.new("L", (_TILE_SIZE, _TILE_SIZE))
    font = ImageFont.load_default(round(draw_log_uniform(rng, 12, 70)))
    for _ in range(rng.integers(1, 3)):
        text = "".join(rng.choice(_CHARACTERS, rng.integers(3, 24)))
        origin = rng.uniform(0, 60), rng.uniform(0, _TILE_SIZE - 80)
        ImageDraw.Draw(canvas).text(
            origin, text, 255, font, stroke_width=(0, 0, 0.5, 1)[rng.integers(4)]
        )
    opacity = np.asarray(canvas, np.float32) / 255 * rng.uniform(0.6, 1)
    colours = np.array([(255, 255, 255), (255, 255, 0), (0, 255, 0), (0, 0, 0), (255, 0, 0)])
    tile[0] = -opacity
    tile[1] = opacity * colours[rng.choice(5, p=(0.6, 0.2, 0.05, 0.1, 0.05)), :, None, None]


def _add_spot(
    planes: np.ndarray, rng: Generator, radius: float, sharpness: float, colour: np.ndarray
) -> None:
    """Add an elliptical generalized Gaussian at a random position inside (3, S, S) `planes`."""
    extent = int(2.5 * radius) + 1
    left, top = rng.integers(0, _TILE_SIZE - 2 * extent, 2)
    rows, columns = np.ogrid[-extent:extent, -extent:extent]
    x, y = rng.random(2)
    distance = np.hypot((columns - x) * rng.uniform(0.85, 1.2), rows - y) / radius
    window = planes[:, top : top + 2 * extent, left : left + 2 * extent]
    window += np.exp(-(distance**sharpness)) * colour[:, None, None]
