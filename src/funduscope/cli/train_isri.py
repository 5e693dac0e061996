"""`funduscope train isri`."""

from typing import Annotated

import typer

from funduscope.cli import options
from funduscope.core.errors import require_extra
from funduscope.methods.presets import Preset


def train_isri(
    data: options.DatasetDirectories,
    output: options.ModelOutputDirectory,
    preset: Annotated[
        Preset, typer.Option(help="paper is the paper's rule, on 10 + 10 boxes a class.")
    ] = Preset.DEFAULT,
    validation: options.ValidationTable = None,
    healthy: options.HealthyPaths = None,
    box_size: Annotated[
        float, typer.Option(help="Sliding box size, as a fraction of the field diameter.")
    ] = 0.185,
    step: Annotated[
        float, typer.Option(help="Sliding box step, as a fraction of the field diameter.")
    ] = 0.011,
    vessels: Annotated[
        bool,
        typer.Option(
            "--vessels",
            help="Train only the vessel network, from vessel masks. Needs the 'train' extra. "
            "A later run into the same directory uses it.",
        ),
    ] = False,
    vessel_steps: Annotated[
        int, typer.Option(min=10, help="Vessel network training steps.")
    ] = 3500,
    seed: options.Seed = 0,
) -> None:
    """Learn the texture-box method from boxes.csv, or from masks and landmarks."""
    from funduscope.datasets.splits import read_training_data
    from funduscope.evaluation.calibration import calibrate_trained_model

    command = options.format_command_line()
    if vessels:
        require_extra("train", "torch", "onnx")
        from funduscope.methods.isri.training.vessel_training import train_vessels

        vessel_samples = read_training_data(data, validation, seed=seed).train
        dice = train_vessels(vessel_samples, output, steps=vessel_steps, seed=seed, command=command)
        typer.echo(f"Vessel Dice on held-out photographs: {dice:.3f}")
        typer.echo(f"Now run `funduscope train isri` into {output} without --vessels.")
        return

    from funduscope.methods.isri.learning import learn_model
    from funduscope.methods.isri.settings import IsriSettings
    from funduscope.methods.isri.training.summary_page import SUMMARY_PAGE_FILE

    settings = IsriSettings(preset, box_size, step)
    samples = read_training_data(data, validation, healthy or (), seed)
    selected_features = learn_model(samples.train, output, settings, seed=seed, command=command)
    for label, features in selected_features.items():
        typer.echo(f"{label}: {', '.join(features)}")
    typer.echo(f"Feature selection summary: {output / SUMMARY_PAGE_FILE}")
    typer.echo(calibrate_trained_model("isri", output, samples))
    typer.echo(f"The model is in {output}")
