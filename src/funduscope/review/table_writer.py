"""Keeping the cohort's rows, CSV tables and index.html in line with the reviews.

Writing a large table takes seconds. In a thread it would hold the GIL and delay every request,
so it runs in a subprocess that executes this module.
"""

import contextlib
import hashlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from funduscope.batch.editing import refresh_row
from funduscope.batch.tables import write_tables
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError

_DEBOUNCE_SECONDS = 2.0
_MAX_RETRY_SECONDS = 16.0
_MARKER_PATTERN = ".stale-row-*"


class TableWriter:
    """Debounces requests to write the tables of `cohort`, and retries until a write succeeds.

    `edit_lock` must be held while a review and its row are changed.
    """

    def __init__(self, cohort: Cohort, edit_lock: threading.Lock) -> None:
        self.last_error: str | None = None
        self._cohort, self._edit_lock = cohort, edit_lock
        self._write_lock = threading.Lock()
        self._write_requested, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()
        if cohort.are_tables_stale or self._list_markers():  # The last server was killed.
            self.request_write()

    @property
    def is_pending(self) -> bool:
        return self._write_requested.is_set() or self._write_lock.locked()

    def request_write(self) -> None:
        self._write_requested.set()

    def mark_row_stale(self, image: str) -> Path:
        """Record on disk that the row of `image` needs rebuilding, and return the marker file."""
        digest = hashlib.sha256(image.encode()).hexdigest()[:16]
        path = self._cohort.output_directory / _MARKER_PATTERN.replace("*", digest)
        path.write_text(image, encoding="utf-8")
        return path

    @contextlib.contextmanager
    def track_row_change(self, image: str) -> Iterator[None]:
        """Wrap a change of a review and its row. If it is interrupted, the row is rebuilt later."""
        marker = self.mark_row_stale(image)
        try:
            yield
            marker.unlink(missing_ok=True)
        finally:
            self.request_write()

    def flush(self) -> None:
        """Bring the rows and tables up to date now. Raises `InputError` if that fails."""
        with self._write_lock:
            try:
                self._write()
            except (InputError, OSError) as error:
                self.last_error = str(error)
                self.request_write()
                raise InputError(self.last_error) from error
            self.last_error = None

    def flush_rows(self) -> None:
        """Rebuild the stale rows. Raises the last `InputError`, after trying each of them."""
        last_error = None
        for marker in self._list_markers():
            try:
                self._rebuild_row(marker)
            except InputError as error:
                last_error = error
        if last_error:
            raise last_error

    def close(self) -> None:
        """Stop the thread, and flush a pending or failed write."""
        is_pending = self.is_pending
        self._closing.set()
        self._write_requested.set()
        self._thread.join()
        if is_pending:
            self.flush()

    def _list_markers(self) -> list[Path]:
        return list(self._cohort.output_directory.glob(_MARKER_PATTERN))

    def _write(self) -> None:
        directory = self._cohort.output_directory
        if not self._cohort.exists:
            raise InputError(f"{directory} is not available. Reconnect or restore it.")
        try:
            self.flush_rows()
        finally:
            if self._cohort.are_tables_stale:
                _write_in_subprocess(self._cohort)

    def _rebuild_row(self, marker: Path) -> None:
        with self._edit_lock, contextlib.suppress(FileNotFoundError):
            image = marker.read_text(encoding="utf-8", errors="replace")
            if self._cohort.get_row(image):
                refresh_row(self._cohort, image)
            marker.unlink()

    def _run_loop(self) -> None:
        delay = _DEBOUNCE_SECONDS
        while self._write_requested.wait() and not self._closing.wait(delay):
            self._write_requested.clear()
            with contextlib.suppress(InputError):  # `flush` records it, and requests a retry.
                self.flush()
            delay = min(2 * delay, _MAX_RETRY_SECONDS) if self.last_error else _DEBOUNCE_SECONDS


def _write_in_subprocess(cohort: Cohort) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(cohort.output_directory)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise InputError(process.stderr.strip() or "Writing the tables was interrupted.")


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(10)  # Requests take priority.
    try:
        write_tables(Cohort(Path(sys.argv[1])))
    except InputError as error:
        sys.exit(str(error))
