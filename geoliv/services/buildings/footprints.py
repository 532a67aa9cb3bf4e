"""The GeoParquet file into which the downloaded parts of a building layer are merged."""

import json
from collections.abc import Iterable
from pathlib import Path

import geopandas as gpd
import pyarrow as pa
import pyarrow.parquet as pq
from pyproj import CRS

from geoliv.core.errors import InputError
from geoliv.services.store import DownloadStore, compute_short_hash
from geoliv.spatial.writers import write_layer

_NEIGHBOUR_MARGIN = 100
"""A building at the region's edge can share a wall with one this many metres beyond it."""


def add_neighbour_margin(region: gpd.GeoSeries) -> gpd.GeoSeries:
    """Return the rectangles of ``region``, enlarged to those whose buildings are downloaded."""
    return region.buffer(_NEIGHBOUR_MARGIN, join_style="mitre")


def write_footprints(
    path: Path, parts: Iterable[pa.Table], schema: pa.Schema, crs: CRS, empty_message: str
) -> None:
    """Stream ``parts`` to ``path``. They have ``schema``, whose ``geometry`` is WKB in ``crs``.

    Raises
    ------
    InputError
        With ``empty_message``, if ``parts`` have no row.
    """
    column = {"encoding": "WKB", "geometry_types": [], "crs": crs.to_json_dict()}
    metadata = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
    row_count = 0
    with pq.ParquetWriter(path, schema.with_metadata({"geo": json.dumps(metadata)})) as writer:
        for part in filter(len, parts):
            writer.write_table(part)
            row_count += len(part)
    if not row_count:
        raise InputError(empty_message)


def ensure_coverage(region: gpd.GeoSeries, store: DownloadStore) -> Path:
    """Return the path of a GeoPackage of ``region``, within which the footprints are complete."""
    name = f"coverage-{compute_short_hash(region.crs.to_string(), *region.to_wkt())}.gpkg"
    layer = gpd.GeoDataFrame(geometry=region)
    return store.ensure_file(name, lambda path: write_layer(path, "coverage", layer, {}))
