"""The lesion counts of an eye over all its fields, in eyes.csv.

Counting needs registration, so `compare` stores the counts with a digest of the rows that they
describe. After a review or another analysis changes those rows, the counts are no longer shown.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from funduscope.core.layers import LESION_LAYERS

type Row = Mapping[str, Any]

STORED_COUNTS_KEY = "distinct_counts"  # of an image's row; the result of `encode_distinct_counts`

_COLUMNS = {f"{layer}_distinct_count": f"{layer}_count" for layer in LESION_LAYERS}
_DIGEST_COLUMNS = ("image", *_COLUMNS.values(), *(f"{layer}_area_px" for layer in LESION_LAYERS))


def encode_distinct_counts(rows: Sequence[Row], counts: Mapping[str, int]) -> str:
    """Serialize layer name -> count, for the eye whose gradable images have `rows`."""
    cells = {f"{layer}_count": count for layer, count in counts.items()}
    return json.dumps({"digest": _compute_digest(rows), **cells})


def get_distinct_counts(rows: Sequence[Row]) -> dict[str, int | None]:
    """Return the `<layer>_distinct_count` columns, given the rows of an eye's gradable images."""
    cells: Row = rows[0] if len(rows) == 1 else {}
    for row in rows:
        if text := row.get(STORED_COUNTS_KEY):
            stored = json.loads(text)
            cells = stored if stored["digest"] == _compute_digest(rows) else cells
    return {column: cells.get(source) for column, source in _COLUMNS.items()}


def _compute_digest(rows: Sequence[Row]) -> str:
    cells = sorted([row.get(column) for column in _DIGEST_COLUMNS] for row in rows)
    return hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:16]
