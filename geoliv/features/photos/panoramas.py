"""Reprojection of equirectangular 360-degree panoramas to perspective views."""

from functools import lru_cache

import geopandas as gpd
import numpy as np
import pandas as pd
import scipy  # Imports `ndimage` lazily.
import shapely
from PIL import Image
from pyproj import Geod

from geoliv.core.grid import Array
from geoliv.spatial.crs import LONLAT, get_transformer

_FIELD_OF_VIEW = 90
"""The horizontal field of view, in degrees."""

MAX_BUILDING_DISTANCE = 50
"""The maximum distance in metres from a panorama to the building that its view faces."""


def plan_views(photos: gpd.GeoDataFrame, buildings: gpd.GeoSeries | None = None) -> pd.Series:
    """Choose the view directions of each photo.

    A panorama with a known heading has one view, towards the nearest building within 50 m. Any
    other panorama has two, perpendicular to the street, which is assumed to run through the
    image's centre unless ``street_heading`` is given.

    Parameters
    ----------
    photos
        Points with the columns ``panorama``, ``heading`` and ``street_heading``.
    buildings
        Footprints in the CRS of ``photos``, which must then be in metres.

    Returns
    -------
    pandas.Series
        Degrees clockwise from the image's centre, indexed by photo, with one row per view. A
        perspective photo has a single NaN.
    """
    panoramas = photos[photos["panorama"]]
    to_building = pd.Series(dtype=float)
    if buildings is not None:
        bearings = _compute_building_bearings(panoramas.geometry, buildings)
        to_building = (bearings - panoramas["heading"]).dropna()
    remaining = panoramas.drop(to_building.index)
    along_street = (remaining["street_heading"] - remaining["heading"]).fillna(0)
    perspective = pd.Series(np.nan, photos.index[~photos["panorama"]])
    directions = pd.concat([perspective, to_building, along_street - 90, along_street + 90])
    return (directions % 360).sort_index(kind="stable")


def render_perspective(
    panorama: Image.Image, direction: float, size: tuple[int, int]
) -> Image.Image:
    """Render the view of a level pinhole camera with a 90-degree horizontal field of view.

    Parameters
    ----------
    panorama
        An equirectangular RGB image.
    direction
        The optical axis, in degrees clockwise from the panorama's centre.
    size
        Width and height of the view, in pixels.
    """
    azimuth, elevation = _compute_ray_angles(size)
    x = ((azimuth + direction) / 360 + 0.5) * panorama.width - 0.5
    y = (0.5 - elevation / 180) * panorama.height - 0.5
    channels = [
        scipy.ndimage.map_coordinates(channel, [y, x], order=1, mode="grid-wrap")
        for channel in np.asarray(panorama).transpose(2, 0, 1)
    ]
    return Image.fromarray(np.dstack(channels))


@lru_cache(maxsize=4)
def _compute_ray_angles(size: tuple[int, int]) -> tuple[Array, Array]:
    """Compute each pixel's azimuth and elevation relative to the optical axis, in degrees."""
    width, height = size
    focal_length = width / 2 / np.tan(np.radians(_FIELD_OF_VIEW / 2))
    x, y = np.meshgrid(np.arange(width) - (width - 1) / 2, (height - 1) / 2 - np.arange(height))
    azimuth, elevation = np.arctan2(x, focal_length), np.arctan2(y, np.hypot(x, focal_length))
    return np.degrees(azimuth), np.degrees(elevation)


def _compute_building_bearings(points: gpd.GeoSeries, buildings: gpd.GeoSeries) -> pd.Series:
    """Compute the true bearing to the nearest footprint, for points near but outside one."""
    point_indices, building_indices = buildings.sindex.nearest(
        points, return_all=False, max_distance=MAX_BUILDING_DISTANCE
    )
    lines = shapely.shortest_line(
        points.to_numpy()[point_indices], buildings.to_numpy()[building_indices]
    )
    lon, lat = get_transformer(points.crs, LONLAT).transform(*shapely.get_coordinates(lines).T)
    bearing, _, distance = Geod(ellps="WGS84").inv(lon[::2], lat[::2], lon[1::2], lat[1::2])
    return pd.Series(bearing, points.index[point_indices])[distance > 0]
