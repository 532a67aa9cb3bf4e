"""The buffered block folds as a scikit-learn cross-validator."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator

from geoliv.config import SplitSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import PATCH_RADIUS, RD, Array, Grid, parse_cell_ids
from geoliv.evaluation.folds import MAX_FOLD_COUNT, build_block_folds
from geoliv.spatial.crs import (
    LONLAT,
    choose_crs,
    compute_median_lonlat,
    get_transformer,
    is_true_metres,
)


class BufferedBlockKFold(BaseCrossValidator):
    """Spatial k-fold cross-validation on square blocks, with a buffer around each test fold.

    Every row is tested exactly once. A row is excluded from a fold's training set if its cell is
    within ``2 * context_radius`` columns and rows of a test cell, so that no input pixel is shared
    between training and test rows. These are the folds that `geoliv.predict_grid` uses.

    Parameters
    ----------
    n_splits
        The number of folds, from 2 to 100.
    block_size
        The side of a block in metres, rounded to whole cells. By default it is the largest of 20,
        15, 10 and 5 cells that gives at least two blocks per fold.
    cell_size
        The side of a cell in metres, for geometries and coordinates. Cell ids define their own.
    context_radius
        The number of cells on each side of a row's cell that its features depend on.
    random_state
        The seed for the assignment of blocks to folds.

    Raises
    ------
    InputError
        If a parameter is not an integer in its range.

    Examples
    --------
    >>> coordinates = np.mgrid[50:6000:100, 50:2000:100].reshape(2, -1).T
    >>> splitter = BufferedBlockKFold(3, block_size=2000)
    >>> sorted((len(train), len(test)) for train, test in splitter.split(coordinates))
    [(640, 400), (720, 400), (720, 400)]
    """

    # With metadata routing enabled, scikit-learn passes `groups` only to splitters that request it.
    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        n_splits: int = 5,
        *,
        block_size: int | None = None,
        cell_size: int = 100,
        context_radius: int = PATCH_RADIUS,
        random_state: int = 0,
    ) -> None:
        self.n_splits = _validate_integer("n_splits", n_splits, 2, MAX_FOLD_COUNT)
        self.block_size = (
            None if block_size is None else _validate_integer("block_size", block_size, 1)
        )
        self.cell_size = _validate_integer("cell_size", cell_size, 1)
        self.context_radius = _validate_integer("context_radius", context_radius, 0)
        self.random_state = _validate_integer("random_state", random_state, 0)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:  # noqa: N803
        """Return ``n_splits``. ``X``, ``y`` and ``groups`` are ignored."""
        return self.n_splits

    def split(
        self,
        X: Any,  # noqa: N803
        y: Any = None,
        groups: ArrayLike | None = None,
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the training and test row indices of each fold.

        Parameters
        ----------
        X
            The rows to split. Their cells are read from the first of these that is available: an
            index level or column ``cell_id``; the centroids of a GeoDataFrame or GeoSeries, which
            is reprojected to metres if necessary; cell ids in ``groups``; or ``X`` itself, as an
            array of shape ``(n, 2)`` with projected x and y in metres.
        y
            The scores. If they repeat over regions, each region is in one test fold, unless
            ``groups`` already joins rows.
        groups
            One value per row: cell ids, or labels. Rows with the same value are in the same test
            fold, that of the block which contains their mean position.

        Yields
        ------
        train, test : numpy.ndarray
            Row positions. Rows in the buffer are in neither.

        Raises
        ------
        InputError
            If a row has no valid location, ``groups`` has missing values or the wrong length, there
            are fewer blocks than folds, or a fold has fewer than 20 training rows.
        """
        labels = None if groups is None else _validate_groups(groups, np.shape(X)[0])
        grid, cells = _locate_rows(X, labels, self.cell_size)
        positions = pd.DataFrame(grid.get_centres(cells), columns=["source_x", "source_y"])
        if labels is not None and not labels.is_unique:
            positions = positions.groupby(labels.factorize()[0]).transform("mean")
        elif (scores := _read_scores(y, len(cells))) is not None:
            positions = positions.assign(observed=scores, source=positions.index)
        spec = SplitSpec(folds=self.n_splits, block=self.block_size, seed=self.random_state)
        folds = build_block_folds(cells.join(positions), grid, spec, self.context_radius)
        if len(folds) < self.n_splits:
            raise InputError(
                f"The rows of X lie in only {len(folds)} blocks, but n_splits is {self.n_splits}. "
                "Reduce n_splits or block_size, or use more groups."
            )
        for index, train_mask in enumerate(folds.train_mask):
            yield np.flatnonzero(train_mask), np.flatnonzero(folds.test_fold == index)


def _validate_integer(name: str, value: Any, minimum: int, maximum: float = np.inf) -> int:
    if isinstance(value, Integral) and minimum <= int(value) <= maximum:
        return int(value)
    bounds = f"from {minimum} to {maximum}" if np.isfinite(maximum) else f"of at least {minimum}"
    raise InputError(f"{name} must be an integer {bounds}; got {value!r}.")


def _validate_groups(groups: ArrayLike, row_count: int) -> pd.Series:
    if (shape := np.shape(groups)) != (row_count,):
        raise InputError(f"groups has shape {shape}; expected one value per row, ({row_count},).")
    labels = pd.Series(groups).reset_index(drop=True)
    if missing_count := labels.isna().sum():
        raise InputError(f"groups has {missing_count:,} missing values. Give every row a value.")
    return labels


def _read_scores(y: Any, row_count: int) -> Array | None:
    """Return ``y`` as one finite number per row, or None if it is anything else."""
    scores = np.ravel(np.asarray(y))
    is_numeric = len(scores) == row_count and scores.dtype.kind in "biuf"
    return scores if is_numeric and np.isfinite(scores).all() else None


def _locate_rows(rows: Any, labels: pd.Series | None, cell_size: int) -> tuple[Grid, pd.DataFrame]:
    """Return the grid, and the ``col`` and ``row`` of each of ``rows``.

    Folds depend only on the cell size, so the grid's CRS is a placeholder.
    """
    if np.shape(rows)[0] == 0:
        raise InputError("X has no rows to split.")
    is_table = isinstance(rows, pd.DataFrame | pd.Series)
    if is_table and "cell_id" in rows.index.names:
        return _locate_cell_ids(rows.index.get_level_values("cell_id"), "Index 'cell_id' of X")
    if isinstance(rows, pd.DataFrame) and "cell_id" in rows:
        return _locate_cell_ids(rows["cell_id"], "Column 'cell_id' of X")
    if isinstance(rows, gpd.GeoDataFrame | gpd.GeoSeries):
        coordinates = _project_centroids(rows.geometry)
    elif labels is not None and parse_cell_ids(labels.astype(str), RD):
        return _locate_cell_ids(labels, "groups")
    elif not is_table and np.shape(rows)[1:] == (2,) and np.asarray(rows).dtype.kind in "iuf":
        coordinates = _validate_coordinates(np.asarray(rows))
    else:
        raise InputError(
            f"X ({type(rows).__name__} of shape {np.shape(rows)}) has no locations. Pass a table "
            "with a 'cell_id' index or column, a GeoDataFrame, an (n, 2) array of projected "
            "coordinates, or the cell ids as groups."
        )
    grid = Grid(RD, cell_size)
    return grid, grid.locate_points(*coordinates.T)


def _locate_cell_ids(values: Any, description: str) -> tuple[Grid, pd.DataFrame]:
    ids = pd.Series(np.asarray(values)).astype(str)
    parsed = parse_cell_ids(ids, RD)
    if parsed and len(parsed[1]) == len(ids):
        return parsed
    invalid = ids.drop(parsed[1].index) if parsed else ids
    raise InputError(
        f"{description} has {len(invalid):,} values that are not cell ids of one grid, such as "
        f"{invalid.iloc[0]!r}. Expected ids like 'E1208N4930' or 'CRS3035RES100mN3210000E4321000'."
    )


def _project_centroids(geometries: gpd.GeoSeries) -> Array:
    """Return the x and y of the centroids of ``geometries``, in a CRS whose unit is the metre."""
    centroids = shapely.centroid(geometries.to_numpy())
    if missing_count := np.sum(shapely.is_missing(centroids) | shapely.is_empty(centroids)):
        raise InputError(f"X has {missing_count:,} missing or empty geometries. Drop those rows.")
    coordinates = shapely.get_coordinates(centroids)
    if (source_crs := geometries.crs) is None:
        return _validate_coordinates(coordinates)
    degrees = np.column_stack(get_transformer(source_crs, LONLAT).transform(*coordinates.T))
    if not (np.abs(degrees) <= (360, 90)).all():
        raise InputError(
            f"X has coordinates that are invalid in its CRS, {source_crs.name}. Correct it with "
            "X.set_crs(..., allow_override=True)."
        )
    crs = choose_crs([source_crs], *compute_median_lonlat(*np.transpose(degrees)))
    extremes = degrees[np.r_[degrees.argmin(axis=0), degrees.argmax(axis=0)]]
    if not all(is_true_metres(crs, lon, lat) for lon, lat in extremes):
        raise InputError(
            f"X covers too large an area to measure distances in {crs.name}. Split each region "
            "separately, or pass coordinates in a projection that suits the whole area."
        )
    return np.column_stack(get_transformer(source_crs, crs).transform(*coordinates.T))


def _validate_coordinates(coordinates: Array) -> Array:
    if invalid_count := np.sum(~np.isfinite(coordinates).all(axis=1)):
        raise InputError(f"X has {invalid_count:,} rows with non-finite coordinates. Drop them.")
    if np.abs(coordinates).max() <= 180:
        raise InputError(
            "All coordinates of X are between -180 and 180, so they are not projected metres. Pass "
            "a GeoDataFrame with a CRS or, if X holds features, the cell ids as groups."
        )
    return coordinates
