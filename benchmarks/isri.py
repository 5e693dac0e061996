"""Method `isri`: all boxes' features against scikit-image box by box, and the whole method."""

from collections.abc import Iterator
from time import perf_counter

import cv2
import numpy as np
from harness import BenchmarkContext, Timing, measure_command, measure_median_seconds
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern

import funduscope
from funduscope.io.photograph import read_photograph
from funduscope.methods.isri.features import split_colour_planes
from funduscope.methods.isri.grid import BoxGrid

GRID = BoxGrid(size=256, step=15)
SAMPLED_BOX_COUNT = 100
PROPERTIES = ("contrast", "entropy", "ASM", "homogeneity", "correlation", "variance")


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    image_path = context.list_images()[0]
    rgb = cv2.resize(read_photograph(image_path).rgb, (2240, 1488), interpolation=cv2.INTER_AREA)
    boxes = list(np.ndindex(GRID.get_shape(rgb)))
    timed_boxes = boxes if context.is_full else boxes[:: len(boxes) // SAMPLED_BOX_COUNT]
    scaling_note = (
        "" if context.is_full else f" (timed on {len(timed_boxes)} boxes, scaled to {len(boxes):,})"
    )
    yield Timing(
        "box_features, 2240 × 1488, size 256, step 15",
        measure_median_seconds(
            lambda: funduscope.box_features(rgb, size=GRID.size, step=GRID.step)
        ),
        f"scikit-image's co-occurrence and LBP, box by box{scaling_note}",
        _time_scikit_image(rgb, timed_boxes) * len(boxes) / len(timed_boxes),
    )

    def time_method(method: str) -> float:
        return measure_median_seconds(lambda: funduscope.analyze(image_path, method=method), 3)

    _, peak_mb = measure_command(
        "analyze", image_path, "-o", context.scratch_directory / "isri", "--method", "isri"
    )
    yield Timing(
        "isri on a 12-megapixel file", time_method("isri"), "ers", time_method("ers"), peak_mb
    )


def _time_scikit_image(rgb: np.ndarray, boxes: list[tuple[int, ...]]) -> float:
    planes, start = split_colour_planes(rgb).values(), perf_counter()
    for row, column in boxes:
        for plane in planes:
            box = plane[GRID.get_slices(row, column)]
            matrices = graycomatrix(box // 32, [1], np.arange(4) * np.pi / 4, 8, True, True)
            matrix = matrices.mean(axis=3, keepdims=True)
            for name in PROPERTIES:
                graycoprops(matrix, name)
            np.histogram(local_binary_pattern(box, 8, 1), 10, (0, 256))
    return perf_counter() - start
