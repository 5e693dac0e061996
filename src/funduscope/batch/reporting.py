"""Selection and writing of a cohort's image reports and patient letters."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from funduscope.batch.exporting import select_image_names
from funduscope.batch.tables import write_cohort_index
from funduscope.clinical.aggregation import Visit
from funduscope.cohort import Cohort, open_cohort
from funduscope.core.errors import InputError
from funduscope.corrections import load_reviewed
from funduscope.exporters.stored_results import OutputSummary, ProgressTracker, StoredResults
from funduscope.report import staleness
from funduscope.report.documents import DocumentContent, render_document
from funduscope.report.formats import DocumentFormat
from funduscope.report.image_report import build_image_report
from funduscope.report.letter import build_letter
from funduscope.report.paths import LETTERS_DIRECTORY, REPORTS_DIRECTORY, get_letter_stem
from funduscope.report.stamps import add_stamp

_logger = logging.getLogger(__name__)

# Takes a document's file stem, and returns its content and fingerprint.
type _Builder = Callable[[str], tuple[DocumentContent, str]]


def write_reports(
    results_directory: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    images: str | Iterable[str] = (),
    patients: str | Iterable[str] = (),
    by_patient: bool = False,
    referable: bool = False,
    formats: str | Iterable[str] = ("html", "pdf"),
    jobs: int | None = None,
    track_progress: ProgressTracker | None = None,
) -> OutputSummary:
    """Write a report of each image, or a letter for each visit of a patient, with reviews applied.

    Documents of this cohort in `output` that no longer match its results are deleted.

    Args:
        results_directory: A directory that `funduscope analyze` wrote.
        output: The directory to write; by default `reports` or `letters` in `results_directory`.
        images: Report only these names from the `image` column of summary.csv.
        patients: Write the letters of these patient IDs.
        by_patient: Write the letters of all patients.
        referable: Write only the documents of referable images or visits.
        formats: "html", "pdf" or both.
        jobs: Documents to render at a time; by default one for each core, up to 8.
        track_progress: Called with an iterable and its length; must yield the same items.

    Returns:
        The directory, the number of documents written and the error of each skipped one.

    Raises:
        InputError: An argument is invalid, the cohort has no such image or patient, or no
            document could be written.
    """
    image_names, patient_ids = _to_list(images), _to_list(patients)
    file_formats = _parse_formats(_to_list(formats))
    cohort = open_cohort(results_directory)
    if by_patient or patient_ids:
        if image_names:
            raise InputError(
                f"Image names ({image_names[0]!r}) cannot be combined with --patient or "
                "--by-patient. Give one or the other."
            )
        kind, subdirectory, unit = staleness.LETTER, LETTERS_DIRECTORY, "letter"
        stems, build = _plan_letters(cohort, patient_ids, referable)
    else:
        kind, subdirectory, unit = staleness.REPORT, REPORTS_DIRECTORY, "photograph"
        stems, build = _plan_reports(cohort, image_names, referable)
    default_path = cohort.output_directory / subdirectory
    path = default_path if output is None else Path(output)
    directory = staleness.open_document_directory(cohort, path)

    def write_document(stem: str) -> None:
        content, fingerprint = build(stem)
        for file_format in file_formats:
            name = f"{stem}.{file_format}"
            stamp = staleness.make_stamp(kind, name, fingerprint)
            directory.write(name, add_stamp(render_document(content, file_format), stamp))

    results = StoredResults(cohort.output_directory, stems, jobs, track_progress)
    try:
        for _ in results.map_names(write_document):
            pass
    finally:
        removed_count = staleness.remove_stale_documents(cohort, directory)
    if path.resolve() == default_path.resolve():
        try:
            write_cohort_index(cohort)
        except InputError as error:  # the documents are complete without the links to them
            _logger.warning("index.html was not updated: %s", error)
    note = f"Outdated files removed: {removed_count}" if removed_count else None
    return replace(results.summarize(path), unit=unit, note=note)


def render_report(cohort: Cohort, image_name: str, file_format: str) -> bytes:
    """Return the report of one image. Raises `InputError` if it has no readable result."""
    _, build = _plan_reports(cohort, [image_name], referable_only=False)
    return render_document(build(image_name)[0], file_format)


def render_letter(cohort: Cohort, patient: str, visit: str | None, file_format: str) -> bytes:
    """Return the letter for one visit. Raises `InputError` if the cohort has no such visit."""
    return render_document(build_letter(cohort, _find_history(cohort, patient, visit)), file_format)


def _plan_reports(
    cohort: Cohort, image_names: Sequence[str], referable_only: bool
) -> tuple[list[str], _Builder]:
    def build(image_name: str) -> tuple[DocumentContent, str]:
        fingerprint = staleness.compute_report_fingerprint(cohort.get_row(image_name) or {})
        analysis, review = load_reviewed(cohort.get_result_directory(image_name))
        return build_image_report(image_name, analysis, review), fingerprint

    return select_image_names(cohort.output_directory, image_names, referable_only), build


def _plan_letters(
    cohort: Cohort, patient_ids: Sequence[str], referable_only: bool
) -> tuple[list[str], _Builder]:
    if not cohort.is_grouped:
        raise InputError(
            f"{cohort.output_directory} has no patients. Run `funduscope analyze` on it with "
            "--manifest, --pattern or --patient-tag first."
        )
    visits: Iterable[Visit] = cohort.iter_visits()
    if patient_ids:
        visits = [visit for patient in patient_ids for visit in _get_visits(cohort, patient)]
    keys_by_stem = {
        get_letter_stem(visit.patient, visit.visit): (visit.patient, visit.visit)
        for visit in visits
        if visit.row["referable"] or not referable_only
    }

    def build(stem: str) -> tuple[DocumentContent, str]:
        history = _find_history(cohort, *keys_by_stem[stem])
        return build_letter(cohort, history), staleness.compute_letter_fingerprint(history)

    return list(keys_by_stem), build


def _get_visits(cohort: Cohort, patient: str) -> list[Visit]:
    if visits := cohort.get_visits(patient):
        return visits
    raise InputError(
        f"{cohort.output_directory} has no patient {patient!r}. Give an ID from the `patient` "
        "column of patients.csv."
    )


def _find_history(cohort: Cohort, patient: str, label: str | None) -> list[Visit]:
    """Return the patient's visits up to and including the one with `label`."""
    for history in staleness.iter_histories(_get_visits(cohort, patient)):
        if history[-1].visit == label:
            return history
    raise InputError(f"Patient {patient!r} has no visit {label!r}. See patients.csv.")


def _parse_formats(names: list[str]) -> list[DocumentFormat]:
    if not names or any(name not in DocumentFormat for name in names):
        raise InputError(f"`formats` must be 'html', 'pdf' or both, got {names}.")
    return list(dict.fromkeys(map(DocumentFormat, names)))


def _to_list(values: str | Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values))
