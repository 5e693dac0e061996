"""The sources of an image's patient, visit and eye: a manifest, a pattern or DICOM attributes."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from funduscope.batch.discovery import Inputs, get_relative_path
from funduscope.clinical.visit_order import make_date_key
from funduscope.core.errors import InputError
from funduscope.core.identifiers import describe_corruption, normalize_identifier
from funduscope.io.path_index import PathIndex
from funduscope.io.tables import EYE_SPELLINGS, TableRow, read_table

STUDY_KEYWORDS = ("StudyDate", "StudyInstanceUID")

_EYE_BY_SPELLING = {word: eye for eye, words in EYE_SPELLINGS.items() for word in words}

type Tags = Mapping[str, str | None]


@dataclass(frozen=True, slots=True)
class Assignment:
    """What is stated about one image. `None` states nothing, and so erases nothing."""

    patient: str | None = None
    visit: str | None = None
    eye: str | None = None
    line: int = field(default=0, compare=False)  # in the manifest


@dataclass(frozen=True)
class GroupingRule:
    """A grouping that also applies to later images, and is therefore stored in the cohort."""

    pattern: str | None = None
    base_directory: str | None = None  # `pattern` is searched for in paths below it
    patient_tag: str | None = None
    visit_tag: str | None = None

    def to_document(self) -> dict[str, Any]:
        document = {
            "pattern": self.pattern,
            "base_directory": self.base_directory,
            "patient_tag": self.patient_tag,
            "visit_tag": self.visit_tag,
        }
        return {key: value for key, value in document.items() if value is not None}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> GroupingRule:
        keys = ("pattern", "base_directory", "patient_tag", "visit_tag")
        return cls(*map(document.get, keys))


@dataclass(frozen=True)
class Grouping:
    """One run's statements about its inputs."""

    rule: GroupingRule = field(default_factory=GroupingRule)
    assignments: Mapping[str, Assignment] = field(default_factory=dict)  # by absolute path
    unmatched: list[tuple[str, Assignment]] = field(default_factory=list)  # names without an input
    manifest: Path | None = None
    is_patient_requested: bool = False  # otherwise a stored patient is kept
    is_visit_requested: bool = False

    @property
    def keywords(self) -> list[str]:
        return list(filter(None, (self.rule.patient_tag, self.rule.visit_tag)))

    def inherit_rule(self, stored_rule: GroupingRule) -> Grouping:
        """Take from the cohort's stored rule whatever this run's options leave out."""
        rule = self.rule if self.is_patient_requested else stored_rule
        return replace(
            self, rule=replace(rule, visit_tag=self.rule.visit_tag or stored_rule.visit_tag)
        )

    def get_assignment(self, path: str, base_directory: str, tags: Tags) -> Assignment:
        """Return what is stated about the input at `path`, which lies below `base_directory`."""
        rule = self.rule
        if path in self.assignments:
            assignment = self.assignments[path]
        elif rule.pattern is not None:
            if rule.base_directory and path.startswith(rule.base_directory + os.sep):
                base_directory = rule.base_directory
            assignment = _match_pattern(rule.pattern, path, base_directory)
        else:
            assignment = Assignment(_read_identifier_tag(tags, rule.patient_tag))
        if rule.visit_tag and not assignment.visit:
            return replace(assignment, visit=_read_identifier_tag(tags, rule.visit_tag))
        return assignment


@dataclass(frozen=True)
class GroupingOptions:
    """At most one of `manifest`, `pattern` and `patient_tag`; `visit_tag` combines with each."""

    manifest: Path | None = None
    pattern: str | None = None
    patient_tag: str | None = None
    visit_tag: str | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.manifest, self.pattern, self.patient_tag)) > 1:
            raise InputError("Give only one of --manifest, --pattern and --patient-tag.")
        if keywords := list(filter(None, (self.patient_tag, self.visit_tag))):
            from funduscope.io.dicom import check_keywords

            check_keywords(keywords)

    def group_inputs(self, inputs: Inputs) -> Grouping:
        """Raises `InputError` if the manifest or the pattern is invalid."""
        rule = GroupingRule(patient_tag=self.patient_tag, visit_tag=self.visit_tag)
        grouping = Grouping()
        if self.manifest:
            grouping = _read_manifest(self.manifest, inputs)
        elif self.pattern is not None:
            _check_pattern(self.pattern, inputs)
            rule = replace(rule, pattern=self.pattern, base_directory=inputs.base_directory)
        is_requested = bool(self.manifest or self.pattern or self.patient_tag)
        return replace(
            grouping,
            rule=rule,
            is_patient_requested=is_requested,
            is_visit_requested=is_requested or bool(self.visit_tag),
        )


def make_study_key(tags: Tags, date_shift: int) -> str:
    """Return a key that is equal for the DICOM studies of one day, and does not show the date.

    The date takes precedence over the UID, because some cameras start a study for each eye. The
    key is empty if `tags` has neither.
    """
    study_date, study_uid = map(tags.get, STUDY_KEYWORDS)
    try:
        return make_date_key(date.fromisoformat(study_date or "").toordinal() + date_shift)
    except ValueError:
        return f"uid:{hashlib.sha256(study_uid.encode()).hexdigest()[:16]}" if study_uid else ""


def parse_assignment(patient: str, visit: str | None, eye: str | None) -> Assignment:
    """Normalize values that a user typed. Raises `InputError` if one is invalid."""
    identifier = normalize_identifier(patient)
    if cause := (describe_corruption(identifier) if identifier else "it is empty"):
        raise InputError(f"The patient ID {patient!r} is invalid: {cause}.")
    if eye and eye.casefold() not in _EYE_BY_SPELLING:
        raise InputError(f"`eye` must be left or right, got {eye!r}.")
    visit = normalize_identifier(visit or "") or None
    return Assignment(identifier, visit, _EYE_BY_SPELLING[eye.casefold()] if eye else None)


def _read_identifier_tag(tags: Tags, keyword: str | None) -> str | None:
    identifier = normalize_identifier(tags.get(keyword or "") or "")
    return identifier if identifier and not describe_corruption(identifier) else None


def _match_pattern(pattern: str, path: str, base_directory: str) -> Assignment:
    match = re.search(pattern, get_relative_path(path, base_directory))
    groups = match.groupdict("") if match else {}
    if not (patient := normalize_identifier(groups.get("patient", ""))):
        return Assignment()
    visit = normalize_identifier(groups.get("visit", "")) or None
    return Assignment(patient, visit, _EYE_BY_SPELLING.get(groups.get("eye", "").casefold()))


def _check_pattern(pattern: str, inputs: Inputs) -> None:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"The pattern {pattern} is not a regular expression: {error}.") from error
    if "patient" not in expression.groupindex:
        raise InputError(f"The pattern {pattern} has no group (?P<patient>...). Add one.")
    match_count = 0
    for path in inputs.files:
        match = expression.search(get_relative_path(path, inputs.base_directory))
        if not (match and match["patient"]):
            continue
        match_count += 1
        eye = match.groupdict().get("eye")
        if eye and eye.casefold() not in _EYE_BY_SPELLING:
            raise InputError(
                f"{path}: the pattern gives the eye {eye!r}. Use: {', '.join(_EYE_BY_SPELLING)}."
            )
    if not match_count and (example := next(iter(inputs.files), None)):
        name = get_relative_path(example, inputs.base_directory)
        raise InputError(f"No photograph matches the pattern. Their names are like {name}.")


def _read_manifest(manifest: Path, inputs: Inputs) -> Grouping:
    """Read a table with the columns image and patient, and optionally visit and eye."""
    manifest = Path(os.path.abspath(manifest))  # noqa: PTH100  as for the inputs
    rows = read_table(manifest)
    if not any("patient" in row.cells for row in rows):
        raise InputError(f"{manifest}: no column patient, or it is empty. Add it under that name.")
    base_directory, path_index = Path(inputs.base_directory), PathIndex(map(Path, inputs.files))
    assignments: dict[str, Assignment] = {}
    unmatched = []
    spellings: dict[tuple[str, str], str] = {}
    for row in rows:
        if absent_columns := {"image", "patient"} - row.cells.keys():
            raise row.make_error(min(absent_columns), "a value on every line")
        name = row.cells["image"]
        patient = _parse_identifier(row, "patient", spellings)
        visit = _parse_identifier(row, "visit", spellings) if "visit" in row.cells else None
        assignment = Assignment(patient, visit, row.parse_choice("eye", EYE_SPELLINGS), row.line)
        exact_paths = (str(directory / name) for directory in (base_directory, manifest.parent))
        paths = [path for path in exact_paths if path in inputs.files][:1]
        paths = paths or list(map(str, path_index.find_matches(name, base_directory)))
        if len(paths) > 1:
            expected = f"its directory or extension too, because {len(paths)} photographs match"
            raise row.make_error("image", expected)
        if not paths:
            unmatched.append((name, assignment))
        elif (earlier := assignments.setdefault(paths[0], assignment)) != assignment:
            expected = f"it once, but line {earlier.line} gives it another patient, visit or eye"
            raise row.make_error("image", expected)
    return Grouping(assignments=assignments, unmatched=unmatched, manifest=manifest)


def _parse_identifier(row: TableRow, column: str, spellings: dict[tuple[str, str], str]) -> str:
    identifier = normalize_identifier(row.cells[column])
    if not identifier:
        raise row.make_error(column, "a visible value")
    if cause := describe_corruption(identifier):
        raise InputError(
            f"{row.location}: {column} is {identifier!r}, and {cause}, so different values may "
            "look alike. Export the table again, with this column formatted as text."
        )
    if (first := spellings.setdefault((column, identifier.casefold()), identifier)) != identifier:
        raise row.make_error(column, f"{first!r} as above, or more than a change of letter case")
    return identifier
