"""Small labelled data sets of synthetic fundus images."""

import cv2
import numpy as np
from PIL import Image


def make_synthetic_fundus(seed, side=240):
    """Return a circular field with a seeded texture and an optic disc at a fixed position."""
    rng = np.random.default_rng(seed)
    pattern = cv2.resize(rng.uniform(0.7, 1, (60, 60)), (side, side), interpolation=cv2.INTER_CUBIC)
    cv2.circle(pattern, (side * 3 // 4, side // 2), side // 14, 1.3, -1)
    field = cv2.circle(np.zeros((side, side)), (side // 2, side // 2), side // 2 - 5, 1, -1)
    return Image.fromarray(((pattern * field)[..., None] * (180, 90, 30)).astype(np.uint8))


def write_dataset(directory, names, labels=None, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        path = directory / "images" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        make_synthetic_fundus(seed).save(path)
    if labels is not None:
        (directory / "labels.csv").write_text(labels, encoding="utf-8")
    return directory


def write_mask(directory, layer, name, mask):
    path = directory / "masks" / layer / name
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask).save(path)
    return path
