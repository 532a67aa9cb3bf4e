"""Intersection of geometries with the cells of the grid."""

import numpy as np
import pandas as pd
import shapely

from geoliv.core.grid import Array, Extent, Grid

_SLIVER_FRACTION = 1e-4
"""The fraction of a cell below which an intersection is a rounding error."""


def overlay_grid(grid: Grid, geometries: Array, extent: Extent) -> pd.DataFrame:
    """Intersect ``geometries``, in the CRS of ``grid``, with the cells of ``extent``.

    Returns
    -------
    pandas.DataFrame
        One row per intersection: ``col``, ``row``, the index into ``geometries`` as ``shape``, and
        the covered fraction of the cell as ``cover``. A point or line covers a whole cell.
    """
    dimensions = shapely.get_dimensions(geometries)
    areas_in_cells = shapely.area(geometries) / grid.cell_size**2
    xy, point_indices = shapely.get_coordinates(geometries[dimensions == 0], return_index=True)
    points = grid.locate_points(*xy.T)
    points = points.assign(shape=np.flatnonzero(dimensions == 0)[point_indices], cover=1.0)

    # Fast paths: most polygons of a national dataset lie within one cell or cover the whole extent.
    is_small = is_within_one_cell(grid, geometries)
    centres = shapely.bounds(geometries[is_small]).reshape(-1, 2, 2).mean(axis=1)
    small_polygons = grid.locate_points(*centres.T)
    small_polygons = small_polygons.assign(
        shape=np.flatnonzero(is_small), cover=areas_in_cells[is_small]
    )
    parts = [part[extent.contains(part)] for part in (points, small_polygons)]
    remaining = np.flatnonzero((dimensions > 0) & ~is_small)
    extent_box = shapely.box(*grid.get_bounds(extent))
    clipped = shapely.intersection(geometries[remaining], extent_box)
    covers_extent = shapely.area(clipped) >= extent_box.area
    parts += [extent.list_cells().assign(shape=i, cover=1.0) for i in remaining[covers_extent]]

    if len(remaining := remaining[~covers_extent]):
        cells, clipped = extent.list_cells(), clipped[~covers_extent]
        squares = grid.build_polygons(cells)
        clipped_indices, cell_indices = shapely.STRtree(squares).query(clipped, "intersects")
        shapely.prepare(clipped)
        indices, clipped = remaining[clipped_indices], clipped[clipped_indices]
        squares = squares[cell_indices]
        is_partial = ~shapely.contains_properly(clipped, squares) & (dimensions[indices] == 2)
        cover = np.ones(len(indices))
        intersections = shapely.intersection(clipped[is_partial], squares[is_partial])
        cover[is_partial] = shapely.area(intersections) / grid.cell_size**2
        is_significant = cover > _SLIVER_FRACTION * np.minimum(areas_in_cells[indices], 1)
        parts.append(cells.iloc[cell_indices].assign(shape=indices, cover=cover)[is_significant])
    return pd.concat(parts, ignore_index=True)


def is_within_one_cell(grid: Grid, geometries: Array) -> Array:
    """Return which ``geometries`` are polygons whose bounds lie within one cell of ``grid``."""
    bounds = shapely.bounds(geometries) / grid.cell_size
    cell_counts = np.ceil(bounds[:, 2:]) - np.floor(bounds[:, :2])
    return (shapely.area(geometries) > 0) & (cell_counts == 1).all(axis=1)


def plan_overlay_blocks(
    grid: Grid, geometries: Array, extent: Extent, block_size: int = 100
) -> list[tuple[Extent, Array]]:
    """Split ``extent`` into blocks of ``block_size`` cells per side.

    Returns
    -------
    list
        Each block that intersects the bounds of any of ``geometries``, with their indices.
    """
    tree = shapely.STRtree(geometries)
    blocks = filter(None, (block.intersect(extent) for block in extent.iter_blocks(block_size)))
    tasks = ((block, np.sort(tree.query(shapely.box(*grid.get_bounds(block))))) for block in blocks)
    return [(block, indices) for block, indices in tasks if len(indices)]
