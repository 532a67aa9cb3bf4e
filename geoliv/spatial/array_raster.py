"""Validation, hashing and GeoTIFF serialisation of an xarray DataArray."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rioxarray  # noqa: F401  (registers the .rio accessor)
import xarray as xr
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError
from rasterio.windows import Window

from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array
from geoliv.execution.cache import compute_cache_key

_WINDOW_SIZE = 2048
"""Pixels along the side of a window, which bounds the memory that a Dask-backed array needs."""
_SPATIAL_DIMENSIONS = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"))
_STORAGE_DTYPES = {"bool": "uint8", "float16": "float32"}


@dataclass(frozen=True)
class ArrayRaster:
    """An array with the dimensions band, y and x, and the metadata of its GeoTIFF."""

    array: xr.DataArray
    profile: dict[str, Any]
    """The keyword arguments of `rasterio.open` that describe the pixels."""
    band_names: tuple[str, ...]
    scale: float
    offset: float

    @classmethod
    def from_data_array(cls, array: xr.DataArray, name: str) -> ArrayRaster:
        """Validate a 2-D or 3-D ``array`` with any order of dimensions, without computing it.

        Raises
        ------
        InputError
            If the array is not a numeric raster on a regular grid; the message has ``name``.
        """
        array, is_geographic = _normalise_dimensions(array, name)
        if array.dtype.kind not in "buif" or not array.size:
            raise InputError(
                f"{name} has dtype {array.dtype} and shape {array.shape}. Pass a non-empty array "
                "of real numbers."
            )
        _validate_coordinates(array, name)
        dtype = _STORAGE_DTYPES.get(array.dtype.name, array.dtype.name)
        nodata, default_crs = array.rio.nodata, "EPSG:4326" if is_geographic else None
        profile = {
            "count": array.shape[0],
            "height": array.shape[1],
            "width": array.shape[2],
            "dtype": dtype,
            "crs": array.rio.crs.to_wkt() if array.rio.crs else default_crs,
            "transform": array.rio.transform(recalc=min(array.shape[1:]) > 1),
            "nodata": np.nan if nodata is None and array.dtype.kind == "f" else nodata,
        }
        scale, offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
        return cls(array, profile, _get_band_names(array), float(scale), float(offset))

    def compute_key(self) -> str:
        """Return a cache key of the pixels and metadata that is independent of Dask's chunks."""
        metadata = self.profile | {"transform": tuple(self.profile["transform"])}
        window_keys = [compute_cache_key(pixels) for _, pixels in self._iter_windows()]
        return compute_cache_key(
            repr((metadata, self.band_names, self.scale, self.offset)), *window_keys
        )

    def write(self, path: Path) -> None:
        """Write a lossless tiled GeoTIFF to ``path``. Raise `OSError` if it is incomplete."""
        roles = [ColorInterp.__members__.get(name.lower()) for name in self.band_names]
        options = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "if_safer"}
        if any(roles):
            # Otherwise GDAL declares any fourth uint8 band to be alpha.
            options["photometric"] = "minisblack"
        try:
            with rasterio.open(path, "w", "GTiff", **self.profile, **options) as raster:
                if any(roles):
                    raster.colorinterp = [role or ColorInterp.undefined for role in roles]
                if self.band_names:
                    raster.descriptions = self.band_names
                raster.scales = [self.scale] * raster.count
                raster.offsets = [self.offset] * raster.count
                for window, pixels in self._iter_windows():
                    raster.write(pixels, window=window)
            # GDAL only logs a full disk on closing, so the last window is read back.
            with rasterio.open(path) as raster:
                raster.read(window=window)
        except RasterioError as error:
            raise OSError(str(error)) from error

    def _iter_windows(self) -> Iterator[tuple[Window, Array]]:
        _, height, width = self.array.shape
        for row, col in product(range(0, height, _WINDOW_SIZE), range(0, width, _WINDOW_SIZE)):
            part = self.array[:, row : row + _WINDOW_SIZE, col : col + _WINDOW_SIZE]
            pixels = np.array(part.to_numpy(), self.profile["dtype"], order="C")
            if pixels.dtype.kind == "f":
                pixels[np.isnan(pixels)] = self.profile["nodata"]
            yield Window(col, row, pixels.shape[2], pixels.shape[1]), pixels


def _normalise_dimensions(array: xr.DataArray, name: str) -> tuple[xr.DataArray, bool]:
    """Return ``array`` in band, y, x order, and whether its dimensions are named as degrees."""
    spatial = next((pair for pair in _SPATIAL_DIMENSIONS if set(pair) <= set(array.dims)), ())
    others = [dim for dim in array.dims if dim not in spatial and array.sizes[dim] > 1]
    if not spatial or len(others) > 1:
        raise InputError(
            f"{name} has the dimensions {format_list(array.dims)}. Pass an array with y and x (or "
            "lat and lon) and at most one band dimension, using `.rename` or `.sel`."
        )
    array = array.squeeze([dim for dim in array.dims if dim not in (*spatial, *others)], drop=True)
    if spatial != ("y", "x"):
        array = array.rename(dict(zip(spatial, ("y", "x"), strict=True)))
    array = array if others else array.drop_vars("band", errors="ignore").expand_dims("band")
    return array.transpose(..., "y", "x"), spatial != ("y", "x")


def _validate_coordinates(array: xr.DataArray, name: str) -> None:
    if not {"x", "y"} <= set(array.coords):
        if array.rio.transform().is_identity:
            raise InputError(
                f"{name} has no x and y coordinates. Assign the pixel centres with "
                "`.assign_coords`, or a geotransform with `.rio.write_transform`."
            )
        return
    for axis in ("x", "y"):
        steps = np.diff(array[axis].to_numpy().astype(float))
        if len(steps) and not (abs(steps - steps.mean()) < 0.1 * abs(steps.mean())).all():
            raise InputError(
                f"{name} has irregular {axis} coordinates, with steps from {steps.min():g} to "
                f"{steps.max():g}. Resample it to a regular grid."
            )


def _get_band_names(array: xr.DataArray) -> tuple[str, ...]:
    labels = array[array.dims[0]].to_numpy()
    if labels.dtype.kind in "OU":
        return tuple(map(str, labels))
    long_names = np.atleast_1d(array.attrs.get("long_name", ()))
    return tuple(str(name or "") for name in long_names) if len(long_names) == len(labels) else ()
