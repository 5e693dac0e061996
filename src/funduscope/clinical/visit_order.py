"""Chronological order of one patient's visits."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_DATE_KEY_PREFIX = "date:"
_YEAR_LAST_DATE = re.compile(r"(\d\d?)[./-](\d\d?)[./-](\d\d|\d{4})( .*)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = re.compile(rf"(?<![a-z])({'|'.join(_MONTHS)})", re.IGNORECASE)


class VisitKey(NamedTuple):
    label: str | None
    study_key: str  # from `make_date_key`, or any other text if the date is unknown
    sequence: int  # the order of entry


def make_date_key(day_number: int) -> str:
    return f"{_DATE_KEY_PREFIX}{day_number:09}"


def sort_visits(visits: Sequence[VisitKey]) -> list[str | None]:
    """Return the labels, earliest first. The visit without a label precedes all others.

    The order is that of the DICOM study dates if all are known; otherwise that of the labels if
    they are dates or differ only in their numbers; otherwise the order of entry.
    """
    if len(visits) == 1 or all(visit.study_key.startswith(_DATE_KEY_PREFIX) for visit in visits):
        return [visit.label for visit in sorted(visits, key=lambda visit: visit.study_key)]
    sequences = {visit.label: visit.sequence for visit in visits if visit.label}
    labels = sorted(sequences, key=lambda label: (sequences[label], _get_numbers(label), label))
    if all(map(_YEAR_LAST_DATE.fullmatch, labels)):
        labels = _sort_year_last_dates(labels)
    elif all(map(_parse_month_name_date, labels)):
        labels.sort(key=_parse_month_name_date)
    elif len({re.sub(r"\d+", "0", label).casefold() for label in labels}) == 1:
        labels.sort(key=_get_numbers)
    return [*(visit.label for visit in visits if not visit.label), *labels]


def _sort_year_last_dates(labels: list[str]) -> list[str]:
    """Sort by date, unless day-first and month-first readings are both valid and disagree."""
    numbers = {label: _get_numbers(label) for label in labels}
    orders = {
        tuple(sorted(labels, key=lambda label: [numbers[label][i] for i in (2, month, 1 - month)]))
        for month in (0, 1)
        if all(date[month] <= 12 for date in numbers.values())
    }
    return list(orders.pop()) if len(orders) == 1 else labels


def _parse_month_name_date(label: str) -> list[int]:
    """Return year, month and any day of a label such as "15 Mar 2024"; or else an empty list."""
    month, numbers = _MONTH_NAME.search(label), _get_numbers(label)
    if not (month and numbers):
        return []
    year = numbers.pop(0 if numbers[0] > 31 else -1)
    return [year, _MONTHS.index(month[1].lower()), *numbers]


def _get_numbers(label: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", label)]
