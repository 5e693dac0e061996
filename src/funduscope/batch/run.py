"""One run over a cohort: discover and register the inputs, analyse them, write the tables."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from funduscope.batch.discovery import Inputs, discover_inputs
from funduscope.batch.executors import Executor, LocalExecutor
from funduscope.batch.grouping import GroupingOptions
from funduscope.batch.jobs import JobScope, ModelIdentity, Settings
from funduscope.batch.planning import JobCounts, ProgressCallback, run_jobs, select_images
from funduscope.batch.pool import WorkerLostError
from funduscope.batch.registration import register_inputs
from funduscope.batch.tables import PatientCounts, check_table_paths, write_tables
from funduscope.batch.tasks import identify_model
from funduscope.cohort import Cohort, open_cohort
from funduscope.core.errors import InputError
from funduscope.inference.model_store import resolve_model_directory
from funduscope.storage.cohort_database import make_write_error
from funduscope.storage.cohort_records import ImageRecord, Property

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSummary:
    status_counts: Counter[str]  # of this run's inputs
    job_counts: JobCounts
    patient_counts: PatientCounts | None  # None in a cohort without patients
    absent_count: int = 0  # images of the whole cohort whose source is absent
    vendor_file_count: int = 0  # files in a camera maker's own format, which were not read

    @property
    def analyzed_count(self) -> int:
        return self.job_counts.analyzed


def run_batch(
    paths: Sequence[Path],
    output_directory: Path,
    executor: Executor,
    grouping_options: GroupingOptions,
    track_progress: ProgressCallback | None = None,
) -> RunSummary:
    """Add the images in `paths` to the cohort, and analyse those without a valid result.

    Raises:
        InputError: An argument or the model is invalid, in which case nothing has been written; or
            `output_directory` cannot be written.
    """
    cohort = Cohort(output_directory.resolve())
    check_table_paths(cohort, grouping_options.manifest)
    inputs = discover_inputs(paths, cohort.output_directory)
    if not (inputs.files or _has_images_below(cohort, inputs)):
        raise inputs.make_empty_error(paths)
    grouping = grouping_options.group_inputs(inputs)
    executor.start_workers(len(inputs.files))
    model = load_model(executor)
    with _lock_output_directory(cohort.output_directory), cohort.open_database() as database:
        input_images = register_inputs(database, inputs, grouping, executor)
        with database.write_transaction():
            database.set_property(Property.LAST_RUN, executor.settings.to_document())

        def get_scope(record: ImageRecord) -> JobScope:
            is_archived = record.has_result and not record.is_present
            is_input = not is_archived and record.image in input_images
            return JobScope.ANALYZE if is_input else JobScope.REFRESH

        images = select_images(database, executor.settings, model, get_scope)
        job_counts = run_jobs(database, executor, images, get_scope, track_progress)
        if job_counts.fingerprints - {model.fingerprint, None}:
            logger.warning("The model changed during the run, or differs by worker. Run again.")
        executor.close()  # frees the workers' memory for the tables of a large cohort
        patient_counts = write_tables(cohort)
        status_counts = Counter(
            status for image, status in database.iter_statuses() if image in input_images
        )
        absent_count = database.count_absent_sources()
    return RunSummary(
        status_counts, job_counts, patient_counts, absent_count, inputs.vendor_file_count
    )


def rescreen_cohort(
    output_directory: str | PathLike[str],
    model_directory: str | PathLike[str],
    cpu_count: int | None = None,
    track_progress: ProgressCallback | None = None,
) -> RunSummary:
    """Apply a model's calibration to every stored result of the same networks.

    Neither the photographs nor a network run are needed. Other results stay as they are.

    Raises:
        InputError: There is no cohort, or the model is invalid or for another method.
    """
    cohort = open_cohort(output_directory)
    check_table_paths(cohort)
    settings = read_last_settings(cohort)
    settings = replace(settings, model=resolve_model_directory(settings.method, model_directory))
    with (
        closing(LocalExecutor(settings, cpu_count)) as executor,
        _lock_output_directory(cohort.output_directory),
        cohort.open_database() as database,
    ):
        executor.start_workers(database.count_records())
        model = load_model(executor)

        def get_scope(record: ImageRecord) -> JobScope:
            return JobScope.RESCREEN if is_rescreenable(record, model) else JobScope.REFRESH

        images = select_images(database, settings, model, get_scope)
        job_counts = run_jobs(database, executor, images, get_scope, track_progress)
        executor.close()
        results = (record for record in database.iter_records() if record.has_result)
        flag_counts = Counter(is_rescreenable(record, model) for record in results)
        if flag_counts[False]:
            message = (
                "Not screened again, for other networks or no stored result: %d. Analyse them."
            )
            logger.warning(message, flag_counts[False])
        if flag_counts[True]:
            with database.write_transaction():
                database.set_property(Property.LAST_RUN, settings.to_document())
        status_counts = Counter(status for _, status in database.iter_statuses())
        return RunSummary(
            status_counts, job_counts, write_tables(cohort), database.count_absent_sources()
        )


def is_rescreenable(record: ImageRecord, model: ModelIdentity) -> bool:
    """Return whether the image has a stored result from the networks of `model`."""
    return bool(record.parts) and record.network_fingerprint == model.network_fingerprint


def read_last_settings(cohort: Cohort) -> Settings:
    """Return the settings of the latest run, or the defaults if there was none."""
    if not cohort.exists:
        return Settings()
    with cohort.open_database() as database:
        return Settings.from_document(database.get_property(Property.LAST_RUN, {}))


def _has_images_below(cohort: Cohort, inputs: Inputs) -> bool:
    """An input directory may be empty because its images were archived or their drive is away."""
    if not cohort.exists:
        return False
    with cohort.open_database() as database:
        paths = (Path(record.path) for record in database.iter_records())
        return any(not inputs.directories.isdisjoint(path.parents) for path in paths)


def load_model(executor: Executor) -> ModelIdentity:
    """Have a worker load the model. Raises `InputError` if it cannot."""
    try:
        model = executor.get_result(executor.submit_task(identify_model))
    except WorkerLostError as error:
        raise InputError("No worker could load the model. Check it and the memory.") from error
    if not model.is_calibrated:
        logger.warning(
            "The model has no calibration and refers nobody. Run `funduscope calibrate`."
        )
    return model


@contextmanager
def _lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Exclude other runs. The operating system releases the lock if this process dies."""
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(output_directory / ".run.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            logger.info("Another run is writing to %s. Waiting for it to end.", output_directory)
            lock.acquire(poll_interval=0.2)
    except OSError as error:
        raise make_write_error(output_directory, error) from error
    try:
        yield
    finally:
        lock.release()
