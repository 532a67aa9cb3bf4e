"""The client for the Leefbaarometer's scores of 100 m cells, from its WFS or its zip archives."""

import re
import shutil
import zipfile
from collections.abc import Callable, Sequence
from datetime import date
from functools import cache, partial
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geoliv.config.services import ScoresService
from geoliv.core.errors import InputError, ServiceError, format_list
from geoliv.core.grid import RD, Bounds
from geoliv.services.http_client import HttpClient
from geoliv.services.store import DownloadStore, Provenance, resolve_url
from geoliv.services.wfs import fetch_wfs_features
from geoliv.spatial.tables import MAX_UNPACKED_BYTES, read_table
from geoliv.spatial.vectors import read_vector
from geoliv.spatial.writers import write_layer

SERVICE_NAME = "The Leefbaarometer"
_DEFAULT_URLS = {
    "wfs": "https://geo.leefbaarometer.nl/lbm3/ows",
    "zip": "https://www.leefbaarometer.nl/resources",
}
_SCORES_ZIP, _GEOMETRY_ZIP = "open-data-leefbaarometer-meting-2024.zip", "geometrie-lbm3-2024.zip"
_SCORES_MEMBER_PATTERN = r"leefbaarometer-scores.grid.*\.csv"
"""The archive also has ``Leefbaarometer-ontwikkeling`` tables of changes, with the same columns."""
_GRID_MEMBER_PATTERN = r"grid.*\.gpkg"
_WFS_STORE_VERSION = 2
"""Version 1 could store a truncated layer, so its downloads are not reused."""

type _ScoreReader = Callable[[int, str], gpd.GeoDataFrame | None]
"""Returns the clipped cells that have a score in a year and column, or None if there are none."""


def list_edition_years() -> list[int]:
    """Return the years that may have an edition, newest first. It is biennial since 2012."""
    return [*range(date.today().year // 2 * 2, 2011, -2), 2008, 2002]


def list_archive_urls(spec: ScoresService) -> list[str]:
    """Return the URLs of the two archives that ``route: zip`` downloads."""
    url = resolve_url(spec, "leefbaarometer", _DEFAULT_URLS["zip"])
    return [_join_url(url, name) for name in (_SCORES_ZIP, _GEOMETRY_ZIP)]


def fetch_scores(
    spec: ScoresService, bounds: Bounds, years: Sequence[int], downloads: DownloadStore
) -> tuple[Path, Provenance]:
    """Download the scores of one edition.

    Parameters
    ----------
    spec
        The columns, the route and optionally the year.
    bounds
        West, south, east and north in EPSG:28992, in metres.
    years
        The candidate editions in order of preference. Without ``spec.year``, the first one that
        has scores of every column within ``bounds`` is used.
    downloads
        The root of the downloads directory.

    Returns
    -------
    tuple
        The path of a GeoPackage of clipped cells, and its provenance, which includes ``year``.

    Raises
    ------
    InputError
        If ``spec.year``, or else every one of ``years``, has no scores within ``bounds``.
    ServiceError
        If a request fails, or the WFS returns an incomplete layer.
    """
    url = resolve_url(spec, "leefbaarometer", _DEFAULT_URLS[spec.route])
    client = downloads.create_client(SERVICE_NAME)
    service_store = downloads.get_substore(f"leefbaarometer {spec.route}", url)
    columns = list(map(str, spec.columns))
    if spec.route == "wfs":
        store = service_store.get_substore(" ".join(columns), bounds, _WFS_STORE_VERSION)
        read_column = _create_wfs_reader(client, url, bounds)
    else:
        store = service_store.get_substore(" ".join(columns), bounds)
        read_column = _create_zip_reader(service_store, client, url, columns, bounds)

    @cache
    def read_scores(year: int) -> gpd.GeoDataFrame | None:
        layers = [read_column(year, column) for column in columns]
        if any(layer is None for layer in layers):
            return None
        cells = pd.concat(layers, ignore_index=True)
        # Earlier editions have a layer for each column, so the rows are matched by geometry.
        cells = cells.groupby(cells.geometry.to_wkb().to_numpy(), sort=False).first()
        return cells.reset_index(drop=True).set_crs(RD)

    def is_published(year: int) -> bool:
        return read_scores(year) is not None

    if (year := store.select_year(spec.year, years, is_published)) is None:
        problem = f"The Leefbaarometer has no {' with '.join(map(repr, columns))} in this area for"
        if spec.year:
            published_years = sorted(year for year in years if store.has_year(year, is_published))
            raise InputError(
                f"{problem} {spec.year}. Set `year:` to one of: {format_list(published_years)}."
            )
        raise InputError(
            f"{problem} any year. Its columns are afw, fys, onv, soc, vrz and won, and it covers "
            "the inhabited parts of the Netherlands."
        )
    path = store.ensure_file(
        f"scores-{year}.gpkg", lambda target: write_layer(target, "scores", read_scores(year), {})
    )
    provenance = store.record_provenance(
        url,
        input="scores",
        service="leefbaarometer",
        licence="CC0",
        credit="Leefbaarometer, Ministerie van BZK",
        column=", ".join(columns),
    )
    return path, provenance | {"year": year}


def _create_wfs_reader(client: HttpClient, url: str, bounds: Bounds) -> _ScoreReader:
    fetch_layer = cache(
        partial(fetch_wfs_features, client, url, bounds=bounds, alternative="`route: zip`")
    )

    def read_scores(year: int, column: str) -> gpd.GeoDataFrame | None:
        # Earlier editions have a separate layer for each dimension.
        for suffix in ("", f"_{column}"):
            features = fetch_layer(f"lbm3:clippedgridscore{year % 100:02}{suffix}") or []
            cells = gpd.GeoDataFrame.from_features(features, RD, [column, "geometry"])
            if (scored_cells := _select_scored_cells(cells, column)) is not None:
                return scored_cells
        return None

    return read_scores


def _join_url(base_url: str, name: str) -> str:
    return f"{base_url.rstrip('/')}/{name}"


def _find_member(archive: zipfile.ZipFile, pattern: str) -> zipfile.ZipInfo:
    """Return the one member of ``archive`` whose base name matches ``pattern`` in any case."""
    members = [
        member
        for member in archive.infolist()
        if re.fullmatch(pattern, member.filename.rpartition("/")[2], re.IGNORECASE)
        and member.file_size < MAX_UNPACKED_BYTES
    ]
    if len(members) != 1:
        raise ServiceError(
            f"{archive.filename} has {len(members)} members that match {pattern!r}, and exactly 1 "
            "is expected. Use `route: wfs`."
        )
    return members[0]


def _create_zip_reader(
    store: DownloadStore, client: HttpClient, url: str, columns: list[str], bounds: Bounds
) -> _ScoreReader:
    def download_archive(name: str) -> Path:
        writer = partial(client.download, _join_url(url, name), is_valid=zipfile.is_zipfile)
        return store.ensure_file(name, writer)

    def extract_grid(target_path: Path) -> None:
        with (
            zipfile.ZipFile(download_archive(_GEOMETRY_ZIP)) as archive,
            archive.open(_find_member(archive, _GRID_MEMBER_PATTERN)) as source,
            target_path.open("wb") as target,
        ):
            shutil.copyfileobj(source, target)

    @cache
    def read_all_years() -> gpd.GeoDataFrame:
        attributes, geometries = read_vector(store.ensure_file("grid.gpkg", extract_grid))
        geometries = geometries.to_crs(RD).cx[bounds[0] : bounds[2], bounds[1] : bounds[3]]
        cell_ids = attributes.get_text("grid_id")[geometries.index]
        cells = gpd.GeoDataFrame({"id": cell_ids}, geometry=geometries)
        with zipfile.ZipFile(archive_path := download_archive(_SCORES_ZIP)) as archive:
            member_name = _find_member(archive, _SCORES_MEMBER_PATTERN).filename
        table = read_table(archive_path / member_name.lstrip("/"), ["grid_id", "jaar", *columns])
        table = table.filter_rows(table.get_text("grid_id").isin(cell_ids))
        keys = {"id": table.get_text("grid_id"), "year": table.parse_numbers("jaar")}
        scores = {column: table.parse_numbers(column) for column in columns}
        return cells.merge(pd.DataFrame(keys | scores))

    def read_scores(year: int, column: str) -> gpd.GeoDataFrame | None:
        cells = read_all_years()
        return _select_scored_cells(cells[cells["year"] == year], column)

    return read_scores


def _select_scored_cells(cells: gpd.GeoDataFrame, column: str) -> gpd.GeoDataFrame | None:
    cells = cells[["geometry"]].assign(**{column: pd.to_numeric(cells[column], "coerce")}).dropna()
    return cells if len(cells) else None
