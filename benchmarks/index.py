"""index.html: writing it, and using it in Chromium."""

import random
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import BenchmarkContext, Timing, measure_seconds
from playwright.sync_api import Page, sync_playwright
from stored_cohorts import EYES, analyze_templates, relate_sizes

from funduscope.clinical.aggregation import Visit, aggregate_visit
from funduscope.core.summary import Row
from funduscope.report.index import write_index

_SIZES = (10_000, 100_000)
_NEXT_FRAME_SCRIPT = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    sample_rows = analyze_templates(context, context.list_images()[:3]).images
    timings = (_time_index(context.scratch_directory, sample_rows, size) for size in _SIZES)
    yield from relate_sizes(_SIZES, "photographs", *timings)


def _time_index(directory: Path, sample_rows: list[Row], image_count: int) -> Iterator[Timing]:
    visits = _make_visits(sample_rows, image_count // len(EYES))
    rows = [row for visit in visits for eye in visit.eyes.values() for row in eye.images]
    seconds = measure_seconds(partial(write_index, directory, rows, visits))
    megabytes = (directory / "index.html").stat().st_size / 1e6
    yield Timing(f"index.html: write {megabytes:.1f} MB", seconds)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        actions = {
            "open": partial(page.goto, (directory / "index.html").as_uri()),
            "search for an ID": partial(page.fill, "#search", visits[-1].patient),
            "clear the search": partial(page.fill, "#search", ""),
            "filter": partial(page.select_option, "#filter", index=1),
            "sort by ID": partial(page.dispatch_event, "#head button", "click"),
            "list the photographs": partial(page.dispatch_event, "#views :nth-child(2)", "click"),
            "next page": partial(page.dispatch_event, "#next", "click"),
        }
        for name, action in actions.items():
            yield Timing(f"index.html: {name}", _measure_action(page, action))
        assert page.text_content("#shown") == f"51–100 of {image_count:,}"


def _make_visits(sample_rows: list[Row], patient_count: int) -> list[Visit]:
    """Return patients whose images are random copies of `sample_rows`."""
    rng, visits = random.Random(0), []
    for patient in (f"P{index:06}" for index in range(patient_count)):
        rows = [
            rng.choice(sample_rows)
            | {"image": f"{patient}/{index}.jpg", "patient": patient, "listed_eye": eye}
            | {"referable_probability": round(rng.random(), 6)}
            for index, eye in enumerate(EYES)
        ]
        visits.append(aggregate_visit(patient, "2027-01-05", rows))
    return visits


def _measure_action(page: Page, action: Callable[[], object]) -> float:
    """Return the seconds from `action` to the end of the next frame."""
    return measure_seconds(lambda: (action(), page.evaluate(_NEXT_FRAME_SCRIPT)))
