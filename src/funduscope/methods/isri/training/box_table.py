"""Tables of box features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from funduscope.methods.isri.features import BoxFeatures, concatenate_features


@dataclass(frozen=True)
class BoxTable:
    """Features with one row per box or jittered copy. Copies have their original's box ID."""

    features: BoxFeatures
    box_ids: np.ndarray

    @property
    def box_count(self) -> int:
        return len(np.unique(self.box_ids))

    @property
    def row_count(self) -> int:
        return len(self.box_ids)

    def select_rows(self, rows: np.ndarray) -> BoxTable:
        features = {name: values[rows] for name, values in self.features.items()}
        return BoxTable(features, self.box_ids[rows])

    def select_boxes(self, box_ids: np.ndarray) -> BoxTable:
        return self.select_rows(np.isin(self.box_ids, box_ids))

    def remove_jittered_copies(self) -> BoxTable:
        if self.box_count == self.row_count:
            return self
        return self.select_rows(np.unique(self.box_ids, return_index=True)[1])

    def sample_box_ids(self, max_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return at most `max_count` distinct box IDs, sorted."""
        return np.sort(rng.permutation(np.unique(self.box_ids))[:max_count])


def concatenate_tables(tables: Sequence[BoxTable]) -> BoxTable:
    """Concatenate the rows of `tables`, offsetting their box IDs to keep them distinct."""
    offsets = np.cumsum([0, *(table.box_ids.max(initial=-1) + 1 for table in tables)])
    return BoxTable(
        concatenate_features([table.features for table in tables]),
        np.concatenate([table.box_ids + offsets[index] for index, table in enumerate(tables)]),
    )
