"""The tasks that workers run.

The parent process imports this module to refer to them, so each task imports the pipeline itself.
"""

import errno
import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from funduscope import __version__
from funduscope.batch.jobs import STAGES_PART, Job, JobScope, ModelIdentity, Outcome, Settings
from funduscope.core.errors import InputError
from funduscope.core.summary import build_error_row, build_summary_row
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY, compute_network_hash
from funduscope.storage.cohort_database import make_write_error
from funduscope.storage.result_directory import (
    DATABASE_FILE,
    RESULT_FILE,
    REVIEW_FILE,
    get_directory_stamp,
    hash_file,
    stage_result,
)

if TYPE_CHECKING:
    from funduscope.core.analysis import Analysis, Provenance
    from funduscope.io.photograph import Photograph

logger = logging.getLogger(__name__)

_PER_IMAGE_ERRNOS = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EEXIST, errno.EISDIR)


def identify_model(settings: Settings) -> ModelIdentity:
    """Load the model, and return the fingerprints of the results that it produces."""
    from funduscope import pipeline

    model = pipeline.load_model(settings.method, settings.model, settings.device)
    directory = settings.model or BUNDLED_MODELS_DIRECTORY / settings.method
    return ModelIdentity(
        _hash_values(settings, model.provenance.models, settings.pixel_size_mm),
        _hash_values(settings, _get_network_hash(directory, *model.provenance.models.values())),
        is_calibrated=model.provenance.calibration is not None,
    )


def analyze_file(settings: Settings, path: Path) -> Analysis | InputError:
    return _analyze_source(settings, path, path)


def inspect_source(
    settings: Settings, path: Path, keywords: Sequence[str], needs_hash: bool
) -> tuple[str | None, dict[str, str | None]]:
    """Return the file's content hash, if `needs_hash`, and its DICOM attributes `keywords`."""
    content_hash = hash_file(path) if needs_hash else None
    if not keywords:
        return content_hash, {}
    from funduscope.io.dicom import read_tags

    return content_hash, read_tags(path, keywords)


def hash_source_pixels(settings: Settings, path: Path) -> str | None:
    from funduscope.io.photograph import read_photograph

    with suppress(InputError):
        return _hash_pixels(read_photograph(path))
    return None


def process_job(settings: Settings, job: Job) -> Outcome:
    """Update one result directory. Raises `InputError` only if the run must abort."""
    if not (job.output_directory / DATABASE_FILE).exists():
        raise InputError(
            f"{job.output_directory}: not visible to a worker. Use a shared file system."
        )
    try:
        outcome = _update_stored_result(settings, job) if job.record.has_result else None
        if outcome is None and job.scope is JobScope.ANALYZE:
            outcome = _analyze_and_save(settings, job)
    except OSError as error:
        if error.errno not in _PER_IMAGE_ERRNOS:
            raise make_write_error(job.output_directory, error) from error
        return build_failure(job, f"its result cannot be saved ({error.strerror}). Rename it.")
    return outcome or Outcome()


def build_failure(job: Job, error: Exception | str) -> Outcome:
    """A failure never replaces a stored result; an image without one gets an error row."""
    # The reason omits the path, so that the table does not depend on the inputs' location.
    reason = str(error).removeprefix(f"{job.record.path}: ")
    row = None if job.record.has_result else build_error_row(job.record.image, reason)
    return Outcome(row, is_analyzed=job.scope is JobScope.ANALYZE, error=reason)


def _analyze_source(
    settings: Settings, source: Path | Photograph, path: Path
) -> Analysis | InputError:
    from funduscope import pipeline

    try:
        return pipeline.analyze(
            source,
            method=settings.method,
            model=settings.model,
            pixel_size_mm=settings.pixel_size_mm,
            device=settings.device,
            stages=STAGES_PART in settings.parts,
        )
    except InputError as error:
        return error
    except Exception as error:  # a bug in one analysis must not abort the batch
        logger.exception("The analysis of %s failed.", path)
        return InputError(f"{path}: the analysis failed ({error!r}). Please report this.")


def _analyze_and_save(settings: Settings, job: Job) -> Outcome:
    from funduscope.io.photograph import read_photograph
    from funduscope.storage import results

    record, directory, path = job.record, job.directory, Path(job.record.path)
    settings = replace(settings, parts=settings.parts | record.parts)  # a run only adds
    try:
        photograph = read_photograph(path)
    except InputError as error:
        return _build_rejection(job, error)
    if record.has_result and photograph.content_hash != record.content_hash:
        return build_failure(job, "the file changed during the run. Run again.")
    analysis = _analyze_source(settings, photograph, path)
    if isinstance(analysis, InputError):
        return _build_rejection(job, analysis)
    if settings.parts or (directory / REVIEW_FILE).exists():
        with stage_result(directory) as staging_directory:
            results.save_result(analysis, staging_directory, settings.parts)
    fields = {
        "content_hash": photograph.content_hash,
        "pixel_hash": _hash_pixels(photograph),
        "method": settings.method,
        "fingerprint": _compute_fingerprint(settings, analysis.provenance),
        "network_fingerprint": identify_model(settings).network_fingerprint,
        "parts": settings.parts,
    }
    return replace(_build_outcome(job, analysis, fields), is_analyzed=True)


def _build_rejection(job: Job, error: InputError) -> Outcome:
    """Build the outcome for a file that the decoder or the pipeline refuses."""
    record, outcome = job.record, build_failure(job, error)
    content_hash = hash_file(Path(record.path))
    if not record.has_result:
        return replace(outcome, fields={"content_hash": content_hash})
    # An earlier release accepted these bytes. Its result may still refer, but no longer clear.
    with suppress(InputError):
        from funduscope.corrections import load_reviewed

        analysis, review = load_reviewed(job.directory)
        if review or (analysis.screening and analysis.screening.referable):
            return outcome
    if content_hash != record.content_hash:
        return outcome
    row = build_error_row(record.image, str(outcome.error))
    fields = {"fingerprint": None, "network_fingerprint": None}
    return replace(
        outcome, row=row, fields=fields, directory_stamp=get_directory_stamp(job.directory)
    )


def _update_stored_result(settings: Settings, job: Job) -> Outcome | None:
    """Reuse the stored result without running a network; return `None` if that is impossible."""
    from funduscope import pipeline
    from funduscope.storage import results

    record, directory, model = job.record, job.directory, identify_model(settings)
    if (
        job.scope is not JobScope.REFRESH
        and record.network_fingerprint != model.network_fingerprint
    ):
        return None
    if job.scope is JobScope.ANALYZE and not settings.parts <= record.parts:
        return None
    if not (record.parts or (directory / RESULT_FILE).exists()):  # saved with `--save table`
        is_current = (record.fingerprint, record.result_hash) == (
            model.fingerprint,
            record.content_hash,
        )
        return Outcome(directory_stamp=get_directory_stamp(directory)) if is_current else None
    try:
        stored = results.load(directory)
    except InputError:
        return None
    if stored.provenance.content_hash not in (record.result_hash, record.content_hash):
        return None
    if job.scope is JobScope.REFRESH:
        return _build_outcome(job, stored, {})
    # A run may have been killed between writing this directory and committing its record.
    stored_fingerprint = _compute_fingerprint(settings, stored.provenance)
    if stored_fingerprint not in (record.fingerprint, model.fingerprint):
        return None
    analysis = stored
    if job.scope is JobScope.ANALYZE:
        if not _is_reusable(settings, job, stored.provenance):
            return None
        provenance = replace(
            stored.provenance, path=Path(record.path), content_hash=record.content_hash
        )
        analysis = replace(stored, provenance=provenance)
    loaded_model = pipeline.load_model(settings.method, settings.model, settings.device)
    is_rescreened = stored.provenance.models != loaded_model.provenance.models
    if is_rescreened:
        analysis = pipeline.rescreen(analysis, method=settings.method, model=settings.model)
    results.update_result(analysis, directory)
    fields = {"fingerprint": _compute_fingerprint(settings, analysis.provenance)}
    return replace(_build_outcome(job, analysis, fields), is_rescreened=is_rescreened)


def _is_reusable(settings: Settings, job: Job, provenance: Provenance) -> bool:
    """Return whether the result is complete, and has the scale and laterality of a new analysis."""
    from funduscope.io.photograph import read_photograph
    from funduscope.storage.results import is_result_complete

    if settings.pixel_size_mm != _get_user_pixel_size(provenance):
        return False
    if provenance.content_hash != job.record.content_hash:  # the file's metadata was edited
        try:
            photograph = read_photograph(job.record.path)
        except InputError:
            return False
        pixel_size_mm = settings.pixel_size_mm or photograph.pixel_size_mm
        if (photograph.eye, pixel_size_mm) != (provenance.stated_eye, provenance.pixel_size_mm):
            return False
    return is_result_complete(job.directory, job.record.parts)


def _build_outcome(job: Job, analysis: Analysis, fields: dict[str, Any]) -> Outcome:
    """Build the row of the stored `analysis`, with its review applied."""
    record, directory, content_hash = job.record, job.directory, analysis.provenance.content_hash
    fields = fields | {"result_hash": content_hash}
    try:
        if record.result_hash not in (None, content_hash):
            from funduscope.storage.reviews import transfer_review

            transfer_review(directory, record.result_hash, content_hash)
        directory_stamp = get_directory_stamp(directory)  # first, so that a later edit changes it
        reviewed, review = analysis, None
        if (directory / REVIEW_FILE).exists():
            from funduscope.corrections import load_reviewed

            reviewed, review = load_reviewed(directory)
    except InputError as error:  # an unreadable review may overrule the result
        fields["result_hash"] = record.result_hash or content_hash
        return Outcome(build_error_row(record.image, str(error)), fields)
    return Outcome(build_summary_row(record.image, reviewed, review), fields, directory_stamp)


@cache
def _get_network_hash(model_directory: Path, *model_hashes: str) -> str:
    """`model_hashes` only invalidate the cache when a file of the model changes."""
    return compute_network_hash(model_directory)


def _compute_fingerprint(settings: Settings, provenance: Provenance) -> str:
    return _hash_values(settings, provenance.models, _get_user_pixel_size(provenance))


def _get_user_pixel_size(provenance: Provenance) -> float | None:
    return provenance.pixel_size_mm if provenance.scale_source == "user" else None


def _hash_values(settings: Settings, *values: object) -> str:
    document = json.dumps([__version__, settings.method, settings.device, *values], sort_keys=True)
    return hashlib.sha256(document.encode()).hexdigest()[:16]


def _hash_pixels(photograph: Photograph) -> str:
    import numpy as np

    digest = hashlib.sha256(str(photograph.rgb.shape).encode())
    digest.update(np.ascontiguousarray(photograph.rgb).data)
    return digest.hexdigest()
