"""The feature source that encodes street photos."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from geoliv.core.grid import PATCH_RADIUS, Array, Extent, Grid, group_by_block
from geoliv.core.status import INPUT_STATUSES
from geoliv.encoders.loading import format_encoder_name
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.execution.cache import Cache, compute_cache_key
from geoliv.execution.context import ExecutionContext
from geoliv.features.cube import Cube, Pooling, write_block
from geoliv.features.photos.selection import PhotoSelection
from geoliv.features.photos.views import encode_views
from geoliv.features.pooling import compute_ring_means
from geoliv.features.source import CubeSource, NamedEncoder
from geoliv.spatial.photo_join import count_photos


@dataclass(frozen=True)
class PhotoPooling(Pooling):
    """For a cell's sum of view vectors, whose weight is the number of views."""

    def pool(self, vectors: Array, weights: Array, y: Array, x: Array) -> tuple[Array, Array]:
        """Concatenate the ring means. A ring without photos takes the next ring's mean."""
        means = compute_ring_means(vectors, weights, y, x)
        for ring in reversed(range(PATCH_RADIUS)):
            np.copyto(means[:, ring], means[:, ring + 1], where=np.isnan(means[:, ring]))
        codes = np.zeros(len(y), np.uint8)
        codes[weights[y, x] == 0] = INPUT_STATUSES.index("nearby_photos")
        codes[np.isnan(means[:, 0, 0])] = INPUT_STATUSES.index("no_photos")
        return means.reshape(len(y), -1), codes


@dataclass(frozen=True)
class PhotoSource(CubeSource):
    """The vectors that ``encoder`` gives for the views of ``selection``."""

    name = "photos"

    selection: PhotoSelection | None
    """None when a saved model takes photos and the dataset has none."""
    encoder: OnnxModel
    encoder_name: str | None = None
    """The catalog's ``encoder:`` that ``encoder`` was loaded from."""

    def compute_cache_key(self) -> str:
        """Return a key of the encoder. Each block's key adds its photos' content."""
        return compute_cache_key(self.encoder.cache_key)

    def get_encoders(self) -> dict[str, NamedEncoder]:
        """Return the encoder as ``ground``, and any scene classifier as ``scenes``."""
        encoders = {"ground": NamedEncoder(format_encoder_name(self.encoder_name), self.encoder)}
        if self.selection and self.selection.scene_classifier:
            encoders["scenes"] = NamedEncoder("places365", self.selection.scene_classifier)
        return encoders

    def build_cube(self, grid: Grid, cells: pd.DataFrame, context: ExecutionContext) -> Cube:
        """Encode every view, and sum the vectors in each cell."""
        files = {}
        if self.selection:
            views = self.selection.views
            views = views[["col", "row"]].assign(path=encode_views(views, self.encoder, context))
            jobs = group_by_block(views, context.block_size)
            paths = context.map(partial(_sum_block, context.cache), jobs, "Summing photos")
            files = {block: path for (block, _), path in zip(jobs, paths, strict=True)}
        return Cube(PhotoPooling(), context.block_size, self.encoder.feature_count, files)


def count_views(selection: PhotoSelection, cells: pd.DataFrame) -> Array:
    """Count the views of ``selection`` in each ring of ``cells``, with shape ``(cell, ring)``."""
    views = selection.views[["col", "row"]]
    return np.column_stack([count_photos(views, cells, r) for r in range(PATCH_RADIUS + 1)])


def withhold_photos(features: Array, view_counts: Array, distance: int) -> Array:
    """Return the features that cells would have if their nearest photo were ``distance`` away.

    Parameters
    ----------
    features, view_counts
        The results of `PhotoPooling.pool` and of `count_views` for the cells.
    distance
        The Chebyshev distance in cells. Closer photos are removed from every ring mean.

    Returns
    -------
    numpy.ndarray
        The shape of ``features``. A cell that has no photo at exactly ``distance`` is NaN.
    """
    counts = view_counts[..., None].astype(np.float32)
    sums = features.reshape(*view_counts.shape, -1) * counts
    if distance:
        sums, counts = sums - sums[:, [distance - 1]], counts - counts[:, [distance - 1]]
    rings = np.maximum(np.arange(PATCH_RADIUS + 1), distance)
    means = sums[:, rings] / np.where(counts[:, [distance]] > 0, counts[:, rings], np.nan)
    return np.asarray(means.reshape(features.shape))


def _sum_block(cache: Cache, job: tuple[Extent, pd.DataFrame]) -> Path:
    block, views = job

    def write(target: Path) -> None:
        cell_index = np.ravel_multi_index(block.get_indices(views), block.shape)
        counts = np.bincount(cell_index, minlength=np.prod(block.shape)).astype(np.float32)
        sums = [sum(map(np.load, paths)) for _, paths in views["path"].groupby(cell_index)]
        write_block(target, block, counts > 0, np.array(sums), counts)

    key = compute_cache_key(block, views.assign(path=[path.name for path in views["path"]]))
    return cache.ensure_file("photo-cube", key, ".npz", write)
