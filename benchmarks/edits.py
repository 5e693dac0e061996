"""The review server's time for one edit, by the length of the photograph's review."""

import itertools
import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import BenchmarkContext, Timing, measure_median_seconds, measure_seconds
from stored_cohorts import (
    analyze_templates,
    detach_result,
    get_image_name,
    relate_sizes,
    replicate_results,
)

import funduscope
from funduscope.core.history import EditHistory
from funduscope.corrections import edits
from funduscope.review.commands import EditRequest
from funduscope.review.service import Reviewer, ReviewService
from funduscope.storage.reviews import write_history

_REVIEWER = Reviewer("Kim")


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    templates = analyze_templates(context, context.list_images()[:1])

    def time_review(edit_count: int) -> Iterator[Timing]:
        directory = context.scratch_directory / str(edit_count)
        cohort = replicate_results(templates, directory, 1, is_grouped=False)
        _write_review(detach_result(cohort, get_image_name(0)), edit_count)
        with closing(ReviewService(directory)) as service:
            yield from _time_requests(service, get_image_name(0))

    sizes = (1_000, 10_000)
    shortest, *timings = (list(time_review(edit_count)) for edit_count in (10, *sizes))
    for timing in shortest:
        yield replace(timing, label=f"{timing.label}; 10 edits")
    yield from relate_sizes(sizes, "edits", *timings)


def _write_review(directory: Path, edit_count: int) -> None:
    """Accept and reject the detected lesions in turn, `edit_count` times in all."""
    analysis = funduscope.load(directory)
    lesions = itertools.islice(itertools.cycle(analysis.lesions), edit_count)
    events = tuple(
        replace(
            edits.accept_lesion(lesion) if index % 3 else edits.reject_lesion(lesion),
            by=_REVIEWER.name,
            at="2027-01-05T09:00:00+00:00",
        )
        for index, lesion in enumerate(lesions)
    )
    write_history(directory, EditHistory(analysis.provenance.content_hash, edit_count, events))


def _time_requests(service: ReviewService, image: str) -> Iterator[Timing]:
    yield Timing(
        "open a photograph", measure_seconds(partial(service.open_visit, image, _REVIEWER))
    )
    (photograph,) = service.open_visit(image, _REVIEWER)["photographs"]

    def reject_lesion() -> None:
        nonlocal photograph
        request = EditRequest(
            id=photograph["version"],
            targets=[{"image": image, "version": photograph["version"]}],
            command={"action": "reject", "lesion": photograph["lesions"][0]["key"]},
        )
        response = service.apply_edit(request, _REVIEWER)
        json.dumps(response)
        (photograph,) = response["photographs"]

    yield Timing("reject a lesion", measure_median_seconds(reject_lesion, 3), is_constant=True)
