"""`funduscope analyze` and `funduscope demo`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from funduscope.batch.jobs import DEFAULT_TIMEOUT, SAVE_CHOICES, Settings, select_parts
from funduscope.cli.options import Device, MethodName, Model
from funduscope.cli.progress import track_progress
from funduscope.core.errors import InputError
from funduscope.core.summary import ImageStatus
from funduscope.inference.model_store import resolve_model_directory
from funduscope.methods import DEFAULT_METHOD

if TYPE_CHECKING:
    from funduscope.batch.run import RunSummary
    from funduscope.batch.tables import PatientCounts

_INTERRUPTED_EXIT_STATUS = 130

OutputDirectory = Annotated[
    Path, typer.Option("--output", "-o", file_okay=False, help="The output directory.")
]


def analyze(
    output: OutputDirectory,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, readable=False, help="Photographs, or directories to search."),
    ] = None,
    path_list: Annotated[
        Path | None,
        typer.Option("--list", exists=True, dir_okay=False, help="A file with one path per line."),
    ] = None,
    method: MethodName = DEFAULT_METHOD,
    model: Model = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Cores to use; by default all.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    pixel_size: Annotated[
        float | None,
        typer.Option(metavar="MM", help="A pixel's width on the retina; overrides DICOM's."),
    ] = None,
    device: Device = "cpu",
    save: Annotated[
        str, typer.Option(help=f"What to write, with commas: {', '.join(SAVE_CHOICES)}.")
    ] = "all",
    stages: Annotated[
        bool, typer.Option("--stages", help="Also save a picture of each stage.")
    ] = False,
    manifest: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A table of image, patient, visit, eye."),
    ] = None,
    pattern: Annotated[
        str | None,
        typer.Option(help=r"Patients by file name, as in '(?P<patient>\d+)_(?P<eye>O[DS])'."),
    ] = None,
    patient_tag: Annotated[
        str | None, typer.Option(metavar="KEYWORD", help="Patients by DICOM, as in PatientID.")
    ] = None,
    visit_tag: Annotated[
        str | None, typer.Option(metavar="KEYWORD", help="Visits by DICOM, as in StudyDate.")
    ] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(metavar="KEYWORD", help="Add this DICOM attribute to summary.csv."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time limit for one photograph.")
    ] = DEFAULT_TIMEOUT,
) -> None:
    """Analyse photographs into tables, overlays and masks. Run it again to resume."""
    from funduscope.batch.discovery import read_path_list
    from funduscope.batch.executors import create_executor
    from funduscope.batch.grouping import GroupingOptions

    if not (paths or path_list):
        raise InputError("Give photographs, their directory, or --list FILE.")
    if jobs and scheduler:
        raise InputError("--jobs cannot be combined with --scheduler. Size Dask's workers instead.")
    grouping_options = GroupingOptions(manifest, pattern, patient_tag, visit_tag)
    keywords = tuple(sorted(set(tag or [])))
    parts = select_parts(save.split(","), stages)
    model_directory = None if model is None else resolve_model_directory(method, model)
    settings = Settings(method, model_directory, pixel_size, device, parts, keywords, timeout)
    input_paths = [*(paths or []), *(read_path_list(path_list) if path_list else [])]
    try:
        with closing(create_executor(settings, jobs, scheduler)) as executor:
            from funduscope.batch.run import run_batch  # while the first worker starts

            summary = run_batch(input_paths, output, executor, grouping_options, track_progress)
    except KeyboardInterrupt:
        print("Stopped. Run the same command to resume.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED_EXIT_STATUS) from None
    _print_summary(summary, output)


def demo(
    output: OutputDirectory = Path("funduscope-demo"), method: MethodName = DEFAULT_METHOD
) -> None:
    """Analyse the photograph of a healthy eye that comes with scikit-image."""
    from importlib.resources import files

    sample_path = Path(str(files("skimage") / "data" / "retina.jpg"))
    analyze(output, [sample_path], method=method)
    print(f"The overlay is {output / 'images' / sample_path.name / 'overlay.jpg'}")


def _print_summary(summary: RunSummary, output_directory: Path) -> None:
    """Print the counts, and exit with status 1 if any input failed."""
    from funduscope.batch.discovery import describe_vendor_files

    counts = summary.status_counts
    reused_count = counts.total() - summary.analyzed_count
    print(
        f"{counts[ImageStatus.OK]} ok, {counts[ImageStatus.UNGRADABLE]} ungradable, "
        f"{counts[ImageStatus.ERROR]} failed"
        + (f" ({reused_count} done earlier)." if reused_count > 0 else ".")
    )
    if summary.vendor_file_count:
        print(describe_vendor_files(summary.vendor_file_count))
    if summary.absent_count:
        print(
            f"{_count_noun(summary.absent_count, 'source file')} absent. Their rows, results and "
            "reviews are kept; `funduscope remove --missing` drops them."
        )
    if summary.patient_counts:
        _print_patient_counts(summary.patient_counts)
    print(f"Open {output_directory / 'index.html'} or {output_directory / 'summary.csv'}")
    if counts[ImageStatus.ERROR]:
        print("The table's reason column says why files failed.", file=sys.stderr)
    if counts[ImageStatus.ERROR] or summary.job_counts.stale:
        raise typer.Exit(1)


def _print_patient_counts(counts: PatientCounts) -> None:
    from funduscope.clinical.aggregation import Result
    from funduscope.clinical.triage import Action

    visit_count = counts.result_counts.total()
    subject = _count_noun(counts.patient_count, "patient")
    if visit_count != counts.patient_count:
        subject += f", {visit_count} visits"
    print(
        f"{subject}: {', '.join(f'{counts.result_counts[result]} {result}' for result in Result)}."
    )
    for action in filter(counts.action_counts.get, Action):
        print(f"  {action.label}: {counts.action_counts[action]}")
    if counts.unassigned_count:
        print(
            f"UNASSIGNED: {_count_noun(counts.unassigned_count, 'photograph')} without a patient, "
            f"such as {counts.example_unassigned}. Assign them with --manifest, or remove them."
        )


def _count_noun(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
