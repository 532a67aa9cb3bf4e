"""A virtual mosaic of imagery tiles on the grid, rendered page by page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy  # Imports `ndimage` lazily.
import shapely

from geoliv.core.errors import InputError
from geoliv.core.grid import CELL_PIXELS, PAGE_SIZE, Array, Bounds, Extent, Grid
from geoliv.features.imagery.footprints import validate_cell_coverage, validate_overlaps
from geoliv.features.imagery.resampling import allocate_rgba, resample_tile
from geoliv.spatial.bands import is_black_or_white
from geoliv.spatial.crs import validate_datum_shift
from geoliv.spatial.rasters import get_display_name
from geoliv.spatial.tiles import Tile

MIN_COVERAGE = 0.5
"""The minimum fraction of valid pixels for a cell to be encoded."""

_MIN_COLLAR_WIDTH = 31
"""The width in pixels from which a black or white region is a collar, not a shadow or a roof."""
_MAX_PIXEL_RATIO = 25
"""The maximum size of a tile's pixel, in mosaic pixels."""


@dataclass(frozen=True)
class Mosaic:
    """Tiles on a grid. Where tiles overlap, the earlier one has priority.

    Attributes
    ----------
    grid
        The target grid, with `CELL_PIXELS` pixels per cell side.
    tiles
        The tiles, in order of priority.
    extents
        For each tile, the cells that its bounds intersect.
    """

    grid: Grid
    tiles: tuple[Tile, ...]
    extents: tuple[Extent, ...]

    @classmethod
    def from_tiles(cls, tiles: Sequence[Tile], grid: Grid) -> Mosaic:
        """Build the mosaic of ``tiles`` on ``grid``.

        Raises
        ------
        InputError
            If a tile can't be reprojected accurately, or its resolution is too coarse; if
            different imagery shares a footprint; or if no cell reaches `MIN_COVERAGE`.
        """
        for tile in {tile.geometry.crs: tile for tile in tiles}.values():
            validate_datum_shift(tile.geometry.crs, grid.crs, get_display_name(tile.location))
        bounds = [_compute_tile_bounds(tile, grid) for tile in tiles]
        footprints = shapely.box(*np.transpose(bounds))
        validate_cell_coverage(tiles, footprints, grid, MIN_COVERAGE)
        validate_overlaps(tiles, footprints, grid)
        return cls(grid, tuple(tiles), tuple(map(grid.compute_extent, bounds)))

    @cached_property
    def _extent_array(self) -> Array:
        return np.array(self.extents).reshape(-1, 4).T

    @cached_property
    def resolutions(self) -> set[float]:
        """The distinct pixel sizes of the tiles, in metres."""
        representatives = {
            (tile.geometry.crs.srs, *tile.geometry.transform.column_vectors[:2]): tile.geometry
            for tile in self.tiles
        }
        return {geometry.compute_resolution(self.grid.crs) for geometry in representatives.values()}

    def subset(self, extent: Extent) -> Mosaic:
        """Return the mosaic of the tiles that intersect ``extent``."""
        west, south, east, north = self._extent_array
        overlaps_x = (west < extent.east) & (east > extent.west)
        indices = np.flatnonzero(overlaps_x & (south < extent.north) & (north > extent.south))
        tiles = tuple(self.tiles[index] for index in indices)
        return Mosaic(self.grid, tiles, tuple(self.extents[index] for index in indices))

    def covers(self, cells: pd.DataFrame) -> Array:
        """Return, for each row of ``cells`` (``col``, ``row``), whether a tile intersects it."""
        bounding_extent = Extent.from_cells(cells)
        is_covered = np.zeros(bounding_extent.shape, bool)
        for intersection in filter(None, map(bounding_extent.intersect, self.extents)):
            is_covered[bounding_extent.get_slices(intersection)] = True
        return is_covered[bounding_extent.get_indices(cells)]

    def read(self, extent: Extent, render_page: Callable[[Extent], Array] | None = None) -> Array:
        """Read the pixels of ``extent``.

        Parameters
        ----------
        extent
            The cells to read.
        render_page
            Replaces `Mosaic.render_page`, for a caller that caches pages.

        Returns
        -------
        numpy.ndarray
            Red, green, blue and alpha (0 or 255), as uint8 ``(4, y, x)``.
        """
        pixels = allocate_rgba(extent)
        for page in extent.iter_blocks(PAGE_SIZE):
            if intersection := page.intersect(extent):
                page_pixels = (render_page or self.render_page)(page)
                source_slices = page.get_slices(intersection, CELL_PIXELS)
                target_slices = extent.get_slices(intersection, CELL_PIXELS)
                pixels[:, *target_slices] = page_pixels[:, *source_slices]
        return pixels

    def render_page(self, page: Extent) -> Array:
        """Return the RGBA pixels of ``page``, with black or white collars made transparent."""
        pixels = self.composite_page(page)
        sample = pixels[:, ::_MIN_COLLAR_WIDTH, ::_MIN_COLLAR_WIDTH]
        if is_black_or_white(sample)[sample[3] > 0].any():
            kernel = {"size": _MIN_COLLAR_WIDTH, "mode": "nearest"}
            eroded = scipy.ndimage.minimum_filter(is_black_or_white(pixels), **kernel)
            pixels[3, scipy.ndimage.maximum_filter(eroded, **kernel)] = 0
        return pixels

    def composite_page(self, page: Extent) -> Array:
        """Return the RGBA pixels of ``page``. Later tiles fill missing, black or white pixels."""
        layers = (resample_tile(tile, self.grid, page) for tile in self.subset(page).tiles)
        if (pixels := next(layers, None)) is None:
            return allocate_rgba(page)
        for layer in layers:
            is_replaceable = (pixels[3] == 0) | is_black_or_white(pixels)
            np.copyto(pixels, layer, where=is_replaceable & (layer[3] > 0))
        return pixels


def split_into_cells(pixels: Array) -> tuple[Array, Array]:
    """Split the RGBA ``pixels`` from `Mosaic.read` into cells, ordered as `Extent.list_cells`.

    Returns
    -------
    colours : numpy.ndarray
        uint8 ``(cell, 3, y, x)``. Missing pixels have the mean colour of their cell's valid ones.
    coverage : numpy.ndarray
        The fraction of valid pixels in each cell.
    """
    row_count, col_count = (size // CELL_PIXELS for size in pixels.shape[1:])
    cells = pixels.reshape(4, row_count, CELL_PIXELS, col_count, CELL_PIXELS)
    cells = cells.transpose(1, 3, 0, 2, 4).copy().reshape(-1, 4, CELL_PIXELS, CELL_PIXELS)
    colours, is_valid = cells[:, :3], cells[:, 3] > 0
    coverage = is_valid.mean(axis=(1, 2), dtype=np.float32)
    for index in np.flatnonzero((coverage > 0) & (coverage < 1)):
        mean_colour = colours[index][:, is_valid[index]].mean(axis=1, keepdims=True)
        colours[index][:, ~is_valid[index]] = mean_colour
    return colours, coverage


def _compute_tile_bounds(tile: Tile, grid: Grid) -> Bounds:
    name = get_display_name(tile.location)
    bounds = tile.geometry.compute_bounds(grid.crs)
    if not np.isfinite(bounds).all():
        raise InputError(f"{name} is outside the domain of {grid.crs.name}. Check its CRS.")
    resolution = tile.geometry.compute_resolution(grid.crs)
    target_resolution = grid.cell_size / CELL_PIXELS
    if resolution > _MAX_PIXEL_RATIO * target_resolution:
        raise InputError(
            f"{name} has pixels of {resolution:,.0f} m, too coarse for {grid.cell_size} m cells. "
            f"Use imagery of about {target_resolution:g} m or finer, or check its CRS."
        )
    return bounds
