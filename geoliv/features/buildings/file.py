"""Opening of a catalog's ``buildings`` section, and the indexing of its file."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pydantic import TypeAdapter

from geoliv.config.inputs import AreaSpec, BuildingsSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import Grid, compute_cell_keys
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.buildings.attributes import AttributeSummary
from geoliv.features.buildings.coverage import infer_coverage
from geoliv.features.buildings.layer import (
    MAX_BUILDING_SIZE,
    BuildingLayer,
    iter_partitions,
    write_partitions,
)
from geoliv.features.buildings.morphology import enumerate_cells
from geoliv.features.buildings.schema import BuildingSchema
from geoliv.features.buildings.source import BuildingSource
from geoliv.features.file_source import OpenedFile
from geoliv.spatial.area import list_area_cells
from geoliv.spatial.crs import validate_datum_shift
from geoliv.spatial.vector_stream import VectorStream, decode_geometries

_SAMPLE_SIZE = 200


@dataclass(frozen=True)
class BuildingFile(OpenedFile):
    """A vector file of footprints, with the statistics of its attributes."""

    spec: BuildingsSpec
    stream: VectorStream
    summary: AttributeSummary
    key: str
    """A hash of the file's content and of how ``spec`` reads it."""

    @classmethod
    def open(cls, spec: BuildingsSpec, cache: Cache) -> Self:
        """Open the file of ``spec``, and scan its attributes unless ``cache`` has the result.

        Raises
        ------
        InputError
            If the file is unreadable or empty, or lacks a column that ``spec`` names.
        """
        stream = VectorStream.open(spec.path, spec.layer, spec.crs)
        settings = spec.model_dump(exclude={"path", "as_of", "coverage"})
        key = compute_cache_key(cache.hash_with_sidecars(spec.path), stream.name, settings)
        adapter = TypeAdapter(AttributeSummary)

        def write_summary(path: Path) -> None:
            path.write_bytes(adapter.dump_json(AttributeSummary.compute(stream, spec)))

        path = cache.ensure_file("buildings", key, ".json", write_summary)
        summary = adapter.validate_json(path.read_bytes())
        if not summary.building_count:
            raise InputError(f"{stream.name} has no features. Check `buildings:` in the catalog.")
        return cls(spec, stream, summary, key)

    def describe(self) -> str:
        """State the number of footprints, and the share that has each attribute."""
        total, known_counts = self.summary.building_count, self.summary.known_counts
        shares = "".join(f", {count / total:.0%} with {key}" for key, count in known_counts.items())
        return f"{total:,} footprints in {self.stream.crs.name}{shares}."

    def sample_geometries(self) -> gpd.GeoSeries:
        """Return footprints from the start of the file. Raise `InputError` if it has none."""
        for _, wkb in self.stream.iter_batches(()):
            if wkb is not None and len(wkb := wkb.drop_null()):
                geometries = decode_geometries(wkb[:: 1 + len(wkb) // _SAMPLE_SIZE])
                if len(geometries := geometries[shapely.get_num_coordinates(geometries) > 0]):
                    return gpd.GeoSeries(geometries, crs=self.stream.crs)
        raise self._build_no_polygons_error()

    def build_source(self, grid: Grid, context: ExecutionContext) -> BuildingSource:
        """Index the file for ``grid``, unless that is cached.

        Raises
        ------
        InputError
            If the file has no polygon that can be placed on ``grid``.
        """
        stream, summary, cache = self.stream, self.summary, context.cache
        validate_datum_shift(stream.crs, grid.crs, stream.name)
        key = compute_cache_key(self.key, grid.crs.to_wkt())
        writer = partial(write_partitions, stream, summary, grid.crs, context)
        path = cache.ensure_file("buildings", key, ".arrow", writer)
        key = compute_cache_key(key, grid.cell_size)
        cells = cache.ensure_table("buildings", key, partial(self._index_layer, path, grid))
        partitions, count = cells.attrs.pop("partitions"), cells.attrs.pop("building_count")
        layer = BuildingLayer(path, {(x, y): index for index, (x, y) in enumerate(partitions)})
        if self.spec.coverage:
            cells = list_area_cells(AreaSpec(path=self.spec.coverage), grid, context.map)

        known = {key for key, count in summary.known_counts.items() if count}
        warnings = summary.warnings + [
            f"Column {column!r} of {stream.name} has no valid value for `{key}:`, and is unused."
            for key, column in summary.columns.items()
            if key not in known
        ]
        if dropped_count := summary.building_count - count:
            warnings.append(
                f"{dropped_count:,} feature(s) of {stream.name} are left out: they are repeated, "
                f"are not polygons, or span over {MAX_BUILDING_SIZE:,} m."
            )
        attributes = sorted({"height" if key == "storeys" else key for key in known})
        schema = BuildingSchema.model_validate({"attributes": attributes, "uses": summary.uses})
        as_of = self.spec.as_of if "year" in known else None
        return BuildingSource(layer, schema, cells, as_of, stream.name, tuple(warnings), count)

    def _index_layer(self, path: Path, grid: Grid) -> pd.DataFrame:
        """Return the covered cells, with the partitions and the building count as ``attrs``."""
        partitions, built_cells, building_count = [], [], 0
        for partition, bounds in iter_partitions(path):
            partitions.append(partition)
            building_count += len(bounds)
            _, col, row = enumerate_cells(bounds, grid.cell_size)
            cells = pd.DataFrame({"col": col, "row": row})
            built_cells.append(cells.to_numpy()[~compute_cell_keys(cells).duplicated()])
        if not building_count:
            raise self._build_no_polygons_error()
        cells = infer_coverage(pd.DataFrame(np.vstack(built_cells), columns=["col", "row"]), grid)
        cells.attrs = {"partitions": partitions, "building_count": building_count}
        return cells

    def _build_no_polygons_error(self) -> InputError:
        return InputError(
            f"{self.stream.name} has no building footprints. `buildings:` takes polygons, not "
            f"points or lines; if it has polygons, check that {self.stream.crs.name} is their CRS."
        )
