"""The cross-validation plot (the paper's Figure 6)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from funduscope.methods.ers.training.cross_validation import Trial

_SUPERSAMPLING = 2  # Pillow does not antialias lines; all lengths below are before downsampling
_IMAGE_SIZE = (1440, 880)
_LEFT, _TOP, _RIGHT, _BOTTOM = 130, 90, 1100, 750  # data area
_AXIS_PADDING = 24
_Y_TICK_COUNT = 6
_LEGEND_LEFT, _LEGEND_ROW_HEIGHT = 1170, 48
_COLOURS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#d9a400", "#8c564b")
_SELECTED_COLOUR = "#d62728"


def plot_trials(trials: Sequence[Trial], selected_trial: Trial, path: Path) -> None:
    """Write a PNG of accuracy against hidden units, with one line per penalty."""
    image = Image.new("RGB", _IMAGE_SIZE, "white")
    canvas = ImageDraw.Draw(image)
    font = ImageFont.load_default(28)
    x_ticks = sorted({trial.hidden_units for trial in trials})
    percentages = [100 * trial.accuracy for trial in trials]
    y_ticks = np.linspace(np.ceil(min(percentages)) - 1, np.ceil(max(percentages)), _Y_TICK_COUNT)

    def to_x(hidden_units: int) -> float:
        return float(np.interp(hidden_units, (0, x_ticks[-1]), (_LEFT, _RIGHT)))

    def to_y(percentage: float) -> float:
        return float(np.interp(percentage, y_ticks[[0, -1]], (_BOTTOM, _TOP)))

    def to_point(trial: Trial) -> tuple[float, float]:
        return to_x(trial.hidden_units), to_y(100 * trial.accuracy)

    def draw_text(x: float, y: float, text: str, anchor: str) -> None:
        canvas.text((x, y), text, "black", font, anchor)

    for hidden_units in x_ticks:
        x = to_x(hidden_units)
        canvas.line((x, _TOP, x, _BOTTOM), "gainsboro", 2)
        draw_text(x, _BOTTOM + _AXIS_PADDING, str(hidden_units), "mt")
    for percentage in y_ticks:
        y = to_y(percentage)
        canvas.line((_LEFT, y, _RIGHT, y), "gainsboro", 2)
        draw_text(_LEFT - _AXIS_PADDING, y, f"{percentage:.1f}", "rm")
    draw_text(_AXIS_PADDING, _AXIS_PADDING, "Accuracy on held-out photographs (%)", "lt")
    draw_text((_LEFT + _RIGHT) / 2, _BOTTOM + 3 * _AXIS_PADDING, "Hidden units", "mt")

    legend_y = _TOP
    for index, penalty in enumerate(sorted({trial.penalty for trial in trials})):
        colour = _COLOURS[index % len(_COLOURS)]
        points = sorted(to_point(trial) for trial in trials if trial.penalty == penalty)
        canvas.line(points, colour, 4)
        for point in [*points, (_LEGEND_LEFT, legend_y)]:
            canvas.circle(point, 7, colour)
        draw_text(_LEGEND_LEFT + 32, legend_y, f"penalty {penalty:g}", "lm")
        legend_y += _LEGEND_ROW_HEIGHT
    for point in (to_point(selected_trial), (_LEGEND_LEFT, legend_y)):
        canvas.circle(point, 17, outline=_SELECTED_COLOUR, width=3)
    draw_text(_LEGEND_LEFT + 32, legend_y, "selected", "lm")
    image.reduce(_SUPERSAMPLING).save(path)
