"""Decoding, the input checks and the table reader."""

import csv
import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import tifffile
from harness import BenchmarkContext, Timing, measure_median_seconds
from PIL import Image

from funduscope import InputError
from funduscope.io.colour_profiles import get_named_profile
from funduscope.io.photograph import read_photograph
from funduscope.io.tables import read_table
from funduscope.preprocessing.field_detection import detect_field
from funduscope.preprocessing.field_layout import classify_field_layout


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    jpeg_path, scratch = context.list_images()[0], context.scratch_directory
    rgb = read_photograph(jpeg_path).rgb
    Image.fromarray(rgb).save(
        scratch / "adobe.jpg", quality=95, icc_profile=get_named_profile("ADOBERGB")
    )
    tifffile.imwrite(scratch / "12_bit.tif", rgb.astype(np.uint16) << 4)
    paths = {
        "JPEG": jpeg_path,
        "Adobe RGB JPEG": scratch / "adobe.jpg",
        "12-bit TIFF": scratch / "12_bit.tif",
    }
    for label, path in paths.items():
        yield Timing(
            f"decode and hash a 12 MP {label}",
            measure_median_seconds(partial(read_photograph, path)),
            "Pillow, no checks or conversion",
            measure_median_seconds(partial(_decode_with_pillow, path)),
        )
    yield Timing(
        "look for a second field, 12 MP",
        measure_median_seconds(partial(classify_field_layout, rgb, detect_field(rgb))),
        "field detection",
        measure_median_seconds(partial(detect_field, rgb)),
    )
    os.truncate(scratch / "adobe.jpg", 10**9)
    yield Timing(
        "refuse a JPEG with a 1 GB tail",
        measure_median_seconds(partial(_try_reading, scratch / "adobe.jpg")),
    )
    yield from _time_tables(scratch, 100_000 if context.is_full else 10_000)


def _decode_with_pillow(path: Path) -> np.ndarray:
    content = path.read_bytes()
    hashlib.sha256(content).hexdigest()
    return np.asarray(Image.open(io.BytesIO(content)))


def _try_reading(path: Path) -> None:
    with suppress(InputError):
        read_photograph(path)


def _time_tables(directory: Path, row_count: int) -> Iterator[Timing]:
    rows = [("image", "patient", "eye", "grade")]
    rows += [
        (f"{index}.jpg", f"P{index // 2}", "LR"[index % 2], index % 5) for index in range(row_count)
    ]
    with (directory / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in rows:
        sheet.append(row)
    workbook.save(directory / "a.xlsx")
    baseline_seconds = measure_median_seconds(
        lambda: list(openpyxl.load_workbook(directory / "a.xlsx", read_only=True).active.values), 1
    )
    for suffix in ("csv", "xlsx"):
        seconds = measure_median_seconds(partial(read_table, directory / f"a.{suffix}"), 3)
        yield Timing(f"read {row_count:,} rows of {suffix}", seconds, "openpyxl", baseline_seconds)
