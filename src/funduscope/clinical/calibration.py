"""Read and write the screening calibration in a model directory."""

from pathlib import Path
from typing import Any

from funduscope.core.analysis import Calibration
from funduscope.inference.model_store import CALIBRATION_FILE
from funduscope.io.atomic import write_atomically
from funduscope.storage.calibration_schema import CalibrationFileSchema, CalibrationSchema


def read_calibration(model_directory: Path) -> Calibration | None:
    """Return the model's calibration, or `None` if it has none; another model's is never used.

    Raises:
        InputError: The calibration file exists but is unreadable.
    """
    path = model_directory / CALIBRATION_FILE
    return CalibrationFileSchema.read(path).calibration.to_calibration() if path.exists() else None


def write_calibration(
    model_directory: Path, calibration: Calibration, fitted_on: dict[str, Any]
) -> None:
    """Write `calibration`, with `fitted_on` as a JSON record of its data and targets."""
    document = CalibrationFileSchema(
        fitted_on=fitted_on, calibration=CalibrationSchema.from_calibration(calibration)
    )
    write_atomically(model_directory / CALIBRATION_FILE, document.serialize(indent=1))
