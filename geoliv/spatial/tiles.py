"""Discovery and inspection of imagery tiles."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.windows import Window, subdivide

from geoliv.config import ImagerySpec, is_url
from geoliv.core.discovery import find_files, find_pattern_files
from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array
from geoliv.spatial.bands import (
    MaskKind,
    classify_mask,
    is_ground,
    resolve_value_range,
    select_bands,
    validate_band_order,
)
from geoliv.spatial.overviews import (
    has_mismatched_overviews,
    has_older_overview_file,
    list_overview_files,
)
from geoliv.spatial.rasters import (
    PROPRIETARY_SUFFIXES,
    RASTER_SUFFIXES,
    RasterGeometry,
    get_display_name,
    open_raster,
)
from geoliv.spatial.vrt import read_simple_sources

_SAMPLE_WINDOW_METRES = 64
_SCAN_WINDOW_PIXELS = 2048
_SIDECAR_SUFFIXES = {".xml", ".ovr", ".msk", ".prj", ".wld", ".tfw", ".jgw", ".pgw", ".j2w", ".qml"}


@dataclass(frozen=True)
class Tile:
    """The metadata of one imagery raster. It holds no open file, and can be pickled.

    Attributes
    ----------
    location
        The path or URL that GDAL opens. A VRT may reference one file as several tiles.
    geometry
        The georeferencing; for a source of a VRT, the one that the VRT assigns.
    bands
        The numbers of the red, green and blue bands, or of the single palette band.
    range
        The stored values that map to black and white.
    mask
        ``"real"`` if a mask, alpha band or nodata value marks missing pixels; ``"infrared"`` if
        the band tagged as alpha holds near-infrared; otherwise ``"none"``.
    nodata
        The declared nodata value.
    files
        Every file that the pixels depend on: the raster, its sidecars and a VRT's sources.
    use_overviews
        False if the overviews are stale.
    has_sampled_ground
        Whether a sample has a valid pixel that is neither black nor white.
    vrt
        The VRT of which this tile is a source.
    """

    location: str
    geometry: RasterGeometry
    bands: tuple[int, ...]
    range: tuple[float, float]
    mask: MaskKind
    nodata: float | None
    files: tuple[str, ...]
    use_overviews: bool = True
    has_sampled_ground: bool = True
    vrt: str | None = None

    def read_rgba(
        self,
        raster: rasterio.DatasetReader,
        window: Window,
        shape: tuple[int, int],
        *,
        interpolate: bool = True,
    ) -> Array:
        """Read ``window`` of this tile's open ``raster`` as uint8 RGBA of ``shape``.

        Without ``interpolate``, the nearest pixel is taken, which is faster.
        """
        rgba = np.full((4, *shape), 255, np.uint8)
        if self.mask == "real":
            masks = raster.read_masks(
                self.bands, window=window, out_shape=(len(self.bands), *shape)
            )
            rgba[3] *= masks.any(axis=0)
        if len(self.bands) == 1:
            palette = np.array(list(raster.colormap(1).values()), np.uint8).T
            return rgba & palette[:, raster.read(1, window=window, out_shape=shape)]
        # GDAL would weight the interpolation by the mistagged near-infrared band, which turns water
        # black. The mosaic interpolates these tiles when it warps them.
        method = (
            Resampling.bilinear if interpolate and self.mask != "infrared" else Resampling.nearest
        )
        values = raster.read(self.bands, window=window, out_shape=(3, *shape), resampling=method)
        if values.dtype != np.uint8 or self.range != (0, 255):
            black, white = self.range
            rgba[3] *= np.isfinite(values).all(axis=0)
            values = np.nan_to_num(values.astype(np.float32))
            values = ((values - black) * (255 / (white - black))).round().clip(0, 255)
        rgba[:3] = values
        return rgba


def find_tiles(path: str) -> list[str]:
    """List the rasters at ``path`` (a file, directory, glob pattern or URL), sorted by path.

    Directories and patterns are searched with `find_files`, which omits geoliv's own outputs.

    Raises
    ------
    InputError
        If there are none.
    """
    if is_url(path) or Path(path).is_file():
        return [path]
    if Path(path).is_dir():
        suffixes = RASTER_SUFFIXES | PROPRIETARY_SUFFIXES
        files = [file for file in find_files(Path(path)) if file.suffix.lower() in suffixes]
    else:
        matches = find_pattern_files(path)
        files = [file for file in matches if file.suffix.lower() not in _SIDECAR_SUFFIXES]
    if not files:
        raise InputError(
            f"There is no imagery at {path}. Set `imagery:` to a raster, a directory of rasters "
            "or a pattern like ortho/*.tif, relative to the catalog. An output of geoliv, such as "
            "mosaic.tif, is read only if it is named."
        )
    return list(map(str, _drop_index_vrts(files)))


def _drop_index_vrts(files: list[Path]) -> list[Path]:
    """Drop the VRTs that only index other tiles in ``files``, whose pixels would be read twice."""
    vrts = {file for file in files if file.suffix.lower() == ".vrt"}
    if len(vrts) in (0, len(files)):
        return files
    tiles = {file.resolve() for file in files if file not in vrts}

    def has_other_sources(vrt: Path) -> bool:
        with open_raster(str(vrt)) as raster:
            sources = {Path(file).resolve() for file in raster.files[1:]}
        return tiles.isdisjoint(sources) and any(map(Path.is_file, sources))

    return [file for file in files if file not in vrts or has_other_sources(file)]


def inspect_tiles(spec: ImagerySpec, location: str) -> list[Tile]:
    """Read the metadata of a raster, and check that it is readable as RGB.

    Parameters
    ----------
    spec
        The catalog's ``bands``, ``range`` and ``crs``.
    location
        A path or URL.

    Returns
    -------
    list of Tile
        One tile; or, for a VRT that only mosaics whole files, one per source, so that each is
        read and cached separately.

    Raises
    ------
    InputError
        If the raster is unreadable or not georeferenced, needs ``bands`` or ``range``, or looks
        like colour-infrared or BGR.
    """
    with open_raster(location) as raster:
        geometry, bands = RasterGeometry.from_raster(raster, spec.crs), select_bands(raster, spec)
        if raster.driver == "VRT":
            with suppress(OSError, ParseError):
                if tiles := _split_vrt(raster, spec, geometry, bands):
                    return tiles
        return [_build_tile(raster, spec, geometry, bands)]


def try_inspect_tiles(spec: ImagerySpec, location: str) -> list[Tile] | InputError:
    """Call `inspect_tiles`, but return its error, so that all invalid tiles can be reported."""
    try:
        return inspect_tiles(spec, location)
    except InputError as error:
        return error


def validate_tiles(results: list[list[Tile] | InputError], locations: list[str]) -> list[Tile]:
    """Flatten the ``results`` of `try_inspect_tiles` for each of ``locations``.

    Raises
    ------
    InputError
        With the first error and the names of all other tiles that failed; or if no tile has a
        valid pixel that is neither black nor white.
    """
    errors = {
        get_display_name(location): result
        for location, result in zip(locations, results, strict=True)
        if isinstance(result, InputError)
    }
    if errors:
        first_name, *other_names = errors
        suffix = f" These tiles are unusable too: {format_list(other_names)}." * bool(other_names)
        raise InputError(f"{errors[first_name]}{suffix}")
    tiles = [tile for result in results if isinstance(result, list) for tile in result]
    if not (any(tile.has_sampled_ground for tile in tiles) or any(map(_scan_for_ground, tiles))):
        raise _build_blank_imagery_error(tiles[0])
    return tiles


def _scan_for_ground(tile: Tile) -> bool:
    with open_raster(tile.location, use_overviews=tile.use_overviews) as raster:
        whole = Window(0, 0, raster.width, raster.height)
        return any(
            is_ground(tile.read_rgba(raster, window, (window.height, window.width))).any()
            for window in subdivide(whole, _SCAN_WINDOW_PIXELS, _SCAN_WINDOW_PIXELS)
        )


def _build_blank_imagery_error(tile: Tile) -> InputError:
    name, (black, white) = get_display_name(tile.location), tile.range
    with open_raster(tile.location) as raster:
        sample = raster.read(tile.bands, out_shape=(len(tile.bands), 32, 32), masked=True)
        scale, offset = raster.scales[tile.bands[0] - 1], raster.offsets[tile.bands[0] - 1]
    values = np.ma.masked_invalid(sample).compressed()
    if len(np.unique(values)) < 2 or (sample.dtype == np.uint8 and tile.range == (0, 255)):
        return InputError(
            f"The imagery has no valid pixel: every tile, such as {name}, is entirely nodata, "
            "black or white. Check the export, and `bands:` and `range:` if they are set."
        )
    lowest, highest = values.min() * scale + offset, values.max() * scale + offset
    return InputError(
        f"The imagery is nearly {'white' if values.mean() > (black + white) / 2 else 'black'} with "
        f"this `range:`, so it has no valid pixel. Set `range:` to the values of black and white; "
        f"a sample of {name} runs from {lowest:.5g} to {highest:.5g}."
    )


def _build_tile(
    raster: rasterio.DatasetReader,
    spec: ImagerySpec,
    geometry: RasterGeometry,
    bands: tuple[int, ...],
) -> Tile:
    value_range, mask = resolve_value_range(raster, spec, bands), classify_mask(raster, bands[0])
    tile = Tile(raster.name, geometry, bands, value_range, mask, raster.nodata, _list_files(raster))
    if has_older_overview_file(raster) or has_mismatched_overviews(raster, bands[0]):
        files = tuple(file for file in tile.files if file not in list_overview_files(raster))
        tile = replace(tile, files=files, use_overviews=False)
    colours = _sample_ground(raster, tile)
    _read_last_pixel(raster, bands)
    if not spec.bands and bands == (1, 2, 3):
        validate_band_order(colours, get_display_name(raster.name))
    return replace(tile, has_sampled_ground=bool(colours.size))


def _sample_ground(raster: rasterio.DatasetReader, tile: Tile) -> Array:
    """Sample ground pixels as uint8 ``(3, n)`` from 3 x 3 windows, decoding few blocks."""
    max_side = 1024 if raster.overviews(tile.bands[0]) else 256
    resolution = abs(tile.geometry.transform.determinant) ** 0.5
    side = int(np.clip(_SAMPLE_WINDOW_METRES / resolution, 64, max_side))
    # Each read of a URL or a JPEG 2000 file is slow, so one central window replaces the nine.
    is_slow = raster.driver.startswith("JP2") or is_url(raster.name)
    count = 1 if is_slow or max(raster.shape) <= 3 * side else 3
    height, width = (min(3 * side // count, size) for size in raster.shape)
    centres = (np.arange(count) + 0.5) / count
    offsets = (
        np.unique(np.clip(centres * size - length / 2, 0, size - length).astype(int))
        for size, length in zip(raster.shape, (height, width), strict=True)
    )
    shape = (96 // count, 96 // count)
    windows = (Window(col, row, width, height) for row, col in product(*offsets))
    rgba = np.hstack([tile.read_rgba(raster, window, shape).reshape(4, -1) for window in windows])
    return np.asarray(rgba[:3, is_ground(rgba)])


def _read_last_pixel(raster: rasterio.DatasetReader, bands: tuple[int, ...]) -> None:
    """Detect a truncated file, which opens normally and fails only on its last block."""
    raster.read(bands, window=Window(raster.width - 1, raster.height - 1, 1, 1))


def _split_vrt(
    vrt: rasterio.DatasetReader, spec: ImagerySpec, geometry: RasterGeometry, bands: tuple[int, ...]
) -> list[Tile]:
    """Return a tile per source, or none if reading the sources directly would change pixels."""
    tiles = []
    for source in read_simple_sources(vrt.name):
        with open_raster(source.path) as raster:
            actual = raster.shape, raster.dtypes, raster.nodata, raster.nodata
            is_rescaled = (raster.scales, raster.offsets) != (vrt.scales, vrt.offsets)
            if is_rescaled or actual != (source.shape, vrt.dtypes, source.nodata, vrt.nodata):
                return []
            transform = geometry.transform @ source.transform
            source_geometry = RasterGeometry(geometry.crs, transform, raster.shape)
            tiles.append(replace(_build_tile(raster, spec, source_geometry, bands), vrt=vrt.name))
    return tiles


def _list_files(raster: rasterio.DatasetReader) -> tuple[str, ...]:
    files = list(raster.files)
    if raster.driver == "VRT":
        # GDAL reads a missing or corrupt source as nodata, or fails only on a window within it.
        for location in raster.files[1:]:
            with open_raster(location) as source:
                _read_last_pixel(source, (1,))
                # GDAL has no option to hide the overviews of a VRT's sources.
                if has_mismatched_overviews(source, 1):
                    raise InputError(
                        f"The overviews of {get_display_name(location)}, a source of "
                        f"{get_display_name(raster.name)}, differ from its pixels. Delete its .ovr "
                        "file, or rebuild the overviews with gdaladdo."
                    )
                files += _list_files(source)
    return tuple(dict.fromkeys(files))
