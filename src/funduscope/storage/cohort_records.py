"""The facts that the cohort database stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


@dataclass(slots=True)  # not frozen, which would triple the time to construct one
class ImageRecord:
    """One image: its source file, its stored result, and its patient, visit and eye."""

    image: str  # the name, which never changes
    path: str  # absolute; where the source was last seen
    is_present: bool = True  # whether the latest run found the source at `path`
    file_stamp: str = ""
    content_hash: str | None = None  # of the source's bytes
    pixel_hash: str | None = None  # of its decoded pixels, which a metadata edit does not change
    result_hash: str | None = None  # the `content_hash` at the time of the analysis
    method: str | None = None
    fingerprint: str | None = None  # of the settings and model that produced the result
    network_fingerprint: str | None = None  # the same, without calibration and pixel size
    parts: frozenset[str] = frozenset()
    directory_stamp: str | None = None  # of the result directory when the row was built
    tags: Mapping[str, str | None] = field(default_factory=dict)
    patient: str | None = None
    visit: str | None = None
    listed_eye: str | None = None
    study_key: str | None = None  # see `make_study_key`; None until the DICOM header is read
    sequence: int = 0  # the order in which visits were entered
    is_unlisted: bool = False  # a manifest was given with this image, and omitted it
    distinct_counts: str | None = None  # of its eye; see `encode_distinct_counts`

    @property
    def has_result(self) -> bool:
        return self.result_hash is not None


@dataclass(frozen=True, slots=True)
class MissingImage:
    """An image that a manifest listed, and that was neither an input nor in the cohort."""

    name: str  # as the manifest spells it
    patient: str
    visit: str | None = None
    listed_eye: str | None = None
    sequence: int = 0
    base_directory: str | None = None  # of the inputs that lacked it
    id: int | None = None


class Property(StrEnum):
    """The names of the cohort-wide values."""

    LAST_RUN = "last_run"
    GROUPING_RULE = "grouping_rule"
    DATE_SHIFT = "date_shift"
    TABLE_COLUMNS = "table_columns"  # every column that the tables have ever had
    CHANGE_COUNT = "change_count"
    TABLES_CHANGE_COUNT = "tables_change_count"  # `CHANGE_COUNT` when the tables were written
