"""A sorted set of strings in constant memory."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator


class DiskSet:
    """Paths or image names in an anonymous SQLite database, which spills to disk above 2 MB."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.execute("CREATE TABLE members (value BLOB PRIMARY KEY) WITHOUT ROWID")
        self.update(values)

    def add(self, value: str) -> None:
        self.update([value])

    def update(self, values: Iterable[str]) -> None:
        self._connection.executemany(
            "INSERT OR IGNORE INTO members VALUES (?)", ((_encode(value),) for value in values)
        )

    def __contains__(self, value: str) -> bool:
        query = "SELECT 1 FROM members WHERE value = ?"
        return bool(self._connection.execute(query, (_encode(value),)).fetchall())

    def __iter__(self) -> Iterator[str]:
        for (value,) in self._connection.execute("SELECT value FROM members ORDER BY value"):
            yield value.decode(errors="surrogatepass")

    def __len__(self) -> int:
        return self._connection.execute("SELECT count(*) FROM members").fetchone()[0]


def _encode(value: str) -> bytes:
    return value.encode(errors="surrogatepass")  # undecodable file names contain surrogates
