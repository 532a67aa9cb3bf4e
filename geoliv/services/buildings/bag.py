"""The client for the Dutch building register (BAG), and for the heights of 3DBAG."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from geoliv.config.inputs import BuildingsSpec
from geoliv.config.services import BuildingsService
from geoliv.core.errors import ServiceError
from geoliv.core.grid import RD, Bounds
from geoliv.execution.mapping import Mapper
from geoliv.services.buildings.footprints import (
    add_neighbour_margin,
    ensure_coverage,
    write_footprints,
)
from geoliv.services.http_client import HttpClient
from geoliv.services.ogc_features import fetch_pdok_layer
from geoliv.services.regions import list_dutch_tiles
from geoliv.services.store import DownloadStore, Provenance, resolve_url
from geoliv.services.wfs import fetch_wfs_features

_DEFAULT_URL = "https://api.pdok.nl/kadaster/bag/ogc/v2"
_DEFAULT_HEIGHTS_URL = "https://data.3dbag.nl/api/BAG3D/wfs"
_SERVICE_NAME, _HEIGHTS_SERVICE_NAME = "The BAG", "3DBAG"
_HEIGHTS_LAYER, _HEIGHTS_ALTERNATIVE = "BAG3D:lod12", "`heights: false`"
_HEIGHTS_CREDIT = "© 3DBAG by tudelft3d and 3DGI (https://docs.3dbag.nl/en/copyright)"
_ROOF_FIELDS = "b3_h_dak_70p", "b3_h_70p"
"""The roof's elevation has the first name in 3DBAG's files, and the second in its WFS."""
_TILE_SIZE = 1000
_ABSENT_STATUSES = {
    "bouwvergunning verleend",
    "bouw gestart",
    "niet gerealiseerd pand",
    "pand gesloopt",
    "pand ten onrechte opgevoerd",
}
"""Planned, under construction, never built, demolished, and registered in error."""
_FIELD_NAMES = {
    "identificatie": "bag_id",
    "aantal_verblijfsobjecten": "units",
    "bouwjaar": "year",
    "gebruiksdoel": "use",
}
_FOOTPRINT_SCHEMA = pa.schema(
    dict.fromkeys(["id", "bag_id", "use"], pa.string())
    | dict.fromkeys(["units", "year"], pa.float64())
    | {"crosses_tile": pa.bool_(), "geometry": pa.binary()}
)
_HEIGHT_COLUMNS = ["height", "storeys"]
_MERGED_SCHEMA = pa.schema(
    [field for field in _FOOTPRINT_SCHEMA if field.name not in ("id", "crosses_tile")]
    + [(name, pa.float64()) for name in _HEIGHT_COLUMNS]
)


def fetch_bag_buildings(
    spec: BuildingsService, region: gpd.GeoSeries, downloads: DownloadStore, mapper: Mapper
) -> tuple[BuildingsSpec, list[Provenance]]:
    """Download the standing buildings in ``region``, in tiles that neighbouring areas share.

    Parameters
    ----------
    spec
        The service, and whether to add 3DBAG's heights.
    region
        Rectangles in a projected CRS.
    downloads
        The root of the downloads directory.
    mapper
        Runs one job for each tile.

    Returns
    -------
    tuple
        The section for the merged file, and the provenance of the BAG and of any heights.

    Raises
    ------
    InputError
        If ``region`` has no building.
    ServiceError
        If a request fails, or a response is incomplete.
    """
    url, heights_url = _resolve_urls(spec)
    store = downloads.get_substore("bag", url)
    heights_store = downloads.get_substore("3dbag", heights_url)
    tiles = list_dutch_tiles(add_neighbour_margin(region), _TILE_SIZE)
    area_store = store.get_substore("area", tiles, spec.heights and heights_url)

    def write_merged_file(path: Path) -> None:
        fetch = partial(_fetch_footprints, store.create_client(_SERVICE_NAME), url)
        footprints = store.ensure_tiles(tiles, fetch, mapper, "Fetching buildings")
        heights: Sequence[Path | None] = [None] * len(tiles)
        if spec.heights:
            fetch = partial(_fetch_heights, store.create_client(_HEIGHTS_SERVICE_NAME), heights_url)
            heights = heights_store.ensure_tiles(tiles, fetch, mapper, "Fetching heights")
        message = "The BAG has no building in the area. Outside the Netherlands, use `overture`."
        write_footprints(path, _merge_tiles(footprints, heights), _MERGED_SCHEMA, RD, message)

    path = area_store.ensure_file("buildings.parquet", write_merged_file)
    columns = ["units", "year", "use", *(_HEIGHT_COLUMNS if spec.heights else ())]
    section = {"path": path, "coverage": ensure_coverage(region, area_store)}
    fields = {"service": "bag", "licence": "Public domain", "credit": "BAG, Kadaster"}
    records = [store.record_provenance(url, input="buildings", **fields)]
    if spec.heights:
        fields = {"service": "3dbag", "licence": "CC BY 4.0", "credit": _HEIGHTS_CREDIT}
        records.append(heights_store.record_provenance(heights_url, input="heights", **fields))
    return BuildingsSpec.model_validate(section | {name: name for name in columns}), records


def count_bag_sample(
    spec: BuildingsService, bounds: Bounds, store: DownloadStore
) -> tuple[int, int]:
    """Return the number of buildings within the EPSG:28992 ``bounds``, and of those with a height.

    Nothing is stored. It raises `ServiceError` as `fetch_bag_buildings` does.
    """
    url, heights_url = _resolve_urls(spec)
    footprints = _fetch_footprints(store.create_client(_SERVICE_NAME), url, bounds)
    if not spec.heights:
        return len(footprints), 0
    heights = _fetch_heights(store.create_client(_HEIGHTS_SERVICE_NAME), heights_url, bounds)
    return len(footprints), int(_join_heights(footprints, heights)["height"].count())


def _resolve_urls(spec: BuildingsService) -> tuple[str, str]:
    heights_spec = spec.model_copy(update={"url": spec.heights_url})
    heights_url = resolve_url(heights_spec, "bag_heights", _DEFAULT_HEIGHTS_URL)
    return resolve_url(spec, "bag", _DEFAULT_URL), heights_url


def _fetch_footprints(client: HttpClient, url: str, bounds: Bounds) -> pa.Table:
    layer = fetch_pdok_layer(client, url, "pand", bounds)
    if len(layer) and "status" not in layer:
        raise ServiceError(
            "The BAG's buildings have no `status`, so demolished ones can't be excluded. Check "
            "its `url:`, or upgrade geoliv."
        )
    rows = layer.reindex(columns=["status", *_FIELD_NAMES]).rename(columns=_FIELD_NAMES)
    edges = layer.bounds.to_numpy()
    rows = rows.assign(
        id=layer.index.astype("string"),
        bag_id=rows["bag_id"].astype("string"),
        use=rows["use"].map(_normalise_use, na_action="ignore").astype("string"),
        units=pd.to_numeric(rows["units"], "coerce"),
        year=pd.to_numeric(rows["year"], "coerce"),
        crosses_tile=((edges[:, :2] <= bounds[:2]) | (edges[:, 2:] >= bounds[2:])).any(axis=1),
        geometry=layer.geometry.to_wkb().astype(object),
    )
    is_absent = rows["status"].astype("string").str.lower().isin(_ABSENT_STATUSES)
    return pa.Table.from_pandas(rows[~is_absent], _FOOTPRINT_SCHEMA, preserve_index=False)


def _normalise_use(uses: object) -> str | None:
    """Return one label for each combination of ``uses``, whatever their order and repetitions."""
    return ",".join(sorted(set(re.findall(r"\w[\w ]*\w", str(uses))))) or None


def _fetch_heights(client: HttpClient, url: str, bounds: Bounds) -> pa.Table:
    """Return ``bag_id``, and the ``height`` above ground and ``storeys`` of its highest part."""
    features = fetch_wfs_features(client, url, _HEIGHTS_LAYER, bounds, _HEIGHTS_ALTERNATIVE)
    parts = pd.DataFrame([feature["properties"] for feature in features or ()])
    roof_field = next((name for name in _ROOF_FIELDS if name in parts), _ROOF_FIELDS[0])
    required_fields = ["identificatie", roof_field, "b3_h_maaiveld"]
    if features is None or (features and not set(required_fields) <= set(parts)):
        raise ServiceError(
            f"3DBAG has no layer {_HEIGHTS_LAYER} with the fields {', '.join(required_fields)}. "
            f"Upgrade geoliv, or use {_HEIGHTS_ALTERNATIVE}."
        )
    parts = parts.reindex(columns=[*required_fields, "b3_bouwlagen"])
    roof, ground, storeys = (pd.to_numeric(parts[name], "coerce") for name in parts.columns[1:])
    ids = parts["identificatie"].astype("string").str.extract(r"(\d{16})")[0].rename("bag_id")
    heights = pd.DataFrame({"height": roof - ground, "storeys": storeys}, dtype=float)
    return pa.Table.from_pandas(heights.groupby(ids).max().reset_index(), preserve_index=False)


def _join_heights(footprints: pa.Table, heights: pa.Table | None) -> pd.DataFrame:
    rows = footprints.to_pandas()
    if heights is None:
        return rows.assign(**dict.fromkeys(_HEIGHT_COLUMNS, float("nan")))
    return rows.merge(heights.to_pandas(), "left", "bag_id")


def _merge_tiles(footprints: Sequence[Path], heights: Sequence[Path | None]) -> Iterator[pa.Table]:
    """Yield each tile's buildings with their heights, without those of an earlier tile."""
    seen_ids: set[str] = set()  # Only buildings that cross an edge can repeat.
    for footprints_path, heights_path in zip(footprints, heights, strict=True):
        tile_heights = pq.read_table(heights_path) if heights_path else None
        rows = _join_heights(pq.read_table(footprints_path), tile_heights)
        rows = rows.loc[[feature_id not in seen_ids for feature_id in rows["id"]]]
        seen_ids.update(rows.loc[rows["crosses_tile"], "id"])
        yield pa.Table.from_pandas(rows, _MERGED_SCHEMA, preserve_index=False)
