"""Prepared training images: square canvases on disk, with the field of view inscribed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

type CanvasPoint = tuple[float, float]  # x and y from -1 to 1, as in `grid_sample`

_DATASET_SIZE_EXPONENT = 0.7


@dataclass(frozen=True)
class Record:
    """One prepared image and its labels. Unknown labels are `None` or absent."""

    path: Path
    dataset: str
    box: tuple[float, float, float, float]  # left, top, right, bottom of the image on the canvas
    mask_layers: tuple[str, ...] = ()
    absent_layers: tuple[str, ...] = ()  # lesions that the grades rule out
    labels: dict[str, float] = field(default_factory=dict)  # image output -> target in 0..1
    eye_id: str | None = None  # equal for the images of one eye
    disc: CanvasPoint | None = None
    fovea: CanvasPoint | None = None

    def get_mask_path(self, layer: str) -> Path:
        return self.path.with_suffix(f".{layer}.png")


class ImageStore:
    """Reads canvases and masks as float32 (1, C, S, S) tensors in 0..255.

    On a CUDA device, files stay in its memory until half of that is in use.
    """

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self._cache: dict[Path, Tensor] = {}
        self._free_bytes = torch.cuda.mem_get_info(device)[0] // 2 if "cuda" in device else 0

    def read(self, path: Path) -> Tensor:
        if (pixels := self._cache.get(path)) is None:
            with Image.open(path) as image:
                pixels = torch.from_numpy(np.atleast_3d(np.array(image))).to(self.device)
            if pixels.nbytes <= self._free_bytes:
                self._cache[path] = pixels
                self._free_bytes -= pixels.nbytes
        return pixels.permute(2, 0, 1)[None].contiguous().float()


class WeightedSampler:
    """Draws records, giving large data sets and common strata less than their proportion."""

    def __init__(
        self,
        records: Iterable[Record],
        get_weight: Callable[[Record], float] = lambda _: 1.0,
        get_stratum: Callable[[Record], Hashable] = lambda _: None,
    ) -> None:
        self.records = list(records)
        strata = [(record.dataset, get_stratum(record)) for record in self.records]
        stratum_sizes = Counter(strata)
        weights = np.array([stratum_sizes[stratum] ** -0.5 for stratum in strata])
        datasets = np.array([record.dataset for record in self.records])
        for dataset, size in Counter(datasets).items():
            is_member = datasets == dataset
            weights[is_member] *= size**_DATASET_SIZE_EXPONENT / weights[is_member].sum()
        weights *= [get_weight(record) for record in self.records]
        self._probabilities = weights / weights.sum()

    def __len__(self) -> int:
        return len(self.records)

    def draw_record(self, rng: np.random.Generator) -> Record:
        return self.records[rng.choice(len(self), p=self._probabilities)]
