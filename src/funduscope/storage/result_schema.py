"""Schema of `result.json`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pydantic

from funduscope import __version__
from funduscope.core.analysis import Analysis, Provenance, Quality, Screening
from funduscope.core.field import FieldOfView
from funduscope.core.findings import Findings, Landmarks, Lesion
from funduscope.core.frame import WorkingFrame
from funduscope.core.image_scores import ImageScores
from funduscope.core.notice import RESEARCH_NOTICE
from funduscope.core.schema import DocumentSchema, Schema
from funduscope.storage.calibration_schema import CalibrationSchema
from funduscope.storage.geometry_schema import DiscSchema, PointSchema, RegionSchema


class FieldOfViewSchema(Schema):
    x: float
    y: float
    radius_x: pydantic.PositiveFloat
    radius_y: pydantic.PositiveFloat
    box: tuple[int, int, int, int]  # left, top, right, bottom; the last two exclusive
    photograph_shape: tuple[pydantic.PositiveInt, pydantic.PositiveInt]  # height, width

    @classmethod
    def from_field_of_view(cls, fov: FieldOfView) -> Self:
        return cls(
            x=fov.x,
            y=fov.y,
            radius_x=fov.radius_x,
            radius_y=fov.radius_y,
            box=fov.box,
            photograph_shape=fov.image_shape,
        )

    def to_field_of_view(self) -> FieldOfView:
        return FieldOfView(
            self.x, self.y, self.radius_x, self.radius_y, self.box, self.photograph_shape
        )


class QualitySchema(Schema):
    gradable: bool
    reason: str | None
    scores: dict[str, float]
    doubt: str | None

    @classmethod
    def from_quality(cls, quality: Quality) -> Self:
        return cls(
            gradable=quality.gradable,
            reason=quality.reason,
            scores=dict(quality.scores),
            doubt=quality.doubt,
        )

    def to_quality(self) -> Quality:
        return Quality(self.gradable, self.reason, self.scores, self.doubt)


class ScreeningSchema(Schema):
    referable_probability: float | None
    referable: bool | None
    min_grade: int | None
    dme_risk: int | None
    evidence: str
    not_assessed: tuple[str, ...]
    grade: int | None = None
    grade_probabilities: tuple[float, ...] | None = None

    @classmethod
    def from_screening(cls, screening: Screening) -> Self:
        return cls(
            referable_probability=screening.referable_probability,
            referable=screening.referable,
            min_grade=screening.min_grade,
            dme_risk=screening.dme_risk,
            evidence=screening.evidence,
            not_assessed=screening.not_assessed,
            grade=screening.grade,
            grade_probabilities=screening.grade_probabilities,
        )

    def to_screening(self) -> Screening:
        return Screening(
            referable_probability=self.referable_probability,
            referable=self.referable,
            min_grade=self.min_grade,
            dme_risk=self.dme_risk,
            evidence=self.evidence,
            not_assessed=self.not_assessed,
            grade=self.grade,
            grade_probabilities=self.grade_probabilities,
        )


class ImageScoresSchema(Schema):
    logits: dict[str, float]
    confidence_sums: dict[str, float]

    @classmethod
    def from_image_scores(cls, scores: ImageScores) -> Self:
        return cls(logits=dict(scores.logits), confidence_sums=dict(scores.confidence_sums))

    def to_image_scores(self) -> ImageScores:
        return ImageScores(self.logits, self.confidence_sums)


class LesionSchema(Schema):
    id: int
    kind: str
    x: float  # x, y and area_px are derived from `patch`, for other programs to read
    y: float
    area_px: int
    confidence: float
    patch: RegionSchema

    @classmethod
    def from_lesion(cls, lesion: Lesion) -> Self:
        return cls(
            id=lesion.id,
            kind=lesion.kind,
            x=round(lesion.x, 2),
            y=round(lesion.y, 2),
            area_px=lesion.area_px,
            confidence=lesion.confidence,
            patch=RegionSchema.from_region(lesion.region),
        )

    def to_lesion(self) -> Lesion:
        return Lesion(self.id, self.kind, self.confidence, self.patch.to_region())


class ResultHeaderSchema(DocumentSchema):
    """The keys that identify a result. Reading only these skips validating the lesions."""

    DESCRIPTION = "result"
    REMEDY = "Pass a directory in OUT/images, or analyse the photograph again."

    version: str  # of Funduscope
    method: str
    models: dict[str, str]  # name -> SHA-256
    path: str | None
    content_hash: str | None
    files: dict[str, list[str]] = pydantic.Field(default_factory=dict)  # part -> relative paths


class ResultSchema(ResultHeaderSchema):
    notice: str
    calibration: CalibrationSchema | None
    stated_eye: Literal["left", "right"] | None
    pixel_size_mm: float | None
    scale_source: str | None
    scale_note: str | None = None
    quality: QualitySchema
    eye: Literal["left", "right"] | None
    has_red_lesions: bool | None
    screening: ScreeningSchema | None
    measurements: dict[str, bool | int | float | str | None]
    field: FieldOfViewSchema
    frame_diameter: pydantic.PositiveInt
    disc: DiscSchema | None
    fovea: PointSchema | None
    disc_patch: RegionSchema | None
    kinds: tuple[str, ...]
    method_has_red_lesions: bool | None
    lesions: list[LesionSchema]
    details: dict[str, Any]
    candidates: tuple[LesionSchema, ...] = ()
    image_scores: ImageScoresSchema | None = None
    network_eye: Literal["left", "right"] | None = None

    @classmethod
    def from_analysis(cls, analysis: Analysis, files: Mapping[str, list[str]]) -> Self:
        findings, provenance = analysis.findings, analysis.provenance
        landmarks, calibration = findings.landmarks, provenance.calibration
        screening, disc_region = analysis.screening, landmarks.disc_region
        return cls.model_validate(
            {
                "version": __version__,
                "method": provenance.method,
                "models": provenance.models,
                "path": provenance.path and str(provenance.path),
                "content_hash": provenance.content_hash,
                "files": files,
                "notice": RESEARCH_NOTICE,
                "calibration": calibration and CalibrationSchema.from_calibration(calibration),
                "stated_eye": provenance.stated_eye,
                "pixel_size_mm": provenance.pixel_size_mm,
                "scale_source": provenance.scale_source,
                "scale_note": provenance.scale_note,
                "quality": QualitySchema.from_quality(analysis.quality),
                "eye": analysis.eye,
                "has_red_lesions": analysis.has_red_lesions,
                "screening": screening and ScreeningSchema.from_screening(screening),
                "measurements": analysis.measurements,
                "field": FieldOfViewSchema.from_field_of_view(findings.frame.field),
                "frame_diameter": findings.frame.diameter,
                "disc": landmarks.disc and DiscSchema.from_disc(landmarks.disc),
                "fovea": landmarks.fovea and PointSchema.from_point(landmarks.fovea),
                "disc_patch": disc_region and RegionSchema.from_region(disc_region),
                "kinds": findings.kinds,
                "method_has_red_lesions": findings.has_red_lesions,
                "lesions": [LesionSchema.from_lesion(lesion) for lesion in findings.lesions],
                "details": findings.details,
                "candidates": [LesionSchema.from_lesion(lesion) for lesion in findings.candidates],
                "image_scores": findings.image_scores
                and ImageScoresSchema.from_image_scores(findings.image_scores),
                "network_eye": landmarks.eye,
            }
        )

    def to_provenance(self) -> Provenance:
        return Provenance(
            method=self.method,
            models=self.models,
            calibration=self.calibration.to_calibration() if self.calibration else None,
            path=Path(self.path) if self.path else None,
            content_hash=self.content_hash,
            stated_eye=self.stated_eye,
            pixel_size_mm=self.pixel_size_mm,
            scale_source=self.scale_source,
            scale_note=self.scale_note,
        )

    def to_findings(self) -> Findings:
        """Return the findings without their per-pixel maps, which are separate files."""
        return Findings(
            frame=WorkingFrame(self.field.to_field_of_view(), self.frame_diameter),
            kinds=self.kinds,
            lesions=tuple(lesion.to_lesion() for lesion in self.lesions),
            landmarks=Landmarks(
                self.disc.to_disc() if self.disc else None,
                self.fovea.to_point() if self.fovea else None,
                self.disc_patch.to_region() if self.disc_patch else None,
                self.network_eye,
            ),
            has_red_lesions=self.method_has_red_lesions,
            details=self.details,
            candidates=tuple(lesion.to_lesion() for lesion in self.candidates),
            image_scores=self.image_scores.to_image_scores() if self.image_scores else None,
        )

    def to_analysis(self, findings: Findings, load_preview: Callable[[], np.ndarray]) -> Analysis:
        return Analysis(
            findings,
            self.to_provenance(),
            load_preview,
            quality=self.quality.to_quality(),
            eye=self.eye,
            has_red_lesions=self.has_red_lesions,
            screening=self.screening.to_screening() if self.screening else None,
            measurements=self.measurements,
        )
