"""Calibrate a model directory on labelled directories, on stored results or after training."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from funduscope.clinical.calibration import read_calibration, write_calibration
from funduscope.cohort import open_cohort
from funduscope.core.analysis import Calibration
from funduscope.core.errors import InputError
from funduscope.datasets.samples import TRAIN, VALIDATION, Sample
from funduscope.datasets.splits import TrainingData, read_training_data
from funduscope.evaluation import calibration_report
from funduscope.evaluation.api import get_results_directory, require_labelled_directories
from funduscope.evaluation.calibration_fitting import DEFAULT_SENSITIVITY
from funduscope.evaluation.calibration_search import (
    MIN_CLASS_SIZE,
    CalibrationResult,
    CalibrationTarget,
    InsufficientLabelsError,
    make_class_size_error,
    search_calibration,
)
from funduscope.evaluation.label_table import ColumnMapping, read_label_table
from funduscope.evaluation.level import Level
from funduscope.evaluation.screenable_cohort import ScreenableCohort
from funduscope.evaluation.stored_cohort import read_screenable_cohort
from funduscope.exporters.stored_results import ProgressTracker
from funduscope.inference.model_settings import read_model_method
from funduscope.inference.model_store import (
    CALIBRATION_FILE,
    SETTINGS_FILE,
    resolve_model_directory,
)
from funduscope.io.atomic import make_foreign_file_error, translate_write_errors
from funduscope.methods import DEFAULT_METHOD, METHODS


def calibrate(
    directories: Sequence[Path],
    output_directory: Path,
    *,
    labels: Path | None = None,
    columns: ColumnMapping | None = None,
    sensitivity: float | None = None,
    level: Level = Level.PHOTOGRAPH,
    method: str | None = None,
    model: str | Path | None = None,
    validation: Path | None = None,
    track_progress: ProgressTracker | None = None,
) -> CalibrationResult:
    """Calibrate a model, and write it to `output_directory`. The test split is never used.

    Args:
        directories: With `labels`, one output directory of `analyze`; else labelled directories.
        output_directory: Receives a copy of the model, unless it is `model`.
        labels: The graders' table for the stored results. No network runs if it is given.
        columns: Column name -> the heading or headings in `labels`.
        sensitivity: The target, in (0, 1]; by default `DEFAULT_SENSITIVITY`.
        level: The units by which `sensitivity` is counted.
        method: By default that of `model`, of the stored results, or "net".
        model: A directory or a bundled model's name. By default that of the stored results, or
            the default model of `method`.
        validation: A table that lists the only images of `directories` to use.
        track_progress: Called with an iterable and its length; must yield the same items.

    Raises:
        InputError: If an argument is invalid, there are too few grades, or `output_directory`
            holds another model.
    """
    target = CalibrationTarget(DEFAULT_SENSITIVITY if sensitivity is None else sensitivity, level)
    if labels is None:
        require_labelled_directories(directories, columns)
        method, model_directory = _resolve_model(method, model)
        _validate_output_directory(model_directory, output_directory)
        splits = read_training_data(directories, validation)
        samples = splits.validation if validation else splits.train + splits.validation
        _validate_grade_counts(samples, "graded")
        cohort = ScreenableCohort.from_samples(samples, method, model_directory, track_progress)
    else:
        stored_cohort = open_cohort(get_results_directory(directories, {"validation": validation}))
        if method is None and model is None:
            method, model = stored_cohort.get_last_model() or (None, None)
        _, model_directory = _resolve_model(method, model)
        _validate_output_directory(model_directory, output_directory)
        table = read_label_table(labels, columns).select_splits((TRAIN, VALIDATION))
        cohort = read_screenable_cohort(stored_cohort, table, model_directory, track_progress)
    result = search_calibration(cohort, read_calibration(model_directory), target)
    _write_model(result, model_directory, output_directory)
    return result


def calibrate_trained_model(
    method: str, model_directory: Path, data: TrainingData, inherited: Calibration | None = None
) -> str:
    """Calibrate a newly trained model on its validation split, and return a message for the user.

    With too few grades, a fine-tuned model keeps `inherited`, the calibration of its starting
    model. Any other stays uncalibrated.
    """
    max_unverified_threshold = inherited.referable_threshold if inherited else 0.5
    target = CalibrationTarget(DEFAULT_SENSITIVITY, Level.PHOTOGRAPH, max_unverified_threshold)
    try:
        _validate_grade_counts(data.validation, "validation")
        cohort = ScreenableCohort.from_samples(data.validation, method, model_directory)
        result = search_calibration(cohort, inherited, target)
    except InsufficientLabelsError as error:
        counts = Counter(sample.referable for sample in data.train)
        cause = (
            f"{error} The training split has {counts[True]} and {counts[False]}, but a model "
            "is not calibrated on what it was trained on."
        )
        if inherited is None:
            return f"It finds lesions, but refers no one until `funduscope calibrate`. {cause}"
        write_calibration(model_directory, inherited, {"inherited": True})
        note = (
            "The calibration is that of the starting model, and was not measured on this one. "
            "Check it with `funduscope evaluate`, or refit it with `funduscope calibrate`."
        )
        calibration_report.update_card(model_directory, note)
        return f"{note} {cause}"
    _write_model(result, model_directory, model_directory)
    return " ".join(calibration_report.describe_calibration(result))


def _resolve_model(method: str | None, model: str | Path | None) -> tuple[str, Path]:
    if method not in (None, *METHODS):
        raise InputError(f"`method` must be one of {', '.join(METHODS)}, got {method!r}.")
    model_directory = resolve_model_directory(method or DEFAULT_METHOD, model)
    return method or read_model_method(model_directory), model_directory


def _validate_grade_counts(samples: Sequence[Sample], qualifier: str) -> None:
    counts = Counter(sample.referable for sample in samples)
    if min(counts[True], counts[False]) < MIN_CLASS_SIZE:
        raise make_class_size_error(counts[True], counts[False], qualifier)


def _validate_output_directory(model_directory: Path, output_directory: Path) -> None:
    if output_directory.resolve() == model_directory.resolve():
        return
    if (output_directory / SETTINGS_FILE).exists():
        raise InputError(
            f"The output directory {output_directory} already contains a model. Pass "
            f"--model {output_directory} to calibrate that model, or choose another --output."
        )
    for name in {CALIBRATION_FILE, *(path.name for path in _list_files(model_directory))}:
        if (output_directory / name).exists():
            raise make_foreign_file_error(output_directory / name)


def _list_files(model_directory: Path) -> list[Path]:
    return [path for path in model_directory.glob("*") if path.is_file()]


def _write_model(result: CalibrationResult, model_directory: Path, output_directory: Path) -> None:
    with translate_write_errors(output_directory / CALIBRATION_FILE):
        if output_directory.resolve() != model_directory.resolve():
            for path in _list_files(model_directory):
                if path.name != CALIBRATION_FILE:
                    shutil.copyfile(path, output_directory / path.name)
        record = calibration_report.build_calibration_record(result)
        write_calibration(output_directory, result.calibration, record)
    calibration_report.update_card(output_directory, calibration_report.format_card_section(result))
