"""The interface of a source that a catalog section provides, and that needs no encoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import geopandas as gpd
import pandas as pd
from pydantic import JsonValue

from geoliv.core.grid import Array, Grid, compute_cell_keys
from geoliv.execution.context import ExecutionContext
from geoliv.features.source import FeatureSource


class FileSource(FeatureSource):
    """An `OpenedFile` on a grid."""

    @abstractmethod
    def list_cells(self) -> pd.DataFrame:
        """Return the ``col`` and ``row`` of the cells with data, which are the default area."""

    def covers(self, cells: pd.DataFrame) -> Array:
        """Return whether each of ``cells`` has features."""
        return compute_cell_keys(cells).isin(compute_cell_keys(self.list_cells()))

    @abstractmethod
    def restore(self, state: JsonValue) -> Self:
        """Return the source with the columns that ``state``, from `get_state`, describes.

        Raises `InputError` if its files can't provide those columns.
        """

    @classmethod
    @abstractmethod
    def build_empty(cls, state: JsonValue) -> Self:
        """Return a source with the columns of ``state``, in which every cell is missing."""

    def list_warnings(self) -> Sequence[str]:
        """Return a message for each kind of data that was left out."""
        return ()

    def estimate_cost(self, cells: pd.DataFrame) -> tuple[float, int]:
        """Return the CPU seconds and the cache bytes that the features of ``cells`` take."""
        return 0.0, 0


class OpenedFile(ABC):
    """The metadata of a catalog section's files, read before the grid is chosen."""

    @abstractmethod
    def describe(self) -> str:
        """Return one sentence on the content, for ``check``."""

    @abstractmethod
    def sample_geometries(self) -> gpd.GeoSeries:
        """Return some geometries, whose CRS and location choose the default grid."""

    @abstractmethod
    def build_source(self, grid: Grid, context: ExecutionContext) -> FileSource:
        """Return the feature source on ``grid``."""
