"""The feature source that pools covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import geopandas as gpd
import numpy as np
import pandas as pd
from pydantic import JsonValue, TypeAdapter, ValidationError
from pyproj import CRS

from geoliv.config.inputs import CovariateSpec
from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array, Extent, Grid, expand_to_patches, index_by_block
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.covariates.layer import CovariateLayer
from geoliv.features.covariates.pooling import CovariatePooling
from geoliv.features.covariates.raster import RasterLayer
from geoliv.features.covariates.schema import Covariate, normalise_sums, split_vectors
from geoliv.features.covariates.vector import VectorLayer
from geoliv.features.cube import Cube, write_block
from geoliv.features.file_source import FileSource, OpenedFile
from geoliv.features.source import CubeSource
from geoliv.spatial.score_raster import is_raster

_STATE = TypeAdapter(tuple[Covariate, ...])
_MIN_SHARED_CATEGORIES = 0.5
_SECONDS_PER_VALUE = 5e-6


class _Column(NamedTuple):
    layer_index: int
    column_index: int


class CellValues(NamedTuple):
    """The value of one covariate in each of some cells."""

    layer: CovariateLayer
    covariate: Covariate
    values: Array
    """The mean, or the index of the most frequent category. NaN is missing."""


@dataclass(frozen=True)
class CovariateFiles(OpenedFile):
    """The opened entries of ``covariates:``."""

    layers: tuple[CovariateLayer, ...]

    @classmethod
    def open(cls, specs: Sequence[CovariateSpec], table_crs: CRS | None, cache: Cache) -> Self:
        """Open each of ``specs``. ``table_crs`` is the default CRS of ``x`` and ``y`` columns."""
        layers = (
            RasterLayer.open(spec, cache)
            if is_raster(spec.path, spec.layer)
            else VectorLayer.open(spec, table_crs, cache)
            for spec in specs
        )
        return cls(tuple(layers))

    def describe(self) -> str:
        """List the covariates of each file."""
        parts = (
            f"{layer.file_name} gives {format_list(map(_format_covariate, layer.covariates), 10)}"
            for layer in self.layers
        )
        return "; ".join(parts) + "."

    def sample_geometries(self) -> gpd.GeoSeries:
        """Return geometries of the first file."""
        return self.layers[0].sample_geometries()

    def build_source(self, grid: Grid, context: ExecutionContext) -> CovariateSource:
        """Return the source of every column of every file on ``grid``."""
        layers = tuple(layer.project(grid) for layer in self.layers)
        columns = tuple(
            _Column(layer_index, column_index)
            for layer_index, layer in enumerate(layers)
            for column_index in range(len(layer.covariates))
        )
        covariates = tuple(covariate for layer in layers for covariate in layer.covariates)
        return CovariateSource(covariates, columns, layers, (grid, context))


@dataclass(frozen=True)
class CovariateSource(FileSource, CubeSource):
    """The ring means of numeric covariates, and the ring shares of categories."""

    name = "covariates"

    covariates: tuple[Covariate, ...]
    columns: tuple[_Column, ...] = ()
    """The location in `layers` of each of `covariates`."""
    layers: tuple[CovariateLayer, ...] = ()
    placement: tuple[Grid, ExecutionContext] | None = field(default=None, repr=False)
    """The grid that `layers` are projected to, and the context that reads them."""

    @classmethod
    def build_empty(cls, state: JsonValue) -> Self:
        """Return a source with the covariates of ``state`` and no files."""
        return cls(_parse_state(state))

    def compute_cache_key(self) -> str:
        """Return a key of the files' content and of the covariates' encoding."""
        keys = [layer.content_key for layer in self.layers]
        return compute_cache_key(keys, self.columns, self.covariates)

    def get_state(self) -> JsonValue:
        """Return the fields of each `Covariate`."""
        return [covariate.model_dump(mode="json") for covariate in self.covariates]

    def restore(self, state: JsonValue) -> Self:
        """Return the source with a model's covariates, found by name. Others are ignored.

        Raises
        ------
        InputError
            If a covariate is absent, has another type, or has mostly other categories.
        """
        available, columns = dict(zip(self.columns, self.covariates, strict=True)), []
        for expected in (covariates := _parse_state(state)):
            matches = {k: c for k, c in available.items() if c.name == expected.name}
            if not matches:
                raise InputError(
                    f"The model was trained with the covariate {expected.name!r}, and the dataset "
                    f"has only {format_list(c.name for c in self.covariates)}. Add it under "
                    "`covariates:`, or train a model without it."
                )
            # Unnamed bands of several rasters are told apart by file name, else by order.
            column = min(matches, key=lambda k: matches[k].label != expected.label)
            _validate_categories(expected, available.pop(column), self.layers[column.layer_index])
            columns.append(column)
        return replace(self, covariates=covariates, columns=tuple(columns))

    def describe_features(self) -> list[str]:
        """Return words for each feature. The bands of an embedding share theirs."""
        return CovariatePooling(self.covariates).list_descriptions()

    def list_cells(self) -> pd.DataFrame:
        """Return the cells of the first file."""
        if self.placement is None:
            return Extent(0, 0, 0, 0).list_cells()
        return self.layers[0].list_cells(*self.placement).reset_index(drop=True)

    def covers(self, cells: pd.DataFrame) -> Array:
        """Return whether any file may give each of ``cells`` features."""
        if self.placement is None:
            return np.zeros(len(cells), bool)
        return np.any([layer.covers(self.placement[0], cells) for layer in self.layers], axis=0)

    def list_warnings(self) -> list[str]:
        """Return the messages about values that were left out."""
        return [warning for layer in self.layers for warning in layer.warnings]

    def estimate_cost(self, cells: pd.DataFrame) -> tuple[float, int]:
        """Estimate the cost as if every cell had every value."""
        value_count = len(cells) * CovariatePooling(self.covariates).vector_size
        return value_count * _SECONDS_PER_VALUE, 4 * value_count

    def build_cube(self, grid: Grid, cells: pd.DataFrame, context: ExecutionContext) -> Cube:
        """Plan the blocks that the patches of ``cells`` intersect."""
        size, pooling = context.block_size, CovariatePooling(self.covariates)
        source_key = compute_cache_key(self.compute_cache_key(), grid.crs.to_wkt(), grid.cell_size)
        covariates, files, writers = dict(zip(self.columns, self.covariates, strict=False)), {}, {}
        for block in index_by_block(expand_to_patches(cells, size), size) if self.layers else ():
            files[block] = context.cache.get_path(
                "cube", compute_cache_key(source_key, block), ".npz"
            )
            layers = [layer.subset(grid, block) for layer in self.layers]
            writers[block] = partial(_write_block_means, grid, block, layers, covariates)
        return Cube(pooling, size, pooling.vector_size, files, writers, "Reading covariates")

    def read_cell_values(self, cells: pd.DataFrame) -> list[CellValues]:
        """Return each covariate's unpooled values in ``cells``."""
        if self.placement is None:
            return []
        grid, context = self.placement
        cube = self.build_cube(grid, cells, context)
        cube.write_blocks(context)
        vectors = np.empty((len(cells), cube.vector_size), np.float32)
        for block, rows in index_by_block(cells, cube.block_size).items():
            vectors[rows] = cube.read(block, 0)[0][block.get_indices(cells.iloc[rows])]
        results = []
        for column, covariate, (means, known) in zip(
            self.columns, self.covariates, split_vectors(self.covariates, vectors), strict=True
        ):
            values = means[:, 0]
            if covariate.categories:  # The last index stands for all infrequent categories.
                values = np.c_[means, 1 - means.sum(axis=1)].argmax(axis=1)
            values = np.where(known[:, 0] > 0, values, np.nan)
            results.append(CellValues(self.layers[column.layer_index], covariate, values))
        return results


def _format_covariate(covariate: Covariate) -> str:
    count = len(covariate.categories)
    return f"{covariate.name} ({count} categories)" if count else covariate.name


def _parse_state(state: JsonValue) -> tuple[Covariate, ...]:
    try:
        return _STATE.validate_python(state)
    except ValidationError as error:
        raise InputError(
            "This version of geoliv can't read the model's description of its covariates. Upgrade "
            "geoliv, or train the model again."
        ) from error


def _validate_categories(expected: Covariate, actual: Covariate, layer: CovariateLayer) -> None:
    shared_count = len(set(expected.categories) & set(actual.categories))
    min_count = min(len(expected.categories), len(actual.categories))
    if bool(expected.categories) != bool(actual.categories) or (
        shared_count < _MIN_SHARED_CATEGORIES * min_count
    ):
        before, now = (format_list(c.categories) or "numeric" for c in (expected, actual))
        raise InputError(
            f"The covariate {expected.name!r} was {before} when the model was trained, but in "
            f"{layer.file_name} it is {now}. Use the same categories and `categorical:`, or train "
            "a model without it."
        )


def _write_block_means(
    grid: Grid,
    block: Extent,
    layers: Sequence[CovariateLayer],
    covariates: Mapping[_Column, Covariate],
    path: Path,
) -> None:
    planes = {}
    for index, layer in enumerate(layers):
        if selected := {k.column_index: c for k, c in covariates.items() if k.layer_index == index}:
            averages = layer.average_by_cell(grid, block, selected)
            for column_index, sums in zip(selected, averages, strict=True):
                planes[_Column(index, column_index)] = normalise_sums(sums)
    vectors = np.concatenate([planes[column] for column in covariates]).T.astype(np.float32)
    filled = vectors.any(axis=1)
    write_block(path, block, filled, vectors[filled], filled)
