"""Detection of the regions over which covariates are constant.

Regions are found from the cells' values, so that polygons are also recognised after they have been
rasterised or copied into a table of cells.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from geoliv.core.grid import Array

_NEIGHBOUR_COUNT = 8
_MIN_COHESION = 0.25
"""The share of a region's neighbours that must lie in the region itself, beyond chance."""
_MAX_REGION_SHARE = 0.4
"""A value that covers more of the cells is a class or a background, and identifies no location."""
_MIN_IDENTIFIER_COUNT, _MIN_IDENTIFIER_SHARE = 8, 0.7
"""A column identifies its regions if it has this many values that lie this much in one region."""
_MIN_REGIONAL_SHARE = 0.3
"""The share of its known cells that a piecewise constant column has in regions."""


def find_neighbours(cells: pd.DataFrame) -> Array:
    """Return the ``(cell, neighbour)`` indices of the nearest other ``cells``, at any distance."""
    coordinates = cells[["col", "row"]].to_numpy()
    ranks = np.arange(2, min(_NEIGHBOUR_COUNT + 1, len(cells)) + 1)
    return np.asarray(KDTree(coordinates).query(coordinates, ranks)[1])


def iter_partitions(values: Array, neighbours: Array) -> Iterator[tuple[int, Array]]:
    """Yield each division of the cells into regions that the columns of one file identify.

    Parameters
    ----------
    values
        Shape ``(column, cell)``. NaN is missing.
    neighbours
        The result of `find_neighbours`.

    Yields
    ------
    column_index, regions
        A column that is constant over the regions, and each cell's region, or -1 for none.
    """
    regional_columns = []
    for index, column in enumerate(values):
        if (column[neighbours] == column[:, None]).sum() < _MIN_COHESION * _MIN_REGIONAL_SHARE * (
            neighbours.shape[1] * np.isfinite(column).sum()
        ):
            continue  # A fast path for continuous columns.
        regions, is_identifier = _find_regions(pd.factorize(column)[0], neighbours)
        if (regions >= 0).sum() > _MIN_REGIONAL_SHARE * np.isfinite(column).sum():
            regional_columns.append(index)
            if is_identifier:
                yield index, _attach_borders(regions, column[None], neighbours)
    if regional_columns:  # Columns with few distinct values identify regions in combination.
        columns = values[regional_columns]
        codes = np.unique(np.nan_to_num(columns, nan=np.inf), axis=1, return_inverse=True)[1]
        regions, _ = _find_regions(np.where(np.isnan(columns).all(axis=0), -1, codes), neighbours)
        yield regional_columns[0], _attach_borders(regions, columns, neighbours)


def _find_regions(codes: Array, neighbours: Array) -> tuple[Array, bool]:
    """Return the regions of equal ``codes``, and whether each code is nearly unique to one."""
    count = len(codes)
    is_equal = (codes[neighbours] == codes[:, None]) & (codes[:, None] >= 0)
    edges = np.nonzero(is_equal)[0], neighbours[is_equal]
    components = connected_components(
        coo_array((is_equal[is_equal], edges), (count, count)), False
    )[1]
    sizes = np.bincount(components)
    chance = np.bincount(codes + 1)[codes + 1] / count
    cohesion = np.bincount(components, is_equal.mean(axis=1) - chance) / sizes
    in_region = ((cohesion >= _MIN_COHESION) & (sizes <= _MAX_REGION_SHARE * count))[components]
    largest = pd.Series(sizes[components][in_region]).groupby(codes[in_region]).max()
    has_regional_code = np.isin(codes, largest.index)
    if len(largest) >= _MIN_IDENTIFIER_COUNT and (
        largest.sum() >= _MIN_IDENTIFIER_SHARE * has_regional_code.sum()
    ):
        return np.where(has_regional_code, codes, -1), True  # Detached parts belong to it too.
    return np.where(in_region, components, -1), False


def _attach_borders(regions: Array, columns: Array, neighbours: Array) -> Array:
    """Add each cell that mixes several polygons to the adjacent region with the closest values."""
    borders = np.flatnonzero((regions < 0) & ~np.isnan(columns).all(axis=0))
    candidates = neighbours[borders]
    distances = np.where(regions[candidates] >= 0, 0.0, np.inf)
    for column in columns:
        differences = (column[candidates] - column[borders, None]) / (np.nanstd(column) or 1)
        distances += np.nan_to_num(differences) ** 2
    closest = candidates[np.arange(len(borders)), distances.argmin(axis=1)]
    attached = regions.copy()
    attached[borders] = regions[closest]
    return attached
