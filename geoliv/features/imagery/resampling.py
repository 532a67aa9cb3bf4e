"""Resampling of one tile onto one page of the grid."""

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.warp import reproject
from rasterio.windows import Window

from geoliv.core.grid import CELL_PIXELS, Array, Extent, Grid
from geoliv.spatial.rasters import open_raster
from geoliv.spatial.tiles import Tile


def allocate_rgba(extent: Extent) -> Array:
    """Allocate a transparent uint8 ``(4, y, x)`` array for the cells of ``extent``."""
    return np.zeros((4, *np.multiply(extent.shape, CELL_PIXELS)), np.uint8)


def resample_tile(tile: Tile, grid: Grid, page: Extent) -> Array:
    """Resample ``tile`` onto ``page``, a square extent of ``grid``.

    Returns
    -------
    numpy.ndarray
        RGBA as uint8 ``(4, y, x)``. Alpha is 255 where the tile has data, and 0 elsewhere.

    Raises
    ------
    InputError
        If the tile can't be read.
    """
    transform, output = tile.geometry.transform, allocate_rgba(page)
    is_north_up = transform.b == transform.d == 0 and transform.a > 0 > transform.e
    is_aligned = is_north_up and tile.geometry.crs == grid.crs
    resample = _scale_tile if is_aligned and tile.mask != "infrared" else _warp_tile
    with open_raster(tile.location, use_overviews=tile.use_overviews) as raster:
        resample(raster, tile, grid, page, output)
    return output


def _scale_tile(
    raster: rasterio.DatasetReader, tile: Tile, grid: Grid, page: Extent, output: Array
) -> None:
    """Resample a north-up tile in the grid's CRS, which is several times faster than warping."""
    tile_to_page = ~grid.get_transform(page, CELL_PIXELS) @ tile.geometry.transform
    # A pixel belongs to the tile that contains its centre, so adjacent tiles leave no seam.
    corners = np.round([tile_to_page @ (0, 0), tile_to_page @ tile.geometry.shape[::-1]], 4)
    (left, top), (right, bottom) = np.floor(corners + 0.5).clip(0, output.shape[1]).astype(int)
    if left < right and top < bottom:
        source_corners = np.round([~tile_to_page @ (left, top), ~tile_to_page @ (right, bottom)], 6)
        start, stop = source_corners.clip(0, tile.geometry.shape[::-1])
        window, shape = Window(*start, *(stop - start)), (bottom - top, right - left)
        output[:, top:bottom, left:right] = tile.read_rgba(raster, window, shape)


def _warp_tile(
    raster: rasterio.DatasetReader, tile: Tile, grid: Grid, page: Extent, output: Array
) -> None:
    """Reproject a tile, after decimating it to at most twice the output resolution."""
    window = tile.geometry.compute_window(grid, page, margin=8)
    if not (window.width and window.height):
        return
    resolution = tile.geometry.compute_resolution(grid.crs)
    decimation = max(1.0, grid.cell_size / CELL_PIXELS / resolution / 2)
    height, width = (int(np.ceil(size / decimation)) for size in (window.height, window.width))
    reproject(
        tile.read_rgba(raster, window, (height, width)),
        output,
        src_transform=tile.geometry.transform
        @ Affine.translation(window.col_off, window.row_off)
        @ Affine.scale(window.width / width, window.height / height),
        src_crs=tile.geometry.crs,
        dst_transform=grid.get_transform(page, CELL_PIXELS),
        dst_crs=grid.crs,
        src_alpha=4,
        dst_alpha=4,
        resampling=Resampling.bilinear,
    )
    output[3] = np.where(output[3] > 127, 255, 0)
