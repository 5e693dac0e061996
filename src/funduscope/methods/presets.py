"""The training presets of the methods that implement a paper."""

from enum import StrEnum


class Preset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"  # the paper's algorithm and parameters, without our extensions
