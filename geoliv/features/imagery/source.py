"""The feature source that encodes aerial imagery."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from geoliv.config import is_url
from geoliv.core.grid import (
    PATCH_PIXELS,
    PATCH_RADIUS,
    Array,
    Extent,
    Grid,
    expand_to_patches,
    index_by_block,
)
from geoliv.encoders.loading import format_encoder_name, is_onnx_file
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.execution.mapping import map_in_chunks
from geoliv.features.built_up import BuiltUpRule
from geoliv.features.cube import Cube, exceeds_retention, write_block
from geoliv.features.imagery.mosaic import MIN_COVERAGE, Mosaic, split_into_cells
from geoliv.features.imagery.patches import PatchReader
from geoliv.features.imagery.pooling import CellPooling, PatchPooling
from geoliv.features.source import CubeSource, NamedEncoder
from geoliv.spatial.tiles import Tile


class _BlockJob(NamedTuple):
    block: Extent
    mosaic: Mosaic
    """Only the tiles that the block needs, because a job may be sent to another machine."""
    patch_mask: Array | None
    """For an encoder of whole patches: which of the block's cells to encode."""
    key: str


@dataclass(frozen=True)
class ImagerySource(CubeSource):
    """The vectors that ``encoder`` gives for each cell, or each patch, of ``mosaic``."""

    name = "imagery"

    mosaic: Mosaic
    encoder: OnnxModel
    encoder_name: str | None = None
    """The ``--encoder`` option that ``encoder`` was loaded from."""

    @property
    def encodes_patches(self) -> bool:
        """Whether the encoder takes whole patches instead of single cells."""
        return self.encoder.image_shape[1] == PATCH_PIXELS

    def compute_cache_key(self) -> str:
        """Return a key of the encoder and the grid. Each block's key adds its tiles' content."""
        grid = self.mosaic.grid
        return compute_cache_key(self.encoder.cache_key, grid.crs.to_wkt(), grid.cell_size)

    def get_encoders(self) -> dict[str, NamedEncoder]:
        """Return the encoder as ``aerial``."""
        return {"aerial": NamedEncoder(format_encoder_name(self.encoder_name), self.encoder)}

    def get_built_up_rule(self) -> BuiltUpRule | None:
        """Return the bundled logistic probe of the encoder, which only the presets have."""
        path = Path(__file__).with_name("probes") / f"{self.encoder_name or 'default'}.json"
        if self.encodes_patches or self.encoder_name not in (None, "default", "accurate"):
            return None
        return BuiltUpRule.model_validate_json(path.read_bytes())

    def build_cube(self, grid: Grid, cells: pd.DataFrame, context: ExecutionContext) -> Cube:
        """Plan the blocks that intersect both a tile and the patches of ``cells``.

        An encoder of cells gets every cell of those blocks. An encoder of patches is far slower,
        and gets only the patches of ``cells``, in smaller blocks.
        """
        size = max(1, context.block_size // 2) if self.encodes_patches else context.block_size
        jobs = self._plan_jobs(cells, size, context)
        return Cube(
            PatchPooling() if self.encodes_patches else CellPooling(),
            size,
            self.encoder.feature_count,
            {job.block: context.cache.get_path("cube", job.key, ".npz") for job in jobs},
            {job.block: partial(_encode_block, self.encoder, job, None) for job in jobs},
            "Encoding patches" if self.encodes_patches else "Encoding cells",
        )

    def compute_nuisance_directions(
        self, cells: pd.DataFrame, context: ExecutionContext
    ) -> Array | None:
        """Return how another flight would change the features.

        A user's ONNX encoder may be meant to measure colour, so it gets none.
        """
        from geoliv.features.imagery.invariance import compute_flight_directions

        if is_onnx_file(self.encoder_name):
            return None
        return compute_flight_directions(self.mosaic, self.encoder, cells, context)

    def _plan_jobs(
        self, cells: pd.DataFrame, size: int, context: ExecutionContext
    ) -> list[_BlockJob]:
        halo = PATCH_RADIUS if self.encodes_patches else 0
        blocks = index_by_block(expand_to_patches(cells, size), size)
        mosaics = {block: self.mosaic.subset(block.buffer(halo)) for block in blocks}
        mosaics = {block: mosaic for block, mosaic in mosaics.items() if mosaic.tiles}
        tiles = {id(tile): tile for mosaic in mosaics.values() for tile in mosaic.tiles}
        hash_tile = partial(_compute_tile_key, context.cache)
        keys = map_in_chunks(context.map, hash_tile, list(tiles.values()), "Checking tiles")
        tile_keys, source_key = dict(zip(tiles, keys, strict=True)), self.compute_cache_key()
        rows_by_block = index_by_block(cells, size) if halo else {}

        jobs, remote_jobs = {}, []
        for block, mosaic in mosaics.items():
            contents = [tile_keys[id(tile)] for tile in mosaic.tiles]
            mask = _build_mask(block, cells.iloc[rows_by_block.get(block, [])]) if halo else None
            key = compute_cache_key(source_key, block, contents, mask)
            jobs[block] = _BlockJob(block, mosaic, mask, key)
            if not all(contents):
                remote_jobs.append(jobs[block])
        # Vectors that the cache retains are encoded at once, to avoid a second download.
        encoder = None if exceeds_retention(len(jobs), size) else self.encoder
        hash_block = partial(_compute_remote_key, encoder, context.cache)
        remote_keys = context.map(hash_block, remote_jobs, "Reading remote imagery")
        for job, key in zip(remote_jobs, remote_keys, strict=True):
            jobs[job.block] = job._replace(key=key)
        return list(jobs.values())


def _build_mask(block: Extent, cells: pd.DataFrame) -> Array:
    mask = np.zeros(block.shape, bool)
    mask[block.get_indices(cells)] = True
    return mask.ravel()


def _compute_tile_key(cache: Cache, tile: Tile) -> str | None:
    """Return a hash of a tile's content and settings, or None if it isn't a local file."""
    if any(is_url(file) or not Path(file).is_file() for file in tile.files):
        return None
    # QGIS writes statistics to .aux.xml on opening a tile. `tile` holds its relevant fields.
    digests = [cache.hash_file(Path(file)) for file in tile.files if not file.endswith(".aux.xml")]
    geometry = tile.geometry.crs.to_wkt(), tuple(tile.geometry.transform)
    return compute_cache_key(digests, geometry, tile.bands, tile.range, tile.mask, tile.nodata)


def _compute_remote_key(encoder: OnnxModel | None, cache: Cache, job: _BlockJob) -> str:
    """Return a key of a block's pixels, since nothing else shows that a remote tile changed."""
    reader, halo = PatchReader(job.mosaic), 0 if job.patch_mask is None else PATCH_RADIUS
    key = compute_cache_key(job.key, reader.read(job.block.buffer(halo)))
    if encoder:
        cache.ensure_file("cube", key, ".npz", partial(_encode_block, encoder, job, reader))
    return key


def _encode_block(
    encoder: OnnxModel, job: _BlockJob, reader: PatchReader | None, path: Path
) -> None:
    reader = reader or PatchReader(job.mosaic)
    cell_images, coverage = split_into_cells(reader.read(job.block))
    filled = coverage >= MIN_COVERAGE
    if job.patch_mask is None:
        images = cell_images[filled]
    else:
        filled = filled & job.patch_mask
        images = reader.read_patches(job.block.list_cells()[filled])
    write_block(path, job.block, filled, encoder.encode(images), coverage)
