"""The values that a run and its workers exchange."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

from funduscope.clinical.scale import check_pixel_size
from funduscope.core.errors import InputError
from funduscope.core.summary import Row
from funduscope.methods import DEFAULT_METHOD
from funduscope.storage.cohort_records import ImageRecord
from funduscope.storage.result_directory import get_result_directory

RESULT_PART, STAGES_PART = "result", "stages"
DEFAULT_PARTS = frozenset([RESULT_PART, "overlay", "masks", "scores"])
SAVE_CHOICES = ("table", *sorted(DEFAULT_PARTS), "all")
DEFAULT_TIMEOUT = 300.0  # seconds per image
_MAX_TIMEOUT = 86_400


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `funduscope.analyze`, and the parts of each result to save."""

    method: str = DEFAULT_METHOD
    model: Path | None = None
    pixel_size_mm: float | None = None
    device: str = "cpu"
    parts: frozenset[str] = DEFAULT_PARTS
    tags: tuple[str, ...] = ()  # DICOM keywords to read
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        check_pixel_size(self.pixel_size_mm)
        if not 0 < self.timeout <= _MAX_TIMEOUT:
            raise InputError(
                f"`timeout` must be in (0, {_MAX_TIMEOUT}] seconds, got {self.timeout}."
            )
        if self.tags:
            from funduscope.io.dicom import check_keywords

            check_keywords(self.tags)

    def to_document(self) -> dict[str, Any]:
        """Return what the cohort stores of a run, for the uploads that follow it."""
        return {
            "method": self.method,
            "model": self.model and str(self.model),
            "pixel_size_mm": self.pixel_size_mm,
            "device": self.device,
            "timeout": self.timeout,
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Settings:
        return cls(
            document.get("method", DEFAULT_METHOD),
            Path(document["model"]) if document.get("model") else None,
            document.get("pixel_size_mm"),
            document.get("device", "cpu"),
            timeout=document.get("timeout", DEFAULT_TIMEOUT),
        )


def select_parts(choices: Iterable[str], save_stages: bool) -> frozenset[str]:
    """Return the result parts that `choices` from `SAVE_CHOICES` stand for."""
    names = {choice.strip() for choice in choices}
    if unknown_names := names.difference(SAVE_CHOICES):
        raise InputError(
            f"--save must be among {', '.join(SAVE_CHOICES)}, got {min(unknown_names)!r}."
        )
    parts = set(DEFAULT_PARTS) if "all" in names else names - {"table"}
    if save_stages:
        parts.add(STAGES_PART)
    return frozenset({RESULT_PART, *parts} if parts else ())


@dataclass(frozen=True)
class ModelIdentity:
    fingerprint: str  # of everything that determines a result, except the image
    network_fingerprint: str  # the same, without the calibration and the pixel size
    is_calibrated: bool


class JobScope(Enum):
    """The most that a job may do. It does less if the stored result allows."""

    REFRESH = auto()  # rebuild the row from the stored result and its review
    RESCREEN = auto()  # also apply the model's calibration
    ANALYZE = auto()  # also read the source and run the networks


@dataclass(frozen=True)
class Job:
    output_directory: Path
    record: ImageRecord
    scope: JobScope

    @property
    def directory(self) -> Path:
        return get_result_directory(self.output_directory, self.record.image)


@dataclass(frozen=True)
class Outcome:
    row: Row | None = None  # None: the stored row stays
    fields: Mapping[str, Any] = field(default_factory=dict)  # changes to the `ImageRecord`
    directory_stamp: str | None = None  # when `row` was built; None: check again on the next run
    is_analyzed: bool = False
    is_rescreened: bool = False
    error: str | None = None
