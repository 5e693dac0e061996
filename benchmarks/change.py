"""`compare`, against the time of one analysis."""

from collections.abc import Iterator
from functools import partial

import cv2
from harness import BenchmarkContext, Timing, measure_median_seconds

import funduscope
from funduscope.io.photograph import read_photograph


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    first_path, second_path = context.list_images()[:2]
    for label, scale in (("12-megapixel", 1), ("0.8-megapixel", 0.25)):
        rgb, other_rgb = (
            cv2.resize(
                read_photograph(path).rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
            )
            for path in (first_path, second_path)
        )
        size = rgb.shape[1::-1]
        matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 10, 0.9)
        before = funduscope.analyze(rgb)
        analysis_seconds = measure_median_seconds(partial(funduscope.analyze, rgb), 3)
        for pair, image in (
            ("one eye", cv2.warpAffine(rgb, matrix, size)),
            ("two eyes", other_rgb),
        ):
            seconds = measure_median_seconds(
                partial(funduscope.compare, before, funduscope.analyze(image))
            )
            yield Timing(f"compare, {label}, {pair}", seconds, "one analysis", analysis_seconds)
