"""Reading and reprojection of vector data: OGR formats, GeoParquet and zip archives."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS
from pyproj.exceptions import CRSError

from geoliv.core.errors import InputError, format_list, suggest_match
from geoliv.core.files import format_file_name
from geoliv.core.grid import Grid
from geoliv.spatial.crs import normalise_crs, validate_datum_shift
from geoliv.spatial.tables import (
    PARQUET_SUFFIXES,
    Table,
    is_table,
    list_vector_members,
    normalise_column_name,
    resolve_container,
)

_MAX_CROSSING_DEGREES = 30
"""Data on both sides of the antimeridian count as one region if they span at most this."""
_READ_ERRORS = (
    *(DataSourceError, DataLayerError, CRSError, pa.ArrowException),
    *(shapely.errors.ShapelyError, OSError, ValueError, NotImplementedError),
)


def read_vector(
    path: Path, layer: str | None = None, crs: CRS | str | None = None, drop_empty: bool = True
) -> tuple[Table, gpd.GeoSeries]:
    """Read the attributes and the 2-D geometries of a vector file.

    Parameters
    ----------
    path
        GeoParquet, a file that GDAL reads, a zip archive, or a member like ``a.zip/b.shp``.
    layer
        The layer's name, required if there are several.
    crs
        The CRS of a file that declares none.
    drop_empty
        Whether features without a geometry are omitted from the attributes too.

    Returns
    -------
    tuple of Table and geopandas.GeoSeries
        The attributes and the non-empty geometries, both indexed by 1-based feature number.

    Raises
    ------
    InputError
        If the file is unreadable, has no CRS, or ``layer`` does not identify one layer.
    """
    name = format_file_name(path)
    with translate_vector_errors(name):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            frame = _read_geoparquet(path)
        else:
            location = find_ogr_layer(path, layer)
            frame = pyogrio.read_dataframe(*location, force_2d=True, on_invalid="fix")
    crs = require_crs(frame.crs or crs, name)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    geometries = frame.geometry[~(frame.geometry.isna() | frame.geometry.is_empty)]
    geometries = geometries.set_crs(crs, allow_override=True)
    rows = pd.DataFrame(frame.drop(columns=geometries.name)).rename(columns=normalise_column_name)
    table = Table(name, rows.loc[geometries.index] if drop_empty else rows, tuple(rows), ".")
    return table, normalise_longitudes(geometries)


@contextmanager
def translate_vector_errors(name: str) -> Iterator[None]:
    """Turn an error from reading the vector file ``name`` into an `InputError`."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} has attributes that are not valid {error.encoding}, the encoding that it "
            "declares. Write the real encoding, such as 1252, into a shapefile's .cpg file, or "
            "save it as a GeoPackage."
        ) from error
    except _READ_ERRORS as error:
        raise InputError(
            f"{name} can't be read as a vector file ({error}). Save it as a GeoPackage."
        ) from error


def require_crs(crs: object, name: str) -> CRS:
    """Return the normalised ``crs`` of the file ``name``, or raise `InputError` if it is None."""
    if not crs:
        raise InputError(f"{name} has no CRS. Assign one in QGIS, or with `set_crs` in Python.")
    return normalise_crs(crs)


def validate_geoparquet(path: Path) -> None:
    """Raise `InputError` if the Parquet file ``path`` has no geometry column."""
    if is_table(path):
        raise InputError(
            f"{format_file_name(path)} has no geometry column. Use a GeoDataFrame, GeoParquet or "
            "another vector file."
        )


def normalise_longitudes(geometries: gpd.GeoSeries) -> gpd.GeoSeries:
    """Shift the longitudes of ``geometries`` by 360 degrees where that makes them contiguous.

    Longitudes from 0 to 360 become -180 to 180, except that a region which crosses the antimeridian
    continues past 180. Its bounds, centroids and polygon interiors are then correct in the plane.
    Geometries in a projected CRS are returned unchanged.
    """
    if geometries.empty or not geometries.crs.is_geographic:
        return geometries
    west, _, east, _ = geometries.total_bounds
    if west < -360 or east > 360 or (east <= 180 and west >= -180 and east - west <= 180):
        return geometries
    coordinates = shapely.get_coordinates(geometries.to_numpy())
    x = coordinates[:, 0]
    wrapped = np.where(abs(x) > 180, x - np.copysign(360, x), x)
    eastward = np.where(wrapped < 0, wrapped + 360, wrapped)
    if 0 < np.ptp(eastward) <= _MAX_CROSSING_DEGREES and np.ptp(wrapped) > 180:
        coordinates[:, 0] = eastward
    elif 0 < np.ptp(wrapped) <= 180 or len(coordinates) == len(geometries):
        coordinates[:, 0] = wrapped
    shifted = shapely.set_coordinates(geometries.to_numpy().copy(), coordinates)
    return gpd.GeoSeries(shifted, geometries.index, geometries.crs, name=geometries.name)


def reproject_geometries(grid: Grid, geometries: gpd.GeoSeries, name: str) -> gpd.GeoSeries:
    """Return valid ``geometries`` in the CRS of ``grid``, without those outside its domain.

    Raises `InputError`, naming the input ``name``, if no datum shift between the CRSs is known.
    """
    validate_datum_shift(geometries.crs, grid.crs, name)
    geometries = geometries.to_crs(grid.crs)
    geometries = geometries[np.isfinite(geometries.bounds).all(axis=1)]
    return geometries.make_valid(method="structure", keep_collapsed=False)


def _read_geoparquet(path: Path) -> gpd.GeoDataFrame:
    validate_geoparquet(path)
    frame = gpd.read_parquet(path)
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    return (
        frame.set_geometry(frame.force_2d().rename(frame.geometry.name))
        if frame.has_z.any()
        else frame
    )


def find_ogr_layer(path: Path, layer: str | None) -> tuple[str, str]:
    """Return GDAL's location and the name of ``layer``, or of the only layer with geometries."""
    if resolve_container(path) != path:
        locations = [f"/vsizip/{path.as_posix()}"]
    elif path.suffix.lower() == ".zip" and (members := list_vector_members(path)):
        locations = [f"/vsizip/{path.as_posix()}/{member}" for member in members]
    else:
        locations = [str(path)]
    layers = [
        (location, name)
        for location in locations
        for name, geometry_type in pyogrio.list_layers(location)
        if geometry_type
    ]
    names = [name for _, name in layers]
    if layer is not None and layer not in names:
        raise InputError(f"{path.name} has no layer {layer!r}. {suggest_match(layer, names)}")
    if len(selected := [entry for entry in layers if layer in (None, entry[1])]) != 1:
        raise InputError(
            f"{path.name} has {len(selected)} layers with geometries ({format_list(names)}). Save "
            "the required one as a separate file, name it within its zip archive, like "
            "data.zip/cells.shp, or, for scores or buildings, select it with `layer:`."
        )
    return selected[0]
