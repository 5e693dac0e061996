"""The method's parameters, and the two presets."""

import math
from dataclasses import dataclass

# The paper's images are 1956 × 1934 pixels. It states no field diameter, so we use their width.
PAPER_FIELD_DIAMETER = 1956
# The paper's image-level criterion, 30 lesion pixels, as a fraction of the field's area.
MIN_LESION_AREA_FRACTION = 30 / (math.pi * (PAPER_FIELD_DIAMETER / 2) ** 2)


@dataclass(frozen=True)
class ErsSettings:
    diameter: int  # of the field in the working frame, in pixels
    segments: int  # K
    balance: float  # λ
    sigma: float
    darkness_threshold: float  # as a fraction of `darkness.VEIN_DARKNESS`
    merge_distance: float  # in CIELAB / 100
    hidden_units: int
    penalty: float  # υ
    beyond_paper: bool  # median backgrounds, more features, hard negatives, an ensemble
    filter_bright: bool = True  # whether I_bri is computed from I_asf (Eq. 4) or from I_prep


PRESETS = {
    "default": ErsSettings(
        diameter=1280,
        segments=7000,
        balance=0.08,
        sigma=2.0,
        darkness_threshold=0.117,
        merge_distance=0.0,
        hidden_units=32,
        penalty=0.85,
        beyond_paper=True,
    ),
    "paper": ErsSettings(
        diameter=1280,
        segments=2000,
        balance=0.08,
        sigma=2.0,
        darkness_threshold=0.25,  # the paper's 0.3, of 100 grey levels
        merge_distance=0.12,  # the paper's 0.24, in CIELAB / 50
        hidden_units=30,
        penalty=0.2,  # the paper gives no formula for its 0.6, which underfits with ours
        beyond_paper=False,
        filter_bright=False,
    ),
}
