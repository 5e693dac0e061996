"""The card of a trained `net` model."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from funduscope.datasets.credits import describe_licence, get_dataset_credit
from funduscope.datasets.splits import TrainingData
from funduscope.inference.model_store import CARD_FILE, compute_model_hash
from funduscope.methods.net.schema import NetSettingsSchema
from funduscope.methods.net.training.networks import IMAGENET_ENCODER
from funduscope.methods.net.training.thresholds import TunedThreshold

_LIMITS = (
    "For research use only. It knows the cameras above; measure it on yours with "
    "`funduscope evaluate`. It does not outline venous beading, intraretinal microvascular "
    "abnormalities or new vessels, and does not assess other eye diseases."
)


def write_card(
    model_directory: Path,
    data: TrainingData,
    start_directory: Path | None,
    command: str,
    settings: NetSettingsSchema,
    tuned: Mapping[str, TunedThreshold],
    export_errors: Mapping[str, float],
) -> None:
    train_counts, validation_counts = (
        Counter(sample.dataset for sample in samples) for samples in (data.train, data.validation)
    )
    lines = ["# Model card: net", "", "Made by:", "", f"    {command}", ""]
    if start_directory is None:
        lines += [f"The encoders started from the ImageNet weights `{IMAGENET_ENCODER}`.", ""]
    else:
        lines += [
            f"It started from the model with SHA-256 `{compute_model_hash(start_directory)}`, "
            "which model-labelled every output that the data leaves unlabelled. A data set with no "
            "photographs below was learnt through that model.",
            "",
        ]
    lines += ["| Data | Trained on | Validation | Credit |", "|---|---|---|---|"]
    for name in dict.fromkeys([*train_counts, *validation_counts, *settings.datasets]):
        counts = f"{train_counts[name]} | {validation_counts[name]}"
        lines.append(f"| {name} | {counts} | {get_dataset_credit(name)} |")
    lines += ["", describe_licence(settings.datasets), ""]
    lines += ["| Layer | Threshold | Validation Dice |", "|---|---|---|"]
    for layer, threshold in settings.thresholds.items():
        dice = f"{tuned[layer].dice:.3f}" if layer in tuned else "no masks; threshold kept"
        lines.append(f"| {layer} | {threshold} | {dice} |")
    errors = ", ".join(f"{name} {error:.3f}" for name, error in export_errors.items())
    lines += [
        "",
        f"Detections with a confidence below {settings.min_confidence} are candidates.",
        f"Trained head outputs: {', '.join(settings.head_outputs) or 'none'}.",
        f"Mean difference of the INT8 export from PyTorch's probabilities: {errors}.",
        "",
        _LIMITS,
        "",
    ]
    (model_directory / CARD_FILE).write_text("\n".join(lines), encoding="utf-8")
