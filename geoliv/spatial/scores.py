"""Reading of known scores from tables and vector files, as values on geometries."""

import re
from pathlib import Path

import geopandas as gpd
import pandas as pd
from pyproj import CRS

from geoliv.config import ScoresSpec
from geoliv.config.inputs import CovariateSpec
from geoliv.core.errors import InputError, format_list
from geoliv.core.files import format_file_name
from geoliv.spatial.geometry_parsing import GEOMETRY_COLUMNS, parse_geometries
from geoliv.spatial.missing_values import find_missing_codes, format_code_warnings
from geoliv.spatial.tables import Table, is_table, normalise_column_name, read_table
from geoliv.spatial.vectors import read_vector

YEAR_COLUMNS = ("jaar", "year")


def read_scores(spec: ScoresSpec, fold_column: str | None, crs: CRS | None) -> gpd.GeoDataFrame:
    """Read one year's scores from a table or a vector file.

    Parameters
    ----------
    spec
        The catalog's ``scores`` section.
    fold_column
        The column with user-defined folds, if any.
    crs
        The CRS of x and y columns, unless ``spec`` sets one.

    Returns
    -------
    geopandas.GeoDataFrame
        ``observed`` and optionally ``fold``, on points or polygons, indexed by ``source_row``, the
        row number in the file. ``attrs["unplaced"]`` counts the scores omitted for lack of a
        geometry, and ``attrs["warnings"]`` lists messages about missing-value codes.

    Raises
    ------
    InputError
        If the file, column or year is unusable, or duplicate locations have different scores.
    """
    if spec.column is None:
        raise InputError(
            f"The score column of {format_file_name(spec.path)} is not set. Set it with `column:`."
        )
    location_columns = [normalise_column_name(spec.key)] if spec.key else GEOMETRY_COLUMNS
    score_columns = [*_list_wide_names(spec.column, spec.year), normalise_column_name(spec.column)]
    geometries = None
    if is_table(spec.path, [location_columns, score_columns]):
        other_columns = [*YEAR_COLUMNS, *filter(None, [fold_column])]
        table = read_table(spec.path, [*location_columns, *score_columns, *other_columns])
    else:
        table, geometries = read_vector(spec.path, spec.layer, spec.crs, drop_empty=False)

    column = table.find_column(score_columns) or spec.column
    observed, code_counts = _parse_scores(table, column, spec.year)
    table = table.filter_rows(table.rows.index.isin(observed.index))
    scores = pd.DataFrame({"observed": observed})
    if fold_column:
        scores["fold"] = _parse_folds(table, fold_column)

    if spec.geometry and spec.key:
        keys = normalise_keys(table, spec.key)
        scores = _drop_duplicate_locations(scores, keys, table, spec.key)
        geometries = look_up_geometries(keys[scores.index], spec.geometry, spec.key, spec)
    elif geometries is None:
        geometries = parse_geometries(table, CRS(spec.crs) if spec.crs else crs, spec.key)
        if id_column := geometries.attrs.get("column"):
            keys = normalise_keys(table, id_column)
            scores = _drop_duplicate_locations(scores, keys, table, id_column)
    elif geometries.geom_type.str.endswith("Polygon").all():
        keys = geometries.to_wkb().reindex(scores.index)
        scores = _drop_duplicate_locations(scores, keys, table, table.rows.columns[0])

    located = gpd.GeoDataFrame(scores, geometry=geometries.reindex(scores.index))
    located = located[located.geometry.notna()].rename_axis("source_row")
    if located.empty:
        raise InputError(f"No score in {table.name} has a position. Add ids or coordinates.")
    located.attrs = {
        "unplaced": len(scores) - len(located),
        "warnings": format_code_warnings(code_counts, f"column {column!r} of {table.name}"),
    }
    return located


def _list_wide_names(column: str, year: int | None) -> list[str]:
    """Return the names of ``column`` in a table with one column per year, like ``RLBWON18``."""
    if year is None:
        return []
    name, short_year = normalise_column_name(column), f"{year % 100:02}"
    return [f"rlb{name}{short_year}", f"{name}{short_year}", f"{name}_{year}", f"{name}{year}"]


def _parse_scores(table: Table, column: str, year: int | None) -> tuple[pd.Series, pd.Series]:
    """Return the valid scores of ``year``, and the count of each missing-value code in it."""
    if (name := normalise_column_name(column)) not in table.rows:
        pattern = re.compile(rf"(?:rlb)?{re.escape(name)}_?(?:20)?(\d\d)")
        if years := [f"20{match[1]}" for match in map(pattern.fullmatch, table.header) if match]:
            raise _build_year_error(table, column, year, years)
    values = table.parse_numbers(column, mask_codes=False).dropna()
    is_code = find_missing_codes(values)
    if is_code.all():
        raise InputError(f"Column {column!r} of {table.name} has no values. Select another column.")
    is_selected = select_year(table, column, year, values.index[~is_code])[values.index]
    return values[is_selected & ~is_code], values[is_selected & is_code].value_counts()


def select_year(table: Table, column: str, year: int | None, scored_rows: pd.Index) -> pd.Series:
    """Return which rows belong to ``year``: all of them if the table has no year column."""
    if (year_column := table.find_column(YEAR_COLUMNS)) is None:
        return pd.Series(True, table.rows.index)
    # A spreadsheet may have formatted 2018 with a thousands separator.
    years = table.get_text(year_column).str.replace("^([12])[., \u00a0]", r"\1", regex=True)
    years = years.str.extract(r"((?:19|20)\d\d)")[0]
    if (is_invalid := years[scored_rows].isna()).any():
        problem = "is not a year. Write it like 2018."
        raise table.build_value_error(is_invalid.idxmax(), year_column, problem)
    scored_years = sorted(years[scored_rows].unique())
    selected_year = scored_years[0] if year is None and len(scored_years) == 1 else str(year)
    if selected_year not in scored_years:
        raise _build_year_error(table, column, year, scored_years)
    return years == selected_year


def _build_year_error(table: Table, column: str, year: int | None, years: list[str]) -> InputError:
    problem = f"has no values of {column!r} for {year}" if year else "has scores by year"
    return InputError(f"{table.name} {problem}. Set `year:` to one of: {format_list(years, 30)}.")


def normalise_keys(table: Table, column: str) -> pd.Series:
    """Return ``column`` in upper case, with ``0101``, ``101`` and ``101.0`` made equal."""
    keys = table.get_text(column).str.upper()
    return keys.str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)


def _parse_folds(table: Table, column: str) -> pd.Series:
    folds = normalise_keys(table, column)
    if (is_missing := folds.isna() | (folds == "NA")).any():
        problem = "is not a fold. Assign a fold to every score."
        raise table.build_value_error(is_missing.idxmax(), column, problem)
    return folds


def _drop_duplicate_locations(
    scores: pd.DataFrame, keys: pd.Series, table: Table, column: str
) -> pd.DataFrame:
    """Keep one of the identical rows of each key, and raise if a key's rows differ."""
    distinct = scores[~scores.assign(key=keys).duplicated() | keys[scores.index].isna()]
    if (is_conflict := keys[distinct.index].dropna().duplicated()).any():
        problem = "is listed earlier with another score or fold. Keep one row per location."
        raise table.build_value_error(is_conflict.idxmax(), column, problem)
    return distinct


def look_up_geometries(
    keys: pd.Series, path: Path, key_column: str, spec: ScoresSpec | CovariateSpec
) -> gpd.GeoSeries:
    """Return the union of the geometries in ``path`` whose ``key_column`` equals each key."""
    table, geometries = read_vector(path, spec.layer, spec.crs)
    geometries = geometries.set_axis(normalise_keys(table, key_column))
    is_used = geometries.index.isin(keys.dropna())
    if not is_used.any():
        raise InputError(
            f"No {key_column!r} of the scores ({format_list(keys, 3)}) occurs in {table.name} "
            f"({format_list(geometries.index, 3)}). Use the geometry file of these scores."
        )
    geometries = geometries[is_used]
    is_part = geometries.index.duplicated(keep=False)
    unions = geometries[is_part].make_valid().to_frame("geometry").dissolve(level=0).geometry
    return pd.concat([geometries[~is_part], unions]).reindex(keys).set_axis(keys.index)
