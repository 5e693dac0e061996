"""The review page in real Chromium, from a key or a click to the frame that shows its result."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from harness import BenchmarkContext, Timing
from playwright.sync_api import Page, sync_playwright
from stored_cohorts import (
    analyze_templates,
    detach_result,
    get_cohort_sizes,
    relate_sizes,
    replicate_results,
)

import funduscope
from funduscope.cohort import Cohort
from funduscope.core.layers import LESION_KINDS

PATIENT_COUNT = 5  # That the reviewer opens.
CLICKS_PER_KIND = 2
DWELL_TIME_MS = 1500  # Simulated reading time per patient.
CLICK_INTERVAL_MS = 500

# Measures from the next input event until the canvas attribute `field` changes.
_TIMER_SCRIPT = """([event, field]) => {
  const canvas = document.getElementById("viewer");
  const before = canvas.dataset[field];
  let start;
  addEventListener(event, ({ timeStamp }) => (start = timeStamp), { once: true, capture: true });
  window.elapsed = new Promise((done) => {
    const stop = () => setTimeout(() => done((performance.now() - start) / 1000));
    const toast = document.getElementById("toast");
    const watcher = new MutationObserver(() => canvas.dataset[field] !== before && stop());
    watcher.observe(canvas, { attributes: true });
    new MutationObserver(() => toast.hidden || done(null)).observe(toast, { childList: true });
  });
}"""


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    templates = analyze_templates(context, context.list_images()[:3])
    sizes, timings = get_cohort_sizes(context), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for size in sizes:
            cohort = replicate_results(templates, context.scratch_directory / str(size), size)
            with browser.new_page(viewport={"width": 1366, "height": 768}) as page:
                timings.append(list(_time_page(page, cohort)))
    yield from relate_sizes(sizes, "photographs", *timings)


def _time_page(page: Page, cohort: Cohort) -> Iterator[Timing]:
    arguments = ["review", cohort.output_directory, "--no-browser"]
    command = [sys.executable, "-m", "funduscope", *arguments]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            yield Timing("review: start the server", time.perf_counter() - start_time)
            for label, load in (("open", partial(page.goto, url)), ("reload", page.reload)):
                start_time = time.perf_counter()
                load()
                page.wait_for_selector("#viewer[data-image]")
                yield Timing(f"review: {label} the page", time.perf_counter() - start_time)
                page.wait_for_timeout(2 * DWELL_TIME_MS)  # The server loads its kernels.
            yield from _time_interactions(page, cohort)
        finally:
            server.terminate()


def _time_interactions(page: Page, cohort: Cohort) -> Iterator[Timing]:
    def time_navigation(key: str) -> float | None:
        page.wait_for_timeout(DWELL_TIME_MS)
        return _time_action(page, "keydown", "image", partial(page.keyboard.press, key))

    forward_times = [time_navigation("n") for _ in range(PATIENT_COUNT - 1)]
    yield from _summarize_times("the next patient, 4 × 12 MP", forward_times)
    # Backwards, nothing is prefetched, but the first two patients are still cached.
    backward_times = [time_navigation("p") for _ in range(PATIENT_COUNT - 1)]
    yield from _summarize_times("a patient who was not prefetched", backward_times[2:])
    yield from _summarize_times("the next field", [time_navigation(".") for _ in range(3)])
    yield from _summarize_times(
        "a click's outline, saved and measured", list(_time_clicks(page, cohort))
    )


def _time_clicks(page: Page, cohort: Cohort) -> Iterator[float | None]:
    """Click on lesions of the most urgent patient, while the tables are being written."""
    viewer = page.locator("#viewer")
    findings = funduscope.load(detach_result(cohort, viewer.get_attribute("data-image"))).findings
    left, top, right, _ = map(float, viewer.get_attribute("data-bounds").split(","))
    box = viewer.bounding_box()
    scale = box["width"] / (right - left)
    page.keyboard.press("c")
    for number, kind in enumerate(LESION_KINDS, 1):
        page.keyboard.press(str(number))
        for lesion in findings.get_lesions(kind)[:CLICKS_PER_KIND]:
            x, y = box["x"] + (lesion.x - left) * scale, box["y"] + (lesion.y - top) * scale
            page.wait_for_timeout(CLICK_INTERVAL_MS)
            yield _time_action(page, "pointerup", "version", partial(page.mouse.click, x, y))


def _time_action(page: Page, event: str, field: str, action: Callable[[], None]) -> float | None:
    """Return the latency in seconds, or `None` if an edit was rejected."""
    page.evaluate(_TIMER_SCRIPT, [event, field])
    action()
    return page.evaluate("window.elapsed")


def _summarize_times(name: str, latencies: list[float | None]) -> Iterator[Timing]:
    latencies = [latency for latency in latencies if latency is not None]
    yield Timing(f"review: {name}, median of {len(latencies)}", median(latencies), is_constant=True)
    yield Timing(f"review: {name}, slowest", max(latencies), is_constant=True)
