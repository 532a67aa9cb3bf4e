"""Photo coordinates, and spatially even sampling."""

import geopandas as gpd
import numpy as np
import pandas as pd
from pyproj import CRS
from scipy.spatial import KDTree

from geoliv.core.grid import Array
from geoliv.spatial.crs import LONLAT, get_transformer

_GEOCENTRIC = CRS.from_epsg(4978)


def build_points(photos: pd.DataFrame) -> gpd.GeoSeries:
    """Return a point for each row of ``photos``, or None where ``lon`` or ``lat`` is missing."""
    lonlat = photos[["lon", "lat"]].dropna()
    return gpd.GeoSeries.from_xy(lonlat["lon"], lonlat["lat"], crs=LONLAT).reindex(photos.index)


def compute_geocentric_coordinates(photos: pd.DataFrame) -> Array:
    """Convert ``lon`` and ``lat`` of ``photos`` to x, y and z in metres; NaN where missing.

    Euclidean distances between nearby points are then accurate anywhere on Earth.
    """
    lon, lat = photos[["lon", "lat"]].to_numpy(float).T
    xyz = np.column_stack(get_transformer(LONLAT, _GEOCENTRIC).transform(lon, lat, 0 * lon))
    return np.where(np.isfinite(xyz), xyz, np.nan)


def sample_farthest_points(points: Array, count: int, selected: Array) -> Array:
    """Extend a selection by farthest-point sampling.

    Parameters
    ----------
    points
        Cartesian coordinates, one row per point.
    count
        The size of the sample.
    selected
        A mask of the points that are already in the sample.

    Returns
    -------
    numpy.ndarray
        The mask of the extended sample.

    Examples
    --------
    >>> points = np.array([[0], [1], [2], [3], [50], [100]])
    >>> sample_farthest_points(points, 3, np.zeros(6, bool)).nonzero()[0].tolist()
    [0, 4, 5]
    """
    selected, tree = selected.copy(), KDTree(points)
    distances = np.where(selected, -1, KDTree(points[selected]).query(points)[0])
    for _ in range(min(count, len(points)) - selected.sum()):
        farthest = distances.argmax()
        # This distance is the maximum, so only points within it can get a nearer neighbour.
        radius = distances[farthest]
        nearby = tree.query_ball_point(points[farthest], radius) if radius else [farthest]
        new_distances = np.linalg.norm(points[nearby] - points[farthest], axis=1)
        distances[nearby] = np.minimum(distances[nearby], new_distances)
        selected[farthest], distances[farthest] = True, -1
    return selected
