"""`model.json`: the part of the schema that all methods share."""

from pathlib import Path
from typing import Any, ClassVar, Self

from funduscope.core.errors import InputError
from funduscope.core.schema import DocumentSchema
from funduscope.inference.model_store import CALIBRATION_FILE, SETTINGS_FILE


class ModelSettingsSchema(DocumentSchema):
    """Base class of each method's `model.json`. A subclass sets `METHOD` and adds its fields."""

    METHOD: ClassVar[str]
    DESCRIPTION = "model"
    REMEDY = "Pass a complete directory written by `funduscope train`."

    @classmethod
    def read_directory(cls, directory: Path) -> Self:
        """Read the settings of the model in `directory`.

        Raises:
            InputError: The settings are unreadable, or belong to another method.
        """
        if (method := read_model_method(directory)) != cls.METHOD:
            raise InputError(
                f"{directory}: a model for {method}, not {cls.METHOD}. Use --method {method}."
            )
        return cls.read(directory / SETTINGS_FILE)

    def write_directory(self, directory: Path) -> None:
        """Write the settings, and delete the calibration that was fitted to an earlier model."""
        directory.mkdir(parents=True, exist_ok=True)
        (directory / CALIBRATION_FILE).unlink(missing_ok=True)
        (directory / SETTINGS_FILE).write_bytes(self.serialize(indent=1))

    def to_document(self) -> dict[str, Any]:
        return {"format": self.FORMAT_VERSION, "method": self.METHOD} | super().to_document()


class _ModelHeaderSchema(ModelSettingsSchema):
    method: str


def read_model_method(directory: Path) -> str:
    """Return the name of the method that the model in `directory` belongs to."""
    return _ModelHeaderSchema.read_header(directory / SETTINGS_FILE).method
