"""The client for Overture's buildings, which reads only the needed parts of their GeoParquet."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from geoliv.config.inputs import BuildingsSpec
from geoliv.config.services import RELEASE_PATTERN, BuildingsService
from geoliv.core.errors import ServiceError
from geoliv.core.grid import Array, Bounds
from geoliv.execution.mapping import Mapper
from geoliv.services.buildings.footprints import (
    add_neighbour_margin,
    ensure_coverage,
    write_footprints,
)
from geoliv.services.http_client import HttpClient, PermanentError, Response
from geoliv.services.remote_file import RemoteFile
from geoliv.services.store import DownloadStore, Provenance, compute_short_hash, resolve_url
from geoliv.spatial.crs import LONLAT, transform_bounds

_DEFAULT_URL = "https://stac.overturemaps.org"
_SERVICE_NAME = "Overture"
_CREDIT = "© OpenStreetMap contributors, Overture Maps Foundation"
_BUILDINGS_PATH = "/theme=buildings/type=building/"
_BOX_FIELDS = ["xmin", "ymin", "xmax", "ymax"]
_ATTRIBUTE_COLUMNS = {"height": "height", "storeys": "num_floors", "use": "subtype"}
_SCHEMA = pa.schema(
    dict.fromkeys(["height", "num_floors"], pa.float64())
    | {"subtype": pa.string(), "geometry": pa.binary()}
)
_REQUIRED_COLUMNS = [*_SCHEMA.names, "is_underground", "bbox"]


class _RowGroup(NamedTuple):
    url: str
    file: RemoteFile
    metadata: pq.FileMetaData
    number: int


def fetch_overture_buildings(
    spec: BuildingsService, region: gpd.GeoSeries, downloads: DownloadStore, mapper: Mapper
) -> tuple[BuildingsSpec, list[Provenance]]:
    """Download the above-ground buildings within the bounds of ``region``.

    The extract is reused after Overture has deleted its release. The parameters, results and
    errors are those of `fetch_bag_buildings`; the provenance includes the ``release``.
    """
    url, client = _resolve_url(spec), downloads.create_client(_SERVICE_NAME)
    bounds = transform_bounds(tuple(add_neighbour_margin(region).total_bounds), region.crs, LONLAT)
    identity = region.crs.to_string(), region.total_bounds.tolist()
    store = downloads.get_substore("overture", url, spec.release, identity)
    is_complete = (store.directory / "buildings.parquet").exists()
    # An unfinished download can't continue in a release that has been deleted since.
    release = spec.release or store.ensure_response(
        "release", partial(_fetch_latest_release, client, url), refresh=not is_complete
    )

    def fetch_part(group: _RowGroup) -> Path:
        name = f"parts/{compute_short_hash(group.url, group.number)}.parquet"
        return store.ensure_file(
            name, lambda path: pq.write_table(_read_row_group(group, bounds), path)
        )

    def write_merged_file(path: Path) -> None:
        urls = _list_file_urls(client, url, release, bounds)
        by_file = mapper(partial(_list_row_groups, client, bounds), urls, "")
        groups = [group for file_groups in by_file for group in file_groups]
        parts = map(pq.read_table, mapper(fetch_part, groups, "Fetching buildings"))
        message = f"Overture has no building within {_format_bounds(bounds)}. Check `area:`."
        write_footprints(path, parts, _SCHEMA, LONLAT, message)

    path = store.ensure_file("buildings.parquet", write_merged_file)
    section = {"path": path, "coverage": ensure_coverage(region, store), **_ATTRIBUTE_COLUMNS}
    fields = {"service": "overture", "release": release, "licence": "ODbL 1.0", "credit": _CREDIT}
    record = store.record_provenance(url, input="buildings", **fields)
    return BuildingsSpec.model_validate(section), [record]


def inspect_release(spec: BuildingsService, bounds: Bounds, store: DownloadStore) -> str:
    """Return the release, after validating the schema of its first file that covers ``bounds``.

    ``bounds`` are in degrees. It reads no building, and raises `ServiceError` on failure.
    """
    url, client = _resolve_url(spec), store.create_client(_SERVICE_NAME)
    release = spec.release or _fetch_latest_release(client, url)
    if not (urls := _list_file_urls(client, url, release, bounds)):
        raise ServiceError(f"Overture lists no file for {_format_bounds(bounds)}. Check `area:`.")
    _list_row_groups(client, bounds, urls[0])
    return release


def _resolve_url(spec: BuildingsService) -> str:
    return resolve_url(spec, "overture", _DEFAULT_URL).rstrip("/")


def _format_bounds(bounds: Bounds) -> str:
    return "longitude {0:.4f} to {2:.4f}, latitude {1:.4f} to {3:.4f}".format(*bounds)


def _fetch_latest_release(client: HttpClient, url: str) -> str:
    def parse_release(response: Response) -> str:
        release = str(json.loads(response.require_ok())["latest"])
        if not re.fullmatch(RELEASE_PATTERN, release):
            raise ValueError(release)
        return release

    return client.get(f"{url}/catalog.json", parse_release)


def _compute_overlap_mask(boxes: Mapping[str, pd.Series], bounds: Bounds) -> Array:
    """Return which ``boxes`` may overlap ``bounds``, which can cross the antimeridian.

    A box with unknown edges may overlap.
    """
    west, south, east, north = bounds
    is_west, is_east = boxes["xmax"] < west, boxes["xmin"] > east
    is_beside = is_west | is_east if west <= east else is_west & is_east
    return (~(is_beside | (boxes["ymax"] < south) | (boxes["ymin"] > north))).to_numpy()


def _read_boxes(table: pa.Table) -> pd.DataFrame:
    return table.select(["bbox"]).flatten().to_pandas().rename(columns=lambda name: name[5:])


def _list_file_urls(client: HttpClient, url: str, release: str, bounds: Bounds) -> list[str]:
    def parse_index(response: Response) -> list[str]:
        if response.status in (403, 404):
            raise PermanentError(f"release {release} doesn't exist; each is deleted after 60 days")
        index = pq.read_table(pa.BufferReader(response.require_ok()), columns=["assets", "bbox"])
        urls = index.flatten().flatten()["assets.aws.href"].to_pandas().fillna("")
        is_building = urls.map(unquote).str.contains(_BUILDINGS_PATH, regex=False)
        if not is_building.any():
            raise PermanentError(f"the index of release {release} lists no file of buildings")
        return sorted(urls[is_building & _compute_overlap_mask(_read_boxes(index), bounds)])

    return client.get(f"{url}/{release}/collections.parquet", parse_index)


@contextmanager
def _open_parquet(
    url: str, file: RemoteFile, metadata: pq.FileMetaData | None = None
) -> Iterator[pq.ParquetFile]:
    try:
        # Pre-buffering would also download the unused columns between the required ones.
        with pq.ParquetFile(file.open(), metadata=metadata, pre_buffer=False) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        raise ServiceError(
            f"Overture's file {url} can't be read ({error}). Run again later, or upgrade geoliv."
        ) from None


def _list_row_groups(client: HttpClient, bounds: Bounds, url: str) -> list[_RowGroup]:
    """Return the row groups of the file at ``url`` whose statistics may overlap ``bounds``."""
    file = RemoteFile(partial(client.get_range, url))
    with _open_parquet(url, file) as parquet:
        metadata, names = parquet.metadata, parquet.schema_arrow.names
    paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    required = [*_REQUIRED_COLUMNS, *(f"bbox.{field}" for field in _BOX_FIELDS)]
    if missing := [name for name in required if name not in {*names, *paths}]:
        raise ServiceError(
            f"Overture's buildings have no column {missing[0]!r}. Upgrade geoliv, or set an "
            "earlier `release:`."
        )

    def get_edge(group_number: int, field: str) -> float | None:
        statistics = (
            metadata.row_group(group_number).column(paths.index(f"bbox.{field}")).statistics
        )
        return statistics and getattr(statistics, field[1:])

    numbers = range(metadata.num_row_groups)
    edges = {field: [get_edge(number, field) for number in numbers] for field in _BOX_FIELDS}
    overlaps = _compute_overlap_mask(pd.DataFrame(edges, dtype=float), bounds)
    return [_RowGroup(url, file, metadata, number) for number in numbers if overlaps[number]]


def _read_row_group(group: _RowGroup, bounds: Bounds) -> pa.Table:
    with _open_parquet(group.url, group.file, group.metadata) as parquet:
        table = parquet.read_row_group(group.number, _REQUIRED_COLUMNS, use_threads=False)
        is_underground = table["is_underground"].fill_null(False).to_numpy()
        table = table.filter(_compute_overlap_mask(_read_boxes(table), bounds) & ~is_underground)
        return table.select(_SCHEMA.names).cast(_SCHEMA)
