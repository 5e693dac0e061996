"""Schema of an `isri` model's `model.json`. Field names are stored keys."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from funduscope.core.schema import Schema
from funduscope.inference.model_settings import ModelSettingsSchema
from funduscope.methods.isri.classifier import (
    IntervalVoter,
    LogisticVote,
    ThresholdVoter,
    VotingClassifier,
)
from funduscope.methods.isri.features import is_histogram_feature
from funduscope.methods.isri.kernels import LBP_BIN_COUNT
from funduscope.methods.isri.planes import list_candidate_features
from funduscope.methods.isri.settings import LAYER_BY_LESION_REGION, REGIONS, IsriSettings
from funduscope.methods.isri.spot_voting import (
    APPEARANCE_FEATURES,
    CONTEXT_FEATURES,
    SpotClassifier,
)
from funduscope.methods.presets import Preset

_FiniteFloat = Annotated[float, Field(allow_inf_nan=False)]
_Bounds = tuple[_FiniteFloat, ...]


class _ParametersSchema(Schema):
    preset: Preset
    box_size: float
    step: float
    is_legacy: bool


class _VoterSchema(Schema):
    feature: str
    weight: Annotated[float, Field(gt=0, le=1)]
    low: _Bounds | None
    high: _Bounds | None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        expected_length = LBP_BIN_COUNT if is_histogram_feature(self.feature) else 1
        lengths = {len(bounds) for bounds in (self.low, self.high) if bounds is not None}
        if lengths != {expected_length}:
            raise ValueError(
                f"`low` and `high` of {self.feature} must have length {expected_length}, and at "
                "most one may be null"
            )
        return self


class _LogisticVoteSchema(Schema):
    bias: _FiniteFloat
    voters: list[tuple[str, _FiniteFloat, _FiniteFloat]]  # feature, minimum value, weight

    @classmethod
    def from_vote(cls, vote: LogisticVote) -> Self:
        voters = [(voter.feature_name, voter.minimum, voter.weight) for voter in vote.voters]
        return cls(bias=vote.bias, voters=voters)

    def to_vote(self) -> LogisticVote:
        return LogisticVote(self.bias, tuple(ThresholdVoter(*voter) for voter in self.voters))


class _SpotClassifierSchema(Schema):
    appearance: _LogisticVoteSchema
    context: _LogisticVoteSchema

    @model_validator(mode="after")
    def _validate_feature_names(self) -> Self:
        for vote, known_names in (
            (self.appearance, APPEARANCE_FEATURES),
            (self.context, CONTEXT_FEATURES),
        ):
            for name, _, _ in vote.voters:
                if name not in known_names:
                    raise ValueError(f"unknown feature {name!r}")
        return self


class IsriSettingsSchema(ModelSettingsSchema):
    METHOD = "isri"
    FORMAT_VERSION = 2

    settings: _ParametersSchema
    classifiers: dict[str, list[_VoterSchema]]  # by region
    spot_classifiers: dict[str, _SpotClassifierSchema]  # by lesion region

    @classmethod
    def migrate(cls, document: dict[str, Any], version: int) -> dict[str, Any]:
        settings = document["settings"]
        settings = settings | {"is_legacy": settings["preset"] == Preset.PAPER}
        return document | {"settings": settings, "spot_classifiers": {}}

    @model_validator(mode="after")
    def _validate_classifiers(self) -> Self:
        settings = self.to_settings()
        if self.spot_classifiers and (
            settings.is_paper or self.spot_classifiers.keys() != LAYER_BY_LESION_REGION.keys()
        ):
            raise ValueError(
                "`spot_classifiers` must be empty, or have both lesions and the default preset"
            )
        known_names = list_candidate_features(settings)
        for region in REGIONS:
            if not self.classifiers.get(region):
                raise ValueError(f"`classifiers.{region}` must have at least one feature")
            for voter in self.classifiers[region]:
                if voter.feature not in known_names:
                    raise ValueError(
                        f"`classifiers.{region}` has unknown feature {voter.feature!r}"
                    )
        return self

    @classmethod
    def from_model(
        cls,
        settings: IsriSettings,
        classifiers: Mapping[str, VotingClassifier],
        spot_classifiers: Mapping[str, SpotClassifier],
    ) -> Self:
        return cls(
            settings=_ParametersSchema(
                preset=settings.preset,
                box_size=settings.box_size,
                step=settings.step,
                is_legacy=settings.is_legacy,
            ),
            classifiers={
                region: [
                    _VoterSchema(
                        feature=voter.feature_name,
                        weight=voter.weight,
                        low=voter.low,
                        high=voter.high,
                    )
                    for voter in classifier.voters
                ]
                for region, classifier in classifiers.items()
            },
            spot_classifiers={
                region: _SpotClassifierSchema(
                    appearance=_LogisticVoteSchema.from_vote(classifier.appearance),
                    context=_LogisticVoteSchema.from_vote(classifier.context),
                )
                for region, classifier in spot_classifiers.items()
            },
        )

    def to_settings(self) -> IsriSettings:
        return IsriSettings(
            preset=self.settings.preset,
            box_size=self.settings.box_size,
            step=self.settings.step,
            is_legacy=self.settings.is_legacy,
        )

    def to_spot_classifiers(self) -> dict[str, SpotClassifier]:
        return {
            region: SpotClassifier(stored.appearance.to_vote(), stored.context.to_vote())
            for region, stored in self.spot_classifiers.items()
        }

    def to_classifier(self, region: str) -> VotingClassifier:
        voters = (
            IntervalVoter(
                feature_name=voter.feature, weight=voter.weight, low=voter.low, high=voter.high
            )
            for voter in self.classifiers[region]
        )
        return VotingClassifier(tuple(voters))
