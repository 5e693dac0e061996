"""Schemas of a screening calibration: in a model's `screening.json`, and in `result.json`."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator

from funduscope.core.analysis import Calibration
from funduscope.core.schema import DocumentSchema, Schema


class CalibrationSchema(Schema):
    confidence_range: tuple[float, float]
    weights: dict[str, float]
    intercept: float
    referable_threshold: float = Field(gt=0, le=1)
    sure_counts: dict[str, float]
    red_threshold: float
    severe_threshold: float | None = None  # ignored: grade 3 follows the ICDR rule alone
    exudate_threshold: float
    central_exudate_threshold: float
    sign_thresholds: dict[Literal["grade_at_least_4", "laser_scars"], float] = Field(
        default_factory=dict
    )

    @field_validator("confidence_range")
    @classmethod
    def _require_increasing(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] >= bounds[1]:
            raise ValueError(f"must be increasing, got {list(bounds)}")
        return bounds

    @classmethod
    def from_calibration(cls, calibration: Calibration) -> Self:
        return cls(
            confidence_range=calibration.confidence_range,
            weights=dict(calibration.weights),
            intercept=calibration.intercept,
            referable_threshold=calibration.referable_threshold,
            sure_counts=dict(calibration.sure_counts),
            red_threshold=calibration.red_threshold,
            exudate_threshold=calibration.exudate_threshold,
            central_exudate_threshold=calibration.central_exudate_threshold,
            sign_thresholds=dict(calibration.sign_thresholds),  # type: ignore[arg-type]
        )

    def to_calibration(self) -> Calibration:
        return Calibration(
            confidence_range=self.confidence_range,
            weights=self.weights,
            intercept=self.intercept,
            referable_threshold=self.referable_threshold,
            sure_counts=self.sure_counts,
            red_threshold=self.red_threshold,
            exudate_threshold=self.exudate_threshold,
            central_exudate_threshold=self.central_exudate_threshold,
            sign_thresholds=dict(self.sign_thresholds.items()),
        )


class CalibrationFileSchema(DocumentSchema):
    DESCRIPTION = "calibration"
    REMEDY = "Restore the file, or delete it and run `funduscope calibrate`."

    fitted_on: dict[str, Any] = Field(default_factory=dict)  # informative; never read back
    calibration: CalibrationSchema
