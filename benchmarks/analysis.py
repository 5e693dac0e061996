"""End-to-end analysis, compared with one forward pass of HRNet-W48. Needs the `benchmark` extra.

To compare with another release instead: python benchmarks/analysis.py DATA CHECKOUT
That release's dependencies must be importable too; 0.1.0 needs `loky`.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

from harness import (
    BenchmarkContext,
    Timing,
    measure_command,
    measure_median_seconds,
    measure_python,
)
from PIL import Image

import funduscope
from funduscope.methods import METHODS

HRNET = "HRNet-W48"
_ANALYZE_SCRIPT = "import sys, funduscope; funduscope.analyze(sys.argv[1], method=sys.argv[2])"
_TIMING_SCRIPT = """
import pathlib, sys, time, funduscope
output_path, *paths = sys.argv[1:]
funduscope.analyze(paths[-1])
seconds = []
for path in paths:
    start_time = time.perf_counter()
    funduscope.analyze(path)
    seconds.append(time.perf_counter() - start_time)
pathlib.Path(output_path).write_text(" ".join(map(str, seconds)))
"""
_ROUND_COUNT = 3  # the releases alternate, so that both see the same load
_COLD_RUN_COUNT = 5
_BATCH_PATTERN = "IDRiD/B. Disease Grading/1. Original Images/a. Training*/*.jpg"
_IMPORT_SCRIPT = "import numpy, scipy.ndimage, cv2, skimage.morphology, numba, onnxruntime"


def measure_hrnet_seconds() -> float:
    """Time one pass at 1440 × 960: random weights, float32, eval mode, no gradients."""
    # timm imports torchvision, which this model does not use and a CPU-only torch may not load.
    for suffix in ("", ".ops", ".ops.misc", ".models", ".models.feature_extraction", ".transforms"):
        sys.modules[f"torchvision{suffix}"] = MagicMock()
    for suffix in (".transforms.functional", ".datasets"):
        sys.modules[f"torchvision{suffix}"] = MagicMock()
    import timm
    import torch

    network = timm.create_model("hrnet_w48", features_only=True, feature_location="").eval()
    with torch.no_grad():
        return measure_median_seconds(
            partial(network, torch.randn(1, 3, 960, 1440)), repeat_count=3
        )


def write_resized_image(source: Path, megapixels: float, directory: Path) -> Path:
    path = directory / f"{megapixels}.jpg"
    with Image.open(source) as image:
        scale = (megapixels * 1e6 / (image.width * image.height)) ** 0.5
        image.resize((round(image.width * scale), round(image.height * scale))).save(
            path, quality=92
        )
    return path


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    baseline_seconds = measure_hrnet_seconds()
    image_paths = context.list_images()
    for method in METHODS:
        analyses = map(partial(funduscope.analyze, method=method), itertools.cycle(image_paths))
        seconds = measure_median_seconds(partial(next, analyses), len(image_paths))
        peak_mb = measure_python("-c", _ANALYZE_SCRIPT, image_paths[0], method)[1]
        yield Timing(f"`analyze`, {method}, 12 MP", seconds, HRNET, baseline_seconds, peak_mb)
    for megapixels in (0.5, 4, 45):
        path = write_resized_image(image_paths[0], megapixels, context.scratch_directory)
        for method in METHODS:
            seconds = measure_median_seconds(partial(funduscope.analyze, path, method=method), 3)
            peak_mb = measure_python("-c", _ANALYZE_SCRIPT, path, method)[1]
            yield Timing(
                f"`analyze`, {method}, {megapixels} MP", seconds, HRNET, baseline_seconds, peak_mb
            )

    for method in METHODS:
        output_directory = context.scratch_directory / method
        seconds, peak_mb = measure_command(
            "analyze", *image_paths, "-o", output_directory, "--method", method
        )
        label = f"command, {method}, each of {len(image_paths)} photographs"
        yield Timing(label, seconds / len(image_paths), HRNET, baseline_seconds, peak_mb)
    cold_runs = [
        measure_command("analyze", image_paths[index], "-o", context.scratch_directory / str(index))
        for index in range(3)
    ]
    seconds, peak_mb = sorted(cold_runs)[1]
    yield Timing(
        "command, net, one photograph from cold", seconds, HRNET, baseline_seconds, peak_mb
    )
    import_seconds = measure_median_seconds(partial(measure_python, "-c", _IMPORT_SCRIPT), 3)
    seconds = measure_median_seconds(partial(measure_command, "--help"))
    yield Timing("`funduscope --help`", seconds, "importing the libraries", import_seconds)


@dataclass(frozen=True)
class Release:
    """A release's sources, run with this interpreter's libraries."""

    source_directory: Path
    scratch_directory: Path

    def measure_function(self, paths: list[Path]) -> list[tuple[float, float]]:
        """Return the seconds of `analyze` for each path, each with the process's peak memory."""
        output_path = self.scratch_directory / "seconds.txt"
        _, peak_mb = measure_python(
            "-c", _TIMING_SCRIPT, output_path, *paths, source_directory=self.source_directory
        )
        return [(float(seconds), peak_mb) for seconds in output_path.read_text().split()]

    def measure_command(self, paths: list[Path]) -> list[tuple[float, float]]:
        with tempfile.TemporaryDirectory(dir=self.scratch_directory) as directory:
            arguments = "analyze", *paths, "-o", directory
            return [measure_command(*arguments, source_directory=self.source_directory)]


def compare_releases(context: BenchmarkContext, checkout: Path, batch_size: int) -> None:
    """Print the median seconds and the peak memory of the release in `checkout` and of this one."""
    checkouts = checkout.resolve(), Path(__file__).resolve().parents[1]
    releases = [Release(path / "src", context.scratch_directory) for path in checkouts]
    image_paths = context.list_images()[:batch_size]
    batch_paths = sorted(context.data_directory.glob(_BATCH_PATTERN))[:batch_size]
    for release in releases:  # writes the bytecode
        release.measure_command(image_paths[:1])
    rounds = [image_paths[index::_ROUND_COUNT] for index in range(_ROUND_COUNT)]
    cold_runs = [[path] for path in image_paths[:_COLD_RUN_COUNT]]
    print("| | Other, s | This, s | Times faster | Other, MB | This, MB |\n" + "|---" * 6 + "|")
    for label, measure, path_lists in [
        ("`analyze`, 12 megapixels", Release.measure_function, rounds),
        ("The command, one photograph from cold", Release.measure_command, cold_runs),
        (f"The command, {len(batch_paths)} photographs", Release.measure_command, [batch_paths]),
    ]:
        samples = [[], []]
        for paths, index in itertools.product(path_lists, range(2)):
            samples[index] += measure(releases[index], paths)
        other, this = (statistics.median(seconds for seconds, _ in rows) for rows in samples)
        peaks = " | ".join(f"{max(peak_mb for _, peak_mb in rows):.0f}" for rows in samples)
        print(f"| {label} | {other:.3g} | {this:.3g} | {other / this:.2f} | {peaks} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare this release's speed with another's.")
    parser.add_argument("data", type=Path, help="the directory of real photographs")
    parser.add_argument("checkout", type=Path, help="the repository root of the other release")
    parser.add_argument("--batch-size", type=int, default=100, help=f"at least {_ROUND_COUNT}")
    arguments = parser.parse_args()
    if not (arguments.checkout / "src" / "funduscope").is_dir():
        parser.error(f"`checkout` must contain src/funduscope, got {arguments.checkout}.")
    with tempfile.TemporaryDirectory() as scratch:
        context = BenchmarkContext(arguments.data.resolve(), Path(scratch), is_full=False)
        # Both releases start from cached bytecode, as an installed package does.
        os.environ |= {"PYTHONPYCACHEPREFIX": f"{scratch}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
        compare_releases(context, arguments.checkout, arguments.batch_size)


if __name__ == "__main__":
    main()
