"""Covariates from tables and vector files."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from geoliv.config.inputs import CovariateSpec
from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import PATCH_RADIUS, Array, Extent, Grid
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.covariates.layer import CovariateLayer
from geoliv.features.covariates.schema import Covariate
from geoliv.spatial.geometry_parsing import GEOMETRY_COLUMNS, parse_geometries
from geoliv.spatial.join import overlay_by_block
from geoliv.spatial.missing_values import find_missing_codes, format_code_warnings
from geoliv.spatial.scores import YEAR_COLUMNS, look_up_geometries, normalise_keys, select_year
from geoliv.spatial.tables import Table, is_table, normalise_column_name, read_table
from geoliv.spatial.vectors import read_vector, reproject_geometries

_SAMPLE_SIZE = 1000


@dataclass(frozen=True, eq=False)
class VectorLayer(CovariateLayer):
    """Values on cells, points, lines or polygons."""

    rows: gpd.GeoDataFrame
    """One column of floats or text for each covariate, in order, and then the geometry."""

    @classmethod
    def open(cls, spec: CovariateSpec, table_crs: CRS | None, cache: Cache) -> Self:
        """Read the columns of ``spec`` through ``cache``.

        ``table_crs`` is the CRS of ``x`` and ``y`` columns, unless ``spec`` sets one.

        Raises
        ------
        InputError
            If the file is unreadable, or a column is absent, empty or has a malformed number.
        """
        digests = [cache.hash_with_sidecars(path) for path in (spec.path, spec.geometry)]
        settings = spec.model_dump_json(exclude={"path", "geometry"})
        key = compute_cache_key(digests, settings, table_crs and table_crs.to_wkt())
        rows = cache.ensure_layer("covariates", key, partial(_read_rows, spec, table_crs))
        covariates = tuple(
            _define_covariate(column, rows[str(index)]) for index, column in enumerate(spec.columns)
        )
        warnings, rows.attrs = tuple(rows.attrs["warnings"]), {}
        return cls(spec, key, covariates, warnings, rows)

    def sample_geometries(self) -> gpd.GeoSeries:
        """Return evenly spaced rows' geometries."""
        return self.rows.geometry.iloc[:: len(self.rows) // _SAMPLE_SIZE + 1]

    def project(self, grid: Grid) -> Self:
        """Return the layer in the CRS of ``grid``."""
        geometries = reproject_geometries(grid, self.rows.geometry, self.file_name)
        geometries = geometries[~geometries.is_empty]
        return replace(self, rows=self.rows.loc[geometries.index].set_geometry(geometries))

    def list_cells(self, grid: Grid, context: ExecutionContext) -> pd.DataFrame:
        """Return the cells that any geometry intersects."""
        if self.rows.empty:
            return Extent(0, 0, 0, 0).list_cells()
        extent = grid.compute_extent(self.rows.total_bounds).buffer(1)
        overlay = overlay_by_block(grid, self._tree.geometries, extent, context.map)
        return overlay[["col", "row"]].drop_duplicates()

    def covers(self, grid: Grid, cells: pd.DataFrame) -> Array:
        """Return whether a geometry lies within the circle that each cell's patch encloses."""
        centres = shapely.points(grid.get_centres(cells))
        distance = (PATCH_RADIUS + 0.49) * grid.cell_size
        indices = self._tree.query_nearest(centres, distance, all_matches=False)[0]
        return np.bincount(indices, minlength=len(cells)) > 0

    def subset(self, grid: Grid, block: Extent) -> Self:
        """Return the rows whose bounds intersect ``block``."""
        indices = self._tree.query(shapely.box(*grid.get_bounds(block)))
        return replace(self, rows=self.rows.iloc[np.sort(indices)])

    def average_by_cell(
        self, grid: Grid, block: Extent, covariates: Mapping[int, Covariate]
    ) -> list[Array]:
        """Average the points in each cell, or the polygons weighted by their area in it."""
        overlay = overlay_by_block(grid, self.rows.geometry.to_numpy(), block)
        overlay = overlay.sort_values("shape", kind="stable")  # The order of the additions.
        cells = np.ravel_multi_index(block.get_indices(overlay), block.shape)
        add_by_cell = partial(np.bincount, cells, minlength=np.prod(block.shape))
        cover = overlay["cover"].to_numpy()
        weights = cover / np.maximum(add_by_cell(cover), 1)[cells]
        results = []
        for index, covariate in covariates.items():
            column = self.rows[str(index)].iloc[overlay["shape"]]
            planes = covariate.encode(column.to_numpy(object if covariate.categories else float))
            results.append(np.array([add_by_cell(weights * plane) for plane in planes], float))
        return results

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.rows.geometry.to_numpy())


def _define_covariate(column: str, values: pd.Series) -> Covariate:
    name, label = normalise_column_name(column), column.replace("_", " ")
    if pd.api.types.is_float_dtype(values):
        return Covariate(name=name, label=label, fill_value=values.median())
    return Covariate.from_category_counts(name, label, values.value_counts())


def _read_rows(spec: CovariateSpec, table_crs: CRS | None) -> gpd.GeoDataFrame:
    location_columns = [normalise_column_name(spec.key)] if spec.key else GEOMETRY_COLUMNS
    names, geometries = list(map(normalise_column_name, spec.columns)), None
    if is_table(spec.path, [location_columns, names]):
        table = read_table(spec.path, [*location_columns, *names, *YEAR_COLUMNS])
    else:
        table, geometries = read_vector(spec.path, spec.layer, spec.crs, drop_empty=False)
    if not names:
        raise InputError(
            f"The covariates of {table.name} are not set. Set `columns:` to some of: "
            f"{format_list(table.header, 30)}."
        )
    if not set(names) & set(YEAR_COLUMNS):
        table = table.filter_rows(select_year(table, names[0], spec.year, table.rows.index))
    if spec.geometry:
        if not spec.key:
            raise InputError(
                f"The `geometry:` of {table.name} needs a key. Set `key:` to the join column."
            )
        keys = normalise_keys(table, spec.key)
        geometries = look_up_geometries(keys, spec.geometry, spec.key, spec)
    elif geometries is None:
        geometries = parse_geometries(table, CRS(spec.crs) if spec.crs else table_crs, spec.key)

    geometries = geometries.reindex(table.rows.index)
    class_columns = set(map(normalise_column_name, spec.categorical))
    columns, warnings = {}, []
    for index, name in enumerate(names):
        values = _parse_values(table, name, name in class_columns)
        if pd.api.types.is_float_dtype(values):
            is_code = find_missing_codes(values)
            description = f"column {name!r} of {table.name}"
            warnings += format_code_warnings(values[is_code].value_counts(), description)
            values = values.mask(is_code)
        if values[geometries.notna()].isna().all():
            raise InputError(
                f"Column {name!r} of {table.name} has no value with a location. Remove it from "
                "`columns:`."
            )
        columns[str(index)] = values
    has_value = pd.DataFrame(columns).notna().any(axis=1)
    if count := (has_value & geometries.isna()).sum():
        warnings.append(f"{count:,} rows of {table.name} have no location, and are unused.")
    rows = gpd.GeoDataFrame(columns, geometry=geometries)[has_value & geometries.notna()]
    rows.attrs = {"warnings": warnings}
    return rows


def _parse_values(table: Table, column: str, is_categorical: bool) -> pd.Series:
    """Return ``column`` as floats or, if it is categorical or mostly words, as lower-case text."""
    if not is_categorical:
        try:
            return table.parse_numbers(column, mask_codes=False)
        except InputError:
            # A typing error among numbers must not turn each number into a category.
            distinct = table.get_text(column).dropna().drop_duplicates()
            if distinct.str.fullmatch(r"[-+]?[\d., ]*\d").mean() >= 0.5:
                raise
    return normalise_keys(table, column).str.lower()
