"""Iteration over the stored results of a cohort, with reviews applied, for reports and exports."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from funduscope.core.analysis import Analysis
from funduscope.core.errors import InputError
from funduscope.core.review import Review
from funduscope.core.threads import map_in_threads
from funduscope.corrections.apply import load_reviewed, load_reviewed_without_maps
from funduscope.storage.result_directory import get_result_directory

_logger = logging.getLogger(__name__)

_MAX_LOGGED_ERRORS = 10

type ResultFunction[T] = Callable[[str, Analysis, Review | None], T]  # takes the image name first
type ProgressTracker = Callable[[Iterable[Any], int], Iterable[Any]]  # takes items and their count


class NotApplicableError(InputError):
    """The output does not apply to this image, which is not a failure."""


@dataclass(frozen=True)
class OutputSummary:
    """What a report or export wrote."""

    destination: Path
    written_count: int  # of `unit`
    errors: dict[str, str] = field(default_factory=dict)  # by the name of each skipped image
    not_applicable_count: int = 0
    note: str | None = None
    unit: str = "photograph"

    def __str__(self) -> str:
        plural = "s" * (self.written_count != 1)
        parts = [f"{self.written_count} {self.unit}{plural} written to {self.destination}"]
        if self.not_applicable_count:
            parts.append(f"{self.not_applicable_count} not applicable")
        if self.errors:
            parts.append(f"{len(self.errors)} skipped")
        return "\n".join(filter(None, ["; ".join(parts), self.note]))


@dataclass
class StoredResults:
    """The results of `image_names` in `results_directory`, and the errors in processing them."""

    results_directory: Path
    image_names: list[str]
    thread_count: int | None = None
    track_progress: ProgressTracker | None = None
    errors: dict[str, str] = field(default_factory=dict, init=False)
    not_applicable_count: int = field(default=0, init=False)

    def map[T](self, function: ResultFunction[T], *, needs_maps: bool = True) -> Iterator[T]:
        """Yield `function` of each result, in order, skipping those that raise `InputError`.

        Unless `needs_maps`, the results have no probabilities or vessels.

        Raises `InputError` at the end if every result was skipped.
        """
        load_result = load_reviewed if needs_maps else load_reviewed_without_maps

        def apply_function(image_name: str) -> T:
            directory = get_result_directory(self.results_directory, image_name)
            return function(image_name, *load_result(directory))

        return self.map_names(apply_function)

    def map_names[T](self, function: Callable[[str], T]) -> Iterator[T]:
        """Like `map`, for a `function` that takes only the name and loads what it needs."""

        def apply_function(image_name: str) -> T | InputError:
            try:
                return function(image_name)
            except InputError as error:
                return error

        outcomes: Iterable[T | InputError]
        outcomes = map_in_threads(apply_function, self.image_names, self.thread_count)
        if self.track_progress:
            outcomes = self.track_progress(outcomes, len(self.image_names))
        last_error = None
        for image_name, outcome in zip(self.image_names, outcomes, strict=True):
            if isinstance(outcome, InputError):
                self._record_error(image_name, last_error := outcome)
            else:
                yield outcome
        if last_error and len(self.errors) + self.not_applicable_count == len(self.image_names):
            raise InputError(f"Nothing was written. The last error was: {last_error}")

    def for_each(self, function: ResultFunction[object]) -> None:
        """Call `function` on each result for its side effects; see `map`."""
        for _ in self.map(function):
            pass

    def summarize(self, destination: Path) -> OutputSummary:
        """Summarize a finished `map` or `for_each` that wrote to `destination`."""
        written_count = len(self.image_names) - len(self.errors) - self.not_applicable_count
        return OutputSummary(destination, written_count, self.errors, self.not_applicable_count)

    def _record_error(self, image_name: str, error: InputError) -> None:
        if isinstance(error, NotApplicableError):
            self.not_applicable_count += 1
            if self.not_applicable_count == 1:  # more would bury the failures
                _logger.info("Not applicable, like any similar file: %s", error)
        else:
            self.errors[image_name] = str(error)
            if len(self.errors) <= _MAX_LOGGED_ERRORS:
                _logger.warning("Skipped: %s", error)
