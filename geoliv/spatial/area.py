"""Selection of the grid, and of the cells that the area and the mask include."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import geopandas as gpd
import pandas as pd
import shapely
from pyproj import CRS

from geoliv.config import AreaSpec, GridSpec
from geoliv.core.errors import InputError
from geoliv.core.files import format_file_name
from geoliv.core.grid import Extent, Grid, compute_cell_keys, expand_to_patches
from geoliv.execution.mapping import Mapper, map_sequentially
from geoliv.spatial.crs import LONLAT, choose_crs, is_true_metres, normalise_crs
from geoliv.spatial.geometry_parsing import GEOMETRY_COLUMNS, parse_geometries
from geoliv.spatial.join import overlay_by_block
from geoliv.spatial.row_filter import list_condition_names, select_rows
from geoliv.spatial.tables import is_table, read_table
from geoliv.spatial.vectors import normalise_longitudes, read_vector, reproject_geometries

MAX_CELLS = 30_000_000
"""The limit on the cells in the area's bounding box. That of the Netherlands has 9 million."""


def choose_grid(
    spec: GridSpec, candidates: Iterable[CRS], default_cell_size: int, lon: float, lat: float
) -> Grid:
    """Return the grid of ``spec``, with defaults that suit the data's location.

    Parameters
    ----------
    spec
        The catalog's ``grid`` section.
    candidates
        CRSs in order of preference, used if ``spec`` sets none.
    default_cell_size
        The cell size in metres, used if ``spec`` sets none.
    lon, lat
        The location of the data, in degrees.

    Raises
    ------
    InputError
        If the CRS of ``spec`` does not measure true metres at that location.
    """
    if spec.crs is None:
        return Grid(choose_crs(candidates, lon, lat), spec.cell or default_cell_size)
    if not is_true_metres(crs := normalise_crs(spec.crs), lon, lat):
        raise InputError(
            f"The grid's CRS, {crs.name}, doesn't measure true metres at the data's location "
            f"(longitude {lon:.2f}, latitude {lat:.2f}). Omit `crs:`, or use "
            f"{choose_crs([], lon, lat).to_string()}. If that location is wrong, check for "
            "swapped latitude and longitude."
        )
    return Grid(crs, spec.cell or default_cell_size)


def list_enclosing_cells(extents: Sequence[Extent]) -> pd.DataFrame:
    """Return the cells of the bounding box of ``extents``, in north-up order.

    Raises `InputError` if there are more than `MAX_CELLS`.
    """
    west, south, east, north = zip(*extents, strict=True)
    extent = Extent(min(west), min(south), max(east), max(north))
    _validate_cell_count(extent)
    return extent.list_cells()


def list_cells_near_photos(photos: pd.DataFrame) -> pd.DataFrame:
    """Return the cells whose patch contains a ``col``, ``row`` of ``photos``, in north-up order.

    Raises `InputError` if the bounding box of ``photos`` has more than `MAX_CELLS`.
    """
    _validate_cell_count(Extent.from_cells(photos))
    return _sort_north_up(expand_to_patches(photos))


def sort_area_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the ``col`` and ``row`` of ``cells`` in north-up order.

    Raises `InputError` if their bounding box has more than `MAX_CELLS`.
    """
    _validate_cell_count(Extent.from_cells(cells))
    return _sort_north_up(cells[["col", "row"]])


def read_area_geometries(spec: AreaSpec, crs: CRS | str | None) -> gpd.GeoSeries:
    """Return the geometries of the area ``spec``, whose ``bounds`` are in the grid's ``crs``.

    Raises `InputError` if its file is unreadable, or it has ``bounds`` and ``crs`` is None.
    """
    if spec.path:
        return read_vector(spec.path)[1]
    if spec.lonlat:
        west, south, east, north = spec.lonlat
        box = shapely.box(west, south, east + 360 if east < west else east, north)
        return normalise_longitudes(gpd.GeoSeries([shapely.segmentize(box, 0.01)], crs=LONLAT))
    if not (spec.bounds and crs):
        raise InputError("The area's bounds have no CRS. Add `grid: {crs: ...}`, or use `lonlat:`.")
    return gpd.GeoSeries([shapely.box(*spec.bounds)], crs=crs)


def list_area_cells(spec: AreaSpec, grid: Grid, mapper: Mapper = map_sequentially) -> pd.DataFrame:
    """Return the cells of ``grid`` that intersect the area ``spec``, in north-up order.

    ``mapper`` runs the overlay. Raises `InputError` if the area has no polygons, or its bounding
    box has more than `MAX_CELLS`.
    """
    if spec.bounds:
        return list_enclosing_cells([grid.compute_extent(spec.bounds)])
    geometries = reproject_geometries(grid, read_area_geometries(spec, grid.crs), "The area")
    if not geometries.area.sum() > 0:
        raise InputError("The area has no polygons near the data. Check `area:` in the catalog.")
    extent = grid.compute_extent(tuple(geometries.total_bounds))
    _validate_cell_count(extent)
    overlay = overlay_by_block(grid, geometries.to_numpy(), extent, mapper)
    return _sort_north_up(overlay[["col", "row"]].drop_duplicates())


def compute_cell_mask(
    path: Path,
    grid: Grid,
    cells: pd.DataFrame,
    mapper: Mapper = map_sequentially,
    where: str | None = None,
) -> pd.Series:
    """Return whether each of ``cells`` intersects the mask.

    Parameters
    ----------
    path
        A vector file, or a table of cell ids or coordinates.
    grid, cells
        The grid, and the ``col`` and ``row`` of the cells to test.
    mapper
        Runs the overlay.
    where
        An SQL condition that selects the file's rows.

    Raises
    ------
    InputError
        If the file is unreadable or intersects none of ``cells``.
    """
    name = format_file_name(path)
    if is_table(path):
        table = read_table(path, [*GEOMETRY_COLUMNS, *list_condition_names(where or "")])
        geometries = parse_geometries(table, grid.crs)
    else:
        table, geometries = read_vector(path)
    if where:
        geometries = geometries[geometries.index.isin(select_rows(table, where))]
        name += f" where {where}"
    geometries = reproject_geometries(grid, geometries, name)
    overlay = overlay_by_block(grid, geometries.to_numpy(), Extent.from_cells(cells), mapper)
    is_included = pd.Series(compute_cell_keys(cells).isin(compute_cell_keys(overlay)), cells.index)
    if not is_included.any():
        raise InputError(f"The mask {name} keeps no cell of the area. Check its location and CRS.")
    return is_included


def _sort_north_up(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.sort_values(["row", "col"], ascending=[False, True], ignore_index=True)


def _validate_cell_count(extent: Extent) -> None:
    row_count, column_count = extent.shape
    if row_count * column_count > MAX_CELLS:
        raise InputError(
            f"The area spans {column_count:,} x {row_count:,} cells, and the limit is "
            f"{MAX_CELLS:,} in total. Set a smaller `area:`, and check for files with a wrong CRS "
            "or position."
        )
