"""The centre lines and widths of the vessels."""

from dataclasses import dataclass

import numpy as np

from funduscope.core.layers import ARTERIES, VEINS, VESSELS
from funduscope.core.polylines import Polylines


@dataclass(frozen=True, eq=False)
class VesselTree:
    """Vessel segments between junctions, in image pixels.

    Attributes:
        segments: Centre lines. Consecutive segments of one vessel share their end point.
        widths: Float (N,), the width at each point; NaN where it could not be measured.
        vein_probabilities: Float (L,), against artery; `None` if the model does not classify
            vessels.
    """

    segments: Polylines
    widths: np.ndarray
    vein_probabilities: np.ndarray | None = None

    @property
    def is_vein(self) -> np.ndarray | None:
        """Bool (L,): the more probable kind of each segment."""
        return None if self.vein_probabilities is None else self.vein_probabilities > 0.5

    @property
    def layers(self) -> tuple[str, ...]:
        """The layers that `select_layer` accepts."""
        return (VESSELS,) if self.is_vein is None else (VESSELS, ARTERIES, VEINS)

    def select_layer(self, layer: str) -> VesselTree:
        """Return the segments of one of `layers`."""
        if layer == VESSELS:
            return self
        if self.vein_probabilities is None or self.is_vein is None:
            raise KeyError(layer)
        is_selected = self.is_vein == (layer == VEINS)
        widths = self.widths[is_selected[self.segments.line_indices]]
        return VesselTree(
            self.segments.select(is_selected), widths, self.vein_probabilities[is_selected]
        )
