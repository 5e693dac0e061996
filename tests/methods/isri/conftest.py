import csv

import cv2
import numpy as np
import pytest
from PIL import Image

IMAGE_SIZE = 705
DISC, FOVEA = (112, 322), (350, 348)  # in scikit-image's photograph at half size


def paint_lesions(retina, seed):
    """Return the half-size image with ten synthetic lesions per kind, and box centres by class."""
    rng = np.random.default_rng(seed)
    rgb = cv2.resize(retina, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA).astype(
        np.float32
    )
    positions = [(x, y) for x in range(230, 600, 70) for y in (140, 205, 270, 430, 495, 560)]
    positions = rng.permutation(positions) + rng.integers(-8, 9, (len(positions), 2))
    centres = {
        "exudate": positions[:10],
        "hemorrhage": positions[10:20],
        "background": positions[20:],
    }
    for label, gain in (("exudate", (1.1, 1.9, 1.1)), ("hemorrhage", (0.8, 0.55, 0.7))):
        opacity = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.float32)
        for position in centres[label].tolist():
            cv2.circle(
                opacity, position, 4 if label == "exudate" else int(rng.integers(6, 10)), 1, -1
            )
            for satellite in position + rng.integers(-11, 12, (8 * (label == "exudate"), 2)):
                cv2.circle(opacity, satellite.tolist(), 1, 1, -1)
        rgb *= 1 + cv2.GaussianBlur(opacity, (0, 0), 0.6)[..., None] * (np.array(gain) - 1)
    for label, centre in (("disc", DISC), ("macula", FOVEA)):
        centres[label] = centre + np.stack([np.arange(-9, 10, 2), rng.integers(-10, 11, 10)], 1)
    return rgb.clip(0, 255).astype(np.uint8), centres


@pytest.fixture(scope="session")
def held_out_image(retina):
    return paint_lesions(retina, 9)


@pytest.fixture(scope="session")
def annotated_directory(retina, tmp_path_factory):
    """A labelled directory of two images, with at least 20 boxes per class."""
    directory = tmp_path_factory.mktemp("data") / "clinic & co"
    (directory / "images").mkdir(parents=True)
    rows = [("image", "class", "x", "y", "size")]
    for seed in range(2):
        rgb, centres = paint_lesions(retina, seed)
        Image.fromarray(rgb).save(directory / "images" / f"{seed}.png", compress_level=1)
        rows += [
            (f"{seed}.png", label, *centre, 32) for label in centres for centre in centres[label]
        ]
    with (directory / "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return directory
