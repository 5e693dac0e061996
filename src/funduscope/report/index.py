"""Write `index.html`, the cohort's lists of patients and images.

The rows are streamed into the page as JSON and paginated in the browser, so neither the writer's
memory nor the page's DOM grows with the row count.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path
from typing import Any

from funduscope.clinical import triage
from funduscope.clinical.aggregation import Visit
from funduscope.core.layers import LESION_LAYERS, REGISTRY
from funduscope.core.summary import Row
from funduscope.io.atomic import atomic_write_path
from funduscope.report.html import stream_template
from funduscope.report.paths import (
    LETTERS_DIRECTORY,
    REPORTS_DIRECTORY,
    get_letter_stem,
    list_documents,
)

INDEX_FILE = "index.html"

_BATCH_SIZE = 1000  # rows per script element
_IMAGE_COLUMNS = (
    *("image", "status", "reason", "patient", "eye", "listed_eye", "source_absent"),
    *("has_red_lesions", "referable", "referable_probability", "grade", "min_grade", "dme_risk"),
    *("reviewed", "review_finished", *(f"{layer}_count" for layer in LESION_LAYERS)),
)
_VISIT_COLUMNS = (
    *("patient", "visit", "reason", "referral_reason"),
    *("grade", "min_grade", "dme_risk", "signed_by"),
)
_DOCUMENTS_TABLE = "documents"
_DOCUMENTS_TAG = f'<script type="application/json" data-table="{_DOCUMENTS_TABLE}">'.encode()


def write_index(
    output_directory: Path,
    image_rows: Iterable[Row],
    visits: Iterable[Visit] = (),
    unassigned_rows: Iterable[Row] = (),
) -> None:
    """Write the page, with links to the reports and letters in `output_directory`.

    Args:
        output_directory: The cohort's directory.
        image_rows: The rows of summary.csv.
        visits: Ordered by patient, then by time; empty if the cohort is not grouped.
        unassigned_rows: Images of a grouped cohort that have no patient.

    Each iterable is consumed once, in this order.
    """
    tables: dict[str, Iterable[Any]] = {
        "schema": [_build_schema()],
        _DOCUMENTS_TABLE: [_pack_documents(output_directory)],
        "images": map(_pack_image, image_rows),
        "visits": map(_pack_visit, visits),
        "unassigned": map(_pack_image, unassigned_rows),
    }
    with (
        atomic_write_path(output_directory / INDEX_FILE) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        file.writelines(stream_template(INDEX_FILE, batches=_encode_batches(tables)))


def update_index_links(output_directory: Path) -> bool:
    """Replace only the page's links to reports and letters; return `False` if there is no page."""
    path = output_directory / INDEX_FILE
    content = path.read_bytes() if path.is_file() else b""
    if (start := content.find(_DOCUMENTS_TAG)) < 0 or not content.rstrip().endswith(b"</html>"):
        return False
    start, end = start + len(_DOCUMENTS_TAG), content.index(b"</script>", start)
    documents = _encode_json([_pack_documents(output_directory)]).encode()
    with atomic_write_path(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines([content[:start], documents, memoryview(content)[end:]])
    return True


def _build_schema() -> dict[str, Any]:
    def describe_members(members: Iterable[triage.Action | triage.TriageCategory]) -> list[Row]:
        return [{"label": member.label, "tone": member.tone} for member in members]

    return {
        "image_columns": (*_IMAGE_COLUMNS, "sort_key"),
        "visit_columns": (*_VISIT_COLUMNS, "sort_key", "letter_stem", "eyes"),
        "categories": describe_members(triage.TriageCategory),
        "actions": describe_members(triage.Action),
        "grade_labels": triage.GRADE_LABELS,
        "dme_risk_labels": triage.DME_RISK_LABELS,
        "lesion_layers": [
            {"name": layer, "label": REGISTRY[layer].label.capitalize()} for layer in LESION_LAYERS
        ],
    }


def _pack_documents(output_directory: Path) -> list[Any]:
    """Return the reports, then the letters, as pairs of a file stem and its paths."""
    return [
        list(list_documents(output_directory, subdirectory).items())
        for subdirectory in (REPORTS_DIRECTORY, LETTERS_DIRECTORY)
    ]


def _pack_image(row: Row) -> list[Any]:
    return [*map(row.get, _IMAGE_COLUMNS), triage.get_image_sort_key(row)]


def _pack_visit(visit: Visit) -> list[Any]:
    """Include each image's category, so that the patient list needs no other table."""
    eyes = {
        side: [(row["image"], row["status"], triage.classify_image(row).rank) for row in eye.images]
        for side, eye in visit.eyes.items()
    }
    sort_key = triage.get_visit_sort_key(visit.row)
    letter_stem = get_letter_stem(visit.patient, visit.visit)
    return [*map(visit.row.get, _VISIT_COLUMNS), sort_key, letter_stem, eyes]


def _encode_batches(tables: Mapping[str, Iterable[Any]]) -> Iterator[tuple[str, str]]:
    for name, rows in tables.items():
        for batch in batched(rows, _BATCH_SIZE, strict=False):
            yield name, _encode_json(batch)


def _encode_json(value: object) -> str:
    # Escaping "<" prevents a value from closing the script element.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
