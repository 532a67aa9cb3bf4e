"""A view of selected rows of a feature matrix that may be larger than memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from geoliv.core.grid import Array

_CHUNK_ELEMENT_COUNT = 8_000_000


@dataclass(frozen=True)
class ChunkedMatrix:
    """The rows ``indices`` of the 2-D ``array``, which may be memory-mapped, read in chunks."""

    array: Array
    indices: Array

    @classmethod
    def from_array(cls, features: Array | ChunkedMatrix) -> ChunkedMatrix:
        """Return a view of all rows of ``features``."""
        return (
            features
            if isinstance(features, ChunkedMatrix)
            else cls(features, np.arange(len(features)))
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The row count and the column count."""
        return len(self.indices), self.array.shape[1]

    def __getitem__(self, selection: Array | slice) -> ChunkedMatrix:
        return ChunkedMatrix(self.array, self.indices[selection])

    def iter_chunks(self) -> Iterator[tuple[slice, Array]]:
        """Yield a slice of this view's rows and an in-memory copy of them, chunk by chunk."""
        row_count = max(1, _CHUNK_ELEMENT_COUNT // self.shape[1])
        for start in range(0, max(1, len(self.indices)), row_count):
            rows = slice(start, start + row_count)
            yield rows, np.asarray(self.array[self.indices[rows]])

    def map(self, function: Callable[[Array], Array]) -> Array:
        """Apply the row-wise ``function`` to each chunk, and concatenate the results."""
        return np.concatenate([function(chunk) for _, chunk in self.iter_chunks()])

    def find_complete_rows(self) -> Array:
        """Return a boolean mask of the rows whose values are all finite."""
        return self.map(lambda chunk: np.asarray(np.isfinite(chunk).all(axis=1)))
