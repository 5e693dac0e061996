"""Letters and `compare`, for patients with two visits: by their number, and by the cohort's."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import cv2
from harness import BenchmarkContext, Timing, measure_command, measure_seconds
from stored_cohorts import (
    analyze_templates,
    get_cohort_sizes,
    get_image_name,
    get_patient_id,
    relate_sizes,
    replicate_results,
)

import funduscope
from funduscope.cohort import Cohort
from funduscope.review.alignment import render_previous_visit
from funduscope.review.downloads import DownloadKind, create_download
from funduscope.review.service import ReviewService
from funduscope.review.tiles import DisplayMode


def run_benchmarks(context: BenchmarkContext) -> Iterator[Timing]:
    paths = [context.scratch_directory / f"{visit}.jpg" for visit in "12"]
    image = cv2.imread(context.list_images()[0])
    size = image.shape[1::-1]
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 5, 0.95)
    cv2.imwrite(paths[0], image)
    cv2.imwrite(paths[1], cv2.warpAffine(image, matrix, size))
    templates = analyze_templates(context, paths)

    def replicate(image_count: int) -> Cohort:
        directory = context.scratch_directory / str(image_count)
        return replicate_results(templates, directory, image_count, visits="12")

    sizes = (40, 400) if context.is_full else (4, 40)
    cohorts = list(map(replicate, sizes))
    yield from relate_sizes(sizes, "photographs", *map(_time_all_patients, cohorts))
    funduscope.write_reports(cohorts[0].output_directory, patients=get_patient_id(0))  # warm-up
    sizes = get_cohort_sizes(context)
    yield from relate_sizes(sizes, "photographs", *map(_time_one_patient, map(replicate, sizes)))


def _time_all_patients(cohort: Cohort) -> Iterator[Timing]:
    for command, *options in (("report", "--by-patient"), ("compare",)):
        seconds, peak_mb = measure_command(command, cohort.output_directory, *options)
        yield Timing(" ".join([command, *options]), seconds, peak_mb=peak_mb)


def _time_one_patient(cohort: Cohort) -> Iterator[Timing]:
    directory, image = cohort.output_directory, get_image_name(1)
    with closing(ReviewService(directory)) as service:
        actions = {
            "write_reports for one patient": partial(
                funduscope.write_reports, directory, patients=get_patient_id(0)
            ),
            "the review page's letter": partial(
                create_download, service, DownloadKind.LETTER, image
            ),
            "the review page's flicker": partial(
                render_previous_visit, service, image, DisplayMode.COLOUR
            ),
        }
        for label, action in actions.items():
            yield Timing(label, measure_seconds(action), is_constant=True)
    for command in ("report", "compare"):
        seconds, peak_mb = measure_command(command, directory, "--patient", get_patient_id(4))
        yield Timing(f"{command} --patient", seconds, peak_mb=peak_mb, is_constant=True)
