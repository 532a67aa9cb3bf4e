"""Download of imagery as GeoTIFF tiles on a fixed tile grid, which neighbouring areas share."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from geoliv.config.services import ImageryService
from geoliv.core.grid import (
    CELL_PIXELS,
    PAGE_SIZE,
    Array,
    Extent,
    Grid,
    expand_to_patches,
    group_by_block,
)
from geoliv.execution.mapping import Mapper
from geoliv.services.stac import StacReader, fetch_collection_terms
from geoliv.services.store import DownloadStore, Provenance
from geoliv.services.tile_pyramids import open_tile_pyramid
from geoliv.services.wms import PDOK_SERVICE_NAME, fetch_wms_image
from geoliv.spatial.rasters import RasterGeometry
from geoliv.spatial.writers import write_image

type ImageReader = Callable[[Extent], tuple[Array, RasterGeometry]]
"""Returns the RGBA pixels (4 x height x width) that cover an extent, and their georeferencing."""


def fetch_imagery(
    spec: ImageryService, grid: Grid, cells: pd.DataFrame, downloads: DownloadStore, mapper: Mapper
) -> tuple[list[Path], Provenance]:
    """Download the missing tiles that intersect the patches of ``cells``.

    Parameters
    ----------
    spec
        The service. A ``pdok`` spec must first be resolved with `build_pdok_wms_spec`.
    grid, cells
        The grid, and the ``col`` and ``row`` of the cells to cover.
    downloads
        The root of the downloads directory.
    mapper
        Runs one job for each missing tile.

    Returns
    -------
    tuple
        The paths of all the tiles, and their provenance.

    Raises
    ------
    ServiceError
        If a tile can't be downloaded or decoded.
    """
    identity = spec.url, spec.crs, spec.max_zoom, grid.crs.to_string(), grid.cell_size
    if spec.service == "stac":
        label = f"stac {spec.collection} {spec.year}"
        store = downloads.get_substore(label, *identity, spec.asset, spec.bands)
    else:
        store = downloads.get_substore(f"{spec.service} {spec.layer or ''}", *identity)
    tile_names = {
        extent: f"{extent.west}_{extent.south}.tif"
        for extent, _ in group_by_block(expand_to_patches(cells), PAGE_SIZE)
    }
    tile_paths = {extent: store.directory / name for extent, name in tile_names.items()}

    if missing_extents := [extent for extent, path in tile_paths.items() if not path.exists()]:
        store.require_online()
        west, south, east, north = zip(*tile_names, strict=True)
        area = Extent(min(west), min(south), max(east), max(north))
        with open_image_reader(spec, grid, area, store) as read_image:

            def fetch_tile(extent: Extent) -> Path:
                writer = partial(_write_tile, read_image, extent)
                return store.ensure_file(tile_names[extent], writer)

            mapper(fetch_tile, missing_extents, "Fetching imagery")
    fields = spec.model_dump(include={"service", "layer", "year", "series", "licence", "credit"})
    if spec.service == "stac":
        fields |= {"layer": spec.collection} | fetch_collection_terms(spec, store)
    provenance = store.record_provenance(str(spec.url), input="imagery", **fields)
    return list(tile_paths.values()), provenance


def open_image_reader(
    spec: ImageryService, grid: Grid, area: Extent, store: DownloadStore
) -> AbstractContextManager[ImageReader]:
    """Open the service ``spec`` for reading cells of ``area`` on ``grid``. Nothing is stored."""
    if spec.service == "stac":
        return nullcontext(StacReader(spec, grid, area, store))
    service_name = PDOK_SERVICE_NAME if spec.service == "pdok" else "The imagery service"
    client = store.create_client(service_name)
    if spec.service in ("wmts", "xyz"):
        return open_tile_pyramid(spec, client, grid)
    return nullcontext(partial(fetch_wms_image, spec, client, grid))


def compute_coverage_mask(pixels: Array) -> Array:
    """Return where the RGBA ``pixels`` contain imagery.

    Services fill areas without coverage with transparent, white or black pixels. A white or black
    region counts only if it contains a square of a cell's size; a smaller one can be a roof or a
    shadow.
    """
    rgb, is_opaque = pixels[:3], pixels[3] > 127
    is_saturated = (rgb.min(axis=0) >= 253) | (rgb.max(axis=0) <= 2)
    if is_saturated.sum() < CELL_PIXELS**2:
        return is_opaque
    region_labels, _ = ndimage.label(is_saturated)
    eroded = ndimage.minimum_filter(is_saturated, CELL_PIXELS)
    return is_opaque & ~np.isin(region_labels, np.unique(region_labels[eroded]))


def _write_tile(read_image: ImageReader, extent: Extent, path: Path) -> None:
    pixels, geometry = read_image(extent)
    pixels[3] = np.where(compute_coverage_mask(pixels), 255, 0)
    write_image(path, geometry, pixels, {})
