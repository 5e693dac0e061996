"""A trained model: its settings and one classifier per region."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from funduscope.methods.isri.classifier import VotingClassifier
from funduscope.methods.isri.schema import IsriSettingsSchema
from funduscope.methods.isri.settings import REGIONS, IsriSettings
from funduscope.methods.isri.spot_voting import SpotClassifier


@dataclass(frozen=True)
class IsriModel:
    settings: IsriSettings
    classifiers: Mapping[str, VotingClassifier]  # by region
    spot_classifiers: Mapping[str, SpotClassifier] = field(
        default_factory=dict
    )  # both lesions, or none

    def save(self, directory: Path) -> None:
        """Write `model.json` to `directory`."""
        IsriSettingsSchema.from_model(
            self.settings, self.classifiers, self.spot_classifiers
        ).write_directory(directory)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read `model.json` in `directory`. Raises `InputError` if it is missing or invalid."""
        stored = IsriSettingsSchema.read_directory(directory)
        classifiers = {region: stored.to_classifier(region) for region in REGIONS}
        return cls(stored.to_settings(), classifiers, stored.to_spot_classifiers())
