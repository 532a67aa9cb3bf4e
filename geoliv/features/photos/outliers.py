"""Exclusion of photos whose position is far from all the others."""

import geopandas as gpd
import numpy as np
from pyproj import Geod

from geoliv.core.errors import format_list
from geoliv.features.photos.listing import exclude_photos
from geoliv.spatial.crs import LONLAT, compute_median_lonlat

_MIN_OUTLIER_DISTANCE = 250_000
"""In metres from the median position. Nearer photos always fit within the limit on an area."""
_MIN_DISTANCE_RATIO = 10
"""An outlier is also this many times farther from the median position than the median photo."""
_MAX_OUTLIER_FRACTION, _MAX_OUTLIER_COUNT = 0.1, 3
"""A distant group that exceeds both is a second study area, so the user has to choose."""


def exclude_distant_photos(photos: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Exclude isolated distant photos, for a run whose area is derived from the photos.

    Parameters
    ----------
    photos
        The result of `locate_photos`.

    Returns
    -------
    geopandas.GeoDataFrame
        ``photos``, with the ``reason`` "far from the other photos" for outliers. Distant photos
        are named in ``attrs["warnings"]``, even if there are too many to exclude.
    """
    points = photos.geometry[photos["reason"].isna()].to_crs(LONLAT)
    lon, lat = points.x.to_numpy(), points.y.to_numpy()
    median_lon, median_lat = (np.full(len(lon), value) for value in compute_median_lonlat(lon, lat))
    distances = Geod(ellps="WGS84").inv(median_lon, median_lat, lon, lat)[2]
    distances = np.nan_to_num(distances, nan=np.inf)
    threshold = max(_MIN_OUTLIER_DISTANCE, _MIN_DISTANCE_RATIO * float(np.median(distances)))
    distant = points.index[distances > threshold]
    if distant.empty:
        return photos
    message = (
        f"{len(distant):,} photo(s) lie over {threshold / 1000:,.0f} km from the median position "
        f"of the photos: {format_list(photos['id'][distant], 3)}."
    )
    is_isolated = len(distant) <= max(_MAX_OUTLIER_COUNT, _MAX_OUTLIER_FRACTION * len(points))
    remedy = "They are left out. Correct their positions, or set `area:` to map them."
    warning = f"{message} {remedy if is_isolated else 'Set `area:` to map one region.'}"
    warnings = [*photos.attrs.get("warnings", []), warning]
    is_outlier = photos.index.isin(distant) & is_isolated
    photos = exclude_photos(photos, is_outlier, "far from the other photos")
    photos.attrs["warnings"] = warnings
    return photos
