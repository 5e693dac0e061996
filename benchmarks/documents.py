"""Reports, letters and exports, against the time of the analysis."""

from collections.abc import Iterator
from functools import partial

from harness import BenchmarkContext, Timing, measure_command, measure_median_seconds

import funduscope
from funduscope.report.staleness import remove_stale_default_documents


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    image_paths = context.list_images()[: 26 if context.is_full else 8]
    directory, manifest = context.scratch_directory / "cohort", context.scratch_directory / "m.csv"
    lines = (f"{path.name},P{index // 2}\n" for index, path in enumerate(image_paths))
    manifest.write_text("".join(["image,patient\n", *lines]))
    baseline = (
        "analyze",
        measure_command("analyze", *image_paths, "-o", directory, "--manifest", manifest)[0],
    )
    for command, *options in (
        ("report", "--format", "html"),
        ("report", "--format", "pdf"),
        ("report", "--by-patient"),
        ("export", "--format", "lesions"),
        ("export", "--format", "geojson"),
    ):
        seconds, peak_mb = measure_command(command, directory, *options)
        label = f"{command} {' '.join(options)}, {len(image_paths)} × 12 MP"
        yield Timing(label, seconds, *baseline, peak_mb)
    cohort = funduscope.open_cohort(directory)
    seconds = measure_median_seconds(partial(remove_stale_default_documents, cohort))
    yield Timing(f"check the {3 * len(image_paths)} documents for staleness", seconds)
