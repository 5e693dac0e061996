"""The result types of a comparison."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

from funduscope.core.errors import InputError
from funduscope.core.findings import Lesion
from funduscope.core.layers import add_components
from funduscope.longitudinal.registration import Registration


class LesionStatus(StrEnum):
    NEW = "new"
    RESOLVED = "resolved"
    PERSISTENT = "persistent"
    NOT_ASSESSED = "not_assessed"  # outside the gradable overlap, or too faint for the other image


@dataclass(frozen=True)
class LesionChange:
    """One lesion, as detected in either image or in both.

    Attributes:
        before: The detection in the earlier image, if any.
        after: The detection in the later image, if any.
        x: Centroid in pixels of the later image, like `y` and both areas.
        area_before_px: Equals `area_after_px` for a persistent lesion detected only once.
    """

    status: LesionStatus
    kind: str
    before: Lesion | None
    after: Lesion | None
    x: float
    y: float
    area_before_px: float
    area_after_px: float


@dataclass(frozen=True)
class Burden:
    """The lesions of one layer where both images are gradable. Areas are in later-image pixels."""

    new_count: int
    resolved_count: int
    persistent_count: int
    area_before_px: float
    area_after_px: float

    @property
    def count_change(self) -> int:
        return self.new_count - self.resolved_count

    @property
    def area_change_px(self) -> float:
        return self.area_after_px - self.area_before_px


@dataclass(frozen=True, eq=False)
class Change:
    """The difference between two images of one eye.

    Unless `is_assessed`, the lists of lesions are empty and do not mean that nothing changed.

    Attributes:
        registration: `None` for different eyes, or too little overlap.
        reason: Why lesions were not compared; `None` if they were.
        layers: The lesion layers that were compared.
        lesion_changes: Every lesion of either image, with its status; then the candidates that
            clearly appeared or vanished.
        compared_mask: Bool, a low-resolution map of the later image's working frame: where both
            images show gradable retina.
        compared_fraction: Of the later image's field of view.
    """

    registration: Registration | None = field(repr=False)
    reason: str | None = None
    layers: tuple[str, ...] = ()
    lesion_changes: tuple[LesionChange, ...] = field(default=(), repr=False)
    compared_mask: np.ndarray | None = field(default=None, repr=False)
    compared_fraction: float = 0.0

    @property
    def is_registered(self) -> bool:
        return self.registration is not None

    @property
    def is_assessed(self) -> bool:
        return self.reason is None

    @property
    def new_lesions(self) -> list[Lesion]:
        """Lesions and clear candidates of the later image that the earlier one does not show."""
        return [item.after for item in self._select_changes(LesionStatus.NEW) if item.after]

    @property
    def resolved_lesions(self) -> list[Lesion]:
        """Lesions and clear candidates of the earlier image that the later one does not show."""
        return [item.before for item in self._select_changes(LesionStatus.RESOLVED) if item.before]

    @property
    def persistent_lesions(self) -> list[Lesion]:
        """Lesions of the later image that the earlier one shows too."""
        return [item.after for item in self._select_changes(LesionStatus.PERSISTENT) if item.after]

    @property
    def burden(self) -> Mapping[str, Burden]:
        """Layer name -> counts and areas, for the compared layers."""
        return {layer: compute_burden(self.lesion_changes, layer) for layer in self.layers}

    def map_points(self, points: ArrayLike) -> np.ndarray:
        """Map (N, 2) x and y from the earlier image's pixels to the later image's.

        Raises:
            InputError: The images are not registered, or `points` has another shape.
        """
        if self.registration is None:
            raise InputError(f"Cannot map points: {self.reason}. Check `is_registered` first.")
        array = np.asarray(points, float)
        if array.size and (array.ndim != 2 or array.shape[1] != 2):
            raise InputError(f"`points` must have shape (N, 2), got {array.shape}.")
        return self.registration.map_points(array.reshape(-1, 2))

    def _select_changes(self, status: LesionStatus) -> list[LesionChange]:
        return [item for item in self.lesion_changes if item.status is status]


def compute_burden(lesion_changes: Iterable[LesionChange], layer: str) -> Burden:
    """Sum the assessed `lesion_changes` of `layer`, including those of its components."""
    kinds = add_components([layer])
    selected = [
        item
        for item in lesion_changes
        if item.kind in kinds and item.status is not LesionStatus.NOT_ASSESSED
    ]
    statuses = [item.status for item in selected]
    return Burden(
        statuses.count(LesionStatus.NEW),
        statuses.count(LesionStatus.RESOLVED),
        statuses.count(LesionStatus.PERSISTENT),
        sum(item.area_before_px for item in selected),
        sum(item.area_after_px for item in selected),
    )
