"""Entropy rate superpixels and method `ers`, against scikit-image's SLIC."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import BenchmarkContext, Timing, measure_median_seconds, measure_python
from PIL import Image
from skimage.segmentation import slic

import funduscope

_SEGMENT_COUNT = 2000
_ANALYZE_SCRIPT = "import sys, funduscope; funduscope.analyze(sys.argv[1], method='ers')"


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    cases = [
        np.asarray(Image.open(path))
        for path in context.data_directory.glob("ers-reference/*_input.png")
    ]
    for image in sorted(cases, key=lambda case: case.size):
        baseline_seconds = measure_median_seconds(
            partial(slic, image, _SEGMENT_COUNT, 0.1, channel_axis=None), 3
        )
        seconds = measure_median_seconds(partial(funduscope.ers_superpixels, image, _SEGMENT_COUNT))
        yield Timing(
            f"ers_superpixels, {image.shape[1]} × {image.shape[0]}",
            seconds,
            "slic",
            baseline_seconds,
        )

    image_path = context.list_images()[0]
    seconds = measure_median_seconds(partial(funduscope.analyze, image_path, method="ers"))
    cold_seconds, peak_mb = measure_python("-c", _ANALYZE_SCRIPT, image_path)
    yield Timing(
        "ers, a 12-megapixel file", seconds, "slic, largest case above", baseline_seconds, peak_mb
    )
    yield Timing("ers, the same in a new process", cold_seconds, peak_mb=peak_mb)

    if context.is_full:
        rgb = np.asarray(Image.open(image_path))
        seconds = measure_median_seconds(
            partial(funduscope.ers_superpixels, rgb, _SEGMENT_COUNT), 3
        )
        baseline_seconds = measure_median_seconds(partial(slic, rgb, _SEGMENT_COUNT), 1)
        yield Timing("ers_superpixels, 12 megapixels in colour", seconds, "slic", baseline_seconds)
