"""Stamps: a trailing comment that marks a document as ours, and records what it was made from.

A stamp travels inside its file, so the two are written atomically and no manifest can drift.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

_STAMP_PREFIX = b"funduscope-stamp-1"
_STAMP = re.compile(
    rb"(?:%|<!-- )"
    + _STAMP_PREFIX
    + rb" (\w+) (\w+) (\w+) (\w+)(?: -->)?\n(?=startxref\s+\d+\s+%%EOF\s*\Z|\Z)"
)
_TAIL_SIZE = 256  # bytes that hold a stamp and the end of a PDF


class Stamp(NamedTuple):
    kind: str  # "report" or "letter"
    name_digest: str  # of the file's name when it was written
    fingerprint: str  # of the cohort's rows that the document shows


def compute_digest(value: object) -> str:
    """Return a short hash of the JSON-serializable `value`."""
    return _hash_bytes(json.dumps(value, sort_keys=True).encode())


def add_stamp(document: bytes, stamp: Stamp) -> bytes:
    """Return the HTML or PDF `document` with `stamp` and a hash of its own content."""
    fields = b" ".join([_STAMP_PREFIX, *map(str.encode, [*stamp, _hash_bytes(document)])])
    if not document.startswith(b"%PDF"):
        return document + b"<!-- " + fields + b" -->\n"
    offset = document.rindex(b"startxref")  # a comment here shifts no object
    return document[:offset] + b"%" + fields + b"\n" + document[offset:]


def read_stamp(path: Path) -> Stamp | None:
    """Read only the end of the file. Return `None` if it is unreadable or has no stamp."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_SIZE))
            match = _STAMP.search(file.read())
    except OSError:
        return None
    return Stamp(*map(bytes.decode, match.groups()[:3])) if match else None


def is_own_document(content: bytes) -> bool:
    """Return whether `content` is a document that Funduscope wrote and nobody has edited since."""
    if match := _STAMP.search(content, max(0, len(content) - _TAIL_SIZE)):
        return _hash_bytes(content[: match.start()] + content[match.end() :]) == match[4].decode()
    return _STAMP_PREFIX not in content and _is_unstamped_report(content)


def _is_unstamped_report(content: bytes) -> bool:
    """Recognize a report of version 0.1.0, which wrote no stamp."""
    if content.startswith(b"%PDF"):
        is_unedited = content.count(b"%%EOF") == 1 and b"Typst" in content
        return is_unedited and b"(ETDRS grid)" in content and b"(Funduscope)" not in content
    return "Funduscope · Diabetic retinopathy report".encode() in content and (
        b" Funduscope 0.1.0. " in content
    )


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
