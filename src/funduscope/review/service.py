"""Operations of the review page on a cohort, independent of HTTP."""

import contextlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from funduscope.batch.editing import assign_image, refresh_row, remove_images
from funduscope.batch.uploads import UploadAnalyzer
from funduscope.clinical.aggregation import UNKNOWN_EYE, Visit, get_eye, is_unread
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.core.history import EditHistory
from funduscope.core.summary import ImageStatus, Row
from funduscope.core.threads import map_in_threads
from funduscope.review import worklist
from funduscope.review.box_training import BoxTrainer
from funduscope.review.commands import EditRequest, Target
from funduscope.review.commands.grading import SubmitBlindRead
from funduscope.review.commands.history import HistoryCommand
from funduscope.review.errors import StorageUnavailableError, UnknownImageError
from funduscope.review.serialization import serialize_masked_state, serialize_state
from funduscope.review.state import CachedResult, ReviewState, get_lesion_key
from funduscope.review.table_writer import TableWriter
from funduscope.review.tiles import DisplayMode
from funduscope.review.uploads import Upload
from funduscope.review.worklist_cache import WorklistCache
from funduscope.storage.result_directory import RESULT_FILE, hash_file
from funduscope.storage.reviews import StaleRevisionError

_RESULT_CACHE_SIZE = 10  # The current and the prefetched visit, with a retake each.
_UNREAD_MESSAGES = {
    ImageStatus.MISSING: "The manifest lists this photograph, but it was never supplied.",
    ImageStatus.PENDING: "This photograph is not analysed yet. Run `funduscope analyze` again.",
}


@dataclass(frozen=True)
class Reviewer:
    """The author of a request. In blind mode, results stay masked until they have graded."""

    name: str
    is_blind: bool = False

    @property
    def blind_name(self) -> str | None:
        return self.name if self.is_blind else None

    def is_masked(self, state: ReviewState) -> bool:
        return self.is_blind and state.is_unseen_by(self.name)


class ReviewService:
    """Opens, edits and manages the images of the cohort in `output_directory`. Thread-safe."""

    def __init__(self, output_directory: Path) -> None:
        self.cohort = Cohort(output_directory.resolve())
        self._edit_lock = threading.Lock()
        self.table_writer = TableWriter(self.cohort, self._edit_lock)
        self.trainer = BoxTrainer(self.cohort)
        self.upload_analyzer = UploadAnalyzer(self.cohort)
        self.preview_rendered = threading.Event()
        self._worklist_cache = WorklistCache(self.cohort, self.table_writer)
        self._get_cached_result = lru_cache(_RESULT_CACHE_SIZE)(CachedResult)

    def close(self) -> None:
        self.upload_analyzer.close()
        self.table_writer.close()

    def get_result(self, image: str) -> CachedResult:
        """Look `image` up in the cohort database, so that no other name resolves to a file."""
        return self._get_row_result(self._get_row(image))

    def get_worklist(self, reviewer: Reviewer) -> list[worklist.Entry]:
        return self._worklist_cache.get_entries(reviewer.blind_name)

    def render_preview(self, image: str, mode: DisplayMode) -> bytes:
        content = self.get_result(image).renderer.render_preview(mode)
        self.preview_rendered.set()
        return content

    def find_visits(self, image: str, patient: str | None = None) -> list[Visit]:
        """Return the visits of the image's patient up to its own, or none if it has no patient.

        `patient` is needed only for a missing image, which has no row to look it up in.
        """
        for candidate in (patient, None):
            visits = self.cohort.get_visits(candidate or self._get_row(image).get("patient") or "")
            for index, visit in enumerate(visits):
                if any(row["image"] == image for _, row in worklist.list_visit_rows(visit)):
                    return visits[: index + 1]
        return []

    def open_visit(
        self,
        image: str,
        reviewer: Reviewer,
        patient: str | None = None,
        known_versions: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """Serialize the worklist entry of `image` with the current state of all its photographs.

        A photograph whose version is in `known_versions` is only named, as unchanged.
        """
        known_versions = known_versions or {}
        visits, rows = self._find_entry_rows(image, patient)
        states = list(map_in_threads(self._try_read_state, [row for _, row in rows]))
        pairs = zip(rows, states, strict=True)
        repaired_count = sum(self._repair_row(row, state) for (_, row), state in pairs)
        if repaired_count:
            visits, _ = self._find_entry_rows(image, patient)
        visit = visits[-1] if visits else None
        if visit:
            entry = worklist.make_visit_entry(visit, reviewer.blind_name)
        else:
            entry = worklist.make_image_entry(self._get_row(image), reviewer.blind_name)
        return {
            "entry": entry,
            "patient": visit and visit.patient,
            "reason": visit.row["reason"] if visit and not entry.get("is_masked") else None,
            "previous_visit": len(visits) > 1,
            "photographs": [
                _serialize_photograph(eye, row, state, reviewer, known_versions.get(row["image"]))
                for (eye, row), state in zip(rows, states, strict=True)
            ],
            "table_error": self.table_writer.last_error,
        }

    def apply_edit(self, request: EditRequest, reviewer: Reviewer) -> dict[str, Any]:
        """Store the edit durably, and return the new state as `open_visit` does.

        Raises:
            StaleRevisionError: A target's version is not the stored one.
            StorageUnavailableError, OSError: The same request may succeed later.
            InputError: The command is invalid.
        """
        command, image = request.command, request.targets[0].image
        with self._edit_lock:
            states = self._read_expected_states(request)
            is_read = isinstance(command, SubmitBlindRead)
            if any(reviewer.is_masked(state) != is_read for state in states):
                raise InputError(
                    f"{reviewer.name} can read a photograph blind only once, in blind mode, and "
                    "must do so there before editing it."
                )
            histories = command.apply(states, request.visibility, reviewer.name, request.id)
            new_states = [
                ReviewState(state.result, history)
                for state, history in zip(states, histories, strict=True)
                if history and not _has_request(state.result.read_state().history, request.id)
            ]
            for state in new_states:  # An edit whose assessment raises must not be stored.
                _ = state.row
            for state in new_states:
                self._store_state(state)
        affected_key = None
        if isinstance(command, HistoryCommand) and histories[0]:
            affected_key = _find_affected_lesion(command, states[0], histories[0])
        edited_images = [
            state.result.image for state, history in zip(states, histories, strict=True) if history
        ]
        response = {"edited_images": edited_images, "affected_lesion": affected_key}
        try:
            return self.open_visit(image, reviewer, None, request.known_versions) | response
        except InputError as error:  # The edit is stored, so it must not be reported as invalid.
            raise StorageUnavailableError(str(error)) from error

    def add_upload(self, upload: Upload) -> dict[str, str | None]:
        """Analyse `upload` in a worker. Returns its image name, and a notice if that surprises."""
        known_row = self.cohort.get_row(upload.name)
        try:
            image = self.upload_analyzer.analyze_file(upload.path)["image"]
        finally:
            self.table_writer.request_write()
        notice = None
        if self.cohort.get_source_path(image) != upload.path:
            notice = f"{upload.name} is already in the cohort, as {image}."
            if upload.is_new:
                upload.path.unlink()
        elif upload.is_renamed or (known_row and known_row["image"] != image):
            notice = f"A different file is already named {upload.name}. This one is {image}."
        return {"image": image, "notice": notice}

    def assign_image(self, image: str, patient: str, visit: str | None, eye: str | None) -> None:
        assign_image(self.cohort, self._get_row(image)["image"], patient, visit, eye)
        self.table_writer.request_write()

    def remove_image(self, image: str, patient: str | None) -> None:
        self._require_storage()
        with self._edit_lock:
            remove_images(self.cohort, [image], patient=patient)
        self.table_writer.request_write()

    def _require_storage(self) -> None:
        if not self.cohort.exists:
            raise StorageUnavailableError(
                f"The output directory {self.cohort.output_directory} is not available. "
                "Reconnect or restore it, and try again."
            )

    def _get_row(self, image: str) -> Row:
        if row := self.cohort.get_row(image, include_pending=True):
            return row
        self._require_storage()
        raise UnknownImageError(f"The cohort has no image {image!r}. Reload the page.")

    def _get_row_result(self, row: Row) -> CachedResult:
        if is_unread(row):
            raise UnknownImageError(_UNREAD_MESSAGES.get(row["status"], row["reason"]))
        directory = self.cohort.get_result_directory(row["image"])
        if (result_hash := hash_file(directory / RESULT_FILE)) is None:
            raise StorageUnavailableError(
                f"{directory / RESULT_FILE} cannot be read. Restore it, or analyse the photograph "
                "again with `--save result`."
            )
        return self._get_cached_result(row["image"], directory, result_hash[:16])

    def _find_entry_rows(
        self, image: str, patient: str | None
    ) -> tuple[list[Visit], list[tuple[str | None, Row]]]:
        if visits := self.find_visits(image, patient):
            return visits, worklist.list_visit_rows(visits[-1])
        row = self._get_row(image)
        return [], [(None if get_eye(row) == UNKNOWN_EYE else get_eye(row), row)]

    def _try_read_state(self, row: Row) -> ReviewState | InputError:
        try:
            return self._get_row_result(row).read_state()
        except InputError as error:
            return error

    def _repair_row(self, row: Row, state: ReviewState | InputError) -> bool:
        """Rebuild a reviewed `row` that disagrees with `state`, and return whether it did."""
        if isinstance(state, InputError) or not (state.review or row["reviewed"]):
            return False
        if all(row.get(column) == value for column, value in state.row.items()):
            return False
        with self._edit_lock, contextlib.suppress(InputError, OSError):  # Shown all the same.
            with self.table_writer.track_row_change(row["image"]):
                state = state.result.read_state()
                refresh_row(self.cohort, row["image"], (state.analysis, state.review))
            return True
        return False

    def _read_expected_states(self, request: EditRequest) -> list[ReviewState]:
        try:
            return [self._read_expected_state(target, request.id) for target in request.targets]
        except StaleRevisionError, StorageUnavailableError:
            raise
        except UnknownImageError as error:  # It was removed, or a new run failed on it.
            raise StaleRevisionError from error
        except InputError as error:  # It was readable when the page loaded it.
            raise StorageUnavailableError(str(error)) from error

    def _read_expected_state(self, target: Target, request_id: str) -> ReviewState:
        state = self.get_result(target.image).read_state()
        history = state.history
        if _has_request(history, request_id):  # A retry, after this target was already stored.
            history = EditHistory(history.content_hash, history.revision - 1, history.events[:-1])
            state = ReviewState(state.result, history)
        if state.version != target.version:
            raise StaleRevisionError
        return state

    def _store_state(self, state: ReviewState) -> None:
        """Write the history, then the row. The table writer catches up with a failed row."""
        image, is_written = state.result.image, False
        try:
            with self.table_writer.track_row_change(image):
                state.result.write_state(state)
                is_written = True
                refresh_row(self.cohort, image, (state.analysis, state.review))
        except InputError as error:
            if not is_written:
                raise
            self.table_writer.last_error = str(error)


def _has_request(history: EditHistory, request_id: str) -> bool:
    return bool(history.events) and history.events[-1].request_id == request_id


def _find_affected_lesion(
    command: HistoryCommand, old_state: ReviewState, new_history: EditHistory
) -> str | None:
    """Return the key of the first lesion that an undo restored or a redo added."""
    edit = command.get_next_edit(old_state.history)
    assert edit
    lesions = (*edit.removed, *edit.added) if command.action == "undo" else edit.added
    return get_lesion_key(lesions[0]) if lesions else None


def _serialize_photograph(
    eye: str | None,
    row: Row,
    state: ReviewState | InputError,
    reviewer: Reviewer,
    known_version: str | None,
) -> dict[str, Any]:
    if isinstance(state, InputError):
        result = worklist.describe_row(row, reviewer.blind_name)
        return {"image": row["image"], "eye": eye, "error": str(state), "result": result}
    if state.version == known_version:
        return {"image": row["image"], "is_unchanged": True}
    serialize = serialize_masked_state if reviewer.is_masked(state) else serialize_state
    eye_disagrees = bool(row.get("eye_disagrees")) or row["eye"] not in (eye, None)
    return serialize(state) | {"eye": eye, "eye_disagrees": eye_disagrees}
