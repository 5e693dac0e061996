"""Reading and writing a cohort's tables: `open_cohort`, the patient worklist and the CSV files."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from harness import BenchmarkContext, Timing, measure_command, measure_python, measure_seconds
from stored_cohorts import (
    analyze_templates,
    get_cohort_sizes,
    get_image_name,
    get_patient_id,
    relate_sizes,
    replicate_results,
)

import funduscope
from funduscope.batch.tables import write_tables
from funduscope.cohort import Cohort
from funduscope.review.service import Reviewer, ReviewService

_LESION_TABLE_SIZES = (20, 200)
_READ_TABLE_SCRIPT = "import sys, funduscope; funduscope.open_cohort(sys.argv[1]).images"


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    templates = analyze_templates(context, context.list_images()[:3])

    def replicate(image_count: int) -> Cohort:
        directory = context.scratch_directory / str(image_count)
        return replicate_results(templates, directory, image_count)

    sizes = get_cohort_sizes(context)
    yield from relate_sizes(sizes, "photographs", *map(_time_tables, map(replicate, sizes)))
    sizes = _LESION_TABLE_SIZES
    yield from relate_sizes(sizes, "photographs", *map(_time_lesions, map(replicate, sizes)))


def _time_tables(cohort: Cohort) -> Iterator[Timing]:
    for table in ("images", "eyes", "patients"):
        yield Timing(f"open_cohort().{table}", measure_seconds(partial(_read_table, cohort, table)))
    seconds, peak_mb = measure_python("-c", _READ_TABLE_SCRIPT, cohort.output_directory)
    yield Timing("open_cohort().images in a new process", seconds, peak_mb=peak_mb)
    with closing(ReviewService(cohort.output_directory)) as service:
        seconds = measure_seconds(partial(service.get_worklist, Reviewer("Kim")))
    yield Timing("the review server's worklist", seconds)
    yield Timing("write the tables and index.html", measure_seconds(partial(write_tables, cohort)))
    seconds, peak_mb = measure_command("remove", cohort.output_directory, "--identifiers")
    yield Timing("remove --identifiers", seconds, peak_mb=peak_mb)
    yield from _time_unassigned(cohort)


def _time_unassigned(cohort: Cohort) -> Iterator[Timing]:
    """Each visit depends on the images without a patient: here, all but 20."""
    indices = range(0, 80, 4)
    with cohort.open_database() as database, database.write_transaction():
        for index in indices:
            database.update_record(get_image_name(index), patient=get_patient_id(index))
    seconds = measure_seconds(lambda: [cohort.get_visits(get_patient_id(i)) for i in indices])
    yield Timing(f"look up {len(indices)} patients, all others unassigned", seconds)


def _time_lesions(cohort: Cohort) -> Iterator[Timing]:
    yield Timing("open_cohort().lesions", measure_seconds(partial(_read_table, cohort, "lesions")))


def _read_table(cohort: Cohort, table: str) -> None:
    assert getattr(funduscope.open_cohort(cohort.output_directory), table)
