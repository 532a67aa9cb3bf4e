"""Intersection of zones with the land that a map covers."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geoliv.core.grid import Array, Grid


def intersects_cells(polygons: gpd.GeoSeries, grid: Grid, cells: pd.DataFrame) -> Array:
    """Return whether each of ``polygons`` shares some area with ``cells``."""
    interiors = _build_row_runs(grid, cells, margin=-1e-3)
    indices, _ = shapely.STRtree(interiors).query(polygons.to_numpy(), "intersects")
    return np.isin(np.arange(len(polygons)), indices)


def clip_to_cells(polygons: gpd.GeoSeries, grid: Grid, cells: pd.DataFrame) -> gpd.GeoSeries:
    """Return the part of each of ``polygons`` that ``cells`` cover, which may be empty."""
    runs = _build_row_runs(grid, cells)
    tree = shapely.STRtree(runs)
    land = [shapely.union_all(runs[tree.query(polygon, "intersects")]) for polygon in polygons]
    # A zero buffer drops the lines and points where a polygon only touches a cell.
    clipped = shapely.buffer(shapely.intersection(polygons.to_numpy(), land), 0)
    return gpd.GeoSeries(clipped, polygons.index, polygons.crs)


def _build_row_runs(grid: Grid, cells: pd.DataFrame, margin: float = 0) -> Array:
    """Return a rectangle, enlarged by ``margin`` metres, for each run of ``cells`` in a row."""
    col, row = cells[["col", "row"]].sort_values(["row", "col"]).to_numpy(float).T
    is_start = (np.diff(col, prepend=np.nan) != 1) | (np.diff(row, prepend=np.nan) != 0)
    is_end = np.roll(is_start, -1)
    west, south = np.array([col[is_start], row[is_start]]) * grid.cell_size - margin
    east, north = (np.array([col[is_end], row[is_end]]) + 1) * grid.cell_size + margin
    return shapely.box(west, south, east, north)
