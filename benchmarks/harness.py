"""Benchmark helpers. Each topic module has `run_benchmarks(context) -> Iterator[Timing]`."""

import io
import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

PREVIOUS_RELEASE = "7a202c2"  # the commit of 0.1.0


@dataclass(frozen=True)
class BenchmarkContext:
    data_directory: Path  # real photographs
    scratch_directory: Path  # empty, and removed afterwards
    is_full: bool  # also run the sizes that take minutes

    def list_images(self) -> list[Path]:
        """Return the 27 12-megapixel JPEGs of IDRiD A's test split."""
        pattern = "IDRiD/A. Segmentation/1. Original Images/b. Testing*/*.jpg"
        return sorted(self.data_directory.glob(pattern))


@dataclass(frozen=True)
class Timing:
    label: str
    seconds: float
    baseline: str | None = None
    baseline_seconds: float | None = None
    peak_mb: float | None = None
    is_constant: bool = False  # the job is the same at every input size


def extract_previous_release(context: BenchmarkContext) -> Path:
    """Return a `source_directory` for `measure_python`, taken from this repository's history."""
    command = ["git", "archive", PREVIOUS_RELEASE, "src"]
    content = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(context.scratch_directory / PREVIOUS_RELEASE)
    return context.scratch_directory / PREVIOUS_RELEASE / "src"


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the median wall time of `function`, after one warm-up call."""
    function()
    return sorted(measure_seconds(function) for _ in range(repeat_count))[repeat_count // 2]


def measure_python(
    *arguments: str | Path, source_directory: Path | None = None
) -> tuple[float, float]:
    """Return the wall time and peak RSS (MB) of a new Python process and its children.

    The process imports `funduscope` from `source_directory`, if that is given.
    """
    search_path = map(str, filter(None, [source_directory, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
    start_time, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=environment)
    while process.poll() is None:
        try:
            process_tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in process_tree))
        except psutil.NoSuchProcess:
            pass
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start_time, peak / 1e6


def measure_command(
    *arguments: str | Path, source_directory: Path | None = None
) -> tuple[float, float]:
    """Call `measure_python` on the `funduscope` command."""
    return measure_python("-m", "funduscope", *arguments, source_directory=source_directory)
