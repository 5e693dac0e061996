"""Against the previous release: migrating its cohort, and the first grouping into patients."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from harness import (
    PREVIOUS_RELEASE,
    BenchmarkContext,
    Timing,
    extract_previous_release,
    measure_command,
    measure_seconds,
)
from stored_cohorts import (
    PATTERN,
    analyze_templates,
    get_cohort_sizes,
    get_image_name,
    get_input_directory,
    link_result,
    relate_sizes,
    replicate_results,
)

import funduscope
from funduscope.cohort import Cohort
from funduscope.review.service import Reviewer, ReviewService
from funduscope.storage.result_directory import DATABASE_FILE, get_file_stamp


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    path, scratch = context.list_images()[0], context.scratch_directory.resolve()
    templates, old_templates = analyze_templates(context, [path]), Cohort(scratch / "old-templates")
    measure_old_command = partial(
        measure_command, source_directory=extract_previous_release(context)
    )
    measure_old_command("analyze", path, "-o", old_templates.output_directory)

    def time_size(image_count: int) -> Iterator[Timing]:
        directory = scratch / str(image_count)
        cohort = replicate_results(templates, directory, image_count, is_grouped=False)
        old_cohort = _replicate_format_1(old_templates, scratch / f"old-{image_count}", image_count)
        old_seconds, old_mb = measure_old_command(*_make_grouping_arguments(old_cohort))
        seconds, peak_mb = measure_command(*_make_grouping_arguments(cohort))
        baseline = f"{PREVIOUS_RELEASE} in {old_mb:.0f} MB", old_seconds
        yield Timing("analyze --pattern, the first grouping", seconds, *baseline, peak_mb)
        yield from _time_migration(old_cohort)

    sizes = get_cohort_sizes(context)
    yield from relate_sizes(sizes, "photographs", *map(time_size, sizes))


def _make_grouping_arguments(cohort: Cohort) -> list[str | Path]:
    input_directory = get_input_directory(cohort)
    return ["analyze", input_directory, "-o", cohort.output_directory, "--pattern", PATTERN]


def _replicate_format_1(templates: Cohort, directory: Path, image_count: int) -> Cohort:
    """Like `replicate_results`, for a cohort of one image that the previous release wrote."""
    cohort = Cohort(directory)
    directory.mkdir()
    path = shutil.copy(templates.output_directory / DATABASE_FILE, directory)
    with closing(sqlite3.connect(path)) as connection, connection:
        ((name, _, _, _, *fields, _),) = connection.execute("DELETE FROM entries RETURNING *")
        ((_, *row),) = connection.execute("DELETE FROM rows RETURNING *")
        for index in range(image_count):
            image = get_image_name(index)
            source = link_result(cohort, image, templates.get_result_directory(name))
            entry = image, bytes(source), get_file_stamp(source), f"{index:064}", *fields, image
            connection.execute(f"INSERT INTO entries VALUES (?{', ?' * 10})", entry)
            connection.execute(
                "INSERT INTO rows VALUES (?1, ?2, ?3, json_set(?4, '$[0]', ?1))", (image, *row)
            )
    return cohort


def _time_migration(cohort: Cohort) -> Iterator[Timing]:
    directory = cohort.output_directory
    content = (directory / DATABASE_FILE).read_bytes()
    seconds = measure_seconds(partial(funduscope.open_cohort, directory))
    yield Timing("migrate in open_cohort", seconds)

    (directory / DATABASE_FILE).write_bytes(content)
    seconds, peak_mb = measure_command("remove", directory, "--missing")
    yield Timing("migrate in a command, with new tables", seconds, peak_mb=peak_mb)

    def build_worklist() -> None:
        with closing(ReviewService(directory)) as service:
            assert service.get_worklist(Reviewer("Kim"))

    (directory / DATABASE_FILE).write_bytes(content)
    seconds = measure_seconds(build_worklist)
    yield Timing("migrate in the review server, with worklist and new tables", seconds)
