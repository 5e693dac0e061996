"""Training an `isri` model from the boxes marked on the page, and previewing its predictions.

The method's modules are imported on first use, because Numba would delay the server's start.
"""

import shlex
import subprocess
import sys
import threading
from collections import Counter
from typing import Any

import numpy as np

from funduscope import pipeline
from funduscope.cohort import Cohort
from funduscope.core.errors import InputError
from funduscope.core.findings import Findings
from funduscope.core.labelled_box import LabelledBox
from funduscope.datasets.samples import Sample
from funduscope.inference.model_store import SETTINGS_FILE
from funduscope.methods.isri.settings import CLASSES, FIELD_DIAMETER, IsriSettings
from funduscope.storage.results import load_without_maps, read_source_image
from funduscope.storage.reviews import read_boxes


def get_box_size_fractions() -> dict[str, float]:
    """Return each class's box size as a fraction of the field diameter."""
    return {label: IsriSettings().get_grid(label).size / FIELD_DIAMETER for label in CLASSES}


class BoxTrainer:
    def __init__(self, cohort: Cohort) -> None:
        self._cohort, self._model_directory = cohort, cohort.output_directory / "models" / "isri"
        self._model_lock = threading.Lock()

    def get_status(self) -> dict[str, Any]:
        """Return the box counts by image and class, and a description of the trained model."""
        from funduscope.methods.isri.training.learning_set import MIN_BOXES_PER_CLASS

        counts = {
            image: Counter(box.label for box in boxes) for image, boxes in self._read_all_boxes()
        }
        with self._model_lock:
            return {
                "box_counts": counts,
                "min_box_count": MIN_BOXES_PER_CLASS,
                "model": self._describe_model(),
            }

    def train_model(self) -> dict[str, Any] | None:
        from funduscope.methods.isri.learning import learn_model

        samples = [self._create_sample(image, boxes) for image, boxes in self._read_all_boxes()]
        with self._model_lock:
            learn_model(samples, self._model_directory)
            return self._describe_model()

    def predict_findings(self, rgb: np.ndarray) -> Findings:
        with self._model_lock:
            return pipeline.analyze(rgb, method="isri", model=self._model_directory).findings

    def read_report(self) -> bytes:
        from funduscope.methods.isri.training.summary_page import SUMMARY_PAGE_FILE

        path = self._model_directory / SUMMARY_PAGE_FILE
        if not path.exists():
            raise InputError(f"{path} does not exist. Mark boxes and train a model first.")
        return path.read_bytes()

    def _read_all_boxes(self) -> list[tuple[str, list[LabelledBox]]]:
        images = (row["image"] for row in self._cohort.iter_rows())
        return [
            (image, boxes)
            for image in images
            if (boxes := read_boxes(self._cohort.get_result_directory(image)))
        ]

    def _create_sample(self, image: str, boxes: list[LabelledBox]) -> Sample:
        provenance = load_without_maps(self._cohort.get_result_directory(image)).provenance
        read_source_image(provenance)  # Raises if the source file has changed since it was marked.
        assert provenance.path
        return Sample(provenance.path, "the review page", boxes=tuple(boxes))

    def _describe_model(self) -> dict[str, Any] | None:
        from funduscope.methods.isri.model import IsriModel

        if not (self._model_directory / SETTINGS_FILE).exists():
            return None
        classifiers = IsriModel.load(self._model_directory).classifiers
        features = {label: classifier.feature_names for label, classifier in classifiers.items()}
        # Another output directory, because analysing into the cohort would replace its results.
        cohort_directory = self._cohort.output_directory
        trial_directory = cohort_directory.with_name(f"{cohort_directory.name}-isri")
        arguments = ["-o", str(trial_directory), "--method", "isri"]
        arguments += ["--model", str(self._model_directory)]
        quote = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
        return {
            "features": features,
            "command": f"funduscope analyze PHOTOGRAPHS {quote(arguments)}",
        }
