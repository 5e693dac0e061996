"""The lesion detection methods. Each is a package with `load(directory, device) -> Method`."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from funduscope.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from funduscope.core.findings import Findings, Landmarks
    from funduscope.preprocessing.resampling import ResampledImage

METHODS = ("net", "ers", "isri")
DEFAULT_METHOD = METHODS[0]


class Method(Protocol):
    """A loaded lesion detector."""

    @property
    def diameter(self) -> int:
        """The field diameter, in pixels, of the image that `detect` expects."""

    def detect(
        self, image: ResampledImage, landmarks: Landmarks, stages: dict[str, np.ndarray] | None, /
    ) -> Findings:
        """Detect lesions. Unless `stages` is `None`, add a uint8 image of each stage to it."""


@runtime_checkable
class TwoStageMethod(Protocol):
    """A `Method` whose first stage needs no landmarks, and so runs while they are detected."""

    def predict(self, image: ResampledImage, /) -> Any:
        """Return the input of `extract_findings`."""

    def extract_findings(
        self,
        prediction: Any,
        image: ResampledImage,
        landmarks: Landmarks,
        stages: dict[str, np.ndarray] | None,
        /,
    ) -> Findings:
        """Return the same as `Method.detect`."""


def load_method(name: str, model_directory: Path, device: str = "cpu") -> Method:
    """Load the method `name` with the model in `model_directory`, to run on `device`.

    Raises:
        InputError: `name` is not in `METHODS`, or the model is unreadable or of another method.
    """
    if name not in METHODS:
        raise InputError(f"`method` must be one of {', '.join(METHODS)}, got {name!r}.")
    return import_module(f"{__name__}.{name}").load(model_directory, device)
