"""Reading of known scores from a raster, as values on pixel polygons."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from numpy.typing import ArrayLike
from rasterio.enums import ColorInterp, Resampling
from rasterio.warp import reproject
from rasterio.windows import Window, subdivide

from geoliv.config import ScoresSpec
from geoliv.core.errors import InputError, format_list
from geoliv.core.files import format_file_name
from geoliv.core.grid import Array, Extent, Grid
from geoliv.spatial.crs import validate_datum_shift
from geoliv.spatial.missing_values import (
    count_tail_values,
    format_code_warnings,
    select_missing_codes,
)
from geoliv.spatial.rasters import RASTER_SUFFIXES, RasterGeometry, open_raster
from geoliv.spatial.tables import normalise_column_name

_WINDOW_SIZE = 2000
"""Pixels along the side of the largest window that is read at once."""
_GRID_SUFFIXES = {".nc", ".nc4", ".bil", ".bip", ".bsq", ".flt", ".grd", ".rst", ".sdat"}
"""Formats of gridded data, in addition to those of imagery."""


def is_raster(path: Path, layer: str | None = None) -> bool:
    """Return whether ``path``, or its ``layer`` if it is a GeoPackage, is a raster.

    Without ``layer``, a GeoPackage is a raster only if it has raster layers and no vector layer.
    """
    if path.suffix.lower() != ".gpkg":
        return path.suffix.lower() in RASTER_SUFFIXES | _GRID_SUFFIXES
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            types = dict(database.execute("SELECT table_name, data_type FROM gpkg_contents"))
    except sqlite3.Error:
        return False  # The vector reader reports the cause.
    selected = {types[layer]} if layer in types else set(types.values())
    return "features" not in selected and bool(selected & {"tiles", "2d-gridded-coverage"})


@contextmanager
def open_score_raster(spec: ScoresSpec) -> Iterator[tuple[rasterio.DatasetReader, RasterGeometry]]:
    """Yield the open raster of ``spec`` and its geometry.

    Among several NetCDF variables or GeoPackage layers, ``spec.layer`` or else ``spec.column``
    selects one. Raises `InputError` if neither does, or the raster is unreadable or has no CRS.
    """
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(str(spec.path)))
        if not raster.count:
            raster = stack.enter_context(open_raster(_select_subdataset(raster, spec)))
        # The CF conventions declare longitude and latitude by their units, without a CRS.
        default_crs = "EPSG:4326" if "degrees_east" in raster.tags().values() else None
        crs = spec.crs or (None if raster.crs else default_crs)
        yield raster, RasterGeometry.from_raster(raster, crs)


def read_score_raster(spec: ScoresSpec, grid: Grid, extent: Extent) -> gpd.GeoDataFrame:
    """Read the pixels that overlap ``extent`` as polygons.

    A pixel that spans several cells is thus one score, which the split keeps in one fold. Pixels of
    half a cell or less are first averaged per cell.

    Parameters
    ----------
    spec
        The catalog's ``scores`` section.
    grid, extent
        The cells to read.

    Returns
    -------
    geopandas.GeoDataFrame
        ``observed``, with the band's scale and offset applied, for each pixel that is neither
        nodata nor a missing-value code. ``attrs["warnings"]`` lists messages about the codes.

    Raises
    ------
    InputError
        If the raster is unreadable or ``spec`` does not identify one band.
    """
    name = format_file_name(spec.path)
    with open_score_raster(spec) as (raster, geometry):
        validate_datum_shift(geometry.crs, grid.crs, name)
        band = RasterBand(raster, _select_band(raster, spec), geometry)
        windows = band.list_windows(grid, extent)
        code_counts = band.count_missing_codes(windows)
        codes = code_counts.index.to_numpy()
        # Measured in the area, since a global raster's centre may be outside the grid's CRS.
        resolution = band.crop(windows[0]).compute_resolution(grid.crs) if windows else np.inf
        if resolution > grid.cell_size / 2:
            crs = geometry.crs
            parts = [_build_pixels(band.read(w, codes), band.crop(w).transform) for w in windows]
        else:
            crs, means = grid.crs, band.average_by_cell(grid, extent, codes, resolution)
            parts = [_build_pixels(means, grid.get_transform(extent))]
        scale, offset = raster.scales[band.number - 1], raster.offsets[band.number - 1]

    values, pixels = map(
        np.concatenate, zip((np.empty(0), np.empty(0, object)), *parts, strict=True)
    )
    scores = gpd.GeoDataFrame({"observed": values * scale + offset}, geometry=pixels, crs=crs)
    scores.attrs = {"warnings": format_code_warnings(code_counts, name)}
    return scores


@dataclass(frozen=True)
class RasterBand:
    """The band with the 1-based ``number`` of an open ``raster``."""

    raster: rasterio.DatasetReader
    number: int
    geometry: RasterGeometry

    def crop(self, window: Window) -> RasterGeometry:
        """Return the geometry of ``window``."""
        transform = self.geometry.transform @ Affine.translation(window.col_off, window.row_off)
        return RasterGeometry(self.geometry.crs, transform, (window.height, window.width))

    def list_windows(self, grid: Grid, extent: Extent) -> list[Window]:
        """Return the non-empty windows over ``extent``: two at the edge of a global raster."""
        geometry = self.geometry
        windows = [geometry.compute_window(grid, extent)]
        if geometry.crs.is_geographic and geometry.transform.a * geometry.shape[1] > 180:
            # `compute_window` wraps longitudes around the centre, which is unambiguous per half.
            height, width = geometry.shape
            halves = subdivide(Window(0, 0, width, height), height, (width + 1) // 2)
            parts = (
                (half.col_off, self.crop(half).compute_window(grid, extent)) for half in halves
            )
            windows = [Window(x + w.col_off, w.row_off, w.width, w.height) for x, w in parts]
            # An extent at the antipode of a half's centre wraps around that entire half.
            windows = [window for window in windows if window.width * geometry.transform.a < 90]
        return [window for window in windows if window.width and window.height]

    def read(self, window: Window, codes: ArrayLike = ()) -> Array:
        """Return the unscaled pixels of ``window``, with NaN for nodata and ``codes``."""
        masked = self.raster.read(self.number, window=window, masked=True, out_dtype=float)
        values: Array = masked.filled(np.nan)
        values[np.isin(values, codes)] = np.nan
        return values

    def count_missing_codes(self, windows: list[Window]) -> pd.Series:
        """Count each undeclared missing-value code in ``windows``, indexed by value."""
        counts = [count_tail_values(np.empty(0))] + [
            count_tail_values(self.read(part))
            for window in windows
            for part in subdivide(window, _WINDOW_SIZE, _WINDOW_SIZE)
        ]
        return select_missing_codes(pd.concat(counts).groupby(level=0).sum())

    def average_by_cell(self, grid: Grid, extent: Extent, codes: Array, resolution: float) -> Array:
        """Return the mean of each cell, without ``codes``, which GDAL alone would include."""
        means = np.full(extent.shape, np.nan)
        block_size = max(1, int(_WINDOW_SIZE * resolution / grid.cell_size))
        for block in filter(None, map(extent.intersect, extent.iter_blocks(block_size))):
            for window in self.list_windows(grid, block):
                block_means = reproject(
                    self.read(window, codes),
                    np.empty(block.shape),
                    src_transform=self.crop(window).transform,
                    src_crs=self.geometry.crs,
                    src_nodata=np.nan,
                    dst_transform=grid.get_transform(block),
                    dst_crs=grid.crs,
                    resampling=Resampling.average,
                )[0]
                np.copyto(
                    means[extent.get_slices(block)], block_means, where=~np.isnan(block_means)
                )
        return means


def _build_pixels(values: Array, transform: Affine) -> tuple[Array, Array]:
    """Return the finite elements of the 2-D ``values``, and their polygons under ``transform``."""
    row, col = np.nonzero(np.isfinite(values))
    corners = [transform @ (col + dx, row + dy) for dx, dy in ((0, 0), (1, 0), (1, 1), (0, 1))]
    return values[row, col], shapely.polygons(np.transpose(corners, (2, 0, 1)))


def _select_subdataset(container: rasterio.DatasetReader, spec: ScoresSpec) -> str:
    locations = {
        normalise_column_name(location.rpartition(":")[2].strip("/")): location
        for key, location in container.tags(ns="SUBDATASETS").items()
        if key.endswith("_NAME")
    }
    if (name := normalise_column_name(spec.layer or spec.column)) not in locations:
        raise InputError(
            f"{spec.path.name} contains {len(locations)} rasters. Set `layer:` to one of: "
            f"{format_list(locations)}."
        )
    return str(locations[name])


def _select_band(raster: rasterio.DatasetReader, spec: ScoresSpec) -> int:
    """Return the 1-based number of the band that ``spec.column`` or ``spec.year`` identifies."""
    file_name, years = format_file_name(spec.path), list_band_years(raster)
    if spec.year and years:
        if years.count(spec.year) == 1:
            return years.index(spec.year) + 1
        if spec.year not in years:
            raise InputError(
                f"{file_name} has no band for {spec.year}. Set `year:` to one of: "
                f"{format_list(sorted(set(years)), 30)}."
            )
    if raster.colorinterp[1:] in ((), (ColorInterp.alpha,)):
        return 1
    names = [normalise_column_name(name or n) for n, name in enumerate(raster.descriptions, 1)]
    column = normalise_column_name(spec.column)
    # A name takes precedence over a number, since bands may be named 0, 1, 2.
    for labels in (names, [str(number) for number in raster.indexes]):
        if column in labels:
            return labels.index(column) + 1
    year_hint = f", or `year:` to one of: {format_list(sorted(set(years)), 30)}" if years else ""
    raise InputError(
        f"{file_name} has {raster.count} bands. Set `column:` to one of: "
        f"{format_list(names)}{year_hint}."
    )


def list_band_years(raster: rasterio.DatasetReader) -> list[int]:
    """Return the year of each band from a NetCDF year or time dimension, or an empty list."""
    bands = [raster.tags(number) for number in raster.indexes]
    if "NETCDF_DIM_year" in bands[0]:
        return [int(float(tags["NETCDF_DIM_year"])) for tags in bands]
    tags = raster.tags()
    pattern = r"(days|hours|minutes|seconds) since (\d+)-(\d+)-(\d+)"
    units = re.match(pattern, tags.get("time#units", ""))
    if not (units and re.search("standard|gregorian", tags.get("time#calendar", "standard"))):
        return []
    epoch = datetime(int(units[2]), int(units[3]), int(units[4]))
    offsets = (float(band["NETCDF_DIM_time"]) for band in bands if "NETCDF_DIM_time" in band)
    return [(epoch + timedelta(**{units[1]: offset})).year for offset in offsets]
