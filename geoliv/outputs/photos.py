"""Output tables and layers that list photos."""

import os
from contextlib import suppress
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geoliv.spatial.crs import LONLAT
from geoliv.spatial.table_writers import write_csv

EXCLUDED_PHOTOS_NAME = "photos_left_out.csv"


def get_relative_path(path: str, directory: Path) -> str:
    """Return ``path`` relative to the resolved ``directory``, with forward slashes."""
    with suppress(ValueError):  # On Windows, a path on another drive stays absolute.
        path = os.path.relpath(Path(path).resolve(), directory)
    return Path(path).as_posix()


def build_photo_table(photos: gpd.GeoDataFrame, directory: Path) -> pd.DataFrame:
    """Convert ``photos`` to a catalog's photo table, with paths relative to ``directory``."""
    points = photos.geometry.to_crs(LONLAT)
    table = pd.DataFrame(photos.drop(columns=["geometry", "reason", "same_as"], errors="ignore"))
    return table.assign(path=_get_relative_paths(photos, directory), lat=points.y, lon=points.x)


def build_photo_points(photos: gpd.GeoDataFrame, directory: Path) -> gpd.GeoDataFrame:
    """Build the point layer of the ``photos`` in and near the area.

    ``status`` is ``used`` or the reason for exclusion, and ``path`` is relative to ``directory``.
    """
    points = photos[photos.geometry.notna() & (photos["reason"] != "outside the area")]
    points = points.assign(
        status=points["reason"].fillna("used"), path=_get_relative_paths(points, directory)
    )
    return points[["id", "status", "path", "author", "licence", "date", "geometry"]]


def write_excluded_photos(directory: Path, photos: gpd.GeoDataFrame) -> None:
    """Write the ``photos`` that have a ``reason`` to `EXCLUDED_PHOTOS_NAME` in ``directory``."""
    excluded = photos.loc[photos["reason"].notna(), ["id", "reason", "same_as"]]
    write_csv(directory / EXCLUDED_PHOTOS_NAME, excluded)


def _get_relative_paths(photos: gpd.GeoDataFrame, directory: Path) -> pd.Series:
    return photos["path"].map(get_relative_path, "ignore", directory=directory.resolve())
