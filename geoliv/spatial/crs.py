"""Selection of a metric CRS, and coordinate transformations that refuse an unknown datum shift."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pyproj import CRS, Proj, Transformer
from pyproj.exceptions import ProjError

from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Array, Bounds

LONLAT = CRS.from_epsg(4326)

_SCALE_TOLERANCE = 0.05
_NETHERLANDS_BOUNDS = (3.2, 50.7, 7.3, 53.7)


def normalise_crs(crs: Any) -> CRS:
    """Return the horizontal component of ``crs``, in its EPSG form if it has one.

    ``crs`` is anything that `pyproj.CRS.from_user_input` accepts, including rasterio's CRS.
    """
    return _parse_crs(crs if isinstance(crs, str) else CRS.from_user_input(crs).to_wkt())


@lru_cache(maxsize=64)
def _parse_crs(text: str) -> CRS:
    crs = CRS(text)
    crs = crs.to_2d() if crs.is_compound else crs
    return CRS.from_epsg(epsg) if (epsg := crs.to_epsg()) else crs


@lru_cache(maxsize=64)
def get_transformer(source: CRS, target: CRS) -> Transformer:
    """Return a cached x, y transformer from ``source`` to ``target``.

    It may be a ballpark transformation; `validate_datum_shift` rules those out.

    Raises
    ------
    InputError
        If PROJ has no transformation between the two.
    """
    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        raise InputError(
            f"Coordinates in {source.name!r} can't be transformed to {target.name!r}. Assign the "
            "data's actual CRS as an EPSG code."
        ) from error


def validate_datum_shift(source: CRS, target: CRS, name: str) -> None:
    """Check that the datum shift from ``source`` to ``target``, often 100 m or more, is known.

    Raises
    ------
    InputError
        If the ellipsoids differ and only a ballpark transformation exists. The message starts
        with ``name``, the name of the input.
    """
    get_transformer(source, target)
    radii = [crs.ellipsoid.semi_major_metre for crs in (source, target) if crs.ellipsoid]
    if max(radii) - min(radii) < 1:
        return
    try:
        Transformer.from_crs(source, target, allow_ballpark=False)
    except ProjError:
        raise InputError(
            f"{name} can't be reprojected to the grid: no datum shift is known from "
            f"{source.name!r} to {target.name!r}, so positions could be off by a whole cell. "
            "Specify both CRSs as EPSG codes, such as EPSG:28992."
        ) from None


def transform_bounds(bounds: Bounds, source: CRS, target: CRS) -> Bounds:
    """Return the bounds in ``target`` that enclose ``bounds``, which are in ``source``.

    Geographic bounds that cross the antimeridian have ``west > east``.
    """
    return bounds if source == target else get_transformer(source, target).transform_bounds(*bounds)


def wrap_longitude(lon: ArrayLike, centre: float = 0) -> Array:
    """Shift ``lon`` by multiples of 360 degrees to within 180 degrees of ``centre``.

    >>> wrap_longitude([4.5, 181, -179], centre=170).tolist()
    [4.5, 181.0, 181.0]
    """
    degrees = np.asarray(lon, float)
    return np.asarray(degrees - 360 * np.round((degrees - centre) / 360))


def compute_median_lonlat(lon: ArrayLike, lat: ArrayLike) -> tuple[float, float]:
    """Compute the median position of points, which may lie on both sides of the antimeridian.

    Parameters
    ----------
    lon, lat
        Degrees, in any longitude convention. Points with a non-finite coordinate are ignored.

    Returns
    -------
    lon, lat : float
        Degrees, with ``lon`` from -180 to 180.

    Examples
    --------
    >>> compute_median_lonlat([179.0, -178.0], [-16.0, -17.0])
    (-179.5, -16.5)
    """
    points = np.array([lon, lat], float)
    lon, lat = points[:, np.isfinite(points).all(axis=0)]
    circular_mean = float(np.angle(np.exp(1j * np.radians(lon)).sum(), deg=True))
    median_lon = np.median(wrap_longitude(lon, circular_mean))
    return float(wrap_longitude(median_lon)), float(np.median(lat))


def is_true_metres(crs: CRS, lon: float, lat: float) -> bool:
    """Return whether a unit of ``crs`` is within 5% of a ground metre at ``lon``, ``lat``."""
    if not crs.is_projected or crs.axis_info[0].unit_conversion_factor != 1:
        return False
    if crs.to_epsg() == 3857:
        return False
    factors = Proj(crs).get_factors(lon, lat)
    scales = np.array([factors.tissot_semimajor, factors.tissot_semiminor])
    return bool(np.all(np.abs(scales - 1) < _SCALE_TOLERANCE))


def choose_crs(candidates: Iterable[CRS], lon: float, lat: float) -> CRS:
    """Choose a CRS in true metres for data at ``lon``, ``lat`` (degrees).

    Returns
    -------
    pyproj.CRS
        The first of ``candidates`` that is valid there; else RD New in the Netherlands; else the
        UTM zone.
    """
    for crs in candidates:
        area = crs.area_of_use
        if is_true_metres(crs, lon, lat) and (
            not area or _contains_point(area.bounds, lon, lat, margin=5)
        ):
            return crs
    if _contains_point(_NETHERLANDS_BOUNDS, lon, lat):
        return RD
    zone = int((lon + 180) // 6) % 60 + 1
    return CRS.from_epsg((32600 if lat >= 0 else 32700) + zone)


def _contains_point(bounds: Bounds, lon: float, lat: float, margin: float = 0) -> bool:
    west, south, east, north = bounds
    width = east - west if east >= west else east - west + 360
    contains_lon = (lon - west + margin) % 360 <= width + 2 * margin
    return contains_lon and south - margin <= lat <= north + margin
