"""The grid join: from values on geometries to one score per cell."""

from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geoliv.core.errors import InputError
from geoliv.core.grid import Array, Extent, Grid
from geoliv.execution.mapping import Mapper, map_sequentially
from geoliv.spatial.crs import transform_bounds
from geoliv.spatial.overlay import is_within_one_cell, overlay_grid, plan_overlay_blocks

_SNAP_FRACTION = 0.95
"""A polygon with this fraction of its area in one cell is that cell, clipped or displaced."""


def overlay_by_block(
    grid: Grid, geometries: Array, extent: Extent, mapper: Mapper = map_sequentially
) -> pd.DataFrame:
    """Intersect ``geometries`` with the cells of ``extent``, one ``mapper`` task per block.

    Returns
    -------
    pandas.DataFrame
        The columns of `overlay_grid`, and ``share``, the fraction of the geometry's area in the
        cell. A polygon that lies 95% in one cell intersects only that cell.
    """
    blocks = plan_overlay_blocks(grid, geometries, extent)
    tasks = [(block, indices, geometries[indices]) for block, indices in blocks]
    parts = mapper(partial(_overlay_block, grid), tasks, "Overlaying geometries on the grid")
    empty = overlay_grid(grid, geometries[:0], Extent(0, 0, 1, 1))
    overlay = pd.concat([empty, *parts], ignore_index=True)

    areas = shapely.area(geometries)[overlay["shape"]] / grid.cell_size**2
    overlay["share"] = np.divide(overlay["cover"], areas, out=np.ones(len(areas)), where=areas > 0)
    # The remainder of a snapped polygon is dropped even if its cell lies outside `extent`.
    is_snapped = _find_snapped_polygons(grid, geometries)[overlay["shape"]]
    return overlay[(overlay["share"] >= _SNAP_FRACTION) | ~is_snapped]


def join_scores(
    scores: gpd.GeoDataFrame, grid: Grid, extent: Extent, mapper: Mapper = map_sequentially
) -> pd.DataFrame:
    """Compute each cell's mean of the points in it, or its area-weighted mean of the polygons.

    A cell gets a score if polygons cover half of it, or if it contains the largest part of a
    polygon and that part is at least a quarter of the polygon.

    Parameters
    ----------
    scores
        ``observed`` and optionally ``fold``, on geometries in the CRS of ``grid``.
    grid, extent
        The cells to join to.
    mapper
        Runs one overlay task per block.

    Returns
    -------
    pandas.DataFrame
        ``col``, ``row`` and ``observed``. From the geometry that covers most of the cell: its
        position in ``scores`` as ``source``, its centroid as ``source_x`` and ``source_y``, and its
        ``fold``. ``source_label`` locates the score for messages: ``row 12`` for the result of
        `read_scores`, naming the most extreme row if the cell has several, else the cell's id.
    """
    geometries, observed = scores.geometry.to_numpy(), scores["observed"].to_numpy()
    overlay = overlay_by_block(grid, geometries, extent, mapper)
    overlay["weighted"] = overlay["cover"] * observed[overlay["shape"]]
    is_largest = overlay["share"] == overlay.groupby("shape")["share"].transform("max")
    overlay["has_largest_part"] = is_largest & (overlay["share"] >= 0.25 - 1e-9)
    median = np.median(observed) if len(observed) else 0
    overlay["deviation"] = overlay["cover"] * abs(observed[overlay["shape"]] - median)

    by_cover = overlay.sort_values(["cover", "shape"], ascending=[False, True])
    cells = by_cover.groupby(["col", "row"], as_index=False).agg(
        source=("shape", "first"),
        cover=("cover", "sum"),
        weighted=("weighted", "sum"),
        has_largest_part=("has_largest_part", "any"),
        most_extreme=("deviation", "idxmax"),
    )
    cells = cells[(cells["cover"] >= 0.5 - 1e-9) | cells["has_largest_part"]].reset_index(drop=True)

    sources, inverse = np.unique(cells["source"], return_inverse=True)
    x, y = shapely.get_coordinates(shapely.centroid(geometries[sources]))[inverse].T
    joined = cells[["col", "row", "source"]].assign(
        observed=cells["weighted"] / cells["cover"], source_x=x, source_y=y
    )
    if scores.index.name == "source_row":
        row_numbers = scores.index[overlay.loc[cells["most_extreme"], "shape"]]
        joined["source_label"] = "row " + row_numbers.astype("str")
    else:
        joined["source_label"] = "cell " + grid.format_ids(cells)
    if "fold" in scores:
        joined["fold"] = scores["fold"].to_numpy()[cells["source"]]
    return joined


def build_disjoint_error(
    geometries: gpd.GeoSeries, grid: Grid, extent: Extent, name: str
) -> InputError:
    """Return the error for input ``name``, whose ``geometries`` all lie outside ``extent``.

    The message diagnoses swapped coordinates, and otherwise gives both bounds.
    """
    bounds = transform_bounds(grid.get_bounds(extent), grid.crs, geometries.crs)
    west, south, east, north = bounds
    area = shapely.box(west, south, east + 360 if east < west else east, north)
    if geometries.transform(lambda xy: xy[:, ::-1]).intersects(area).any():
        return InputError(
            f"The coordinates in {name} miss the area, but intersect it with their axes swapped. "
            "Swap latitude and longitude (or x and y)."
        )
    detail = (
        f"the data's bounds are {_format_bounds(geometries.total_bounds)}"
        if len(geometries)
        else "the data have no value there"
    )
    return InputError(
        f"The data in {name} miss the area: in {geometries.crs.name} its bounds are "
        f"{_format_bounds(area.bounds)}, and {detail}. Check the location and the CRS of both."
    )


def _format_bounds(bounds: Array) -> str:
    return "[" + ", ".join(f"{value:.7g}" for value in bounds) + "]"


def _overlay_block(grid: Grid, task: tuple[Extent, Array, Array]) -> pd.DataFrame:
    block, indices, geometries = task
    overlay = overlay_grid(grid, geometries, block)
    return overlay.assign(shape=indices[overlay["shape"]])


def _find_snapped_polygons(grid: Grid, geometries: Array) -> Array:
    """Return which ``geometries`` have at least `_SNAP_FRACTION` of their area in one cell."""
    areas, is_snapped = shapely.area(geometries), is_within_one_cell(grid, geometries)
    is_candidate = ~is_snapped & (areas > 0) & (areas <= grid.cell_size**2 / _SNAP_FRACTION)
    candidates = geometries[is_candidate]
    centroids = shapely.get_coordinates(shapely.centroid(candidates))
    squares = grid.build_polygons(grid.locate_points(*centroids.T))
    areas_in_cell = shapely.area(shapely.intersection(candidates, squares))
    is_snapped[is_candidate] = areas_in_cell >= _SNAP_FRACTION * areas[is_candidate]
    return is_snapped
