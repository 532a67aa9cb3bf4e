"""The region for which vector data is downloaded, and its division into requests."""

import geopandas as gpd
import pandas as pd
import shapely

from geoliv.core.grid import (
    PAGE_SIZE,
    RD,
    Bounds,
    Extent,
    Grid,
    expand_to_patches,
    group_by_block,
)
from geoliv.spatial.rasters import RD_BOUNDS


def build_patch_region(grid: Grid, cells: pd.DataFrame) -> gpd.GeoSeries:
    """Return rectangles in the CRS of ``grid`` that together cover the patches of ``cells``."""
    blocks = group_by_block(expand_to_patches(cells), PAGE_SIZE)
    boxes = [shapely.box(*grid.get_bounds(Extent.from_cells(rows))) for _, rows in blocks]
    return gpd.GeoSeries(boxes, crs=grid.crs)


def list_dutch_tiles(region: gpd.GeoSeries, tile_size: int) -> list[Bounds]:
    """Return the fixed squares of ``tile_size`` metres in EPSG:28992 that ``region`` overlaps.

    Squares outside that CRS's area of use are omitted.
    """
    tile_grid = Grid(RD, tile_size)
    west, south, east, north = RD_BOUNDS
    boxes = region.to_crs(RD).cx[west:east, south:north].bounds.itertuples(index=False)
    tiles = {tile for box in boxes for tile in tile_grid.compute_extent(box).iter_blocks(1)}
    return [tile_grid.get_bounds(tile) for tile in sorted(tiles)]
