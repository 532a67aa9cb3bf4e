"""A building file, sorted into square partitions so that any window is read in constant time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyproj import CRS

from geoliv.core.grid import Array, Bounds
from geoliv.execution.context import ExecutionContext
from geoliv.features.buildings.attributes import AttributeSummary
from geoliv.features.buildings.morphology import enumerate_cells
from geoliv.spatial.tables import Table
from geoliv.spatial.vector_stream import VectorStream, decode_geometries

PARTITION_SIZE = 2000
"""The side of a partition in metres."""
MAX_BUILDING_SIZE = 3000
"""A polygon that spans more metres than this is not a building."""
BOUNDS_COLUMNS = ["west", "south", "east", "north"]

_MIN_AREA = 0.01
_BUCKET_SIZE = 250_000
"""About this many buildings are sorted in memory at a time."""
_BATCHES_PER_WAVE = 8

type Partition = tuple[int, int]


@dataclass(frozen=True)
class BuildingLayer:
    """An Arrow file with a record batch for each partition.

    A batch holds every building whose bounds intersect its partition: the feature number as
    ``id``, the `BOUNDS_COLUMNS`, the attributes, and the ``geometry`` as WKB.
    """

    path: Path
    batch_indices: dict[Partition, int]

    def subset(self, bounds: Bounds) -> Self:
        """Return the layer of the partitions that intersect ``bounds``, which is cheap to send."""
        west, south, east, north = (int(edge // PARTITION_SIZE) for edge in bounds)
        partitions = product(range(west, east + 1), range(south, north + 1))
        indices = {key: self.batch_indices[key] for key in partitions if key in self.batch_indices}
        return replace(self, batch_indices=indices)

    def read(self, bounds: Bounds, as_of: int | None = None) -> pa.Table:
        """Return the buildings whose bounds intersect ``bounds``, in the source file's order.

        Those whose ``year`` is known to be after ``as_of`` are left out.
        """
        west, south, east, north = bounds
        with pa.memory_map(str(self.path)) as file:
            reader, batches = pa.ipc.open_file(file), []
            for index in self.subset(bounds).batch_indices.values():
                batch = reader.get_batch(index)
                left, bottom, right, top = (batch[name].to_numpy() for name in BOUNDS_COLUMNS)
                is_kept = (left <= east) & (right >= west) & (bottom <= north) & (top >= south)
                if as_of is not None:
                    is_kept &= ~(batch["year"].to_numpy(zero_copy_only=False) > as_of)
                batches.append(batch.filter(pa.array(is_kept)))
            table = pa.Table.from_batches(batches, reader.schema)
            return table.take(np.unique(table["id"].to_numpy(), return_index=True)[1])


def write_partitions(
    stream: VectorStream, summary: AttributeSummary, crs: CRS, context: ExecutionContext, path: Path
) -> None:
    """Write the valid, distinct polygons of ``stream``, reprojected to ``crs``, to ``path``.

    This external bucket sort takes linear time and bounded memory for any order of the rows.
    """
    bucket_count = summary.building_count // _BUCKET_SIZE + 1
    fields = {"id": pa.int64(), "x": pa.int64(), "y": pa.int64(), "geometry": pa.binary()}
    fields |= dict.fromkeys([*BOUNDS_COLUMNS, *summary.columns], pa.float64())
    schema = pa.schema(fields | ({"use": pa.string()} if "use" in fields else {}))
    prepare = partial(_prepare_batch, stream.crs, crs, summary, schema)
    batches = stream.iter_batches(list(summary.columns.values()))
    buckets, batch_count = defaultdict(list), 0
    with TemporaryFile(dir=path.parent) as spill_file:
        with (
            pa.ipc.new_file(spill_file, schema) as writer,
            context.track_progress("Indexing buildings", summary.building_count) as advance,
        ):
            for wave in batched(batches, _BATCHES_PER_WAVE, strict=False):
                for batch in context.map(prepare, wave, ""):
                    hashes = pd.util.hash_array(_compute_partition_keys(batch))
                    for bucket, part in _group_rows(batch, hashes % np.uint64(bucket_count)):
                        writer.write_batch(part)
                        buckets[bucket].append(batch_count)
                        batch_count += 1
                advance(sum(len(table.rows) for table, _ in wave))
        reader = pa.ipc.open_file(spill_file)
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, schema) as writer:
            for indices in buckets.values():
                context.raise_if_cancelled()
                batch = pa.concat_batches([reader.get_batch(index) for index in indices])
                for _, part in _group_rows(batch, _compute_partition_keys(batch)):
                    is_repeated = part["geometry"].to_pandas().duplicated().to_numpy()
                    writer.write_batch(part.filter(pa.array(~is_repeated)))


def iter_partitions(path: Path) -> Iterator[tuple[Partition, Array]]:
    """Yield each partition of ``path``, with the bounds of the buildings that start in it."""
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            partition = batch["x"][0].as_py(), batch["y"][0].as_py()
            bounds = np.column_stack([batch[name].to_numpy() for name in BOUNDS_COLUMNS])
            yield partition, bounds[(bounds[:, :2] // PARTITION_SIZE == partition).all(axis=1)]


def _prepare_batch(
    source_crs: CRS,
    crs: CRS,
    summary: AttributeSummary,
    schema: pa.Schema,
    job: tuple[Table, pa.Array],
) -> pa.RecordBatch:
    """Return a row for each usable polygon in each partition that it intersects."""
    table, wkb = job
    polygons = gpd.GeoSeries(decode_geometries(wkb), crs=source_crs).to_crs(crs).to_numpy().copy()
    polygons[~np.isfinite(shapely.bounds(polygons)).all(axis=1)] = None
    is_invalid = ~shapely.is_valid(polygons)
    polygons[is_invalid] = shapely.make_valid(
        polygons[is_invalid], method="structure", keep_collapsed=False
    )
    is_collection = shapely.get_type_id(polygons) == shapely.GeometryType.GEOMETRYCOLLECTION
    polygons[is_collection] = shapely.buffer(polygons[is_collection], 0)  # Keeps their polygons.
    bounds = shapely.bounds(polygons)
    sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
    rows = np.flatnonzero((shapely.area(polygons) >= _MIN_AREA) & (sizes <= MAX_BUILDING_SIZE))

    positions, x, y = enumerate_cells(bounds[rows], PARTITION_SIZE)
    rows = rows[positions]
    columns = summary.parse_attributes(table).iloc[rows].rename_axis("id").reset_index()
    columns[BOUNDS_COLUMNS] = bounds[rows]
    columns = columns.assign(x=x, y=y, geometry=shapely.to_wkb(polygons[rows], output_dimension=2))
    arrays = [pa.array(columns[f.name].to_numpy(), f.type, from_pandas=True) for f in schema]
    return pa.record_batch(arrays, schema=schema)


def _compute_partition_keys(batch: pa.RecordBatch) -> Array:
    return np.asarray((batch["x"].to_numpy() << 32) + batch["y"].to_numpy())


def _group_rows(batch: pa.RecordBatch, keys: Array) -> Iterator[tuple[int, pa.RecordBatch]]:
    for key, rows in pd.Series(keys).groupby(keys).indices.items():
        yield int(key), batch.take(rows)
