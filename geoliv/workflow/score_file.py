"""A file of known scores, and its cached join to the grid."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyogrio
from pyproj import CRS

from geoliv.config import ScoresSpec
from geoliv.config.scores import ScoreMeaning
from geoliv.core.errors import InputError
from geoliv.core.files import format_file_name
from geoliv.core.grid import Extent, Grid
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.spatial.crs import normalise_crs
from geoliv.spatial.join import build_disjoint_error, join_scores
from geoliv.spatial.score_raster import is_raster, open_score_raster, read_score_raster
from geoliv.spatial.scores import read_scores
from geoliv.spatial.vectors import reproject_geometries


@dataclass(frozen=True)
class ScoreFile:
    """A table, vector file or raster of scores."""

    spec: ScoresSpec
    fold_column: str | None
    table_crs: CRS | None
    """The CRS of a table's ``x`` and ``y`` columns, if ``spec`` states none."""

    @property
    def name(self) -> str:
        """The file's name, for messages."""
        return format_file_name(self.spec.path)

    def read_crs(self, cache: Cache) -> CRS:
        """Return the CRS of the scores. Raise `InputError` if the file can't be read."""
        if self.is_raster():
            with open_score_raster(self.spec) as (_, geometry):
                return geometry.crs

        def write(path: Path) -> None:
            path.write_text(self._read_geometries(cache).crs.to_wkt(), "utf-8")

        path = cache.ensure_file("scores", self._compute_cache_key(cache), ".wkt", write)
        return normalise_crs(path.read_text("utf-8"))

    def is_model_made(self) -> bool:
        """Return whether the file is tagged as a model's output, as `geoliv perception` does."""
        path = self.spec.path
        if self.is_raster():
            with open_score_raster(self.spec) as (raster, _):
                tags = raster.tags()
        elif path.suffix.lower() == ".gpkg":
            layers = (name for name, geometry_type in pyogrio.list_layers(path) if geometry_type)
            tags = pyogrio.read_info(path, self.spec.layer or next(layers))["layer_metadata"] or {}
        else:
            return False
        return bool(tags.get("model_made") == "true")

    def join(self, grid: Grid, extent: Extent, context: ExecutionContext) -> pd.DataFrame:
        """Return `join_scores` for the cells of ``extent``.

        Its ``attrs`` hold the reader's ``warnings``, and count the scores that are ``unplaced``
        and ``outside``. Raise `InputError` if no score lies in ``extent``.
        """
        file_key = self._compute_cache_key(context.cache)
        key = compute_cache_key(file_key, grid.crs.to_wkt(), grid.cell_size, extent)
        return context.cache.ensure_table("joins", key, partial(self._join, grid, extent, context))

    def is_raster(self) -> bool:
        """Return whether the scores are pixels."""
        return is_raster(self.spec.path, self.spec.layer)

    def _compute_cache_key(self, cache: Cache) -> str:
        digests = [cache.hash_with_sidecars(path) for path in (self.spec.path, self.spec.geometry)]
        if self.is_raster():
            with open_score_raster(self.spec) as (raster, _):
                sources = map(Path, raster.files)  # A VRT's pixels are in other files.
            digests.append([cache.hash_file(path) for path in sources if path.is_file()])
        crs = self.table_crs and self.table_crs.to_wkt()
        spec = self.spec.model_dump_json(exclude={*ScoreMeaning.model_fields, "additional_columns"})
        return compute_cache_key(spec, digests, self.fold_column, crs)

    def _read_geometries(self, cache: Cache) -> gpd.GeoDataFrame:
        read = partial(read_scores, self.spec, self.fold_column, self.table_crs)
        return cache.ensure_layer("scores", self._compute_cache_key(cache), read)

    def _join(self, grid: Grid, extent: Extent, context: ExecutionContext) -> pd.DataFrame:
        if not (raster := self.is_raster()):
            scores = self._read_geometries(context.cache)
        elif self.fold_column:
            raise InputError("A raster of scores has no fold column. Omit `split: column`.")
        else:
            scores = read_score_raster(self.spec, grid, extent)
        geometries = reproject_geometries(grid, scores.geometry, self.name)
        projected = scores.loc[geometries.index].set_geometry(geometries)
        joined = join_scores(projected, grid, extent, context.map)
        if joined.empty:
            raise build_disjoint_error(scores.geometry, grid, extent, self.name)
        west, south, east, north = geometries.bounds.to_numpy().T
        left, bottom, right, top = grid.get_bounds(extent)
        inside = (west < right) & (east >= left) & (south < top) & (north >= bottom)
        joined.attrs = {
            "warnings": scores.attrs.get("warnings", []),
            "unplaced": scores.attrs.get("unplaced", 0),
            "outside": 0 if raster else len(scores) - int(inside.sum()),
        }
        return joined
