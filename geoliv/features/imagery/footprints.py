"""Validation of how tiles cover the grid: enough of one cell, and no competing versions."""

from collections.abc import Sequence
from itertools import product
from pathlib import PurePath

import numpy as np
import shapely

from geoliv.config import is_url
from geoliv.core.errors import InputError
from geoliv.core.grid import CELL_PIXELS, Array, Extent, Grid
from geoliv.features.imagery.resampling import resample_tile
from geoliv.spatial.bands import is_ground
from geoliv.spatial.rasters import get_display_name
from geoliv.spatial.tiles import Tile

_MAX_MARGIN_FRACTION = 0.5
"""Other tiles may overlap this fraction of a tile's area without a comparison of pixels."""
_BLOCK_PIXELS = 5
"""Pixels are compared as means over blocks of this side, which cancels compression noise."""
_MAX_MEAN_DIFFERENCE = 4
"""In 8-bit levels. Copies of one flight differ by less, and two flights by more."""


def validate_cell_coverage(
    tiles: Sequence[Tile], footprints: Array, grid: Grid, min_coverage: float
) -> None:
    """Check that the tiles together cover at least ``min_coverage`` of one cell of ``grid``.

    ``footprints`` holds each tile's bounding box as a polygon in the grid's CRS.

    Raises
    ------
    InputError
        If they don't, so that no cell could be encoded.
    """
    bounds = shapely.bounds(footprints)
    sizes = bounds[:, 2:] - bounds[:, :2]
    if (sizes.min(axis=1) >= 2 * grid.cell_size).any():
        return
    union = shapely.union_all(footprints)
    for tile_bounds in bounds:
        cells = grid.build_polygons(grid.compute_extent(tuple(tile_bounds)).list_cells())
        coverage = shapely.area(shapely.intersection(cells, union)) / grid.cell_size**2
        if (coverage.round(2) >= min_coverage).any():
            return
    largest = sizes.prod(axis=1).argmax()
    width, height = sizes[largest]
    raise InputError(
        f"The imagery covers under half a cell of {grid.cell_size} m everywhere: its largest tile, "
        f"{get_display_name(tiles[largest].location)}, measures {width:.3g} x {height:.3g} m. Add "
        "the adjacent tiles, or check its CRS."
    )


def validate_overlaps(tiles: Sequence[Tile], footprints: Array, grid: Grid) -> None:
    """Check that no tile lies mostly under or over different imagery, such as another year's.

    Margins, collars, copies of the same pixels and the layers of one VRT are accepted.
    ``footprints`` holds each tile's bounding box as a polygon in the CRS of ``grid``.

    Raises
    ------
    InputError
        Naming two tiles that conflict.
    """
    for first, second in _find_overlapping_pairs(tiles, footprints):
        overlap = shapely.intersection(footprints[first], footprints[second])
        if _has_different_pixels(tiles[first], tiles[second], overlap, grid):
            raise InputError(
                f"{_format_tile_name(tiles[first])} and {_format_tile_name(tiles[second])} show "
                "the same area with different pixels, such as flights of two years. Set `imagery:` "
                "to a directory or pattern that matches one of them, like ortho/2022/*.tif, or to "
                "a VRT that layers them (gdalbuildvrt puts the last file on top)."
            )


def _find_overlapping_pairs(tiles: Sequence[Tile], footprints: Array) -> list[tuple[int, int]]:
    """Pair each tile that others mostly cover with the tile that overlaps it most."""
    inputs = np.unique([tile.vrt or tile.location for tile in tiles], return_inverse=True)[1]
    indices, neighbours = shapely.STRtree(footprints).query(footprints)
    is_other_input = inputs[indices] != inputs[neighbours]
    indices, neighbours = indices[is_other_input], neighbours[is_other_input]
    bounds = shapely.bounds(footprints)
    lower = np.maximum(bounds[indices, :2], bounds[neighbours, :2])
    upper = np.minimum(bounds[indices, 2:], bounds[neighbours, 2:])
    overlap_areas = (upper - lower).prod(axis=1)
    max_areas = _MAX_MARGIN_FRACTION * shapely.area(footprints)
    pairs = set()
    # The sum of the overlaps is an upper bound on their union, and much cheaper.
    for index in np.flatnonzero(np.bincount(indices, overlap_areas, len(tiles)) > max_areas):
        rows = np.flatnonzero(indices == index)
        overlap = shapely.union_all(
            shapely.box(*lower[rows].T, *upper[rows].T)[overlap_areas[rows] > 0]
        )
        if overlap.area > max_areas[index]:
            neighbour = neighbours[rows[overlap_areas[rows].argmax()]]
            pairs.add((int(min(index, neighbour)), int(max(index, neighbour))))
    return sorted(pairs)


def _has_different_pixels(first: Tile, second: Tile, overlap: shapely.Polygon, grid: Grid) -> bool:
    """Compare up to nine cells of ``overlap``, where both tiles show ground."""
    west, south, east, north = overlap.bounds
    fractions = np.array(list(product([1 / 6, 1 / 2, 5 / 6], repeat=2)))
    x, y = (fractions * [east - west, north - south] + [west, south]).T
    cells = grid.locate_points(x, y).drop_duplicates().to_numpy().tolist()
    extents = [Extent(col, row, col + 1, row + 1) for col, row in cells]
    (first_means, first_mask), (second_means, second_mask) = (
        _compute_block_means(tile, grid, extents) for tile in (first, second)
    )
    is_shared = first_mask & second_mask
    # Tiles that are clipped to adjacent regions share a footprint but little ground.
    if is_shared.sum() <= _MAX_MARGIN_FRACTION * min(first_mask.sum(), second_mask.sum()):
        return False
    return bool(np.abs(first_means - second_means)[:, is_shared].mean() > _MAX_MEAN_DIFFERENCE)


def _compute_block_means(tile: Tile, grid: Grid, extents: list[Extent]) -> tuple[Array, Array]:
    """Return each block's mean colour, and whether all of its pixels show ground."""
    rgba = np.concatenate([resample_tile(tile, grid, extent) for extent in extents], axis=1)
    blocks = rgba.reshape(4, -1, _BLOCK_PIXELS, CELL_PIXELS // _BLOCK_PIXELS, _BLOCK_PIXELS)
    return blocks[:3].mean(axis=(2, 4)), is_ground(blocks).all(axis=(1, 3))


def _format_tile_name(tile: Tile) -> str:
    """Include the parent directory, since tiles of different years often have the same name."""
    location = tile.vrt or tile.location
    name = get_display_name(location)
    return name if is_url(location) else PurePath(PurePath(location).parent.name, name).as_posix()
