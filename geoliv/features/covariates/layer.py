"""The interface of one file of covariates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import pandas as pd

from geoliv.config.inputs import CovariateSpec
from geoliv.core.files import format_file_name
from geoliv.core.grid import Array, Extent, Grid
from geoliv.execution.context import ExecutionContext
from geoliv.features.covariates.schema import Covariate


@dataclass(frozen=True, eq=False)
class CovariateLayer(ABC):
    """The selected columns or bands of one entry of ``covariates:``."""

    spec: CovariateSpec
    content_key: str
    """A cache key of the file's content and of the settings that affect its values."""
    covariates: tuple[Covariate, ...]
    warnings: tuple[str, ...]

    @property
    def file_name(self) -> str:
        """The file's name, for messages."""
        return format_file_name(self.spec.path)

    @abstractmethod
    def sample_geometries(self) -> gpd.GeoSeries:
        """Return geometries that locate the data."""

    @abstractmethod
    def project(self, grid: Grid) -> Self:
        """Return the layer prepared for ``grid``, which the methods below require."""

    @abstractmethod
    def list_cells(self, grid: Grid, context: ExecutionContext) -> pd.DataFrame:
        """Return the ``col`` and ``row`` of the cells that may have a value."""

    @abstractmethod
    def covers(self, grid: Grid, cells: pd.DataFrame) -> Array:
        """Return whether the layer may give each of ``cells`` features."""

    def subset(self, grid: Grid, block: Extent) -> Self:
        """Return the part of the layer that a worker needs for ``block``."""
        return self

    @abstractmethod
    def average_by_cell(
        self, grid: Grid, block: Extent, covariates: Mapping[int, Covariate]
    ) -> Sequence[Array]:
        """Average `Covariate.encode` over each cell of ``block``.

        Parameters
        ----------
        grid, block
            The cells.
        covariates
            The encodings to apply, by the index of their column in `covariates`.

        Returns
        -------
        sequence of numpy.ndarray
            One ``(plane, cell)`` array for each of ``covariates``, with cells in north-up order.
        """
