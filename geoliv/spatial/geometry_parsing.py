"""Construction of geometries from a table's cell ids or coordinate columns."""

import geopandas as gpd
import pandas as pd
from pyproj import CRS
from pyproj.exceptions import CRSError

from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import parse_cell_ids
from geoliv.spatial.crs import LONLAT, normalise_crs
from geoliv.spatial.missing_values import find_missing_codes
from geoliv.spatial.tables import Table, normalise_column_name
from geoliv.spatial.vectors import normalise_longitudes

_ID_COLUMNS = ("cell_id", "grid_id", "crs28992res100m", "c28992r100", "grd_id", "gbd", "id")
_LON_COLUMNS = ("lon", "longitude", "lng", "long", "lengtegraad")
_LAT_COLUMNS = ("lat", "latitude", "breedtegraad")
_X_COLUMNS = ("x", "easting", "x_rd", "rd_x")
_Y_COLUMNS = ("y", "northing", "y_rd", "rd_y")
COORDINATE_COLUMNS = (*_LON_COLUMNS, *_LAT_COLUMNS, *_X_COLUMNS, *_Y_COLUMNS)
GEOMETRY_COLUMNS = (*_ID_COLUMNS, *COORDINATE_COLUMNS)


def parse_geometries(table: Table, crs: CRS | None, id_column: str | None = None) -> gpd.GeoSeries:
    """Return a square for each row with a cell id or, without ids, the result of `parse_points`.

    Parameters
    ----------
    table
        A table loaded with `GEOMETRY_COLUMNS`.
    crs
        The CRS of x and y columns, and of cell ids that name none.
    id_column
        The column with cell ids. By default the known column names are tried.

    Returns
    -------
    geopandas.GeoSeries
        Indexed by row number. With cell ids, ``attrs["column"]`` names their column.

    Raises
    ------
    InputError
        If a value is not a cell id of the same grid as the others, or `parse_points` fails.
    """
    known_columns = [column for column in _ID_COLUMNS if column in table.rows]
    for column in [normalise_column_name(id_column)] if id_column else known_columns:
        ids = table.get_text(column)
        try:
            parsed = parse_cell_ids(ids, crs)
        except (CRSError, OverflowError) as error:
            raise InputError(
                f"Column {column!r} of {table.name} has invalid cell ids ({error}). Correct them."
            ) from error
        if parsed:
            grid, cells = parsed
            if len(invalid_rows := ids.dropna().index.difference(cells.index)):
                problem = f"is not a cell id like {ids[cells.index[0]]}. Correct it."
                raise table.build_value_error(invalid_rows[0], column, problem)
            squares = gpd.GeoSeries(grid.build_polygons(cells), cells.index, grid.crs)
            squares.attrs = {"column": column}
            return squares
    return parse_points(table, crs)


def has_coordinates(table: Table) -> bool:
    """Return whether ``table`` has a column that `parse_points` reads."""
    return table.find_column(COORDINATE_COLUMNS) is not None


def parse_points(table: Table, crs: CRS | None) -> gpd.GeoSeries:
    """Return a point for each row with coordinates other than 0, 0, indexed by row number.

    Parameters
    ----------
    table
        A table with longitude and latitude columns, or x and y columns.
    crs
        The CRS of x and y columns.

    Raises
    ------
    InputError
        If the columns are absent, their CRS is unknown, or degrees are out of range.
    """
    for x_names, y_names, point_crs in (
        (_LON_COLUMNS, _LAT_COLUMNS, LONLAT),
        (_X_COLUMNS, _Y_COLUMNS, crs and normalise_crs(crs)),
    ):
        if (x_name := table.find_column(x_names)) and (y_name := table.find_column(y_names)):
            if point_crs is None:
                raise InputError(
                    f"The CRS of columns {x_name} and {y_name} in {table.name} is unknown. Set it "
                    "with `crs:` in the catalog or --crs, or use columns lat and lon."
                )
            x, y = (_parse_coordinates(table, name) for name in (x_name, y_name))
            if point_crs.is_geographic and (is_invalid := (x.abs() > 360) | (y.abs() > 90)).any():
                raise table.build_value_error(
                    row_number := is_invalid.idxmax(),
                    y_name if abs(y[row_number]) > 90 else x_name,
                    "is out of range for degrees. Check that latitude and longitude aren't "
                    "swapped; metres belong in columns x and y, with `crs:` or --crs.",
                )
            is_located = x.notna() & y.notna() & ((x != 0) | (y != 0))
            points = gpd.GeoSeries.from_xy(x[is_located], y[is_located], crs=point_crs)
            return normalise_longitudes(points)
    raise InputError(
        f"{table.name} has no location columns: its columns are {format_list(table.header)}. Add "
        "cell ids like E1208N4930 in grid_id, columns lat and lon or columns x and y, or set "
        "`geometry:` and `key:` in the catalog."
    )


def _parse_coordinates(table: Table, column: str) -> pd.Series:
    """Return ``column`` with NaN for codes, except for values like -1 that are valid degrees."""
    values = table.parse_numbers(column, mask_codes=False)
    return values.mask(find_missing_codes(values) & (values.abs() > 360))
