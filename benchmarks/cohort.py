"""Cohorts: scaling with CPUs and images, memory, resuming, Dask, decoding and DICOM."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
import pydicom
from harness import BenchmarkContext, Timing, measure_command, measure_median_seconds
from PIL import Image
from pydicom.encaps import encapsulate
from stored_cohorts import (
    PATTERN,
    analyze_templates,
    get_cohort_sizes,
    get_input_directory,
    replicate_results,
)

import funduscope
from funduscope.cohort import Cohort
from funduscope.exporters.formats.dicom import build_dicom_objects
from funduscope.io.photograph import read_photograph

_MAX_MEMORY_GROWTH = 1.25  # of the command's own process, for ten times the images


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    yield from _time_decoding(context)
    yield from _time_cohort_sizes(context)
    yield from _time_two_cpus(context)
    yield from time_resuming(context)


def _link_images(context: BenchmarkContext, image_count: int) -> Path:
    """Return a directory of links that cycle through the benchmark's images."""
    directory = context.scratch_directory / f"cohort-{image_count}"
    if not directory.exists():
        directory.mkdir()
        for index, path in enumerate(islice(cycle(context.list_images()), image_count)):
            (directory / f"{index:04}.jpg").symlink_to(path.resolve())
    return directory


def _time_cohort_sizes(context: BenchmarkContext) -> Iterator[Timing]:
    """Memory must be the same for 1,000 images as for 100."""
    for image_count in (1, 100, 1000) if context.is_full else (1,):
        output_directory = context.scratch_directory / f"out-{image_count}"
        input_directory = _link_images(context, image_count)
        seconds, peak_mb = measure_command("analyze", input_directory, "-o", output_directory)
        yield Timing(f"analyze, {image_count} × 12 MP", seconds, peak_mb=peak_mb)


def _time_two_cpus(context: BenchmarkContext) -> Iterator[Timing]:
    """Two CPUs must give 1.7 times the throughput of one."""
    image_count = 100 if context.is_full else 27
    input_directory, label = _link_images(context, image_count), f"{image_count} × 12 MP"
    tables = set()

    def measure_run(name: str, *options: str) -> tuple[float, float]:
        output_directory = context.scratch_directory / name
        result = measure_command("analyze", input_directory, "-o", output_directory, *options)
        tables.add((output_directory / "summary.csv").read_bytes())
        return result

    serial_seconds, _ = measure_run("serial", "--jobs", "1")
    seconds, peak_mb = measure_run("parallel", "--jobs", "2")
    yield Timing(f"analyze --jobs 2, {label}", seconds, "--jobs 1", serial_seconds, peak_mb)

    start_time = time.perf_counter()
    assert sum(1 for _ in funduscope.analyze_many(input_directory, 2)) == image_count
    yield Timing(f"analyze_many, {label}", time.perf_counter() - start_time, "--jobs 2", seconds)

    with _start_dask(context.scratch_directory / "scheduler.json") as address:
        dask_seconds, _ = measure_run("dask", "--scheduler", address)
    assert len(tables) == 1, "the three runs gave different tables"
    yield Timing(f"analyze on 2 Dask workers, {label}", dask_seconds, "--jobs 2", seconds)


@contextmanager
def _start_dask(address_file: Path) -> Iterator[str]:
    from distributed import Client

    options = ["--host", "127.0.0.1", "--scheduler-file", str(address_file)]
    options += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker_arguments = ["worker", "--nthreads", "1", "--no-nanny"]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *options], stderr=subprocess.DEVNULL)
        for role in (["scheduler", "--port", "0"], worker_arguments, worker_arguments)
    ]
    try:
        with Client(scheduler_file=str(address_file)) as client:
            client.wait_for_workers(2)
        yield json.loads(address_file.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def time_resuming(context: BenchmarkContext) -> Iterator[Timing]:
    """Add one image to finished cohorts of two sizes, without and with patients."""
    templates, peaks_mb = analyze_templates(context, context.list_images()[:1]), []
    for image_count in get_cohort_sizes(context):
        directory = context.scratch_directory / f"finished-{image_count}"
        cohort = replicate_results(templates, directory, image_count, is_grouped=False)
        input_directory = get_input_directory(cohort)
        for index, label in enumerate([f"{image_count}", f"{image_count} with patients"]):
            if index:
                measure_command("analyze", input_directory, "-o", directory, "--pattern", PATTERN)
            new_path = input_directory / f"new{index}_left.jpg"
            new_path.symlink_to(context.list_images()[1 + index].resolve())
            first_seconds, seconds, peak_mb = _measure_resume(new_path, cohort, image_count + index)
            yield Timing(f"resume over {label}, to the first new result", first_seconds)
            yield Timing(f"resume over {label}, with tables", seconds, peak_mb=peak_mb)
            peaks_mb.append(peak_mb)
    for small_mb, large_mb in zip(peaks_mb[:2], peaks_mb[2:], strict=True):
        assert large_mb <= _MAX_MEMORY_GROWTH * small_mb, f"{small_mb} MB grew to {large_mb} MB"


def _measure_resume(
    new_path: Path, cohort: Cohort, reused_count: int
) -> tuple[float, float, float]:
    """Return the seconds to the result of `new_path` and to the end, and the parent's peak MB."""
    result_path = cohort.get_result_directory(new_path.name) / "result.json"
    start_time, first_seconds, peak_bytes = time.perf_counter(), None, 0
    arguments = ["analyze", new_path.parent, "-o", cohort.output_directory]
    process = psutil.Popen(
        [sys.executable, "-m", "funduscope", *arguments], stdout=subprocess.PIPE, text=True
    )
    with closing(process.stdout):
        while process.poll() is None:
            if not first_seconds and result_path.exists():
                first_seconds = time.perf_counter() - start_time
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.02)
        assert first_seconds and f"({reused_count} done earlier)" in process.stdout.read()
    return first_seconds, time.perf_counter() - start_time, peak_bytes / 1e6


def _time_decoding(context: BenchmarkContext) -> Iterator[Timing]:
    jpeg_path = context.list_images()[0]
    dicom_path = _convert_to_dicom(jpeg_path, context.scratch_directory / "photograph.dcm")
    yield Timing(
        "read a 12 MP JPEG",
        measure_median_seconds(lambda: read_photograph(jpeg_path)),
        "Pillow",
        measure_median_seconds(lambda: np.asarray(Image.open(jpeg_path))),
    )
    yield Timing(
        "read a 12 MP JPEG in DICOM",
        measure_median_seconds(lambda: read_photograph(dicom_path)),
        "pydicom",
        measure_median_seconds(lambda: pydicom.dcmread(dicom_path).pixel_array, 1),
    )
    analysis = funduscope.analyze(dicom_path)
    seconds = measure_median_seconds(lambda: build_dicom_objects(analysis), 3)
    yield Timing("export a 12 MP result as DICOM", seconds)


def _convert_to_dicom(jpeg_path: Path, dicom_path: Path) -> Path:
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(read_photograph(jpeg_path).rgb, "RGB", 8)
    dataset.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
    dataset.StudyInstanceUID = pydicom.uid.generate_uid()
    dataset.SeriesInstanceUID = pydicom.uid.generate_uid()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    dataset.PixelData = encapsulate([jpeg_path.read_bytes()])
    dataset.save_as(dicom_path, enforce_file_format=True)
    return dicom_path
