"""Graders' labels of an image, an eye or a patient, and how they combine."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from funduscope.core.errors import InputError
from funduscope.core.grading import is_referable


@dataclass(frozen=True, slots=True)
class Label:
    """What the graders recorded. `None` is unlabelled; a label with only `eye` is falsy."""

    grade: int | None = None
    dme_risk: int | None = None
    referable: bool | None = None  # stated by the graders; overrides the grades
    has_dr: bool | None = None
    gradable: bool | None = None
    good_quality: bool | None = None
    eye: str | None = None  # the side of an image

    def __bool__(self) -> bool:
        return any(getattr(self, name) is not None for name in self.__slots__ if name != "eye")

    @property
    def is_referable(self) -> bool | None:
        if self.referable is not None:
            return self.referable
        grade = 0 if self.grade is None and self.has_dr is False else self.grade
        return is_referable(grade, self.dme_risk)

    @property
    def has_retinopathy(self) -> bool | None:
        return self.has_dr if self.grade is None else self.grade > 0

    def with_defaults(self, defaults: Label) -> Label:
        """Return this label, with each unlabelled field taken from `defaults`."""
        missing_names = (name for name in self.__slots__ if getattr(self, name) is None)
        return replace(self, **{name: getattr(defaults, name) for name in missing_names})

    def merge(self, other: Label, location: str) -> Label:
        """Return the union of two labels of one subject.

        Raises:
            InputError: If a field differs. The message starts with `location`.
        """
        for name in self.__slots__:
            value, other_value = getattr(self, name), getattr(other, name)
            if None not in (value, other_value) and value != other_value:
                raise InputError(
                    f"{location}: {name} is {other_value} here, but {value} on this or an earlier "
                    "line for the same photograph, eye or visit. Keep the final grading only."
                )
        return self.with_defaults(other)


def combine_labels(labels: Sequence[Label]) -> Label:
    """Return the worst finding and the best gradability among labels of one eye or visit."""
    return Label(
        grade=_get_maximum(label.grade for label in labels),
        dme_risk=_get_maximum(label.dme_risk for label in labels),
        referable=_get_maximum(label.is_referable for label in labels),
        has_dr=_get_maximum(label.has_retinopathy for label in labels),
        gradable=_get_maximum(label.gradable for label in labels),
    )


def combine_eye_labels(labels: Sequence[Label]) -> Label:
    """Return a patient's label: the worse eye's. An unlabelled eye rules nothing out."""
    worst = combine_labels(labels)
    is_graded = all(label.is_referable is not None for label in labels)
    gradability = {label.gradable for label in labels}
    return Label(
        grade=worst.grade if is_graded else None,
        dme_risk=worst.dme_risk if is_graded else None,
        referable=worst.referable if is_graded else worst.referable or None,
        has_dr=worst.has_dr if is_graded else worst.has_dr or None,
        gradable=False if False in gradability else (True if gradability == {True} else None),
    )


def _get_maximum[Value: int](values: Iterable[Value | None]) -> Value | None:
    return max((value for value in values if value is not None), default=None)
