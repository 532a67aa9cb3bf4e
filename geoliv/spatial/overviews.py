"""Detection of overviews that no longer match a raster's full-resolution pixels."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.windows import Window

from geoliv.spatial.rasters import open_raster

_SAMPLE_SIZE = 64
"""The side of a compared window, in pixels of the finest overview."""
_BLOCK_COUNT = 4
"""A window is averaged to this many blocks per side, which cancels the resampling method."""
_TOLERANCE = 0.04
"""The maximum mean difference, as a fraction of the largest value in the samples."""
_MTIME_RESOLUTION_SECONDS = 2


def list_overview_files(raster: rasterio.DatasetReader) -> list[str]:
    """List the external overview files of ``raster``."""
    return [file for file in raster.files if file.lower() == f"{raster.name.lower()}.ovr"]


def has_older_overview_file(raster: rasterio.DatasetReader) -> bool:
    """Return whether a local ``raster`` was modified after its ``.ovr`` file."""
    path = Path(raster.name)
    return path.is_file() and any(
        path.stat().st_mtime > Path(file).stat().st_mtime + _MTIME_RESOLUTION_SECONDS
        for file in list_overview_files(raster)
    )


def has_mismatched_overviews(raster: rasterio.DatasetReader, band: int) -> bool:
    """Return whether the finest overview of ``band`` differs from the pixels in three windows.

    Only overviews that an edit can leave behind are compared: external ones, and those inside a
    local GeoTIFF that is not cloud-optimised.
    """
    is_editable = (
        raster.driver == "GTiff"
        and raster.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") != "COG"
        and Path(raster.name).is_file()
    )
    if not ((is_editable or list_overview_files(raster)) and (factors := raster.overviews(band))):
        return False
    size = min(_SAMPLE_SIZE, min(raster.shape) // factors[0]) // _BLOCK_COUNT * _BLOCK_COUNT
    if not size:
        return False
    actual = _sample_block_means(raster, band, size, factors[0])
    with open_raster(raster.name, use_overviews=False) as full_resolution:
        expected = _sample_block_means(full_resolution, band, size, factors[0])
    return bool(np.abs(actual - expected).mean() > _TOLERANCE * np.abs(expected).max())


def _sample_block_means(
    raster: rasterio.DatasetReader, band: int, size: int, factor: int
) -> np.ndarray:
    side = size * factor
    windows = (
        Window(
            (raster.width - side) * quarter // 4 // factor * factor,
            (raster.height - side) * quarter // 4 // factor * factor,
            side,
            side,
        )
        for quarter in (1, 2, 3)
    )
    options = {"out_shape": (size, size), "resampling": Resampling.average}
    values = np.nan_to_num([raster.read(band, window=window, **options) for window in windows])
    block_size = size // _BLOCK_COUNT
    blocks = values.reshape(-1, _BLOCK_COUNT, block_size, _BLOCK_COUNT, block_size)
    return np.asarray(blocks.mean(axis=(2, 4), dtype=float))
