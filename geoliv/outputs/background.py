"""The background of a QGIS project: virtual rasters (VRT) of the imagery, or a basemap."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS

from geoliv.config import is_url
from geoliv.outputs.photos import get_relative_path
from geoliv.outputs.qgis import Layer
from geoliv.outputs.templating import render_template
from geoliv.spatial.rasters import get_display_name
from geoliv.spatial.tiles import Tile

BACKGROUND_NAME = "background.vrt"
BASEMAP_LAYER = Layer(
    "Basemap (online), \N{COPYRIGHT SIGN} OpenStreetMap contributors",
    "type=xyz&url=https://tile.openstreetmap.org/%7Bz%7D/%7Bx%7D/%7By%7D.png&zmin=0&zmax=19",
    visible=False,
    crs=CRS.from_epsg(3857),
    is_remote=True,
)
"""Hidden, because drawing it tells the tile server which area the user views."""

_MAX_UNRESTRICTED_PIXELS = 10**9
"""Tiles rarely have overviews, so QGIS needs minutes to render more pixels at full extent."""

_RESTRICTED_MAX_SCALE = 25_000


def write_background(
    staging_directory: Path, output_directory: Path, tiles: Sequence[Tile]
) -> list[Layer]:
    """Write one VRT for each combination of CRS and rotation among ``tiles``.

    A VRT cannot reproject or rotate its sources. URLs with a query string or user information
    are omitted, because they may contain credentials.

    Parameters
    ----------
    staging_directory
        The directory to write into.
    output_directory
        The final directory of the VRTs. Source paths are relative to it.
    tiles
        The imagery tiles, in order of precedence.

    Returns
    -------
    list of Layer
        One layer per VRT.
    """
    tile_groups = defaultdict(list)
    for tile in tiles:
        if not is_url(tile.location) or get_display_name(tile.location) == tile.location:
            transform = tile.geometry.transform
            angles = np.arctan2([transform.d, transform.e], [transform.a, transform.b]).round(4)
            tile_groups[tile.geometry.crs.srs, *angles].append(tile)
    layers = []
    for number, group in enumerate(tile_groups.values(), 1):
        name = BACKGROUND_NAME if number == 1 else BACKGROUND_NAME.replace(".", f"-{number}.")
        (staging_directory / name).write_bytes(_render_vrt(group, output_directory.resolve()))
        title, max_scale = "Aerial imagery", None
        if sum(np.prod(tile.geometry.shape) for tile in group) > _MAX_UNRESTRICTED_PIXELS:
            title, max_scale = f"{title} (zoom in to see it)", _RESTRICTED_MAX_SCALE
        layers.append(Layer(title, name, crs=group[0].geometry.crs, max_scale=max_scale))
    return layers


def _render_vrt(tiles: list[Tile], output_directory: Path) -> bytes:
    """Return the XML of a mosaic of ``tiles`` on the pixel grid of the finest one."""
    geometries = [tile.geometry for tile in tiles]
    finest_transform = min((g.transform for g in geometries), key=lambda t: abs(t.determinant))
    starts = np.array([~finest_transform @ g.transform @ (0, 0) for g in geometries])
    ends = np.array([~finest_transform @ g.transform @ g.shape[::-1] for g in geometries])
    origin = starts.min(axis=0)
    windows = np.hstack([starts - origin, ends - starts]).round(4).tolist()
    width, height = np.ceil((ends.max(axis=0) - origin).round(4)).astype(int)
    source_paths = [_format_gdal_path(tile.location, output_directory) for tile in tiles]
    return render_template(
        "background.vrt",
        width=width,
        height=height,
        crs=geometries[0].crs,
        transform=finest_transform @ Affine.translation(*origin),
        sources=list(zip(tiles, source_paths, windows, strict=True)),
    )


def _format_gdal_path(location: str, output_directory: Path) -> str:
    """Return a ``/vsi`` path for a URL, or else a path relative to ``output_directory``."""
    if not is_url(location):
        return get_relative_path(location, output_directory)
    scheme, _, remainder = location.partition("://")
    if scheme in ("http", "https", "ftp"):
        return f"/vsicurl/{location}"
    return f"/vsi{scheme}/{remainder}" if remainder else location
