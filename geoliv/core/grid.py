"""The grid of cells, and all conversions between coordinates, cells and array indices.

A cell is addressed by two integers, ``col = floor(x / size)`` and ``row = floor(y / size)``, so
rows count northwards from the CRS's origin. Arrays are north-up, like rasters. Coordinates
are always in the order x, y (easting, northing), whatever order the CRS declares.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from affine import Affine
from numpy.typing import ArrayLike, NDArray
from pyproj import CRS

Array = NDArray[Any]
Bounds = tuple[float, float, float, float]

CELL_PIXELS = 100
"""Pixels along a cell's side: 1 m per pixel on the default 100 m grid."""

PATCH_RADIUS = 2
"""Cells from a patch's centre cell to its edge, which gives 5 x 5 cells."""

PATCH_CELLS = 2 * PATCH_RADIUS + 1
"""Cells along a patch's side."""

PATCH_PIXELS = PATCH_CELLS * CELL_PIXELS

PAGE_SIZE = 10
"""Cells along the side of the fixed squares in which imagery is resampled.

GDAL's resampling depends slightly on the requested window. Fixed windows make a pixel's value
independent of the block, patch or area that it is read for.
"""


RD = CRS.from_epsg(28992)

_CBS_ID_PATTERN = r"^E(?P<col>\d{4})N(?P<row>\d{4})$"
_INSPIRE_ID_PATTERN = r"^(?:CRS(?P<epsg>\d+))?RES(?P<size>\d+)MN(?P<y>-?\d+)E(?P<x>-?\d+)$"


class Extent(NamedTuple):
    """A rectangle of cells: ``west <= col < east`` and ``south <= row < north``."""

    west: int
    south: int
    east: int
    north: int

    @classmethod
    def from_cells(cls, cells: pd.DataFrame) -> Extent:
        """Return the bounding extent of the ``col`` and ``row`` of ``cells``."""
        col, row = cells["col"], cells["row"]
        return cls(int(col.min()), int(row.min()), int(col.max()) + 1, int(row.max()) + 1)

    @property
    def shape(self) -> tuple[int, int]:
        """The row count and the column count."""
        return self.north - self.south, self.east - self.west

    def buffer(self, margin: int) -> Extent:
        """Return the extent enlarged by ``margin`` cells on every side."""
        return Extent(
            self.west - margin, self.south - margin, self.east + margin, self.north + margin
        )

    def intersect(self, other: Extent) -> Extent | None:
        """Return the intersection with ``other``, or None if it is empty."""
        west, south = max(self.west, other.west), max(self.south, other.south)
        east, north = min(self.east, other.east), min(self.north, other.north)
        return Extent(west, south, east, north) if west < east and south < north else None

    def iter_blocks(self, block_size: int) -> Iterator[Extent]:
        """Yield the intersecting blocks of ``block_size`` cells per side, aligned to the origin."""
        for south in range(self.south // block_size * block_size, self.north, block_size):
            for west in range(self.west // block_size * block_size, self.east, block_size):
                yield Extent(west, south, west + block_size, south + block_size)

    def list_cells(self) -> pd.DataFrame:
        """Return ``col`` and ``row`` of every cell, in the row-major order of a north-up array."""
        row, col = np.mgrid[self.north - 1 : self.south - 1 : -1, self.west : self.east]
        return pd.DataFrame({"col": col.ravel(), "row": row.ravel()})

    def contains(self, cells: pd.DataFrame) -> Array:
        """Return a boolean mask of the ``cells`` that lie in this extent."""
        col, row = cells["col"].to_numpy(), cells["row"].to_numpy()
        return (col >= self.west) & (col < self.east) & (row >= self.south) & (row < self.north)

    def get_indices(self, cells: pd.DataFrame) -> tuple[Array, Array]:
        """Return the y and x indices of ``cells`` in a north-up array of this extent."""
        return self.north - 1 - cells["row"].to_numpy(), cells["col"].to_numpy() - self.west

    def get_slices(self, window: Extent, scale: int = 1) -> tuple[slice, slice]:
        """Return the y and x slices of ``window`` in a north-up array of this extent.

        The array has ``scale`` pixels per cell side.
        """
        return (
            slice((self.north - window.north) * scale, (self.north - window.south) * scale),
            slice((window.west - self.west) * scale, (window.east - self.west) * scale),
        )


@dataclass(frozen=True)
class Grid:
    """Square cells of ``cell_size`` metres, aligned to the origin of ``crs``.

    >>> grid = Grid(RD)
    >>> grid.format_ids(grid.locate_points([120800], [493099.9])).tolist()
    ['E1208N4930']
    """

    crs: CRS
    cell_size: int = 100

    def __str__(self) -> str:
        return f"{self.cell_size} m cells in {self.crs.name}"

    @cached_property
    def epsg(self) -> int | None:
        """The CRS's EPSG code, if it has one."""
        return self.crs.to_epsg()

    def locate_points(self, x: ArrayLike, y: ArrayLike) -> pd.DataFrame:
        """Return ``col`` and ``row`` of each point ``x``, ``y``, in metres.

        A point on an edge belongs to the cell north and east of it.
        """
        col, row = (np.array([x, y]) // self.cell_size).astype(np.int64)
        return pd.DataFrame({"col": col, "row": row})

    def compute_extent(self, bounds: Bounds) -> Extent:
        """Return the cells that ``bounds``, in metres, overlap by more than a rounding error."""
        scaled = np.round(np.divide(bounds, self.cell_size), 4)
        return Extent(*map(int, np.floor(scaled[:2])), *map(int, np.ceil(scaled[2:])))

    def get_bounds(self, extent: Extent) -> Bounds:
        """Return the west, south, east and north edges of ``extent``, in metres."""
        west, south, east, north = (float(edge * self.cell_size) for edge in extent)
        return west, south, east, north

    def get_transform(self, extent: Extent, scale: int = 1) -> Affine:
        """Return the geotransform of ``extent``, north-up, at ``scale`` pixels per cell side."""
        west, _, _, north = self.get_bounds(extent)
        return Affine(self.cell_size / scale, 0, west, 0, -self.cell_size / scale, north)

    def get_centres(self, cells: pd.DataFrame) -> Array:
        """Return the centres of ``cells`` as an (n, 2) array of x and y, in metres."""
        return (cells[["col", "row"]].to_numpy() + 0.5) * self.cell_size

    def build_polygons(self, cells: pd.DataFrame, radius: int = 0) -> Array:
        """Return a square for each of ``cells``, enlarged by ``radius`` cells on every side."""
        x, y = self.get_centres(cells).T
        half_side = (radius + 0.5) * self.cell_size
        return shapely.box(x - half_side, y - half_side, x + half_side, y + half_side)

    def format_ids(self, cells: pd.DataFrame) -> pd.Series:
        """Return the ids of ``cells``: CBS format on the Dutch 100 m grid, else INSPIRE format."""
        col, row = cells["col"], cells["row"]
        if self.epsg == 28992 and self.cell_size == 100:
            return "E" + col.astype(str).str.zfill(4) + "N" + row.astype(str).str.zfill(4)
        prefix = f"CRS{self.epsg}RES" if self.epsg else "RES"
        x, y = (col * self.cell_size).astype(str), (row * self.cell_size).astype(str)
        return f"{prefix}{self.cell_size}mN" + y + "E" + x


def parse_cell_ids(ids: pd.Series, crs: CRS | None = None) -> tuple[Grid, pd.DataFrame] | None:
    """Parse CBS or INSPIRE cell ids; the inverse of `Grid.format_ids`.

    Parameters
    ----------
    ids
        Text in any letter case. The first valid id determines the grid.
    crs
        The CRS of ids that contain no EPSG code.

    Returns
    -------
    tuple of Grid and pandas.DataFrame, or None
        The grid, and ``col`` and ``row`` of the ids of that grid under their index in ``ids``.
        None if no value is a cell id or the CRS is unknown.
    """
    ids = ids.dropna().str.upper()
    if (is_cbs := ids.str.match(_CBS_ID_PATTERN)).any():
        col, row = ids[is_cbs].str[1:5], ids[is_cbs].str[6:]
        return Grid(RD), pd.DataFrame({"col": col, "row": row}).astype(np.int64)
    parts = (
        ids[ids.str.match(_INSPIRE_ID_PATTERN)]
        .str.extract(_INSPIRE_ID_PATTERN)
        .fillna("0")
        .astype(np.int64)
    )
    if parts.empty:
        return None
    epsg, size = map(int, parts.iloc[0][["epsg", "size"]])
    crs = CRS.from_epsg(epsg) if epsg else crs
    if crs is None or size == 0:
        return None
    parts = parts[(parts["epsg"] == epsg) & (parts["size"] == size)]
    return Grid(crs, size), pd.DataFrame({"col": parts["x"] // size, "row": parts["y"] // size})


def compute_cell_keys(cells: pd.DataFrame) -> pd.Index:
    """Return an index with one int64 key for each ``col``, ``row`` of ``cells``."""
    return pd.Index((cells["col"].to_numpy(np.int64) << 32) + cells["row"].to_numpy(np.int64))


def index_by_block(cells: pd.DataFrame, block_size: int) -> dict[Extent, Array]:
    """Map each block of ``block_size`` cells per side to the positional indices of its ``cells``.

    Blocks are ordered from west to east, then from south to north.
    """
    corners = cells[["col", "row"]] // block_size * block_size
    keys = compute_cell_keys(corners).to_numpy()
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[:1]] - 1))
    return {
        Extent(west, south, west + block_size, south + block_size): indices
        for (west, south), indices in zip(
            corners.to_numpy(np.int64)[order[starts]].tolist(),
            np.split(order, starts)[1:],
            strict=True,
        )
    }


def group_by_block(cells: pd.DataFrame, block_size: int) -> list[tuple[Extent, pd.DataFrame]]:
    """Return each block of ``block_size`` cells per side with its rows of ``cells``."""
    return [
        (block, cells.iloc[indices]) for block, indices in index_by_block(cells, block_size).items()
    ]


def expand_to_patches(cells: pd.DataFrame, block_size: int = 1) -> pd.DataFrame:
    """Return ``col`` and ``row`` of every cell in the patch of any of ``cells``.

    With ``block_size`` above 1, return the south-west cell of each block that they overlap.
    """
    cells = cells[["col", "row"]]
    for axis in ("col", "row"):
        shifted = (
            (cells[axis] + offset) // block_size * block_size
            for offset in range(-PATCH_RADIUS, PATCH_RADIUS + 1)
        )
        cells = _drop_duplicate_cells(
            pd.concat(_drop_duplicate_cells(cells.assign(**{axis: values})) for values in shifted)
        )
    return cells.reset_index(drop=True)


def _drop_duplicate_cells(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[~compute_cell_keys(cells).duplicated()]
