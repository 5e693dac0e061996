"""Read and write `review.json`: the edit history of one image, beside its `result.json`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from filelock import FileLock

from funduscope.core.errors import InputError
from funduscope.core.history import EditHistory
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.review import Edit, Review, replay_boxes, replay_edits
from funduscope.io.atomic import write_atomically
from funduscope.storage.result_directory import RESULT_FILE, REVIEW_FILE
from funduscope.storage.results import read_result_header
from funduscope.storage.review_schema import (
    EditSchema,
    HistoryStepSchema,
    ReviewHeaderSchema,
    ReviewSchema,
)

_LOCK_FILE = ".review.lock"
_LOCK_TIMEOUT_SECONDS = 10
_DOCUMENT_SUFFIX = b"]}\n"  # follows the last event


class StaleRevisionError(InputError):
    """An edit was based on an older revision than the stored one."""

    def __init__(self) -> None:
        super().__init__("This photograph was changed elsewhere: in another tab, or by a new run.")


def read_review(folder: str | PathLike[str]) -> Review | None:
    """Return the review of the image analysed in `OUT/images/<image>`, or `None` if it has none.

    Raises:
        InputError: The review or the result is damaged, or of a newer format version.
    """
    return replay_edits(*_read_edits_and_models(Path(folder)))


def read_boxes(directory: Path) -> list[LabelledBox]:
    """Return the `isri` training boxes marked on the image analysed in `directory`."""
    edits, _ = _read_edits_and_models(directory)
    return replay_boxes(edits)


def read_history(directory: Path, content_hash: str | None) -> EditHistory:
    """Return the history of the image with `content_hash`; edits of other content do not apply."""
    for path in (directory / REVIEW_FILE, _get_archive_path(directory, content_hash)):
        if path.exists() and (document := ReviewSchema.read(path)).content_hash == content_hash:
            return _build_history(document, path)
    return EditHistory(content_hash)


def write_history(directory: Path, history: EditHistory) -> bytes:
    """Write `history`, and return the bytes written.

    A stored history of other image content is archived, not overwritten.

    Raises:
        StaleRevisionError: The stored revision is not the predecessor of `history`.
    """
    path = directory / REVIEW_FILE
    with FileLock(directory / _LOCK_FILE, timeout=_LOCK_TIMEOUT_SECONDS):
        content = _append_last_event(path.read_bytes(), history) if path.exists() else None
        if content is None:
            content = _serialize_history(history)
            _check_stored_history(directory, history)
        write_atomically(path, content)
    return content


def transfer_review(directory: Path, old_hash: str | None, new_hash: str | None) -> None:
    """Make the review of the file with `old_hash` apply to one with the same pixels."""
    path = directory / REVIEW_FILE
    if not path.exists():
        return
    with FileLock(directory / _LOCK_FILE, timeout=_LOCK_TIMEOUT_SECONDS):
        if (document := ReviewSchema.read(path)).content_hash == old_hash:
            write_atomically(
                path, document.model_copy(update={"content_hash": new_hash}).serialize()
            )


def _serialize_history(history: EditHistory) -> bytes:
    events = tuple(
        EditSchema.from_edit(event)
        if isinstance(event, Edit)
        else HistoryStepSchema.from_step(event)
        for event in history.events
    )
    document = ReviewSchema(
        content_hash=history.content_hash, revision=history.revision, events=events
    )
    return document.serialize()


def _append_last_event(stored_content: bytes, history: EditHistory) -> bytes | None:
    """Serialize `history` by reusing the stored events, so that only the last one is encoded.

    Returns `None` unless `stored_content` is the previous revision, in the current format.
    """
    stored_header, header = (
        _serialize_history(EditHistory(history.content_hash, revision))[: -len(_DOCUMENT_SUFFIX)]
        for revision in (history.revision - 1, history.revision)
    )
    if not (
        stored_content.startswith(stored_header + b"{")
        and stored_content.endswith(_DOCUMENT_SUFFIX)
    ):
        return None
    stored_events = stored_content[len(stored_header) : -len(_DOCUMENT_SUFFIX)]
    last_event = _serialize_history(replace(history, events=history.events[-1:]))[len(header) :]
    return b"".join([header, stored_events, b", ", last_event])


def _check_stored_history(directory: Path, history: EditHistory) -> None:
    """Archive a stored history of other content; raise if it is not the previous revision."""
    if (path := directory / REVIEW_FILE).exists():
        stored = ReviewHeaderSchema.read(path)
        if stored.content_hash != history.content_hash:
            path.replace(_get_archive_path(directory, stored.content_hash))
        elif stored.revision != history.revision - 1:
            raise StaleRevisionError


def _read_edits_and_models(directory: Path) -> tuple[tuple[Edit, ...], dict[str, str]]:
    if not ((directory / REVIEW_FILE).exists() and (directory / RESULT_FILE).exists()):
        return (), {}
    result = read_result_header(directory)
    return read_history(directory, result.content_hash).edits, result.models


def _get_archive_path(directory: Path, content_hash: str | None) -> Path:
    return directory / f"review-{str(content_hash)[:16]}.json"


def _build_history(document: ReviewSchema, path: Path) -> EditHistory:
    try:
        events = tuple(
            event.to_edit() if isinstance(event, EditSchema) else event.to_step()
            for event in document.events
        )
        history = EditHistory(document.content_hash, document.revision, events)
        history.describe_events()  # replays the log
    except InputError as error:  # a contradictory verdict, or an undo without an edit
        raise ReviewSchema.build_error(path, error) from error
    return history
