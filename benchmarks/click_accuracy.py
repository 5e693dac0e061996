"""How often the review page's Add tool draws on a labelled lesion, and on plain retina.

Usage: python benchmarks/click_accuracy.py DATA [STEP], for every STEP-th photograph of IDRiD A's
test split.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import funduscope
from funduscope.core.layers import LESION_KINDS
from funduscope.core.region import find_connected_regions
from funduscope.datasets.idrid import read_idrid
from funduscope.datasets.samples import Sample
from funduscope.io.photograph import read_photograph
from funduscope.review.click_segmentation import segment_lesion_at

CLICKS_PER_KIND = 8  # In each photograph, on lesions and on plain retina each.
MIN_CLEARANCE = 0.008  # Of the field diameter, from plain retina to any lesion, vessel or disc.


def iter_clicks(
    sample: Sample, analysis: funduscope.Analysis, rng: np.random.Generator
) -> Iterator[tuple[str, str, tuple[float, float]]]:
    """Yield the target, the lesion kind and the point of each click."""
    occupied = analysis.masks["vessels"] | ~analysis.masks["field"]
    occupied |= sample.read_mask("disc", analysis.shape)
    for kind in LESION_KINDS:
        occupied |= (mask := sample.read_mask(kind, analysis.shape))
        centres = [region.centre for region in find_connected_regions(mask)]
        centres = [(x, y) for x, y in centres if mask[round(y), round(x)]]
        for index in rng.permutation(len(centres))[:CLICKS_PER_KIND]:
            yield "lesion", kind, centres[index]
    clearance = cv2.distanceTransform((~occupied).view(np.uint8), cv2.DIST_L2, 3)
    rows, columns = np.nonzero(clearance > MIN_CLEARANCE * analysis.findings.frame.field.diameter)
    for kind in LESION_KINDS:
        for index in rng.choice(len(rows), CLICKS_PER_KIND):
            yield "plain retina", kind, (float(columns[index]), float(rows[index]))


def main() -> None:
    samples = read_idrid(Path(sys.argv[1]) / "IDRiD")
    samples = [sample for sample in samples if sample.split == "test" and "disc" in sample.masks]
    step, rng = int(sys.argv[2]) if len(sys.argv) > 2 else 1, np.random.default_rng(0)
    click_counts, drawn_counts = Counter(), Counter()
    for sample in samples[::step]:
        analysis, rgb = funduscope.analyze(sample.image), read_photograph(sample.image).rgb
        for target, kind, point in iter_clicks(sample, analysis, rng):
            click_counts[target] += 1
            try:
                segment_lesion_at(rgb, analysis.findings, kind, *point)
            except funduscope.InputError:
                continue
            drawn_counts[target] += 1
    for target, count in click_counts.items():
        print(f"{target}: {drawn_counts[target]} of {count} clicks draw an outline")


if __name__ == "__main__":
    main()
