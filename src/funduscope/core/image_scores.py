"""Scores that a method gives to an image as a whole."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

GRADE_OUTPUTS: Final = tuple(f"grade_at_least_{grade}" for grade in (1, 2, 3, 4))
ANY_RETINOPATHY, REFERABLE, SEVERE, PROLIFERATIVE = GRADE_OUTPUTS
LASER_SCARS: Final = "laser_scars"
QUALITY_OUTPUTS: Final = ("good_quality", "clarity", "artifact")
IMAGE_OUTPUTS: Final = (*GRADE_OUTPUTS, LASER_SCARS, *QUALITY_OUTPUTS)


@dataclass(frozen=True)
class ImageScores:
    """The output of a model's image head.

    Attributes:
        logits: Name in `IMAGE_OUTPUTS` -> logit, for the outputs that the model was trained on.
        confidence_sums: Lesion kind -> summed confidence of the lesions that were detected with
            these scores. A lower sum later shows that a reviewer has rejected lesions.
    """

    logits: Mapping[str, float]
    confidence_sums: Mapping[str, float]
