"""`funduscope train ers`."""

from pathlib import Path
from typing import Annotated

import typer

from funduscope.cli import options
from funduscope.cli.progress import track_progress
from funduscope.methods.ers.settings import PRESETS
from funduscope.methods.presets import Preset


def train_ers(
    data: options.DatasetDirectories,
    output: options.ModelOutputDirectory,
    preset: Annotated[
        Preset, typer.Option(help="paper uses only the paper's features and parameters.")
    ] = Preset.DEFAULT,
    search: Annotated[
        bool,
        typer.Option("--search", help="Select hidden units and penalty by cross-validation."),
    ] = False,
    fcbf: Annotated[
        bool,
        typer.Option("--fcbf", help="With --preset paper, select features instead of Table 1's."),
    ] = False,
    model_labelled: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A further labelled directory, whose masks a model made.",
        ),
    ] = None,
    validation: options.ValidationTable = None,
    healthy: options.HealthyPaths = None,
    seed: options.Seed = 0,
) -> None:
    """Train the superpixel method on photographs with red lesion masks, and on healthy ones."""
    from funduscope.datasets.splits import read_samples, read_training_data
    from funduscope.evaluation.calibration import calibrate_trained_model
    from funduscope.methods.ers.training.card import write_model
    from funduscope.methods.ers.training.trainer import train

    samples = read_training_data([*data, *(model_labelled or ())], validation, healthy or (), seed)
    trained = train(
        samples,
        PRESETS[preset],
        search=search,
        use_fcbf=fcbf,
        model_labelled={sample.image for sample in read_samples(model_labelled or ())},
        seed=seed,
        progress=track_progress,
    )
    write_model(trained, output, options.format_command_line(), seed)
    for name, value, image_count in trained.metrics:
        typer.echo(f"{name}: {value:.3f} on {image_count} validation photographs")
    typer.echo(calibrate_trained_model("ers", output, samples))
    typer.echo(f"The model is in {output}")
