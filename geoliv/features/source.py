"""The interface of a feature source: one modality, such as imagery or street photos."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import JsonValue

from geoliv.core.errors import InputError
from geoliv.core.grid import PATCH_RADIUS, Array, Grid, index_by_block
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.built_up import BuiltUpRule
from geoliv.features.cube import Cube, IdentityPooling, write_block

if TYPE_CHECKING:
    import xarray as xr


class NamedEncoder(NamedTuple):
    """An ONNX graph, and the name under which a model's card records it."""

    name: str
    model: OnnxModel


class FeatureSource(ABC):
    """A provider of features for grid cells. Pass an instance of a subclass in ``sources=``.

    A subclass sets `name`, and implements `compute_cache_key` and `extract_features`.
    """

    name: str
    """A unique identifier, which prefixes the source's feature names."""
    context_radius: int = PATCH_RADIUS
    """The distance in cells up to which data affects a cell's features. It buffers the folds."""

    @abstractmethod
    def compute_cache_key(self) -> str:
        """Return a string that changes whenever the features would change."""

    @abstractmethod
    def extract_features(
        self, grid: Grid, cells: pd.DataFrame, context: ExecutionContext
    ) -> ArrayLike:
        """Compute the features of ``cells``.

        Parameters
        ----------
        grid
            The grid. ``grid.get_centres(cells)`` gives the cell centres in metres.
        cells
            The integer ``col`` and ``row`` of each cell.
        context
            The executor, cache and device to use.

        Returns
        -------
        array-like
            Shape ``(cell, feature)``, such as a NumPy array or a Dask-backed DataArray. A row
            must not depend on the other ``cells``. A row with a NaN counts as missing.
        """

    def build_cube(self, grid: Grid, cells: pd.DataFrame, context: ExecutionContext) -> Cube:
        """Store `extract_features` of ``cells`` in the cache, and return it as a cube."""
        values = np.asarray(self.extract_features(grid, cells, context), np.float32)
        if values.ndim != 2 or len(values) != len(cells) or not values.size:
            raise InputError(
                f"Feature source {self.name!r} returned shape {values.shape} for {len(cells):,} "
                "cells. Return one row for each cell and one column for each feature."
            )
        files = {}
        for block, rows in index_by_block(cells, context.block_size).items():
            vectors = np.full((*block.shape, values.shape[1]), np.nan, np.float32)
            vectors[block.get_indices(cells.iloc[rows])] = values[rows]
            filled = np.isfinite(vectors).all(axis=2)
            files[block] = context.cache.ensure_file(
                "cube",
                compute_cache_key(self.compute_cache_key(), block, vectors),
                ".npz",
                lambda path: write_block(path, block, filled, vectors[filled], filled),  # noqa: B023
            )
        return Cube(IdentityPooling(), context.block_size, values.shape[1], files)

    def get_built_up_rule(self) -> BuiltUpRule | None:
        """Return the rule that tells built-up cells from this source's features, if it has one."""
        return None

    def get_encoders(self) -> dict[str, NamedEncoder]:
        """Return the graphs that a saved model must carry, by their file stem."""
        return {}

    def get_state(self) -> JsonValue:
        """Return what a saved model must carry to rebuild the same columns on another dataset.

        It holds no score and no location.
        """
        return None

    def describe_features(self) -> list[str] | None:
        """Return a few plain words for each feature, equal for features that belong together."""
        return None

    def compute_nuisance_directions(
        self, cells: pd.DataFrame, context: ExecutionContext
    ) -> Array | None:
        """Return ``(direction, feature)`` changes of the features that a head should ignore."""
        return None


class CubeSource(FeatureSource):
    """A source that computes vectors block by block, so that its memory use is bounded."""

    @abstractmethod
    def build_cube(self, grid: Grid, cells: pd.DataFrame, context: ExecutionContext) -> Cube:
        """Plan the blocks that the patches of ``cells`` need."""

    def extract_features(
        self, grid: Grid, cells: pd.DataFrame, context: ExecutionContext
    ) -> xr.DataArray:
        """Return the pooled ``(cell, feature)`` features of ``cells``, backed by Dask."""
        from geoliv.features.arrays import build_feature_array

        cube = self.build_cube(grid, cells, context)
        cube.write_blocks(context)
        return build_feature_array(cube, self.name, grid, cells)
