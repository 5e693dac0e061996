"""The public entry point for training, which the paper calls the learning phase (section 2.3).

The steps are in the `training` package. Inference imports neither.
"""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from funduscope.core.errors import InputError
from funduscope.datasets.samples import Sample
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.methods.isri.model import IsriModel
from funduscope.methods.isri.settings import REGIONS, IsriSettings
from funduscope.methods.isri.training.card import write_card
from funduscope.methods.isri.training.example_selection import select_examples
from funduscope.methods.isri.training.greedy_selection import fit_greedy_classifier
from funduscope.methods.isri.training.learning_set import build_training_tables
from funduscope.methods.isri.training.selection import fit_paper_classifier
from funduscope.methods.isri.training.spot_training import fit_spot_classifiers, has_enough_spots
from funduscope.methods.isri.training.summary_page import write_summary_page
from funduscope.methods.isri.vessels import VESSEL_CARD_FILE, VESSEL_NETWORK_FILE


def learn_model(
    samples: Sequence[Sample],
    output_directory: Path,
    settings: IsriSettings | None = None,
    *,
    seed: int = 0,
    command: str = "funduscope review",
) -> dict[str, list[str]]:
    """Train a model, and write it with its card and summary page.

    Args:
        samples: Images with annotated boxes, or with lesion masks and landmark positions.
        output_directory: The model's directory. A vessel network in it is kept; otherwise the
            bundled one is copied there.
        settings: The preset and box geometry; `IsriSettings()` by default.
        seed: Seeds the sampling of images and boxes, and their split.
        command: The command line that the card records.

    Returns:
        The selected feature names, by region.

    Raises:
        InputError: A class has too few boxes, or no feature separates it. Nothing is written.
    """
    settings = settings or IsriSettings()
    has_vessel_network = (output_directory / VESSEL_NETWORK_FILE).exists()
    vessel_directory = output_directory if has_vessel_network else BUNDLED_MODELS_DIRECTORY / "isri"
    vessel_network = OnnxNetwork(vessel_directory / VESSEL_NETWORK_FILE)
    rng = np.random.default_rng(seed)
    tables = build_training_tables(samples, vessel_network, settings, rng)
    is_verified = has_enough_spots(tables.spots)
    if settings.is_paper:
        learning_sets = {region: select_examples(region, tables, rng) for region in REGIONS}
        fit_classifier = fit_paper_classifier
    else:
        learning_sets = dict.fromkeys(REGIONS, tables.split_all_boxes())
        fit_classifier = partial(fit_greedy_classifier, is_verified=is_verified)
    classifiers = {region: fit_classifier(region, learning_sets[region]) for region in REGIONS}
    if inseparable_regions := [region for region in REGIONS if not classifiers[region].voters]:
        raise InputError(
            f"No feature separates {' or '.join(inseparable_regions)} boxes from the others. Add "
            "boxes centred on clear examples, from several photographs, and check that each box "
            "has the right class." + (" Or use the default preset." if settings.is_paper else "")
        )

    spot_classifiers = fit_spot_classifiers(tables.spots, classifiers) if is_verified else {}
    model = IsriModel(settings, classifiers, spot_classifiers)
    model.save(output_directory)
    if not has_vessel_network:
        for name in (VESSEL_NETWORK_FILE, VESSEL_CARD_FILE):
            shutil.copyfile(vessel_directory / name, output_directory / name)
    write_card(output_directory, model, learning_sets, tables.samples, command, seed)
    write_summary_page(output_directory, model, learning_sets, tables.samples)
    return {region: classifier.feature_names for region, classifier in classifiers.items()}
