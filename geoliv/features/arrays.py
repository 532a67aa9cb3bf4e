"""The mosaic, cubes and pooled features as lazy xarray objects."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Lock

import dask.array
import numpy as np
import pandas as pd
import rioxarray  # noqa: F401  (registers the .rio accessor)
import xarray as xr

from geoliv.core.grid import CELL_PIXELS, PAGE_SIZE, Array, Extent, Grid, index_by_block
from geoliv.features.cube import Cube
from geoliv.features.imagery.mosaic import Mosaic


def build_mosaic_array(mosaic: Mosaic, extent: Extent) -> xr.DataArray:
    """Return the RGBA pixels of ``extent``, with the dimensions ``band``, ``y`` and ``x``."""
    read = partial(_read_pixels, mosaic)
    data = _build_dask_array(read, extent, PAGE_SIZE, CELL_PIXELS, 4, np.uint8)
    array = xr.DataArray(data, dims=("y", "x", "band"), name="imagery")
    array = array.assign_coords(band=["red", "green", "blue", "alpha"]).transpose("band", ...)
    return _georeference(array, mosaic.grid, extent, CELL_PIXELS)


def build_cube_array(cube: Cube, grid: Grid, extent: Extent) -> xr.DataArray:
    """Return the ``(y, x, feature)`` vectors of ``extent``, NaN where there is no data."""
    read = partial(_read_vectors, cube)
    data = _build_dask_array(read, extent, 4 * cube.block_size, 1, cube.vector_size, np.float32)
    array = xr.DataArray(data, dims=("y", "x", "feature"), name="vectors")
    return _georeference(array, grid, extent, 1)


def build_feature_array(cube: Cube, name: str, grid: Grid, cells: pd.DataFrame) -> xr.DataArray:
    """Return the pooled ``(cell_id, feature)`` features of ``cells``, called ``name``."""
    groups = list(index_by_block(cells, 4 * cube.block_size).values())
    chunks = [
        dask.array.from_delayed(
            dask.delayed(partial(_pool_features, cube, cells.iloc[rows]))(),
            (len(rows), cube.feature_count),
            np.float32,
        )
        for rows in groups
    ]
    data = dask.array.concatenate(chunks)[np.argsort(np.concatenate(groups))]
    coords = {
        "cell_id": grid.format_ids(cells).to_numpy(),
        "feature": cube.pooling.list_feature_names(cube.vector_size),
    }
    return xr.DataArray(data, coords, name=name)


def write_mosaic(array: xr.DataArray, path: Path, tags: dict[str, str]) -> None:
    """Write `build_mosaic_array` as a tiled GeoTIFF with metadata ``tags``, chunk by chunk."""
    array.rio.to_raster(
        path,
        tags=tags,
        lock=Lock(),  # type: ignore[arg-type]  # Documented, but annotated as bool.
        tiled=True,
        compress="deflate",
        predictor=2,
        photometric="rgb",
        alpha="yes",
        bigtiff="if_safer",
    )


def write_cube(array: xr.DataArray, path: Path, tags: dict[str, str]) -> None:
    """Write `build_cube_array` as a Zarr store with the attributes ``tags``."""
    array.chunk(y=40, x=40).to_dataset().assign_attrs(tags).to_zarr(path, zarr_format=2)


def _read_pixels(mosaic: Mosaic, extent: Extent) -> Array:
    return mosaic.read(extent).transpose(1, 2, 0)


def _read_vectors(cube: Cube, extent: Extent) -> Array:
    return cube.read(extent)[0]


def _pool_features(cube: Cube, cells: pd.DataFrame) -> Array:
    return cube.pool(cells)[0]


def _build_dask_array(
    read: Callable[[Extent], Array],
    extent: Extent,
    block_size: int,
    cell_pixels: int,
    depth: int,
    dtype: type,
) -> dask.array.Array:
    chunk_rows: dict[int, list[list[dask.array.Array]]] = {}
    for block in filter(None, map(extent.intersect, extent.iter_blocks(block_size))):
        shape = (block.shape[0] * cell_pixels, block.shape[1] * cell_pixels, depth)
        chunk = dask.array.from_delayed(dask.delayed(partial(read, block))(), shape, dtype)
        chunk_rows.setdefault(block.south, []).append([chunk])
    return dask.array.block([chunk_rows[south] for south in sorted(chunk_rows, reverse=True)])


def _georeference(
    array: xr.DataArray, grid: Grid, extent: Extent, cell_pixels: int
) -> xr.DataArray:
    transform = grid.get_transform(extent, cell_pixels)
    x, _ = transform @ (np.arange(array.sizes["x"]) + 0.5, 0)
    _, y = transform @ (0, np.arange(array.sizes["y"]) + 0.5)
    return array.assign_coords(x=x, y=y).rio.write_crs(grid.crs).rio.write_transform(transform)
