"""The bundled model detects synthetic lesions on the sample image, without any data set."""

import numpy as np
import pytest
from factories import BLOOD_GAIN, EXUDATE_GAIN, paint_lesions

import funduscope

# Lesion kind -> centres (x, y), radius in pixels, and RGB gain.
PAINTED_LESIONS = {
    "microaneurysms": ([(800, 580), (800, 680), (890, 780)], 3, BLOOD_GAIN),
    "hemorrhages": ([(980, 580), (1160, 680), (1000, 780)], 16, BLOOD_GAIN),
    "hard_exudates": ([(860, 640), (882, 660), (855, 675), (910, 630)], 5, EXUDATE_GAIN),
}


@pytest.fixture(scope="module")
def painted_analysis(retina):
    return funduscope.analyze(paint_lesions(retina, PAINTED_LESIONS.values()))


@pytest.mark.parametrize("kind", PAINTED_LESIONS)
def test_painted_lesions_are_segmented(painted_analysis, kind):
    centers, radius, _ = PAINTED_LESIONS[kind]
    mask = painted_analysis.mask(kind)
    assert sum(mask[y, x] for x, y in centers) >= len(centers) - 1
    assert mask.sum() < 4 * len(centers) * np.pi * radius**2


def test_painted_lesions_are_referable(painted_analysis):
    assert painted_analysis.has_red_lesions
    assert painted_analysis.screening.referable
