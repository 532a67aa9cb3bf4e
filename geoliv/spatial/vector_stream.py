"""Sequential reading of a vector file in batches, with bounded memory."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import shapely
from pyproj import CRS

from geoliv.core.files import format_file_name
from geoliv.core.grid import Array
from geoliv.spatial.tables import PARQUET_SUFFIXES, Table, normalise_column_name
from geoliv.spatial.vectors import (
    find_ogr_layer,
    require_crs,
    translate_vector_errors,
    validate_geoparquet,
)

BATCH_SIZE = 50_000
_READ_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class VectorStream:
    """A layer of GeoParquet, or of any file that `read_vector` accepts."""

    name: str
    """The file's name for messages."""
    location: str
    ogr_layer: str | None
    """None for GeoParquet."""
    crs: CRS
    columns: tuple[str, ...]
    """The attribute columns, under their stored names."""
    geometry_column: str

    @classmethod
    def open(cls, path: Path, layer: str | None = None, crs: CRS | str | None = None) -> Self:
        """Read the schema. The parameters and errors are those of `read_vector`."""
        name = format_file_name(path)
        with translate_vector_errors(name):
            if path.suffix.lower() in PARQUET_SUFFIXES:
                validate_geoparquet(path)
                schema = pq.read_schema(path)
                metadata = json.loads(schema.metadata[b"geo"])
                location, layer, geometry = str(path), None, metadata["primary_column"]
                stored_crs = metadata["columns"][geometry].get("crs", "OGC:CRS84")
                columns = [column for column in schema.names if column != geometry]
            else:
                location, layer = find_ogr_layer(path, layer)
                info = pyogrio.read_info(location, layer)
                stored_crs, columns = info["crs"], info["fields"].tolist()
                geometry = info["geometry_name"] or "wkb_geometry"
            crs = require_crs(stored_crs or crs, name)
        return cls(name, location, layer, crs, tuple(columns), geometry)

    def iter_batches(
        self, columns: Sequence[str], with_geometry: bool = True
    ) -> Iterator[tuple[Table, pa.Array | None]]:
        """Yield the attributes, and the encoded geometries for `decode_geometries`.

        Parameters
        ----------
        columns
            The attribute columns to load, in any letter case. Absent ones are ignored.
        with_geometry
            If False, the geometries are not read, and are None.

        Raises
        ------
        InputError
            If the file is unreadable.
        """
        header = tuple(map(normalise_column_name, self.columns))
        requested = set(map(normalise_column_name, columns))
        stored = [name for name in self.columns if normalise_column_name(name) in requested]
        first_number = 1
        with translate_vector_errors(self.name):
            for batch in self._read_batches(stored, with_geometry or not stored):
                rows = batch.select(stored).to_pandas(ignore_metadata=True)
                rows = rows.rename(columns=normalise_column_name)
                rows.index = pd.RangeIndex(first_number, first_number + batch.num_rows)
                first_number += batch.num_rows
                geometries = self._get_wkb(batch) if with_geometry else None
                yield Table(self.name, rows, header, "."), geometries

    def _read_batches(self, columns: list[str], with_geometry: bool) -> Iterator[pa.RecordBatch]:
        if self.ogr_layer is None:
            columns = [*columns, self.geometry_column] if with_geometry else columns
            # The buffer bounds the memory of a file that is a single row group.
            options = {"buffer_size": _READ_BUFFER_BYTES, "pre_buffer": False}
            with pq.ParquetFile(self.location, **options) as file:
                yield from file.iter_batches(BATCH_SIZE, columns=columns, use_threads=False)
            return
        with pyogrio.open_arrow(
            self.location,
            self.ogr_layer,
            columns=columns,
            read_geometry=with_geometry,
            batch_size=BATCH_SIZE,
            use_pyarrow=True,
        ) as (_, reader):
            yield from reader

    def _get_wkb(self, batch: pa.RecordBatch) -> pa.Array:
        array = batch.column(self.geometry_column)
        array = getattr(array, "storage", array)
        if pa.types.is_nested(array.type):  # GeoParquet's GeoArrow encoding.
            table = pa.table(batch.select([self.geometry_column]))
            return pa.array(gpd.GeoDataFrame.from_arrow(table).geometry.to_wkb(), pa.binary())
        return array


def decode_geometries(wkb: pa.Array | pa.ChunkedArray) -> Array:
    """Return the shapely geometries of a WKB column, with None for a null or undecodable one."""
    return shapely.from_wkb(wkb.to_numpy(zero_copy_only=False), on_invalid="fix")
