"""Inference with a trained model, and saving and loading its directory."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from funduscope.core.activation import apply_sigmoid
from funduscope.core.findings import Findings, Landmarks, assign_lesion_ids, extract_lesions
from funduscope.core.layers import RED_LESIONS
from funduscope.methods.ers.classifier import Classifier
from funduscope.methods.ers.describing import describe
from funduscope.methods.ers.preprocessing import ColourMeans
from funduscope.methods.ers.schema import ClassifierSchema, ErsSettingsSchema
from funduscope.methods.ers.settings import ErsSettings
from funduscope.methods.ers.stage_images import render_stage_images
from funduscope.preprocessing.resampling import ResampledImage

CLASSIFIER_FILE = "classifier.json"


@dataclass(frozen=True)
class ErsMethod:
    settings: ErsSettings
    means: ColourMeans
    classifier: Classifier

    @property
    def diameter(self) -> int:
        return self.settings.diameter

    def detect(
        self, resampled: ResampledImage, landmarks: Landmarks, stages: dict[str, np.ndarray] | None
    ) -> Findings:
        outputs = describe(resampled, landmarks, self.settings, self.means)
        prediction = self.classifier.judge(outputs.candidates, self.diameter)
        probability = outputs.regions.rasterize(apply_sigmoid(prediction.logits))
        probability *= outputs.preprocessed.fov_mask
        if stages is not None:
            stages |= render_stage_images(resampled, outputs, probability)
        probabilities = {RED_LESIONS: probability}
        return Findings(
            resampled.frame,
            (RED_LESIONS,),
            assign_lesion_ids(extract_lesions(probabilities, resampled.frame)),
            Landmarks(landmarks.disc, landmarks.fovea),
            probabilities,
            has_red_lesions=prediction.has_red_lesions,
            details={"candidates": len(outputs.regions), **prediction.details},
        )

    def save(self, directory: Path) -> None:
        """Write `model.json` and `classifier.json` to `directory`."""
        classifier_document = ClassifierSchema.from_classifier(self.classifier).model_dump()
        ErsSettingsSchema.from_settings(self.settings, self.means).write_directory(directory)
        content = json.dumps(classifier_document, separators=(",", ":"))
        (directory / CLASSIFIER_FILE).write_text(content + "\n", encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the model in `directory`. Raises `InputError` if a file is missing or invalid."""
        stored = ErsSettingsSchema.read_directory(directory)
        classifier_path = directory / CLASSIFIER_FILE
        try:
            classifier = ClassifierSchema.model_validate_json(classifier_path.read_bytes())
        except (OSError, ValueError) as error:
            raise ErsSettingsSchema.build_error(classifier_path, error) from error
        return cls(stored.to_settings(), stored.to_colour_means(), classifier.to_classifier())
