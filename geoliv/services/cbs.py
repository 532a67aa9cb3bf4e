"""The client for the statistics of 100 m cells from Statistics Netherlands (CBS), through PDOK."""

from collections.abc import Sequence
from datetime import date
from functools import cache, partial
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from geoliv.config.services import CovariatesService, ScoresService
from geoliv.core.errors import InputError, format_list, suggest_match
from geoliv.core.grid import RD, Bounds, Grid
from geoliv.execution.mapping import Mapper
from geoliv.services.http_client import HttpClient
from geoliv.services.ogc_features import fetch_pdok_layer
from geoliv.services.regions import list_dutch_tiles
from geoliv.services.store import DownloadStore, Provenance, resolve_url
from geoliv.spatial.missing_values import MISSING_VALUE_CODES

_DEFAULT_URL = "https://api.pdok.nl/cbs/vierkantstatistieken100m/ogc/v1"
_ID_COLUMN, _YEAR_COLUMN = "crs28992res100m", "jaarcode"
_FIRST_YEAR = 2000
_TILE_SIZE = 3000
"""A tile then has at most 961 cells, including those that touch it, which is one page."""


def list_statistics_years() -> list[int]:
    """Return the years that may have statistics, newest first."""
    return list(range(date.today().year, _FIRST_YEAR - 1, -1))


def fetch_statistics(
    spec: ScoresService | CovariatesService,
    region: gpd.GeoSeries,
    years: Sequence[int],
    downloads: DownloadStore,
    mapper: Mapper,
) -> tuple[Path, Provenance]:
    """Download one year's statistics, in tiles that all columns and neighbouring areas share.

    Parameters
    ----------
    spec
        The columns, and optionally the year.
    region
        Rectangles in a projected CRS.
    years
        The candidates in order of preference. Without ``spec.year``, the first one in which every
        column has a value is used.
    downloads
        The root of the downloads directory.
    mapper
        Runs one job for each tile.

    Returns
    -------
    tuple
        The path of a CSV file by cell id, and its provenance, which includes ``year``. Suppressed
        and unpublished values are empty.

    Raises
    ------
    InputError
        If a column doesn't exist, or has no value in ``spec.year`` or in any of ``years``.
    ServiceError
        If a request fails.
    """
    url, client = resolve_url(spec, "cbs", _DEFAULT_URL), downloads.create_client("CBS")
    columns, tiles = list(map(str, spec.columns)), list_dutch_tiles(region, _TILE_SIZE)
    service_store = downloads.get_substore("cbs", url)
    store = service_store.get_substore("area", tiles, columns)

    @cache
    def read_statistics(year: int) -> pd.DataFrame | None:
        fetch_tile = partial(_fetch_tile, client, url, year)
        paths = service_store.get_substore(str(year)).ensure_tiles(
            tiles, fetch_tile, mapper, f"Fetching statistics of {year}"
        )
        table = _merge_tiles(paths, columns)
        if table[columns].count().all():
            return table
        for path in paths:  # The values may be published later.
            path.unlink(missing_ok=True)
        return None

    year = store.select_year(spec.year, years, lambda year: read_statistics(year) is not None)
    if year is None:
        raise InputError(
            f"CBS lacks values of {format_list(columns)} in this area for {spec.year or 'any year'}"
            ". It publishes only inhabited Dutch cells, and some columns years later. Set another "
            "`year:`, or other columns."
        )

    def write_table(path: Path) -> None:
        if (table := read_statistics(year)) is None:
            raise InputError(f"CBS has withdrawn its statistics of {year}. Set another `year:`.")
        table.to_csv(path, index=False)

    path = store.ensure_file(f"cbs-{year}.csv", write_table)
    key = "scores" if isinstance(spec, ScoresService) else "covariates"
    fields = {"licence": "CC BY 4.0", "credit": "© Centraal Bureau voor de Statistiek"}
    record = store.record_provenance(url, input=key, service="cbs", columns=columns, **fields)
    return path, record | {"year": year}


def _fetch_tile(client: HttpClient, url: str, year: int, bounds: Bounds) -> pa.Table:
    """Return the id and every statistic of the cells whose centre is within ``bounds``."""
    layer = fetch_pdok_layer(client, url, "vierkant100", bounds, **{_YEAR_COLUMN: year})
    layer = layer[layer.centroid.within(shapely.box(*bounds))]
    grid, centres = Grid(RD), layer.centroid
    ids = grid.format_ids(grid.locate_points(centres.x, centres.y))
    values = pd.DataFrame(layer).drop(
        columns=["geometry", _ID_COLUMN, _YEAR_COLUMN], errors="ignore"
    )
    values = values.apply(pd.to_numeric, errors="coerce").astype(float)
    values = values.mask(values.isin(MISSING_VALUE_CODES)).reset_index(drop=True)
    return pa.Table.from_pandas(values.assign(**{_ID_COLUMN: ids}), preserve_index=False)


def _merge_tiles(paths: Sequence[Path], columns: list[str]) -> pd.DataFrame:
    selected = [_ID_COLUMN, *columns]
    parts: list[pd.DataFrame] = []
    names: set[str] = set()
    for table in filter(len, map(pq.read_table, paths)):
        parts.append(table.to_pandas().reindex(columns=selected))
        names |= {*table.column_names} - {_ID_COLUMN}
    if not parts:
        return pd.DataFrame(columns=selected)
    if unknown := [column for column in columns if column not in names]:
        hint = suggest_match(unknown[0], sorted(names))
        raise InputError(f"CBS's cell statistics have no column {unknown[0]!r}. {hint}")
    return pd.concat(parts, ignore_index=True).dropna(how="all", subset=columns)
