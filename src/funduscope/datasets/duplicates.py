"""Near-duplicate detection: the same photograph renamed, rescaled or re-encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from funduscope.core.errors import InputError
from funduscope.core.threads import map_in_threads
from funduscope.datasets.samples import Sample
from funduscope.io.photograph import read_photograph

# Cosine similarity of fingerprints. In the public data sets, different eyes score below 0.45 and
# rescaled copies above 0.9. Retakes of one eye score in between, and leak labels as copies do.
_MIN_SIMILARITY = 0.7
_THUMBNAIL_SIZE = 48
_THUMBNAIL_MARGIN = 8  # excludes the field's boundary, which all images of one camera share
_MIN_DECODED_SIZE = 160


@dataclass(frozen=True)
class DuplicatePair:
    """A sample and the held-out sample that it duplicates."""

    sample: Sample
    held_out: Sample

    def __str__(self) -> str:
        sample, held_out = self.sample, self.held_out
        return f"{sample.image} ({sample.split}) repeats {held_out.image} ({held_out.split})"


def find_duplicates(samples: Sequence[Sample], held_out: Sequence[Sample]) -> list[DuplicatePair]:
    """Pair each of `samples` that is a near-duplicate with its most similar `held_out` sample."""
    if not samples or not held_out:
        return []
    held_out_paths = (sample.image for sample in held_out)
    held_out_fingerprints = np.stack(list(map_in_threads(compute_fingerprint, held_out_paths)))

    def find_duplicate(sample: Sample) -> DuplicatePair | None:
        similarities = held_out_fingerprints @ compute_fingerprint(sample.image)
        if similarities.max() < _MIN_SIMILARITY:
            return None
        return DuplicatePair(sample, held_out[similarities.argmax()])

    return list(filter(None, map_in_threads(find_duplicate, samples)))


def compute_fingerprint(path: Path) -> np.ndarray:
    """Describe the pattern of the larger vessels in the image file at `path`.

    Returns a float32 unit vector of length 1024, or zeros if the file is blank or unreadable.
    """
    try:
        grayscale = _read_grayscale(path)
    except OSError, InputError, Image.DecompressionBombError:
        grayscale = np.zeros((1, 1), np.uint8)  # the caller's full decode reports the error
    foreground = grayscale > 0.3 * grayscale.mean()
    # Row and column means, so that text beside the field does not move the bounding box.
    rows, columns = (np.flatnonzero(foreground.mean(axis) > 0.15) for axis in (1, 0))
    if len(rows) and len(columns):
        grayscale = grayscale[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    thumbnail = cv2.resize(
        np.log1p(np.float32(grayscale)),
        (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE),
        interpolation=cv2.INTER_AREA,
    )
    interior = slice(_THUMBNAIL_MARGIN, -_THUMBNAIL_MARGIN)
    high_pass = (thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 1.0))[interior, interior]
    # The square root reduces the weight of the disc, which has a similar position in many eyes.
    magnitude = np.abs(high_pass)
    fingerprint = (np.sign(high_pass) * np.sqrt(magnitude) * (magnitude > 1e-4)).ravel()
    return fingerprint / max(float(np.linalg.norm(fingerprint)), 1e-9)


def _read_grayscale(path: Path) -> np.ndarray:
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return cv2.cvtColor(read_photograph(path).rgb, cv2.COLOR_RGB2GRAY)
    with Image.open(path) as image:
        image.draft("L", (_MIN_DECODED_SIZE, _MIN_DECODED_SIZE))  # luminance only, DCT-scaled
        return np.asarray(ImageOps.exif_transpose(image).convert("L"))
