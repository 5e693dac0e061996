"""The files that the page offers for download."""

import tempfile
import zipfile
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import IO

from starlette.responses import Response, StreamingResponse

from funduscope.batch.exporting import export
from funduscope.batch.reporting import render_letter, render_report
from funduscope.cohort import EYES_FILE, PATIENTS_FILE, SUMMARY_FILE
from funduscope.core.errors import InputError
from funduscope.review.service import ReviewService

_CHUNK_BYTES = 1 << 20


class DownloadKind(StrEnum):
    SUMMARY = "summary"
    EYES = "eyes"
    PATIENTS = "patients"
    REPORT = "report"
    LETTER = "letter"
    GRADES = "grades"
    DATASET = "dataset"


_TABLE_FILES = {
    DownloadKind.SUMMARY: SUMMARY_FILE,
    DownloadKind.EYES: EYES_FILE,
    DownloadKind.PATIENTS: PATIENTS_FILE,
}


def create_download(
    service: ReviewService, kind: DownloadKind, image: str, patient: str | None = None
) -> Response:
    """Return a file with every saved edit. `image` selects the report, or the letter's visit."""
    directory = service.cohort.output_directory
    service.table_writer.flush_rows()
    if kind is DownloadKind.REPORT:
        content = render_report(service.cohort, service.get_result(image).image, "pdf")
        return Response(content, media_type="application/pdf")
    if kind is DownloadKind.LETTER:
        if not (visits := service.find_visits(image, patient)):
            raise InputError(f"{image} has no patient, and so no letter. Assign it first.")
        content = render_letter(service.cohort, visits[-1].patient, visits[-1].visit, "pdf")
        return Response(content, media_type="application/pdf")
    if kind is DownloadKind.GRADES:
        return Response(export(directory, kind).destination.read_bytes(), media_type="text/csv")
    service.table_writer.flush()  # The data set takes its patients from summary.csv, too.
    if kind is DownloadKind.DATASET:
        archive = _archive_directory(export(directory, kind).destination)
        return StreamingResponse(_read_chunks(archive), media_type="application/zip")
    if not (path := directory / _TABLE_FILES[kind]).exists():
        raise InputError(f"There is no {path.name}, because no photograph has a patient.")
    return Response(path.read_bytes(), media_type="text/csv")


def _archive_directory(directory: Path) -> IO[bytes]:
    """Return a ZIP archive in an anonymous file, which leaves nothing behind after a kill."""
    file = tempfile.TemporaryFile(dir=directory.parent)  # noqa: SIM115  `_read_chunks` closes it
    with zipfile.ZipFile(file, "w") as archive:  # PNG files do not compress further.
        for path in sorted(directory.rglob("*")):
            archive.write(path, path.relative_to(directory.parent))
    file.seek(0)
    return file


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
