"""The reader of zone polygons and their labels."""

import geopandas as gpd
import pandas as pd
import shapely

from geoliv.config import ScoresSpec
from geoliv.config.inputs import ZonesSpec
from geoliv.core.errors import InputError
from geoliv.core.files import format_file_name
from geoliv.core.grid import Extent, Grid
from geoliv.spatial.join import build_disjoint_error
from geoliv.spatial.tables import Table, is_table, normalise_column_name, read_table
from geoliv.spatial.vectors import read_vector, reproject_geometries

_NAME_WORDS = "naam", "name"
_CODE_PATTERN = r"code|(?:^|_)id$|^pc\d$"


def read_zones(
    spec: ZonesSpec, grid: Grid, cells: pd.DataFrame, scores: ScoresSpec | None = None
) -> gpd.GeoDataFrame:
    """Read polygons and their labels from a vector file.

    Parameters
    ----------
    spec
        The file and its label columns. By default they are inferred from the column names.
    grid, cells
        The map. The polygons are projected to its CRS.
    scores
        A table that is joined by code, to name polygons that have no name column.

    Returns
    -------
    geopandas.GeoDataFrame
        ``name``, ``code`` and ``geometry``.

    Raises
    ------
    InputError
        If the file is unreadable, lacks a requested column, contains other geometry types, or
        does not intersect the extent of ``cells``.
    """
    table, geometries = read_vector(spec.path, spec.layer)
    file_name, extent = format_file_name(spec.path), Extent.from_cells(cells)
    geometries = reproject_geometries(grid, geometries, file_name)
    if other_types := sorted(set(geometries.geom_type) - {"Polygon", "MultiPolygon"}):
        raise InputError(
            f"{file_name} contains geometries of type {other_types[0]}. Pass a layer that "
            "contains only polygons."
        )
    if not geometries.intersects(shapely.box(*grid.get_bounds(extent))).any():
        raise build_disjoint_error(geometries, grid, extent, file_name)
    code_column = spec.code or _infer_column(table, _CODE_PATTERN)
    name_column = spec.name or _infer_column(table, "|".join(_NAME_WORDS))
    codes, names = _get_labels(table, code_column), None
    if scores and code_column and normalise_column_name(name_column) not in table.rows:
        names = _look_up_names(scores, codes, code_column, spec.name)
    labels = {"name": _get_labels(table, name_column) if names is None else names, "code": codes}
    return gpd.GeoDataFrame(pd.DataFrame(labels).loc[geometries.index], geometry=geometries)


def _infer_column(table: Table, pattern: str) -> str | None:
    """Return the column that matches ``pattern`` and has the most distinct values.

    CBS files also name each polygon's district and municipality, which repeat.
    """
    candidates = table.rows.filter(regex=pattern)
    return None if candidates.empty else str(candidates.nunique().idxmax())


def _get_labels(table: Table, column: str | None) -> pd.Series:
    return table.get_text(column) if column else pd.Series(None, table.rows.index, "str")


def _look_up_names(
    scores: ScoresSpec, codes: pd.Series, code_column: str, name_column: str | None
) -> pd.Series | None:
    """Return the name of each of ``codes`` in the table ``scores``, or None if it has no names."""
    if not is_table(scores.path):
        return None
    keys = [normalise_column_name(key) for key in (code_column, scores.key) if key]
    prefixes = [key.removesuffix("code").removesuffix("id") for key in keys]
    candidates = [prefix + word for prefix in (*prefixes, "") for word in _NAME_WORDS]
    candidates = [normalise_column_name(name_column)] if name_column else candidates
    table = read_table(scores.path, [*keys, *candidates, *filter(None, scores.columns)])
    if not ((key := table.find_column(keys)) and (column := table.find_column(candidates))):
        return None
    names = table.get_text(column).groupby(table.get_text(key)).last()
    return codes.map(names).astype("str")
