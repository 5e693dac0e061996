import cv2
import numpy as np
import pytest
import skimage.data
from degradations import generate_degradations

import funduscope
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.io.photograph import read_photograph


def occlude_upper_half(rgb, colour):
    rgb = rgb.copy()
    rgb[: len(rgb) // 2] = colour
    return rgb


def simulate_widefield(rgb):
    """Green and red only, with the posterior pole small in the middle."""
    wide = cv2.copyMakeBorder(rgb[250:1150, 120:1200], 900, 900, 1400, 1400, cv2.BORDER_REPLICATE)
    return cv2.resize(wide, None, fx=0.3, fy=0.3) * np.array([0.5, 1.2, 0])


@pytest.mark.parametrize(
    ("degrade", "reason"),
    [
        (lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 10), "blurred"),
        (lambda rgb: rgb * 0.05, "too dark"),
        (lambda rgb: rgb * 4.0, "overexposed"),
        (lambda rgb: rgb * 0.1 + 180 * (rgb[..., :1] > 20), "hazy"),
        (lambda rgb: cv2.resize(rgb, (200, 200), interpolation=cv2.INTER_AREA), "too small"),
        (lambda rgb: occlude_upper_half(rgb, 0), "too little retina"),
        (lambda rgb: occlude_upper_half(rgb, (160, 110, 90)), "too little retina"),
        (simulate_widefield, "not a standard colour fundus photograph"),
    ],
)
def test_degraded_image_is_ungradable_with_reason(retina, degrade, reason):
    analysis = funduscope.analyze(np.clip(degrade(retina), 0, 255).astype(np.uint8))
    assert not analysis.quality.gradable
    assert reason in analysis.quality.reason
    assert (analysis.screening, analysis.has_red_lesions) == (None, None)
    assert analysis.masks["field"].any()


def test_green_cast_is_named_as_such(retina):
    quality = funduscope.analyze((retina * (0.4, 1.1, 1)).clip(0, 255).astype(np.uint8)).quality
    assert quality.reason == "a strong colour cast"


def shade_macula(rgb):
    rows, columns = np.ogrid[: len(rgb), : len(rgb)]
    distance = np.hypot(columns - 705, rows - 695)[..., None] / 260
    return (rgb * (1 - 0.95 * np.exp(-(distance**4)))).astype(np.uint8)


def cover_macula(rgb):
    return cv2.circle(rgb.copy(), (705, 695), 150, (200, 90, 60), -1)


@pytest.mark.parametrize("obscure", [shade_macula, cover_macula])
def test_obscured_macula_is_not_cleared(retina, obscure):
    analysis = funduscope.analyze(obscure(retina))
    assert analysis.screening is None
    assert "macula" in analysis.quality.reason


def test_discoloured_disc_centred_field_is_a_fundus_of_a_known_eye(retina):
    rgb = np.zeros((800, 800, 3), np.uint8)
    rgb[:, 170:] = retina[240:1040, :630]
    rgb[:, :170] = (70, 95, 60)  # the green crescent of a decentred camera
    rgb *= cv2.circle(np.zeros((800, 800), np.uint8), (400, 400), 398, 1, -1)[..., None]
    analysis = funduscope.analyze(rgb)
    assert "fundus" not in (analysis.quality.reason or "")
    assert (analysis.eye, analysis.fovea) == ("left", None)


@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea", "immunohistochemistry"])
def test_non_fundus_image_is_ungradable(name):
    rgb = cv2.resize(getattr(skimage.data, name)(), None, fx=3, fy=3)
    assert not funduscope.analyze(rgb).quality.gradable


def test_greyscale_and_blank_images_are_rejected(retina):
    for rgb in (np.repeat(retina[..., 1:2], 3, axis=2), retina * 0, retina * 0 + 255):
        with pytest.raises(funduscope.InputError, match="grey or blank"):
            funduscope.analyze(rgb)


def test_uniform_orange_image_is_ungradable():
    orange = np.full((800, 800, 3), (200, 90, 40), np.uint8)
    assert not funduscope.analyze(orange).quality.gradable


def test_degraded_referable_image_is_not_cleared(data, pytestconfig):
    samples = [
        sample
        for sample in read_labelled_directory(data / "IDRiD")
        if sample.split == "test" and sample.referable
    ]
    referred_count, cleared = 0, {}
    for sample in samples if pytestconfig.getoption("thorough") else samples[::40]:
        rgb = read_photograph(sample.image).rgb
        clean = funduscope.analyze(rgb)
        if clean.screening and clean.screening.referable:
            referred_count += 1
            for degradation, degraded in generate_degradations(rgb, clean.findings.frame.field):
                screening = funduscope.analyze(degraded).screening
                if screening and screening.referable is False:
                    cleared.setdefault(sample.image.name, []).append(degradation)
    print(f"Cleared at some step: {len(cleared)} of {referred_count}: {cleared}")
    assert referred_count > 0
    assert len(cleared) <= 0.02 * referred_count
