"""The audit and the calibration of stored results."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    BenchmarkContext,
    Timing,
    measure_command,
    measure_median_seconds,
    measure_seconds,
)
from stored_cohorts import (
    EYES,
    analyze_templates,
    get_cohort_sizes,
    relate_sizes,
    replicate_results,
)

import funduscope
from funduscope.cohort import Cohort
from funduscope.datasets.idrid import read_idrid

_LABELS_FILE = "grades.csv"


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    paths = _link_templates(context)
    templates = analyze_templates(context, paths)
    seconds_per_image = measure_median_seconds(partial(funduscope.analyze, paths[0]), 1)

    def replicate(image_count: int) -> Path:
        directory = context.scratch_directory / str(image_count)
        _write_labels(replicate_results(templates, directory, image_count))
        return directory

    def time_audit(image_count: int) -> Iterator[Timing]:
        directory = replicate(image_count)
        labels = directory / _LABELS_FILE
        seconds = measure_seconds(partial(funduscope.evaluate, directory, labels))
        yield Timing("funduscope.evaluate with labels", seconds)
        arguments = directory, "--labels", labels, "-o", directory / "audit"
        seconds, peak_mb = measure_command("evaluate", *arguments)
        baseline = "analysing them, extrapolated", seconds_per_image * image_count
        yield Timing("evaluate --labels, with its page", seconds, *baseline, peak_mb)

    def time_calibration(image_count: int) -> Iterator[Timing]:
        directory = replicate(image_count)
        arguments = directory, "--labels", directory / _LABELS_FILE, "-o", directory / "model"
        seconds, peak_mb = measure_command("calibrate", *arguments, "--level", "patient")
        yield Timing("calibrate --labels", seconds, peak_mb=peak_mb)

    sizes = get_cohort_sizes(context)
    yield from relate_sizes(sizes, "photographs", *map(time_audit, sizes))
    sizes = (400, 4000) if context.is_full else (80, 800)
    yield from relate_sizes(sizes, "photographs", *map(time_calibration, sizes))


def _link_templates(context: BenchmarkContext) -> list[Path]:
    """Return the photographs of a healthy patient, then those of a referable one."""
    samples, paths = read_idrid(context.data_directory / "IDRiD"), []
    for grade in (0, 2):
        images = [sample.image for sample in samples if sample.grade == grade]
        for index, image in enumerate(images[: len(EYES)]):
            paths.append(context.scratch_directory / f"{grade}_{index}.jpg")
            paths[-1].symlink_to(image)
    return paths


def _write_labels(cohort: Cohort) -> None:
    """Write a grade for each image. A tenth of them disagree with the result."""
    rng, lines = np.random.default_rng(0), ["image,grade"]
    for row in cohort.iter_rows():
        lines.append(f"{row['image']},{2 * (bool(row['referable']) ^ (rng.random() < 0.1))}")
    (cohort.output_directory / _LABELS_FILE).write_text("\n".join(lines), encoding="utf-8")
