"""Opening rasters, with errors that name the file, and georeferencing their pixels."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from geoliv.config import is_url
from geoliv.core.errors import InputError
from geoliv.core.files import format_file_name
from geoliv.core.grid import Bounds, Extent, Grid
from geoliv.spatial.crs import (
    LONLAT,
    get_transformer,
    normalise_crs,
    transform_bounds,
    wrap_longitude,
)
from geoliv.spatial.proj_data import configure_proj_data

RASTER_SUFFIXES = {".tif", ".tiff", ".vrt", ".jp2", ".jpg", ".jpeg", ".png", ".img", ".asc"}
PROPRIETARY_SUFFIXES = {".ecw", ".sid"}

GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 256 * 2**20,
    # Otherwise a corrupt JPEG block decodes as grey, with only a warning.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    # Otherwise opening one tile lists its whole directory.
    "GDAL_DISABLE_READDIR_ON_OPEN": True,
    # Workers already read in parallel, so a user's global setting would oversubscribe the CPU.
    "GDAL_NUM_THREADS": 1,
    "GDAL_HTTP_TIMEOUT": 60,
    "GDAL_HTTP_CONNECTTIMEOUT": 15,
    "GDAL_HTTP_MAX_RETRY": 3,
    "GDAL_HTTP_RETRY_DELAY": 1,
}

RD_BOUNDS = (-7_000, 289_000, 300_000, 629_000)
_MERCATOR_HALF_WIDTH = np.pi * 6_378_137
"""The Web Mercator x coordinate of the antimeridian, in metres."""
_PACIFIC_MERCATOR = "+proj=webmerc +lon_0=180 +datum=WGS84 +type=crs"

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")
configure_proj_data()


def get_display_name(location: str) -> str:
    """Return the file name of a path, or a URL without its query string and credentials."""
    return _redact_urls(location) if is_url(location) else format_file_name(PurePath(location))


def _redact_urls(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", text)


@contextmanager
def open_raster(location: str, *, use_overviews: bool = True) -> Iterator[rasterio.DatasetReader]:
    """Open the raster at ``location``, a path or URL, under `GDAL_SETTINGS`.

    Without ``use_overviews``, decimated reads come from the full-resolution pixels.

    Raises
    ------
    InputError
        If the format is proprietary, or if GDAL fails on opening or within the ``with`` block.
    """
    name = get_display_name(location)
    if PurePath(name).suffix.lower() in PROPRIETARY_SUFFIXES:
        raise InputError(
            f"{name} is in a proprietary format. Convert it to GeoTIFF in QGIS, with Raster > "
            "Conversion > Translate."
        )
    options = {} if use_overviews else {"OVERVIEW_LEVEL": "NONE"}
    try:
        with rasterio.Env(**GDAL_SETTINGS), rasterio.open(location, **options) as raster:
            yield raster
    except RasterioError as error:
        cause = _redact_urls(str(error.__cause__ or error)).rstrip(".")
        raise InputError(f"{name} can't be read ({cause}). Replace or remove it.") from None


def _read_prj_sidecar(location: str) -> CRS | None:
    """Read the ``.prj`` file beside ``location``, which GDAL ignores for world files."""
    try:
        return CRS(Path(location).with_suffix(".prj").read_text("utf-8-sig"))
    except OSError, ValueError, CRSError:
        return None


def _read_declared_crs(raster: rasterio.DatasetReader) -> CRS | None:
    """Read the CRS of ``raster`` or its ``.prj``. An engineering CRS (LOCAL_CS) counts as none."""
    if raster.crs and not (crs := normalise_crs(raster.crs.to_wkt())).is_engineering:
        return crs
    sidecar_crs = _read_prj_sidecar(raster.name)
    return normalise_crs(sidecar_crs) if sidecar_crs and not sidecar_crs.is_engineering else None


def _suggest_crs(raster: rasterio.DatasetReader) -> str:
    """Describe the coordinates of ``raster``, with a ``crs:`` setting that fits them."""
    x, y = raster.transform @ (raster.width / 2, raster.height / 2)
    west, south, east, north = RD_BOUNDS
    centre = f"Its centre is at {x:.8g}, {y:.8g}"
    if abs(x) <= 360 and abs(y) <= 90 and max(raster.res) < 0.01:
        return f"{centre}, which looks like degrees: set `crs: EPSG:4326` in the catalog"
    if west <= x <= east and south <= y <= north:
        return f"{centre}. If that is the Dutch grid, set `crs: EPSG:28992` in the catalog"
    return f"{centre}, which looks projected: set `crs: EPSG:<code>` in the catalog"


@dataclass(frozen=True)
class RasterGeometry:
    """The georeferencing of a pixel array.

    Attributes
    ----------
    crs
        The horizontal CRS.
    transform
        From pixel coordinates (column, row) to x, y in ``crs``. It may be rotated or south-up.
    shape
        Height and width in pixels.
    """

    crs: CRS
    transform: Affine
    shape: tuple[int, int]

    @classmethod
    def from_raster(cls, raster: rasterio.DatasetReader, crs: str | None = None) -> RasterGeometry:
        """Read the geometry of an open ``raster``; ``crs`` applies if it has no geodetic CRS.

        Raises
        ------
        InputError
            If the geotransform or CRS is missing, or the coordinates are invalid in the CRS.
        """
        name = get_display_name(raster.name)
        if raster.transform.is_identity:
            raise InputError(
                f"{name} has no geotransform. Put its world file in the same directory, or "
                "export it from QGIS's Georeferencer."
            )
        if not (resolved_crs := _read_declared_crs(raster) or (crs and normalise_crs(crs))):
            raise InputError(
                f"{name} has no CRS. {_suggest_crs(raster)}, or assign its CRS in QGIS with "
                "Raster > Projections > Assign Projection."
            )
        geometry = cls(resolved_crs, raster.transform, raster.shape)._recentre_mercator()
        if not (np.abs(geometry.compute_bounds(LONLAT)) <= [361, 91, 361, 91]).all():
            raise InputError(
                f"{name} has coordinates out of range for {geometry.crs.name}. Check its CRS."
            )
        return geometry

    def _recentre_mercator(self) -> RasterGeometry:
        """Move the central meridian to 180 degrees if Web Mercator x runs past it.

        PROJ wraps x at the antimeridian, so the pixels beyond it would never be sampled.
        """
        x = [(self.transform @ corner)[0] for corner in ((0, 0), self.shape[::-1])]
        is_local = abs(x[1] - x[0]) < _MERCATOR_HALF_WIDTH
        if not (
            is_local and max(map(abs, x)) > _MERCATOR_HALF_WIDTH and self.crs.to_epsg() == 3857
        ):
            return self
        shift = Affine.translation(-np.sign(x[0]) * _MERCATOR_HALF_WIDTH, 0)
        return RasterGeometry(CRS(_PACIFIC_MERCATOR), shift @ self.transform, self.shape)

    @classmethod
    def from_grid(cls, grid: Grid, extent: Extent, scale: int = 1) -> RasterGeometry:
        """Build the geometry of a north-up array of ``extent``, at ``scale`` pixels per cell."""
        row_count, col_count = extent.shape
        shape = row_count * scale, col_count * scale
        return cls(grid.crs, grid.get_transform(extent, scale), shape)

    def compute_bounds(self, target: CRS) -> Bounds:
        """Compute the enclosing bounds in the CRS ``target``."""
        height, width = self.shape
        x, y = self.transform @ (np.array([0, width, 0, width]), np.array([0, 0, height, height]))
        return transform_bounds((x.min(), y.min(), x.max(), y.max()), self.crs, target)

    def compute_resolution(self, target: CRS) -> float:
        """Compute the longer side of the central pixel, in the units of the CRS ``target``."""
        height, width = self.shape
        corners = np.array([0, 1, 0]) + width / 2, np.array([0, 0, 1]) + height / 2
        x, y = get_transformer(self.crs, target).transform(*self.transform @ corners)
        return float(np.hypot(x[1:] - x[0], y[1:] - y[0]).max())

    def compute_window(self, grid: Grid, extent: Extent, margin: int = 0) -> Window:
        """Compute the window over ``extent`` plus ``margin`` pixels, clipped to `shape`."""
        left, bottom, right, top = transform_bounds(grid.get_bounds(extent), grid.crs, self.crs)
        if self.crs.is_geographic:
            # PROJ returns -180 to 180, but the raster may use another convention or cross 180.
            centre_lon = (self.transform @ (self.shape[1] / 2, self.shape[0] / 2))[0]
            left, right = sorted(wrap_longitude([left, right], centre_lon))
        corners = np.array([left, left, right, right]), np.array([bottom, top, bottom, top])
        cols, rows = ~self.transform @ corners
        slices = (
            np.clip([axis.min() - margin, axis.max() + margin + 1], 0, size).astype(int).tolist()
            for axis, size in zip((rows, cols), self.shape, strict=True)
        )
        return Window.from_slices(*slices)
