"""A low-resolution mosaic of the imagery, as the background of the report's maps."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import rasterio.transform
from affine import Affine

from geoliv.config import is_url
from geoliv.core.grid import Array, Extent, Grid
from geoliv.spatial.crs import get_transformer
from geoliv.spatial.rasters import RasterGeometry, open_raster
from geoliv.spatial.tiles import Tile

_MAX_SOURCE_PIXELS = 10**9
"""Tiles rarely have overviews, so more pixels take too long to decode on every run."""
_THREAD_COUNT = 2


def read_overview(tiles: Sequence[Tile], grid: Grid, extent: Extent, scale: float) -> Array | None:
    """Read the local ``tiles`` within ``extent`` of ``grid``, at ``scale`` pixels per cell side.

    Returns
    -------
    numpy.ndarray or None
        RGB as uint8 ``(y, x, 3)``, white where there is no imagery. None if no local tile
        intersects ``extent``, or the tiles have over a billion pixels there.
    """
    local_tiles = (tile for tile in tiles if not is_url(tile.location))
    windows = [(tile, tile.geometry.compute_window(grid, extent)) for tile in local_tiles]
    if not 0 < sum(window.width * window.height for _, window in windows) <= _MAX_SOURCE_PIXELS:
        return None
    height, width = (math.ceil(length * scale) for length in extent.shape)
    transform = rasterio.transform.from_bounds(*grid.get_bounds(extent), width, height)
    pixels = np.full((3, height, width), 255, np.uint8)
    # The first tile has priority, so it is drawn last.
    visible_tiles = [tile for tile, window in reversed(windows) if window.width * window.height]
    read_tile = partial(_read_decimated, grid, extent, transform.a)
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        for geometry, rgba in executor.map(read_tile, visible_tiles):
            _draw_tile(pixels, grid, transform, geometry, rgba)
    return pixels.transpose(1, 2, 0)


def _read_decimated(
    grid: Grid, extent: Extent, resolution: float, tile: Tile
) -> tuple[RasterGeometry, Array]:
    """Read the part of ``tile`` in ``extent`` as RGBA, at ``resolution`` metres or finer."""
    geometry, window = tile.geometry, tile.geometry.compute_window(grid, extent)
    # JPEG and overviews decode fastest at a power of two.
    step = 2 ** max(0, int(math.log2(resolution / geometry.compute_resolution(grid.crs))))
    shape = math.ceil(window.height / step), math.ceil(window.width / step)
    with open_raster(tile.location, use_overviews=tile.use_overviews) as raster:
        rgba = tile.read_rgba(raster, window, shape, interpolate=False)
    offset = Affine.translation(window.col_off, window.row_off)
    decimation = Affine.scale(window.width / shape[1], window.height / shape[0])
    return replace(geometry, transform=geometry.transform @ offset @ decimation, shape=shape), rgba


def _draw_tile(
    pixels: Array, grid: Grid, transform: Affine, geometry: RasterGeometry, rgba: Array
) -> None:
    """Warp ``rgba``, which ``geometry`` locates, onto ``pixels``, which ``transform`` locates."""
    west, south, east, north = geometry.compute_bounds(grid.crs)
    corners = np.floor(~transform @ (west, north)), np.ceil(~transform @ (east, south))
    (left, top), (right, bottom) = np.clip(corners, 0, pixels.shape[:0:-1]).astype(int).tolist()
    cols, rows = np.meshgrid(np.arange(left, right) + 0.5, np.arange(top, bottom) + 0.5)
    # Nearest-neighbour sampling: GDAL's warp takes longer to set up for each tile than this takes.
    x, y = get_transformer(grid.crs, geometry.crs).transform(*transform @ (cols, rows))
    source_cols, source_rows = np.floor(~geometry.transform @ (x, y)).astype(int)
    height, width = geometry.shape
    is_inside = (
        (source_cols >= 0) & (source_cols < width) & (source_rows >= 0) & (source_rows < height)
    )
    samples = rgba.reshape(4, -1).take(source_rows * width + source_cols, axis=1, mode="clip")
    np.copyto(pixels[:, top:bottom, left:right], samples[:3], where=is_inside & (samples[3] > 0))
