"""Deciding which images need work, and committing each worker's outcome."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from funduscope.batch.executors import Executor, map_unordered
from funduscope.batch.jobs import Job, JobScope, ModelIdentity, Outcome, Settings
from funduscope.batch.pool import WorkerLostError
from funduscope.batch.tasks import build_failure, process_job
from funduscope.storage.cohort_database import CohortDatabase
from funduscope.storage.cohort_records import ImageRecord
from funduscope.storage.disk_set import DiskSet
from funduscope.storage.result_directory import (
    IMAGES_DIRECTORY,
    delete_result_and_review,
    get_directory_stamp,
)

logger = logging.getLogger(__name__)

type CompletedJobs = Iterable[tuple[Job, Outcome]]
type ProgressCallback = Callable[[CompletedJobs, int], CompletedJobs]  # wraps (iterable, total)
type ScopeFunction = Callable[[ImageRecord], JobScope]


@dataclass
class JobCounts:
    analyzed: int = 0  # the networks ran, or the attempt failed
    rescreened: int = 0
    stale: int = 0  # the analysis failed, and the earlier result was kept
    fingerprints: set[str | None] = field(default_factory=set)  # of the new results


def select_images(
    database: CohortDatabase, settings: Settings, model: ModelIdentity, get_scope: ScopeFunction
) -> DiskSet:
    """Return the images that need a job, and log which stored results those jobs will replace."""
    images = DiskSet()
    replaced_counts: Counter[str | None] = Counter()
    rescreened_count = 0
    images_directory = f"{database.output_directory / IMAGES_DIRECTORY}{os.sep}"
    for record in database.iter_records():
        scope = get_scope(record)
        if not record.has_result:
            needs_job = scope is JobScope.ANALYZE
        elif scope is not JobScope.REFRESH and record.fingerprint != model.fingerprint:
            needs_job = True
            if record.network_fingerprint == model.network_fingerprint:
                rescreened_count += 1
            elif scope is JobScope.ANALYZE:
                replaced_counts[record.method] += 1
        else:
            lacks_parts = scope is JobScope.ANALYZE and not settings.parts <= record.parts
            directory_stamp = get_directory_stamp(images_directory + record.image)
            needs_job = lacks_parts or record.directory_stamp != directory_stamp
        if needs_job:
            images.add(record.image)
    for method, count in replaced_counts.items():
        origin = (
            f"another `{method}` model or release" if method == settings.method else f"`{method}`"
        )
        logger.warning(
            "Replacing the stored results of %s with those of this `%s` model: %d. Reviews are "
            "kept. To keep both, press Ctrl-C and use another --output.",
            *(origin, settings.method, count),
        )
    if rescreened_count:
        message = "Replacing the stored results of another calibration or pixel size: %d."
        logger.warning(message, rescreened_count)
    return images


def run_jobs(
    database: CohortDatabase,
    executor: Executor,
    images: DiskSet,
    get_scope: ScopeFunction,
    track_progress: ProgressCallback | None = None,
) -> JobCounts:
    """Process `images`, committing each as it completes, so that a kill loses no finished work."""
    counts = JobCounts()
    completed_jobs: CompletedJobs = _execute_jobs(database, executor, images, get_scope)
    if track_progress:
        completed_jobs = track_progress(completed_jobs, len(images))
    while True:
        edited_images = []
        for job, outcome in completed_jobs:
            if not _commit_outcome(database, job, outcome):
                edited_images.append(job.record.image)
            counts.analyzed += outcome.is_analyzed
            counts.fingerprints.add(outcome.fields.get("fingerprint"))
            counts.rescreened += outcome.is_rescreened
            if outcome.error and job.record.has_result and outcome.row is None:
                counts.stale += 1
                logger.warning("%s keeps its earlier result: %s", job.record.image, outcome.error)
        if not edited_images:
            return counts
        completed_jobs = _execute_jobs(
            database, executor, edited_images, lambda _: JobScope.REFRESH
        )


def _execute_jobs(
    database: CohortDatabase, executor: Executor, images: Iterable[str], get_scope: ScopeFunction
) -> Iterator[tuple[Job, Outcome]]:
    records = filter(None, map(database.get_record, images))  # an image can be removed meanwhile
    jobs = (Job(database.output_directory, record, get_scope(record)) for record in records)
    for job, outcome in map_unordered(executor, lambda job: partial(process_job, job=job), jobs):
        yield job, build_failure(job, outcome) if isinstance(outcome, WorkerLostError) else outcome


def _commit_outcome(database: CohortDatabase, job: Job, outcome: Outcome) -> bool:
    """Store `outcome`; return `False` if a review was saved after the worker built its row."""
    image = job.record.image
    directory = job.directory
    with database.write_transaction():
        if database.get_record(image) is None:
            delete_result_and_review(directory)
            return True
        database.update_record(image, **outcome.fields)
        if outcome.directory_stamp not in (None, get_directory_stamp(directory)):
            database.update_record(image, directory_stamp=None)
            return False
        database.update_record(image, directory_stamp=outcome.directory_stamp)
        if outcome.row:
            database.put_row(outcome.row)
    return True
