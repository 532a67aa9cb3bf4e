"""The features of several sources, side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from geoliv.core.grid import Array


@dataclass(frozen=True, eq=False)
class FeatureMatrix(Mapping[str, Array]):
    """A mapping from each source's name to a view of its columns of one array."""

    array: Array
    """Float32, of shape ``(cell, feature)``. It may be memory-mapped."""
    feature_counts: dict[str, int]
    """The number of columns of each source, in column order."""

    @property
    def columns(self) -> dict[str, slice]:
        """The columns of each source."""
        bounds = pairwise(accumulate(self.feature_counts.values(), initial=0))
        return {name: slice(*pair) for name, pair in zip(self.feature_counts, bounds, strict=True)}

    def has_features(self, name: str) -> Array:
        """Return whether each cell has the features of source ``name``. Missing ones are NaN."""
        return np.asarray(np.isfinite(self[name][:, 0]))

    def compute_availability(self) -> Array:
        """Return `has_features` of every source, with shape ``(source, cell)``."""
        return np.array([self.has_features(name) for name in self])

    def __getitem__(self, name: str) -> Array:
        return self.array[:, self.columns[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.feature_counts)

    def __len__(self) -> int:
        return len(self.feature_counts)
