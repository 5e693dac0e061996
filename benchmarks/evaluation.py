"""`evaluate` on labelled directories, and duplicate detection."""

from collections.abc import Iterator
from functools import partial

from harness import BenchmarkContext, Timing, measure_command, measure_median_seconds
from sklearn.metrics import average_precision_score

import funduscope
from funduscope.core.layers import HARD_EXUDATES
from funduscope.datasets.duplicates import find_duplicates
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.evaluation.ground_truth import GroundTruth
from funduscope.evaluation.histogram import build_score_histogram, compute_average_precision
from funduscope.evaluation.scoring import score_result
from funduscope.io.photograph import read_photograph


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    yield from _time_scoring(context)
    yield from _time_evaluation(context)


def _time_scoring(context: BenchmarkContext) -> Iterator[Timing]:
    samples = read_labelled_directory(context.data_directory / "IDRiD")
    sample = next(
        sample for sample in samples if sample.image == context.list_images()[0].resolve()
    )
    rgb, analysis = read_photograph(sample.image).rgb, funduscope.analyze(sample.image)
    yield Timing(
        "scoring a 12-megapixel photograph against its five masks",
        measure_median_seconds(
            lambda: score_result(GroundTruth(sample, rgb, analysis.findings.frame.field), analysis)
        ),
        "analysing it",
        measure_median_seconds(partial(funduscope.analyze, sample.image)),
    )
    scores = analysis.probabilities[HARD_EXUDATES].ravel()
    ground_truth = sample.read_mask(HARD_EXUDATES, analysis.shape).ravel()
    yield Timing(
        "AUPR of 12 million pixels",
        measure_median_seconds(
            lambda: compute_average_precision(build_score_histogram(scores, ground_truth))
        ),
        "scikit-learn",
        measure_median_seconds(
            partial(average_precision_score, ground_truth, scores), repeat_count=1
        ),
    )
    duplicates = partial(find_duplicates, samples[:81], samples[81:])
    yield Timing(
        f"duplicates among IDRiD's {len(samples)} photographs",
        measure_median_seconds(duplicates, 1),
    )


def _time_evaluation(context: BenchmarkContext) -> Iterator[Timing]:
    data = context.data_directory / "IDRiD" / "A. Segmentation"
    for count in (8, 81) if context.is_full else (8,):
        options = (
            "--split",
            "all",
            "--limit",
            str(count),
            "-o",
            context.scratch_directory / "evaluation",
        )
        seconds, peak_mb = measure_command("evaluate", data, *options)
        yield Timing(f"evaluate, {count} 12-megapixel photographs", seconds, peak_mb=peak_mb)
