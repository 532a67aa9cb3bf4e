"""Cubes: one vector for each cell of the grid, stored block by block in the cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.files import write_if_missing
from geoliv.core.grid import PATCH_RADIUS, Array, Extent
from geoliv.core.status import INPUT_STATUSES
from geoliv.execution.context import ExecutionContext

MAX_RETAINED_CELLS = 100_000
"""Up to this many cells (1,000 km²), the cache retains vectors that only a map needs."""

type BlockWriter = Callable[[Path], object]


class Pooling(ABC):
    """The rule that turns the vectors around a cell into its features and its status."""

    ring_count: ClassVar[int] = PATCH_RADIUS + 1
    """The number of vectors that are concatenated into a cell's features."""
    fill_value: ClassVar[float] = 0
    """The value that `pool` expects in the vector of a cell without data."""

    @abstractmethod
    def pool(self, vectors: Array, weights: Array, y: Array, x: Array) -> tuple[Array, Array]:
        """Pool the cells at the array indices ``y`` and ``x``.

        Parameters
        ----------
        vectors, weights
            Shapes ``(y, x, feature)`` and ``(y, x)``, extending `PATCH_RADIUS` cells beyond them.

        Returns
        -------
        features
            Shape ``(cell, feature)``. A row is either all finite or all NaN.
        status_codes
            Indices into `INPUT_STATUSES`, as uint8.
        """

    def count_features(self, vector_size: int) -> int:
        """Return the number of features that `pool` makes from vectors of ``vector_size``."""
        return vector_size * self.ring_count

    def list_feature_names(self, vector_size: int) -> list[str]:
        """Return a name for each feature, such as ``3x3_17``."""
        sides = range(1, 2 * self.ring_count, 2)
        prefixes = [f"{side}x{side}_" for side in sides] if self.ring_count > 1 else [""]
        return [f"{prefix}{index}" for prefix in prefixes for index in range(vector_size)]


@dataclass(frozen=True)
class IdentityPooling(Pooling):
    """A cell's features are its own vector."""

    ring_count = 1
    fill_value = np.nan

    def pool(self, vectors: Array, weights: Array, y: Array, x: Array) -> tuple[Array, Array]:
        """Select the vectors at ``y`` and ``x``."""
        status_codes = np.where(weights[y, x] > 0, 0, INPUT_STATUSES.index("no_features"))
        return vectors[y, x], status_codes.astype(np.uint8)


@dataclass(frozen=True)
class Cube:
    """A vector and a weight for each cell, in one file for each block that has data."""

    pooling: Pooling
    block_size: int
    vector_size: int
    files: dict[Extent, Path]
    """Each file is named after the content of its inputs."""
    writers: Mapping[Extent, BlockWriter] = field(default_factory=dict)
    """Picklable functions that compute the blocks whose files may not exist yet."""
    label: str = ""
    """The progress label of `write_blocks`."""

    @property
    def feature_count(self) -> int:
        """The number of pooled features."""
        return self.pooling.count_features(self.vector_size)

    @property
    def is_streamed(self) -> bool:
        """Whether it is too large for the cache to retain all its blocks."""
        return exceeds_retention(len(self.writers), self.block_size)

    def subset(self, extent: Extent) -> Cube:
        """Return the read-only cube of the blocks that intersect ``extent``."""
        blocks = extent.iter_blocks(self.block_size)
        files = {block: self.files[block] for block in blocks if block in self.files}
        return replace(self, files=files, writers={})

    def write_blocks(
        self, context: ExecutionContext, files: Mapping[Extent, Path] | None = None
    ) -> None:
        """Compute the missing blocks; with ``files``, only those, and into those paths."""
        targets = {block: self.files[block] for block in self.writers} if files is None else files
        jobs = [(path, self.writers[block]) for block, path in targets.items() if not path.exists()]
        context.map(_write_block_file, jobs, self.label if files is None else "")

    def read(self, extent: Extent, fill_value: float = np.nan) -> tuple[Array, Array]:
        """Return the ``(y, x, feature)`` vectors of ``extent`` and their ``(y, x)`` weights."""
        vectors = np.full((*extent.shape, self.vector_size), fill_value, np.float32)
        weights = np.zeros(extent.shape, np.float32)
        for block, path in self.subset(extent).files.items():
            if overlap := block.intersect(extent):
                filled, block_vectors, block_weights = read_arrays(path)
                source, target = block.get_slices(overlap), extent.get_slices(overlap)
                rows = filled.cumsum().reshape(block.shape)[source][filled[source]] - 1
                vectors[target][filled[source]] = block_vectors[rows]
                weights[target] = block_weights[source]
        return vectors, weights

    def pool(self, cells: pd.DataFrame) -> tuple[Array, Array]:
        """Return `Pooling.pool` of ``cells``, whose bounding extent is read into memory."""
        extent = Extent.from_cells(cells).buffer(PATCH_RADIUS)
        vectors, weights = self.read(extent, self.pooling.fill_value)
        return self.pooling.pool(vectors, weights, *extent.get_indices(cells))


def exceeds_retention(block_count: int, block_size: int) -> bool:
    """Return whether that many blocks hold more than `MAX_RETAINED_CELLS`."""
    return block_count * block_size**2 > MAX_RETAINED_CELLS


def write_block(path: Path, block: Extent, filled: Array, vectors: Array, weights: Array) -> None:
    """Store the ``vectors`` of the ``filled`` cells, and all ``weights``, in north-up order."""
    shape = block.shape
    np.savez(path, filled=filled.reshape(shape), vectors=vectors, weights=weights.reshape(shape))


def read_arrays(path: Path) -> list[Array]:
    """Return the arrays of a cached ``.npz`` file in stored order, or raise `InputError`."""
    try:
        with path.open("rb") as file:
            return list(np.load(file).values())
    except (OSError, EOFError, ValueError, BadZipFile) as error:
        raise InputError(
            f"The cache file {path} is damaged or was removed during the run. Delete it if it "
            "exists, and run the command again."
        ) from error


def _write_block_file(job: tuple[Path, BlockWriter]) -> None:
    write_if_missing(*job, "--cache")
