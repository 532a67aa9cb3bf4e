"""Writers of GeoPackage layers and GeoTIFF images."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pyogrio
import rasterio

from geoliv.core.grid import Array
from geoliv.spatial.rasters import RasterGeometry

GPKG_VERSION = "1.3"
"""QGIS 3.22 warns about later versions."""

NEUTRAL_COLOUR = np.array([124, 116, 104], np.uint8)[:, None, None]
"""ImageNet's mean colour, which normalises to zero at an encoder's input."""


def fill_missing_pixels(pixels: Array) -> Array:
    """Return the RGB bands of (4, y, x) RGBA ``pixels``, with `NEUTRAL_COLOUR` at alpha 0."""
    return pixels[:3] if pixels[3].all() else np.where(pixels[3] > 0, pixels[:3], NEUTRAL_COLOUR)


def write_layer(path: Path, name: str, layer: gpd.GeoDataFrame, tags: Mapping[str, str]) -> None:
    """Add ``layer`` as ``name``, with metadata ``tags``, to the new or existing GeoPackage."""
    pyogrio.write_dataframe(
        layer,
        path,
        layer=name,
        use_arrow=True,
        layer_metadata=dict(tags),
        dataset_options={"VERSION": GPKG_VERSION},
    )


def write_image(
    path: Path, geometry: RasterGeometry, pixels: Array, tags: Mapping[str, str]
) -> None:
    """Write (4, y, x) RGBA ``pixels`` to ``path`` as a lossless RGB GeoTIFF.

    ``geometry`` georeferences it, ``tags`` become metadata, and any alpha 0 adds a mask band.
    """
    options = {"driver": "GTiff", "predictor": 2, "zlevel": 1}
    with create_geotiff(path, geometry, fill_missing_pixels(pixels), tags, options) as raster:
        if not pixels[3].all():
            raster.write_mask(pixels[3])


@contextmanager
def create_geotiff(
    path: Path,
    geometry: RasterGeometry,
    bands: Array,
    tags: Mapping[str, str],
    options: dict[str, Any],
) -> Iterator[Any]:
    """Yield an open in-memory GeoTIFF, and write it to ``path`` on exit.

    Parameters
    ----------
    path
        The output file.
    geometry
        The CRS and the geotransform.
    bands
        The pixels, with the shape (band, y, x).
    tags
        Dataset metadata.
    options
        The ``driver`` and further keyword arguments of `rasterio.open`.
    """
    count, height, width = bands.shape
    shape = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    # GDAL only logs a full disk when it closes a file, whereas write_bytes raises OSError.
    with rasterio.MemoryFile() as memory:
        with memory.open(
            compress="deflate", crs=geometry.crs, transform=geometry.transform, **shape, **options
        ) as raster:
            raster.write(bands)
            raster.update_tags(**tags)
            yield raster
        path.write_bytes(memory.read())
