"""Square regions labelled for training `isri`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LabelledBox:
    """A square annotation for `isri`: its centre and side length in image pixels."""

    label: str  # disc, macula, exudate, hemorrhage or background
    x: float
    y: float
    size: float
