"""Schema of a `net` model's `model.json`."""

from typing import Annotated

from pydantic import Field, PositiveInt, field_validator

from funduscope.core.layers import LESION_KINDS, VESSELS
from funduscope.inference.model_settings import ModelSettingsSchema


class NetSettingsSchema(ModelSettingsSchema):
    METHOD = "net"

    diameter: PositiveInt  # of the field of view in the network's input, in pixels
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1)]]  # layer name -> probability
    min_confidence: float = Field(default=0, ge=0, lt=1)  # below it, a detection is a candidate
    test_time_augmentation: bool = True
    head_outputs: tuple[str, ...] = ()  # those trained: image outputs, "vein" and "verifier"
    datasets: tuple[str, ...] = ()  # that the weights learnt from, for the card's credits

    @field_validator("thresholds")
    @classmethod
    def _require_all_layers(cls, thresholds: dict[str, float]) -> dict[str, float]:
        if missing_layers := {*LESION_KINDS, VESSELS} - thresholds.keys():
            raise ValueError(f"no threshold for {', '.join(sorted(missing_layers))}")
        return thresholds
