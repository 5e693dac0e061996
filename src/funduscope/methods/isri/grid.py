"""The geometry of a regular grid of square boxes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class BoxGrid:
    """Boxes of `size` pixels at a stride of `step`, from the upper left, all inside the image."""

    size: int
    step: int

    def get_shape(self, image: np.ndarray) -> tuple[int, int]:
        """Return the numbers of box rows and box columns that fit in `image`."""
        rows, columns = (max(0, (side - self.size) // self.step + 1) for side in image.shape[:2])
        return rows, columns

    def get_centres(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre pixels' x, with shape (1, columns), and y, with shape (rows, 1)."""
        y, x = (np.arange(count) * self.step + self.size // 2 for count in self.get_shape(image))
        return x[None, :], y[:, None]

    def get_slices(self, row: int, column: int) -> tuple[slice, slice]:
        top, left = row * self.step, column * self.step
        return slice(top, top + self.size), slice(left, left + self.size)
