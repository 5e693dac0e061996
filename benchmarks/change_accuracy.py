"""Measure the accuracy of `funduscope.compare`; docs/change.md has the results.

python benchmarks/change_accuracy.py copies "DATA/IDRiD/A. Segmentation" [--split test]
python benchmarks/change_accuracy.py pairs OUT LABELS.csv
"""

import argparse
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

import funduscope
from funduscope.core.layers import LESION_KINDS
from funduscope.core.region import find_connected_regions
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.datasets.samples import Sample
from funduscope.io.photograph import read_photograph
from funduscope.io.tables import read_table

PASTED_PER_KIND = 3
MIN_PASTED_AREA = 30  # pixels, at half of IDRiD's size


@dataclass(frozen=True)
class CopyCase:
    original: funduscope.Analysis
    copy: funduscope.Analysis
    pasted_copy: funduscope.Analysis
    matrix: np.ndarray  # (2, 3), from the original to the copies
    pasted_labels: np.ndarray  # in the copies; 0 is background


def read_half_size(sample: Sample) -> np.ndarray:
    return np.ascontiguousarray(cv2.pyrDown(read_photograph(sample.image).rgb))


def cut_lesions(
    sample: Sample, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield labelled lesions as their ratio to the inpainted background, with their masks."""
    rgb = read_half_size(sample)
    for kind in LESION_KINDS:
        mask = sample.read_mask(kind, (2 * rgb.shape[0], 2 * rgb.shape[1]))[::2, ::2].copy()
        regions = [r for r in find_connected_regions(mask) if MIN_PASTED_AREA <= r.area < 3000]
        for index in rng.permutation(len(regions))[:PASTED_PER_KIND]:
            region = regions[index]
            padded = np.pad(region.mask, 10)
            size = padded.shape[::-1]
            centre = region.left - 10 + (size[0] - 1) / 2, region.top - 10 + (size[1] - 1) / 2
            crop = cv2.getRectSubPix(rgb, size, centre)
            hole = cv2.dilate(padded.view(np.uint8), np.ones((7, 7), np.uint8))
            yield (crop + 1.0) / (cv2.inpaint(crop, hole, 4, cv2.INPAINT_TELEA) + 1.0), padded


def make_copy_case(sample: Sample, donor: Sample, rng: np.random.Generator) -> CopyCase:
    rgb = read_half_size(sample)
    original = funduscope.analyze(rgb)
    occupied = np.logical_or.reduce([original.masks[n] for n in (*LESION_KINDS, "disc", "vessels")])
    field = original.findings.frame.field
    pasted, labels = rgb.copy(), np.zeros(rgb.shape[:2], np.uint8)
    for ratio, mask in cut_lesions(donor, rng):
        for _ in range(200):
            left, top = (
                np.array([field.x, field.y]) + rng.uniform(-0.27, 0.2, 2) * field.diameter
            ).astype(int)
            window = slice(top, top + mask.shape[0]), slice(left, left + mask.shape[1])
            if not occupied[window].any():
                pasted[window] = np.clip(np.rint(pasted[window] * ratio), 0, 255)
                labels[window][mask], occupied[window] = labels.max() + 1, True
                break
    angle, scale, gamma = rng.uniform(-30, 30), rng.uniform(0.75, 1.2), 1.4 ** rng.choice([-1, 1])
    matrix = cv2.getRotationMatrix2D((field.x, field.y), angle, scale)
    table = np.rint(255 * (np.arange(256) / 255) ** gamma).astype(np.uint8)
    size = rgb.shape[1::-1]
    copy, pasted_copy = (
        funduscope.analyze(cv2.LUT(cv2.warpAffine(image, matrix, size), table))
        for image in (rgb, pasted)
    )
    labels = cv2.warpAffine(labels, matrix, size, flags=cv2.INTER_NEAREST)
    return CopyCase(original, copy, pasted_copy, matrix, labels)


def generate_copy_cases(
    directory: Path, split: str, limit: int, donor_offset: int
) -> Iterator[CopyCase]:
    samples = [sample for sample in read_labelled_directory(directory) if sample.split == split]
    samples = samples[:: max(1, len(samples) // limit)][:limit]
    rng = np.random.default_rng(0)
    for sample, donor in zip(samples, np.roll(samples, donor_offset), strict=True):
        yield make_copy_case(sample, donor, rng)


def count_touched_labels(labels: np.ndarray, lesions: list) -> int:
    return len({n for item in lesions for n in labels[item.region.slices][item.region.mask] if n})


def report_copies(cases: Iterator[CopyCase]) -> None:
    counts, errors = Counter(), []
    for case in cases:
        change = funduscope.compare(case.original, case.copy)
        points = np.argwhere(case.original.masks["field"][::20, ::20])[:, ::-1] * 20.0
        expected = points @ case.matrix[:, :2].T + case.matrix[:, 2]
        errors.append(
            np.hypot(*(change.map_points(points) - expected).T).max() / case.copy.shape[1]
        )
        counts.update(item.status.value for item in change.lesion_changes)
        new_lesions = funduscope.compare(case.original, case.pasted_copy).new_lesions
        counts["pasted"] += len(np.unique(case.pasted_labels)) - 1
        counts["pasted, in lesions"] += count_touched_labels(
            case.pasted_labels, case.pasted_copy.lesions
        )
        counts["pasted, called new"] += count_touched_labels(case.pasted_labels, new_lesions)
    print(f"{len(errors)} copies; worst error: {max(errors):.3%} of the width; {dict(counts)}")


def report_pairs(output_directory: Path, labels_path: Path) -> None:
    """Register all pairs of one eye, and each eye with the next three of the same side."""
    eyes = defaultdict(list)
    for row in read_table(labels_path):
        if (directory := output_directory / "images" / row.cells["image"]).exists():
            eyes[row.cells["eye"], row.cells["patient"]].append(funduscope.load(directory))
    keys = sorted(eyes)
    fellow_keys = [(key, ("right", key[1])) for key in keys if key[0] == "left"]
    other_keys = [(key, other) for n, key in enumerate(keys) for other in keys[n + 1 : n + 4]]
    groups = {
        "one eye": [pair for key in keys for pair in itertools.combinations(eyes[key], 2)],
        "different eyes": [
            (eyes[key][0], eyes[other][-1])
            for key, other in other_keys + fellow_keys
            if other in eyes
        ],
    }
    for name, pairs in groups.items():
        changes = [funduscope.compare(*pair) for pair in pairs]
        assessed = [change for change in changes if change.is_assessed]
        statuses = Counter(item.status.value for c in assessed for item in c.lesion_changes)
        print(
            f"{name}: {sum(change.is_registered for change in changes)} of {len(pairs)} registered;"
            f" {sum(bool(change.new_lesions) for change in assessed)} of {len(assessed)} assessed"
            f" have a new lesion; {dict(statuses)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["copies", "pairs"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int, default=14)
    parser.add_argument("--other-donor", action="store_true", help="paste another eye's lesions")
    arguments = parser.parse_args()
    if arguments.mode == "pairs":
        report_pairs(*arguments.paths)
    else:
        report_copies(
            generate_copy_cases(
                arguments.paths[0], arguments.split, arguments.limit, int(arguments.other_donor)
            )
        )


if __name__ == "__main__":
    main()
