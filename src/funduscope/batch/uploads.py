"""Adding single files to a cohort, as the review page does. Safe during a run."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from funduscope.batch.assignment import contradicts_record
from funduscope.batch.discovery import Inputs
from funduscope.batch.editing import assign_image
from funduscope.batch.executors import Executor, LocalExecutor
from funduscope.batch.grouping import Assignment, Grouping, parse_assignment
from funduscope.batch.jobs import JobScope, Settings
from funduscope.batch.planning import run_jobs
from funduscope.batch.registration import register_inputs
from funduscope.batch.run import load_model, read_last_settings
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.core.summary import Row
from funduscope.storage.cohort_database import CohortDatabase
from funduscope.storage.cohort_records import ImageRecord
from funduscope.storage.disk_set import DiskSet
from funduscope.storage.result_directory import UPLOADS_DIRECTORY, get_file_stamp, hash_file


class UploadAnalyzer:
    """Analyses files in one worker process, with the settings of the cohort's latest run."""

    def __init__(
        self, cohort: Cohort, create_executor: Callable[[Settings], Executor] | None = None
    ) -> None:
        self._cohort = cohort
        self._create_executor = create_executor or partial(LocalExecutor, cpu_count=None)
        self._executor: Executor | None = None
        self._lock = threading.Lock()

    def analyze_file(
        self,
        path: Path,
        patient: str | None = None,
        visit: str | None = None,
        eye: str | None = None,
    ) -> Row:
        """Add the file at `path`, and return its row; for known content, the existing row.

        Without `patient`, the cohort's stored grouping rule applies. An unreadable file gets an
        error row.

        Raises:
            InputError: `patient`, `eye` or the model is invalid, or the cohort cannot be written.
        """
        assignment = parse_assignment(patient, visit, eye) if patient else Assignment()
        path = path.parent.resolve() / path.name
        with self._lock, self._cohort.open_database() as database:
            if record := _find_known_record(database, path, assignment):
                image = record.image
                if patient:
                    assign_image(self._cohort, image, patient, visit, eye)
            else:
                image = self._add_file(database, path, assignment)
        if row := self._cohort.get_row(image):
            return row
        raise InputError(f"{path.name} was removed from the cohort during its analysis.")

    def close(self) -> None:
        if self._executor:
            self._executor.close()
            self._executor = None

    def _add_file(self, database: CohortDatabase, path: Path, assignment: Assignment) -> str:
        executor = self._get_executor()
        uploads_directory = database.output_directory / UPLOADS_DIRECTORY
        base_directory = (
            uploads_directory if path.is_relative_to(uploads_directory) else path.parent
        )
        inputs = Inputs(str(base_directory), DiskSet([str(path)]))
        grouping = Grouping()
        if assignment.patient:
            grouping = Grouping(
                assignments={str(path): assignment},
                is_patient_requested=True,
                is_visit_requested=True,
            )
        images = register_inputs(database, inputs, grouping, executor, is_upload=True)
        run_jobs(database, executor, images, lambda _: JobScope.ANALYZE)
        return next(iter(images))

    def _get_executor(self) -> Executor:
        settings = read_last_settings(self._cohort)
        if self._executor is None or self._executor.settings != settings:
            self.close()
            self._executor = self._create_executor(settings)
            self._executor.start_workers(1)
        load_model(self._executor)  # an invalid model must not leave a pending image behind
        return self._executor


def _find_known_record(
    database: CohortDatabase, path: Path, assignment: Assignment
) -> ImageRecord | None:
    """Return an analysed image with these bytes whose own source still exists."""
    for record in database.find_records("content_hash", hash_file(path) or ""):
        is_present = get_file_stamp(record.path) == record.file_stamp
        if record.has_result and is_present and not contradicts_record(assignment, record):
            return record
    return None
