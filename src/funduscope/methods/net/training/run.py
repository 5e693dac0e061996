"""`funduscope train net`: from labelled photographs to a model directory."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from funduscope.core.errors import InputError
from funduscope.core.image_scores import ANY_RETINOPATHY, IMAGE_OUTPUTS
from funduscope.core.layers import ARTERIES, DISC, LESION_KINDS, VEINS
from funduscope.datasets.samples import Sample
from funduscope.datasets.splits import TrainingData
from funduscope.inference.landmarks import LANDMARK_NETWORK_FILE
from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
from funduscope.inference.onnx_session import OnnxNetwork
from funduscope.methods.net import LESION_NETWORK_FILE
from funduscope.methods.net.outputs import DIAMETER, OUTPUT_LAYERS, VEIN_OUTPUT, VERIFIER_OUTPUT
from funduscope.methods.net.schema import NetSettingsSchema
from funduscope.methods.net.training import fitting
from funduscope.methods.net.training.card import write_card
from funduscope.methods.net.training.export import export_network
from funduscope.methods.net.training.head_fitting import fit_heads
from funduscope.methods.net.training.landmark_batches import LandmarkSampler
from funduscope.methods.net.training.lesion_batches import has_lesion_masks, make_grade_sampler
from funduscope.methods.net.training.lesion_losses import Teacher
from funduscope.methods.net.training.loop import Schedule
from funduscope.methods.net.training.networks import (
    LandmarkNetwork,
    LesionNetwork,
    SegmentationNetwork,
)
from funduscope.methods.net.training.preparation import get_image_labels, prepare_records
from funduscope.methods.net.training.records import ImageStore, Record
from funduscope.methods.net.training.thresholds import tune_min_confidence, tune_thresholds

_logger = logging.getLogger(__name__)

_CHECKPOINT_DIRECTORY = "checkpoints"
_EXPORT_IMAGE_COUNT = 12  # that set the activation ranges of the quantized network
_MIN_CLASS_SIZE = 10  # images with and without a label, for a new image output


@dataclass(frozen=True)
class TrainingConfig:
    schedule: Schedule  # of the lesion network
    head_steps: int
    landmark_steps: int
    start_directory: Path | None  # the model to fine-tune; `None` starts from ImageNet
    encoder_weights: Path | None = None
    learn_validation_masks: bool = False


def train_model(
    data: TrainingData, output_directory: Path, config: TrainingConfig, device: str, command: str
) -> None:
    """Train into `output_directory`. After an interruption, the same call resumes."""
    if config.learn_validation_masks:
        masked = [s for s in data.validation if any(map(s.has_mask, OUTPUT_LAYERS))]
        data = TrainingData(data.train + masked, [s for s in data.validation if s not in masked])
    _require_labels(data.train, config)
    start = (
        NetSettingsSchema.read_directory(config.start_directory)
        if config.start_directory
        else NetSettingsSchema(diameter=DIAMETER, thresholds=dict.fromkeys(OUTPUT_LAYERS, 0.5))
    )
    directory = _claim_checkpoint_directory(output_directory, data, config)
    _logger.info("Preparing %d photographs.", len(data.train))
    records, store = prepare_records(data.train, directory / "images"), ImageStore(device)

    export_errors = {"lesions": _train_lesions(records, store, directory, config, start)}
    if config.landmark_steps and _has_both_landmarks(records):
        export_errors["landmarks"] = _train_landmarks(records, store, directory, config)
    else:
        _logger.info("The landmark network stays as it is.")
        source_directory = config.start_directory or BUNDLED_MODELS_DIRECTORY / "net"
        for suffix in (".onnx", ".npz"):
            shutil.copy((source_directory / LANDMARK_NETWORK_FILE).with_suffix(suffix), directory)

    settings = start.model_copy(
        update={
            "head_outputs": tuple(
                sorted({*start.head_outputs, *_list_learnable_outputs(records, store, config)})
            ),
            "datasets": tuple(dict.fromkeys([*(r.dataset for r in records), *start.datasets])),
        }
    )
    network = OnnxNetwork(directory / LESION_NETWORK_FILE)
    tuned = tune_thresholds(network, settings, data.validation)
    thresholds = settings.thresholds | {layer: item.threshold for layer, item in tuned.items()}
    settings = settings.model_copy(update={"thresholds": thresholds})
    min_confidence = tune_min_confidence(network, settings, data.validation)
    settings = settings.model_copy(update={"min_confidence": min_confidence})
    write_card(directory, data, config.start_directory, command, settings, tuned, export_errors)
    for path in (*directory.glob("*.onnx"), *directory.glob("*.npz"), *directory.glob("*.md")):
        path.replace(output_directory / path.name)
    settings.write_directory(output_directory)
    shutil.rmtree(directory)


def _require_labels(samples: Sequence[Sample], config: TrainingConfig) -> None:
    missing = [layer for layer in OUTPUT_LAYERS if not any(s.masks.get(layer) for s in samples)]
    if config.start_directory is None and missing:
        raise InputError(
            f"No training photograph has a mask of {', '.join(missing)}. Add such masks, or "
            "fine-tune the bundled model: leave out --from-imagenet."
        )
    if not any(get_image_labels(sample) or sample.masks for sample in samples):
        raise InputError(
            "No training photograph has a mask, a grade or a quality score. Add "
            "masks/<layer>/NAME.png files, or a `grade` column in labels.csv."
        )


def _claim_checkpoint_directory(
    output_directory: Path, data: TrainingData, config: TrainingConfig
) -> Path:
    directory = output_directory / _CHECKPOINT_DIRECTORY
    directory.mkdir(parents=True, exist_ok=True)
    signature = hashlib.sha256(repr((data.train, config)).encode()).hexdigest()
    path = directory / "config.sha256"
    if path.exists() and path.read_text() != signature and any(directory.glob("*.pt")):
        raise InputError(
            f"{directory}: holds an unfinished run with other data or options. Repeat that command "
            "to finish it, delete the directory, or choose another --output."
        )
    path.write_text(signature)
    return directory


def _has_both_landmarks(records: Sequence[Record]) -> bool:
    has_disc = any(record.disc or DISC in record.mask_layers for record in records)
    return has_disc and any(record.fovea for record in records)


def _list_learnable_outputs(
    records: Sequence[Record], store: ImageStore, config: TrainingConfig
) -> set[str]:
    """Return the head outputs that `records` have enough labels for, and `config` has steps for."""

    def has_both_classes(name: str) -> bool:
        labels = [record.labels[name] > 0.5 for record in records if name in record.labels]
        return min(labels.count(True), labels.count(False)) >= _MIN_CLASS_SIZE

    names, steps = set(), config.schedule.steps
    if steps and any({ARTERIES, VEINS} <= set(record.mask_layers) for record in records):
        names.add(VEIN_OUTPUT)
    if config.head_steps or (steps and fitting.is_trained_on_whole_images(store.device)):
        names.update(filter(has_both_classes, IMAGE_OUTPUTS))
    if (
        config.head_steps
        and has_both_classes(ANY_RETINOPATHY)
        and any(map(has_lesion_masks, records))
    ):
        names.add(VERIFIER_OUTPUT)
    return names


def _initialize_network[Network: SegmentationNetwork](
    network_type: Callable[[], Network], file_name: str, config: TrainingConfig, store: ImageStore
) -> Network:
    torch.manual_seed(config.schedule.seed)
    network = network_type()
    if config.start_directory:
        network.load_weights((config.start_directory / file_name).with_suffix(".npz"))
    else:
        network.load_imagenet(config.encoder_weights)
    return network.to(store.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def _train_lesions(
    records: Sequence[Record],
    store: ImageStore,
    directory: Path,
    config: TrainingConfig,
    start: NetSettingsSchema,
) -> float:
    path, schedule = directory / LESION_NETWORK_FILE, config.schedule
    network = _initialize_network(LesionNetwork, path.name, config, store)
    teacher = None
    if config.start_directory:
        teacher_network = _initialize_network(LesionNetwork, path.name, config, store)
        teacher = Teacher(teacher_network if schedule.steps else network, start.head_outputs)
    has_dense_labels = any(r.mask_layers or r.absent_layers == LESION_KINDS for r in records)
    if schedule.steps and has_dense_labels:
        checkpoint_path = path.with_suffix(".pt")
        fitting.fit_lesion_network(network, teacher, records, store, schedule, checkpoint_path)
    learnable_outputs = _list_learnable_outputs(records, store, config)
    # An inherited image head is refitted even without labels, because its features have moved.
    output_names = learnable_outputs | (set(start.head_outputs) & set(IMAGE_OUTPUTS))
    if config.head_steps and output_names - {VEIN_OUTPUT}:
        schedule = replace(schedule, steps=config.head_steps)
        thresholds = [start.thresholds[layer] for layer in OUTPUT_LAYERS]
        fit_heads(network, teacher, records, store, schedule, thresholds, output_names, directory)
    refitted_names = (output_names if config.head_steps else learnable_outputs) | {VEIN_OUTPUT}
    if config.schedule.steps and (stale_names := set(start.head_outputs) - refitted_names):
        _logger.warning(
            "Not refitted to the changed network: %s. Check the model with `funduscope evaluate`.",
            ", ".join(sorted(stale_names)),
        )
    network.save_weights(path.with_suffix(".npz"))
    return export_lesion_network(network, records, store, path)


def export_lesion_network(
    network: LesionNetwork, records: Sequence[Record], store: ImageStore, path: Path
) -> float:
    sampler, rng = make_grade_sampler(records), np.random.default_rng(0)
    drawn = [sampler.draw_record(rng) for _ in range(min(_EXPORT_IMAGE_COUNT, len(records)))]
    inputs = (fitting.read_network_input(record, store) for record in drawn)
    return export_network(network, [_to_example(image[0]) for image in inputs], path)


def _train_landmarks(
    records: Sequence[Record], store: ImageStore, directory: Path, config: TrainingConfig
) -> float:
    path = directory / LANDMARK_NETWORK_FILE
    network = _initialize_network(LandmarkNetwork, path.name, config, store)
    schedule = replace(config.schedule, steps=config.landmark_steps)
    is_pretrained = config.start_directory is not None
    fitting.fit_landmark_network(
        network, is_pretrained, records, store, schedule, path.with_suffix(".pt")
    )
    network.save_weights(path.with_suffix(".npz"))
    return export_landmark_network(network, records, store, path)


def export_landmark_network(
    network: LandmarkNetwork, records: Sequence[Record], store: ImageStore, path: Path
) -> float:
    labelled = list(filter(fitting.has_landmark_labels, records))
    image_count = min(_EXPORT_IMAGE_COUNT, 2 * len(records))
    batch = LandmarkSampler(labelled, records, store).draw_batch(
        image_count, np.random.default_rng(0)
    )
    return export_network(network, list(map(_to_example, batch.image)), path)


def _to_example(image: torch.Tensor) -> np.ndarray:
    return image.permute(1, 2, 0).contiguous().cpu().numpy()
