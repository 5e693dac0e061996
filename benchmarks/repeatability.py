"""Agreement of the measurements between two photographs of one eye, as a Markdown table.

python benchmarks/repeatability.py OUT/summary.csv LABELS.csv [--split test]

LABELS.csv has the columns image, split, patient, eye and good_quality, as DeepDRiD's does.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import pandas as pd

_COLUMN_PATTERN = re.compile(
    r"(avr|cr[av]e|vessel|artery|vein|disc_diameter|disc_to_fovea).*(?<!_mm)(?<!_reason)"
    r"|(?!calibre).*_(count|area_px|nearest_to_fovea_dd)"
)
_MIN_PAIR_COUNT = 10
_BOOTSTRAP_COUNT = 2000


def compute_icc(pairs: np.ndarray) -> np.ndarray:
    """Return ICC(2,1), two-way absolute agreement, for `pairs` of shape (..., eye count, 2)."""
    eye_count = pairs.shape[-2]
    differences = pairs[..., 0] - pairs[..., 1]
    between_eyes = 2 * pairs.mean(axis=-1).var(axis=-1, ddof=1)
    between_fields = eye_count * differences.mean(axis=-1) ** 2 / 2
    residual = differences.var(axis=-1, ddof=1) / 2
    total = between_eyes + residual + 2 * (between_fields - residual) / eye_count
    return (between_eyes - residual) / total


def format_table_row(column: str, pairs: np.ndarray) -> str:
    resamples = np.random.default_rng(0).choice(pairs, (_BOOTSTRAP_COUNT, len(pairs)))
    low, high = np.nanpercentile(compute_icc(resamples), (2.5, 97.5))
    within_eye_deviation = np.sqrt((np.diff(pairs) ** 2).mean() / 2)
    return (
        f"| `{column}` | {len(pairs)} | {pairs.mean():.3g} | {within_eye_deviation:.2g} "
        f"| {compute_icc(pairs):.2f} ({low:.2f} to {high:.2f}) |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("summary", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    summary = pd.read_csv(arguments.summary)
    summary.index = [Path(image).name for image in summary["image"]]
    labels = pd.read_csv(arguments.labels)
    labels = labels[(labels["split"] == arguments.split) & (labels["good_quality"] == 1)]
    labels = labels[labels["image"].isin(summary.index)].sort_values("image")
    eyes = [list(images) for _, images in labels.groupby(["patient", "eye"])["image"]]
    image_names = [name for images in eyes if len(images) == 2 for name in images]
    print(f"{len(image_names) // 2} eyes have two good photographs.\n")
    print("| Column | Eyes | Mean | Within-eye SD | ICC (95 % interval) |\n|---|---|---|---|---|")
    for column in filter(_COLUMN_PATTERN.fullmatch, summary.columns):
        pairs = summary.loc[image_names, column].to_numpy(float).reshape(-1, 2)
        pairs = pairs[np.isfinite(pairs).all(axis=1)]
        if len(pairs) >= _MIN_PAIR_COUNT and np.ptp(pairs):
            print(format_table_row(column, pairs))


if __name__ == "__main__":
    main()
