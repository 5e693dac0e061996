"""`funduscope train net`."""

from pathlib import Path
from typing import Annotated

import typer

from funduscope.cli import options
from funduscope.core.errors import require_extra


def train_net(
    data: options.DatasetDirectories,
    output: options.ModelOutputDirectory,
    validation: options.ValidationTable = None,
    healthy: options.HealthyPaths = None,
    start: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="Fine-tune this model, instead of the bundled one."
        ),
    ] = None,
    from_imagenet: Annotated[
        bool, typer.Option("--from-imagenet", help="Start from an ImageNet encoder (a download).")
    ] = False,
    encoder_weights: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="A local copy of that encoder's model.safetensors."
        ),
    ] = None,
    steps: Annotated[
        int, typer.Option(min=0, help="Lesion network training steps; 0 keeps its masks.")
    ] = 1000,
    head_steps: Annotated[
        int,
        typer.Option(min=0, help="Further steps of the heads alone: grade, quality and verifier."),
    ] = 600,
    landmark_steps: Annotated[
        int, typer.Option(min=0, help="Landmark network training steps; 0 skips it.")
    ] = 0,
    learning_rate: Annotated[
        float | None, typer.Option(min=0, help="[default: 0.0002, or 0.001 from ImageNet]")
    ] = None,
    learn_validation_masks: Annotated[
        bool,
        typer.Option(
            "--learn-validation-masks",
            help="For a final model: train on validation masks too, and keep the thresholds.",
        ),
    ] = False,
    seed: options.Seed = 0,
    device: Annotated[str, typer.Option(help="A PyTorch device: cpu, cuda or mps.")] = "cpu",
) -> None:
    """Fine-tune the default method's networks, or train from ImageNet. Run it again to resume."""
    require_extra("train", "torch", "onnx", "onnxscript", "safetensors", "huggingface_hub")
    from funduscope.clinical.calibration import read_calibration
    from funduscope.datasets.splits import read_training_data
    from funduscope.evaluation.calibration import calibrate_trained_model
    from funduscope.evaluation.vessel_graph_fitting import fit_vessel_graph
    from funduscope.inference.model_store import BUNDLED_MODELS_DIRECTORY
    from funduscope.methods.net.training.loop import Schedule
    from funduscope.methods.net.training.run import TrainingConfig, train_model

    from_imagenet = from_imagenet or encoder_weights is not None
    if start and from_imagenet:
        raise typer.BadParameter("--start and --from-imagenet are mutually exclusive.")
    config = TrainingConfig(
        Schedule(steps, learning_rate or (1e-3 if from_imagenet else 2e-4), seed),
        head_steps,
        landmark_steps,
        None if from_imagenet else (start or BUNDLED_MODELS_DIRECTORY / "net").resolve(),
        encoder_weights,
        learn_validation_masks,
    )
    samples = read_training_data(data, validation, healthy or (), seed=seed)
    start_calibration = read_calibration(config.start_directory) if config.start_directory else None
    train_model(samples, output, config, device, f"{options.format_command_line()}  # seed {seed}")
    typer.echo(fit_vessel_graph(output, samples.train, config.start_directory, seed))
    typer.echo(calibrate_trained_model("net", output, samples, start_calibration))
    typer.echo(f"The model is in {output}")
