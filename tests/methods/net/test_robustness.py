import cv2
import numpy as np
import pytest
from factories import compute_dice

import funduscope
from funduscope.io.photograph import read_photograph


def compressed(rgb):
    encoded = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 60])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


CHANGES = {
    "rescaled": lambda rgb: cv2.resize(rgb, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA),
    "mirrored": lambda rgb: cv2.flip(rgb, 1),
    "colour cast": lambda rgb: cv2.transform(rgb, np.diag([0.85, 1.1, 1.3])),
    "dimmed": lambda rgb: cv2.convertScaleAbs(rgb, alpha=0.5),
    "JPEG 60": compressed,
}


@pytest.fixture(scope="module")
def original(diseased_file):
    rgb = read_photograph(diseased_file).rgb
    return rgb, funduscope.analyze(rgb)


@pytest.mark.parametrize("change", CHANGES)
def test_findings_barely_change(original, change):
    rgb, before = original
    after = funduscope.analyze(CHANGES[change](rgb))
    assert (after.screening.min_grade, after.screening.dme_risk) == (
        before.screening.min_grade,
        before.screening.dme_risk,
    )
    for layer in ("red_lesions", "hard_exudates", "vessels", "disc"):
        mask = cv2.resize(after.mask(layer).view(np.uint8), rgb.shape[1::-1]).view(bool)
        assert (
            compute_dice(mask[:, ::-1] if change == "mirrored" else mask, before.masks[layer]) > 0.8
        )


@pytest.mark.parametrize("change", CHANGES)
def test_a_healthy_eye_stays_clear(retina, change):
    assert funduscope.analyze(CHANGES[change](retina)).screening.referable is False
