"""The feature source that measures buildings."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import geopandas as gpd
import numpy as np
import pandas as pd
from pydantic import JsonValue, ValidationError

from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import (
    Array,
    Bounds,
    Extent,
    Grid,
    expand_to_patches,
    index_by_block,
)
from geoliv.execution.cache import compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.buildings.layer import (
    BOUNDS_COLUMNS,
    MAX_BUILDING_SIZE,
    PARTITION_SIZE,
    BuildingLayer,
)
from geoliv.features.buildings.morphology import (
    WALL_TOLERANCE,
    Outlines,
    split_by_cell,
)
from geoliv.features.buildings.schema import BuildingSchema
from geoliv.features.buildings.statistics import Pieces
from geoliv.features.built_up import BuiltUpRule
from geoliv.features.cube import Cube, write_block
from geoliv.features.file_source import FileSource
from geoliv.features.source import CubeSource
from geoliv.spatial.vector_stream import decode_geometries

_BLOCK_FACTOR = 2
"""A building is cheap, so blocks are this much wider than imagery's, to amortise each job."""
_SECONDS_PER_BUILDING, _BYTES_PER_BUILDING = 3e-5, 220
_MIN_KNOWN_USE_SHARE = 0.5
_MIN_BUILT_UP_AREA = 50


class _BlockJob(NamedTuple):
    grid: Grid
    block: Extent
    is_covered: Array
    """For each cell of the block, in north-up order."""
    layer: BuildingLayer
    schema: BuildingSchema
    as_of: int | None


@dataclass(frozen=True)
class BuildingSource(FileSource, CubeSource):
    """The morphology of the buildings in and around each cell."""

    name = "buildings"

    layer: BuildingLayer
    schema: BuildingSchema
    covered_cells: pd.DataFrame
    """The ``col`` and ``row`` of the cells in which the layer is complete."""
    as_of: int | None = None
    """Buildings from after this year are left out."""
    file_name: str = ""
    warnings: tuple[str, ...] = ()
    building_count: int = 0

    @classmethod
    def build_empty(cls, state: JsonValue) -> Self:
        """Return a source with the columns of ``state`` that covers no cell."""
        return cls(BuildingLayer(Path(), {}), _parse_state(state), Extent(0, 0, 0, 0).list_cells())

    def compute_cache_key(self) -> str:
        """Return a key of the layer's content and CRS, the statistics and the year."""
        return compute_cache_key(self.layer.path.name, self.schema.build_pooling(), self.as_of)

    def get_state(self) -> JsonValue:
        """Return the `BuildingSchema`."""
        return self.schema.model_dump(mode="json")

    def restore(self, state: JsonValue) -> Self:
        """Return the source with a model's schema. Attributes that it doesn't use are ignored.

        Raises
        ------
        InputError
            If the file lacks one of the model's attributes, or classifies ``use`` differently.
        """
        schema = _parse_state(state)
        if missing := [key for key in schema.attributes if key not in self.schema.attributes]:
            keys = " and ".join(f"`{key}:`" for key in missing)
            raise InputError(
                f"The model was trained on buildings with {keys}, for which {self.file_name} has "
                "no values. Name their columns under `buildings:`, or train a model without them."
            )
        if len(set(schema.uses) & set(self.schema.uses)) < _MIN_KNOWN_USE_SHARE * min(
            len(schema.uses), len(self.schema.uses)
        ):
            raise InputError(
                f"The model was trained on buildings whose `use:` is {format_list(schema.uses)}, "
                f"but in {self.file_name} it is {format_list(self.schema.uses)}. Use the same "
                "classes, or train a model without `use:`."
            )
        return replace(self, schema=schema)

    def get_built_up_rule(self) -> BuiltUpRule:
        """Return the rule that a cell with over 50 m² of footprints is built-up."""
        return BuiltUpRule(source=self.name, weights=(1,), bias=-_MIN_BUILT_UP_AREA)

    def describe_features(self) -> list[str]:
        """Return words such as "small dwellings" for each feature."""
        return self.schema.build_pooling().list_descriptions()

    def list_cells(self) -> pd.DataFrame:
        """Return the covered cells, with or without a building."""
        return self.covered_cells

    def list_warnings(self) -> tuple[str, ...]:
        """Return the messages about features and values that were left out."""
        return self.warnings

    def estimate_cost(self, cells: pd.DataFrame) -> tuple[float, int]:
        """Estimate the cost as if the buildings were spread evenly over the covered cells."""
        cell_count = int(self.covers(cells).sum())
        measured_count = self.building_count * cell_count / max(1, len(self.covered_cells))
        vector_bytes = 4 * self.schema.build_pooling().vector_size
        cache_bytes = self.building_count * _BYTES_PER_BUILDING + cell_count * vector_bytes
        return measured_count * _SECONDS_PER_BUILDING, cache_bytes

    def build_cube(self, grid: Grid, cells: pd.DataFrame, context: ExecutionContext) -> Cube:
        """Plan the blocks that intersect both the covered cells and the patches of ``cells``."""
        size, pooling = _BLOCK_FACTOR * context.block_size, self.schema.build_pooling()
        covered_rows, source_key = (
            index_by_block(self.covered_cells, size),
            self.compute_cache_key(),
        )
        files, writers = {}, {}
        for block in index_by_block(expand_to_patches(cells, size), size):
            if block in covered_rows:
                is_covered = np.zeros(block.shape, bool)
                is_covered[block.get_indices(self.covered_cells.iloc[covered_rows[block]])] = True
                bounds = _buffer_bounds(grid.get_bounds(block), MAX_BUILDING_SIZE + WALL_TOLERANCE)
                layer = self.layer.subset(bounds)
                job = _BlockJob(grid, block, is_covered.ravel(), layer, self.schema, self.as_of)
                key = compute_cache_key(source_key, grid.cell_size, block, is_covered)
                files[block] = context.cache.get_path("cube", key, ".npz")
                writers[block] = partial(_write_block_sums, job)
        return Cube(pooling, size, pooling.vector_size, files, writers, "Measuring buildings")

    def read_footprints(self, points: gpd.GeoSeries, distance: float) -> gpd.GeoSeries:
        """Return at least the footprints within ``distance`` m of ``points``, in the grid's CRS."""
        xy = points.get_coordinates()
        windows = (
            _buffer_bounds((*group.min(), *group.max()), distance)
            for _, group in xy.groupby([xy["x"] // PARTITION_SIZE, xy["y"] // PARTITION_SIZE])
        )
        parts = [decode_geometries(self.layer.read(w, self.as_of)["geometry"]) for w in windows]
        return gpd.GeoSeries(np.concatenate([[], *parts]), crs=points.crs)


def _parse_state(state: JsonValue) -> BuildingSchema:
    try:
        return BuildingSchema.model_validate(state)
    except ValidationError as error:
        raise InputError(
            f"The model describes its building features as {state!r}, which this version of "
            "geoliv can't compute. Upgrade geoliv, or train the model again."
        ) from error


def _buffer_bounds(bounds: Bounds, margin: float) -> Bounds:
    west, south, east, north = bounds
    return west - margin, south - margin, east + margin, north + margin


def _write_block_sums(job: _BlockJob, path: Path) -> None:
    grid, block, is_covered, layer, schema, as_of = job
    pooling = schema.build_pooling()
    vectors = np.zeros((len(is_covered), pooling.vector_size), np.float32)
    if len(table := layer.read(grid.get_bounds(block), as_of)):
        # A building that extends beyond the block may share a wall there.
        west, south, east, north = (table[name].to_numpy() for name in BOUNDS_COLUMNS)
        bounds = west.min(), south.min(), east.max(), north.max()
        table = layer.read(_buffer_bounds(bounds, 2 * WALL_TOLERANCE), as_of)
        outlines = Outlines.from_polygons(decode_geometries(table["geometry"]))
        measures = schema.measure_buildings(outlines, table.drop_columns("geometry").to_pandas())
        parts = split_by_cell(outlines, grid)
        parts = parts[block.contains(parts)]
        buildings = parts["polygon"].to_numpy()
        cells = np.ravel_multi_index(block.get_indices(parts), block.shape)
        shares = parts["area"].to_numpy() / measures["area"][buildings]
        vectors = pooling.accumulate(measures, Pieces(buildings, cells, shares, len(is_covered)))
    filled = vectors.any(axis=1) & is_covered
    write_block(path, block, filled, vectors[filled], is_covered)
