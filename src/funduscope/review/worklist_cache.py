"""Reading a cohort's worklist, once for each version of its database."""

import contextlib
import threading

from funduscope.clinical.aggregation import Visit
from funduscope.cohort import Cohort
from funduscope.core.summary import Row
from funduscope.review.table_writer import TableWriter
from funduscope.review.worklist import Entry, build_worklist, list_visit_rows


class WorklistCache:
    """Thread-safe. Also has `table_writer` rebuild the reviewed rows of an earlier release."""

    def __init__(self, cohort: Cohort, table_writer: TableWriter) -> None:
        self._cohort, self._table_writer = cohort, table_writer
        self._lock = threading.Lock()
        self._key: tuple[str, str | None] | None = None
        self._entries: list[Entry] = []

    def get_entries(self, blind_reader: str | None) -> list[Entry]:
        """Return the result of `build_worklist`, which the caller must not modify."""
        if not self._cohort.exists:
            return []
        with self._lock:
            with self._cohort.open_database() as database:
                key = database.get_version(), blind_reader
            if key != self._key:
                self._entries, self._key = self._read_entries(blind_reader), key
            return self._entries

    def _read_entries(self, blind_reader: str | None) -> list[Entry]:
        cohort = self._cohort
        rows = cohort.iter_unassigned_rows() if cohort.is_grouped else cohort.iter_rows()
        visits = map(self._check_visit, cohort.iter_visits())
        return build_worklist(map(self._check_row, rows), visits, blind_reader)

    def _check_row(self, row: Row) -> Row:
        if row["reviewed"] and row["reviewed_by"] is None:
            with contextlib.suppress(OSError):  # A read-only cohort can still be viewed.
                self._table_writer.mark_row_stale(row["image"])
                self._table_writer.request_write()
        return row

    def _check_visit(self, visit: Visit) -> Visit:
        for _, row in list_visit_rows(visit):
            self._check_row(row)
        return visit
