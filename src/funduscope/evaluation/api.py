"""`funduscope.evaluate`."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from funduscope.cohort import open_cohort
from funduscope.core.errors import InputError
from funduscope.datasets.splits import read_samples
from funduscope.evaluation.audit import audit_cohort
from funduscope.evaluation.dataset_evaluation import evaluate_datasets
from funduscope.evaluation.label_table import ColumnMapping, read_label_table
from funduscope.evaluation.model_spec import resolve_model_specs
from funduscope.evaluation.sample_selection import ALL_SPLITS, select_samples, validate_split
from funduscope.exporters.stored_results import ProgressTracker
from funduscope.storage.result_directory import DATABASE_FILE

type AnyPath = str | PathLike[str]


def evaluate(
    data: AnyPath | Sequence[AnyPath],
    labels: AnyPath | None = None,
    *,
    columns: ColumnMapping | None = None,
    output: AnyPath | None = None,
    split: str | None = None,
    methods: Sequence[str] = (),
    models: Sequence[AnyPath] = (),
    validation: AnyPath | None = None,
    healthy: Sequence[AnyPath] = (),
    limit: int | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    track_progress: ProgressTracker | None = None,
) -> dict[str, Any]:
    """Audit stored results against `labels`; without `labels`, evaluate on labelled directories.

    Args:
        data: With `labels`, one output directory of `analyze`; else labelled directories.
        labels: The graders' CSV or Excel table. No photograph is analysed again.
        columns: Column name, such as "grade" -> the heading or headings in `labels`.
        output: A directory for evaluation.json and evaluation.html; by default none is written.
        split: "test", "validation", "train" or "all". By default all rows of `labels`, or each
            labelled directory's test split.
        methods: Methods to compare. This and the following apply to labelled directories only.
        models: Model directories to compare, or "paper" for that model of each of `methods`.
        validation: A table whose `image` column lists the validation split.
        healthy: Directories or photographs in `data` without retinopathy.
        limit: Maximum photographs per data set, evenly spaced.
        jobs: Photographs to analyse at a time; by default one for each core, up to 8.
        device: The ONNX Runtime device.
        track_progress: Called with an iterable and its length; must yield the same items.

    Returns:
        The content of evaluation.json.

    Raises:
        InputError: An argument, a label or a model is invalid, or the data has no labels.
    """
    directories = [Path(data)] if isinstance(data, str | PathLike) else list(map(Path, data))
    output_directory = None if output is None else Path(output)
    validate_split(split)
    if labels is None:
        require_labelled_directories(directories, columns)
        model_specs = resolve_model_specs(methods, models, device)
        validation_table = None if validation is None else Path(validation)
        samples = read_samples(directories, validation_table, list(map(Path, healthy)))
        selected_samples = select_samples(samples, split, limit)
        return evaluate_datasets(
            samples, selected_samples, model_specs, output_directory, jobs, track_progress
        )
    dataset_options: dict[str, object] = {"method": methods, "model": models, "limit": limit}
    dataset_options |= {"validation": validation, "healthy": healthy}
    cohort = open_cohort(get_results_directory(directories, dataset_options))
    table = read_label_table(Path(labels), columns)
    if split not in (None, ALL_SPLITS):
        table = table.select_splits([split])
    return audit_cohort(cohort, table, output_directory)


def require_labelled_directories(directories: Sequence[Path], columns: object) -> None:
    """Raise `InputError` if the arguments are those of an audit, but no label table was given."""
    for directory in directories:
        if (directory / DATABASE_FILE).exists() and not any(directory.glob("labels.*")):
            raise InputError(
                f"{directory} holds results, and no grades. Pass the graders' table with --labels."
            )
    if columns:
        raise InputError("--column applies to the table of --labels, which was not given.")


def get_results_directory(directories: Sequence[Path], dataset_options: dict[str, object]) -> Path:
    """Return the only directory; raise `InputError` if an option for labelled data is set."""
    if names := [f"--{name}" for name, value in dataset_options.items() if value]:
        raise InputError(
            f"{', '.join(names)} cannot be combined with --labels, which uses the stored results."
        )
    if len(directories) != 1:
        raise InputError(f"--labels requires one results directory, got {len(directories)}.")
    return directories[0]
