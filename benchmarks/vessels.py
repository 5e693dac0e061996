"""Vessel tracing and measurement, against the whole analysis that includes them."""

from collections.abc import Iterator
from functools import partial

import skimage.data
from harness import BenchmarkContext, Timing, measure_median_seconds

import funduscope
from funduscope.clinical.measurements import compute_measurements
from funduscope.clinical.vessels.tree import add_vessel_tree
from funduscope.io.photograph import read_photograph


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    for rgb in (skimage.data.retina(), read_photograph(context.list_images()[0]).rgb):
        size = f"{rgb.shape[1]} × {rgb.shape[0]}"
        analysis = funduscope.analyze(rgb)
        analysis_seconds = measure_median_seconds(partial(funduscope.analyze, rgb), 3)
        findings = analysis.findings
        frame_rgb = findings.frame.resample_to_frame(rgb)
        for label, function in (
            ("vessel tree", partial(add_vessel_tree, findings, frame_rgb)),
            ("all measurements", partial(compute_measurements, findings, analysis.provenance)),
        ):
            seconds = measure_median_seconds(function)
            yield Timing(f"{label}, {size}", seconds, "analyze", analysis_seconds)
