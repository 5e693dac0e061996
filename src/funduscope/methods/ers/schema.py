"""Schemas of an `ers` model's `model.json` and `classifier.json`. Field names are stored keys."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt, model_validator

from funduscope.core.schema import Schema
from funduscope.inference.model_settings import ModelSettingsSchema
from funduscope.methods.ers.classifier import Classifier
from funduscope.methods.ers.context import CONTEXT_FEATURE_COUNT
from funduscope.methods.ers.mlp import Perceptron
from funduscope.methods.ers.preprocessing import ColourMeans
from funduscope.methods.ers.settings import ErsSettings

_NonNegativeFloat = Annotated[FiniteFloat, Field(ge=0)]
_PositiveFloat = Annotated[FiniteFloat, Field(gt=0)]


class _ParametersSchema(Schema):
    diameter: PositiveInt
    segments: PositiveInt
    balance: _NonNegativeFloat
    sigma: _PositiveFloat
    darkness_threshold: FiniteFloat
    merge_distance: _NonNegativeFloat
    hidden_units: PositiveInt
    penalty: _NonNegativeFloat
    beyond_paper: bool
    filter_bright: bool = True


class _ColourMeansSchema(Schema):
    hue: FiniteFloat
    saturation: FiniteFloat
    intensity: FiniteFloat


class ErsSettingsSchema(ModelSettingsSchema):
    """`model.json`. Its format version also applies to `classifier.json`."""

    METHOD = "ers"
    FORMAT_VERSION = 2

    settings: _ParametersSchema
    means: _ColourMeansSchema

    @classmethod
    def migrate(cls, document: dict[str, Any], version: int) -> dict[str, Any]:
        """Format 2 adds the optional keys `filter_bright`, `area_threshold` and `verifiers`."""
        return document

    @classmethod
    def from_settings(cls, settings: ErsSettings, means: ColourMeans) -> Self:
        return cls(
            settings=_ParametersSchema(
                diameter=settings.diameter,
                segments=settings.segments,
                balance=settings.balance,
                sigma=settings.sigma,
                darkness_threshold=settings.darkness_threshold,
                merge_distance=settings.merge_distance,
                hidden_units=settings.hidden_units,
                penalty=settings.penalty,
                beyond_paper=settings.beyond_paper,
                filter_bright=settings.filter_bright,
            ),
            means=_ColourMeansSchema(
                hue=means.hue, saturation=means.saturation, intensity=means.intensity
            ),
        )

    def to_settings(self) -> ErsSettings:
        return ErsSettings(
            diameter=self.settings.diameter,
            segments=self.settings.segments,
            balance=self.settings.balance,
            sigma=self.settings.sigma,
            darkness_threshold=self.settings.darkness_threshold,
            merge_distance=self.settings.merge_distance,
            hidden_units=self.settings.hidden_units,
            penalty=self.settings.penalty,
            beyond_paper=self.settings.beyond_paper,
            filter_bright=self.settings.filter_bright,
        )

    def to_colour_means(self) -> ColourMeans:
        return ColourMeans(
            hue=self.means.hue, saturation=self.means.saturation, intensity=self.means.intensity
        )


class PerceptronSchema(Schema):
    mean: list[FiniteFloat]
    deviation: list[_PositiveFloat]
    hidden_weights: list[list[FiniteFloat]]
    hidden_biases: list[FiniteFloat]
    output_weights: list[FiniteFloat]
    output_bias: Annotated[list[FiniteFloat], Field(min_length=1, max_length=1)]

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        if len({len(self.mean), len(self.deviation), len(self.hidden_weights)}) != 1:
            raise ValueError("`mean`, `deviation` and `hidden_weights` must have the same length")
        unit_vectors = (self.hidden_biases, self.output_weights, *self.hidden_weights)
        if len({len(vector) for vector in unit_vectors}) != 1:
            raise ValueError(
                "`hidden_biases`, `output_weights` and each row of `hidden_weights` must have the "
                "same length"
            )
        return self

    @classmethod
    def from_perceptron(cls, perceptron: Perceptron) -> Self:
        return cls(
            mean=_to_shortest_floats(perceptron.mean),
            deviation=_to_shortest_floats(perceptron.deviation),
            hidden_weights=_to_shortest_floats(perceptron.hidden_weights),
            hidden_biases=_to_shortest_floats(perceptron.hidden_biases),
            output_weights=_to_shortest_floats(perceptron.output_weights),
            output_bias=_to_shortest_floats(perceptron.output_bias),
        )

    def to_perceptron(self) -> Perceptron:
        return Perceptron(
            mean=np.array(self.mean, np.float32),
            deviation=np.array(self.deviation, np.float32),
            hidden_weights=np.array(self.hidden_weights, np.float32),
            hidden_biases=np.array(self.hidden_biases, np.float32),
            output_weights=np.array(self.output_weights, np.float32),
            output_bias=np.array(self.output_bias, np.float32),
        )


class ClassifierSchema(Schema):
    """`classifier.json`."""

    features: Annotated[list[str], Field(min_length=1)]
    perceptrons: Annotated[list[PerceptronSchema], Field(min_length=1)]
    in_context: PerceptronSchema | None
    lesion_threshold: FiniteFloat
    sure_threshold: FiniteFloat | None
    area_threshold: FiniteFloat | None = None
    verifiers: list[PerceptronSchema] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_input_counts(self) -> Self:
        for key, members in (("perceptrons", self.perceptrons), ("verifiers", self.verifiers)):
            if any(len(member.mean) != len(self.features) for member in members):
                raise ValueError(f"each of `{key}` must have {len(self.features)} inputs")
        if self.in_context and len(self.in_context.mean) != CONTEXT_FEATURE_COUNT:
            raise ValueError(f"`in_context` must have {CONTEXT_FEATURE_COUNT} inputs")
        return self

    @classmethod
    def from_classifier(cls, classifier: Classifier) -> Self:
        context = classifier.context_perceptron
        return cls(
            features=list(classifier.feature_names),
            perceptrons=list(map(PerceptronSchema.from_perceptron, classifier.perceptrons)),
            in_context=PerceptronSchema.from_perceptron(context) if context else None,
            lesion_threshold=classifier.lesion_threshold,
            sure_threshold=classifier.image_threshold,
            area_threshold=classifier.area_threshold,
            verifiers=list(map(PerceptronSchema.from_perceptron, classifier.verifiers)),
        )

    def to_classifier(self) -> Classifier:
        return Classifier(
            feature_names=tuple(self.features),
            perceptrons=tuple(perceptron.to_perceptron() for perceptron in self.perceptrons),
            context_perceptron=self.in_context.to_perceptron() if self.in_context else None,
            lesion_threshold=self.lesion_threshold,
            image_threshold=self.sure_threshold,
            area_threshold=self.area_threshold,
            verifiers=tuple(verifier.to_perceptron() for verifier in self.verifiers),
        )


def _to_shortest_floats(array: np.ndarray) -> list:
    """Return nested lists of the shortest decimals that round-trip to the float32 values."""
    return array.astype(str).astype(float).tolist()
