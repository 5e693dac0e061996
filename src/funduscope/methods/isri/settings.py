"""The method's classes and parameters."""

from dataclasses import dataclass

from funduscope.core.errors import InputError
from funduscope.core.layers import HARD_EXUDATES, HEMORRHAGES
from funduscope.methods.isri.grid import BoxGrid
from funduscope.methods.presets import Preset

# Class labels. A region (of interest) is any class but the background.
DISC, MACULA, EXUDATE, HEMORRHAGE = REGIONS = ("disc", "macula", "exudate", "hemorrhage")
BACKGROUND = "background"
CLASSES = (*REGIONS, BACKGROUND)
LANDMARK_REGIONS = (DISC, MACULA)
LAYER_BY_LESION_REGION = {EXUDATE: HARD_EXUDATES, HEMORRHAGE: HEMORRHAGES}

FIELD_DIAMETER = 1280  # in pixels of the working frame
VOTE_THRESHOLD = 0.7  # a box is accepted above this fraction of its region's total weight


@dataclass(frozen=True)
class IsriSettings:
    """The preset, and the sliding box's size and stride as fractions of the field diameter.

    The defaults correspond to the paper's 256 and 15 pixels. `is_legacy` marks a paper-preset model
    of format 1, whose intervals fit the preprocessing and the vote of release 0.1.0. Raises
    `InputError` for a value that is out of range.
    """

    preset: Preset = Preset.DEFAULT
    box_size: float = 0.185
    step: float = 0.011
    is_legacy: bool = False

    def __post_init__(self) -> None:
        if self.preset not in Preset:
            raise InputError(f"`preset` must be {' or '.join(Preset)}, got {self.preset!r}.")
        for name, value, minimum, maximum in (
            ("box_size", self.box_size, 0.05, 0.5),
            ("step", self.step, 0.004, self.box_size / 4),
        ):
            if not minimum <= value <= maximum:
                raise InputError(
                    f"`{name}` must be a fraction of the field diameter from {minimum} to "
                    f"{maximum:.4g}, got {value}."
                )

    @property
    def is_paper(self) -> bool:
        return self.preset == Preset.PAPER

    def get_cooccurrence_parameters(self, label: str) -> tuple[int, int]:
        """Return the grey levels and the displacement in pixels, which the paper does not give."""
        if self.is_paper and not self.is_legacy:
            return 16, self.get_grid(label).size // 16
        return 8, 1

    def get_grid(self, label: str) -> BoxGrid:
        """Return sliding boxes for a landmark, or else tiles of a quarter that size."""
        if label in LANDMARK_REGIONS:
            return BoxGrid(round(self.box_size * FIELD_DIAMETER), round(self.step * FIELD_DIAMETER))
        tile_size = round(self.box_size * FIELD_DIAMETER / 4)
        return BoxGrid(tile_size, tile_size)
