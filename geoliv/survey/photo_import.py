"""Synchronisation of a survey's photos with a table, a vector file or a directory."""

import math
import os
import time
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geoliv.core.errors import InputError, format_list
from geoliv.core.files import compute_sha256
from geoliv.execution.mapping import Mapper, map_in_chunks, map_sequentially
from geoliv.features.photos.listing import exclude_photos, read_headers
from geoliv.spatial.crs import LONLAT
from geoliv.survey.database import Database
from geoliv.survey.positions import (
    build_points,
    compute_geocentric_coordinates,
    sample_farthest_points,
)


def import_photos(
    database: Database,
    source: str,
    photos: gpd.GeoDataFrame,
    sample: int | None = None,
    mapper: Mapper = map_sequentially,
) -> gpd.GeoDataFrame:
    """Add the new photos of one source, and withdraw those that it no longer lists.

    Parameters
    ----------
    database
        The survey, which may be running.
    source
        The name under which the database records the origin of ``photos``.
    photos
        The result of `list_photos`.
    sample
        The size of a spatially even sample, which retains the source's listed photos. The default
        is the last value given for ``source``.
    mapper
        Distributes the reading of new files.

    Returns
    -------
    geopandas.GeoDataFrame
        ``photos``, with a ``reason`` for each excluded photo.

    Raises
    ------
    InputError
        If no photo is usable, or an existing id refers to a different image.
    """
    samples = database.get_metadata("samples", {})
    samples[source] = sample = sample or samples.get(source)
    stored = database.read_photos().set_index("id").reindex(photos["id"]).set_axis(photos.index)
    import_times = database.get_metadata("import_times", {})
    previous_time, import_times[source] = import_times.get(source, 0), time.time()
    was_verified = stored["listed"].eq(True) & (stored["source"] == source)
    paths = photos["path"][was_verified & (photos["path"] == stored["path"])]
    unchanged_rows = [row for row, path in paths.items() if _get_change_time(path) < previous_time]
    photos = _read_new_headers(photos.to_crs(LONLAT), stored, unchanged_rows, mapper)
    if sample:
        photos = exclude_photos(photos, photos["lon"].isna(), "no position to sample by")
        usable = photos[photos["reason"].isna()]
        is_listed = stored["listed"][usable.index].eq(True).to_numpy()
        mask = sample_farthest_points(compute_geocentric_coordinates(usable), sample, is_listed)
        photos = exclude_photos(photos, ~photos.index.isin(usable.index[mask]), "not in the sample")

    usable = photos[photos["reason"].isna()]
    if usable.empty:
        raise InputError(
            f"{source} has no usable photo ({format_exclusions(photos)}). It needs a column 'path' "
            "with paths relative to the table and, for --sample, a position for each photo."
        )
    new_paths = usable["path"][usable["digest"].isna()]
    digests = map_in_chunks(mapper, _compute_digest, new_paths.tolist(), "Reading photos")
    usable = usable.fillna({"digest": pd.Series(digests, new_paths.index, "str")})
    old_digests = stored["digest"][usable.index]
    if len(changed_ids := usable["id"][old_digests.notna() & (old_digests != usable["digest"])]):
        raise InputError(
            f"{database.path} has different images under these ids of {Path(source).name}: "
            f"{format_list(changed_ids, 5)}. Their votes would be merged. Give the new images new "
            "ids, or start another survey with --db."
        )
    with database.transaction():
        database.replace_photos(source, usable)
        database.set_metadata("samples", samples)
        database.set_metadata("import_times", import_times)
    return photos.drop(columns=["digest", "lon", "lat"])


def format_exclusions(photos: pd.DataFrame) -> str:
    """Format the count and an example id for each ``reason`` in ``photos``."""
    groups = photos.groupby("reason")["id"]
    return "; ".join(f"{len(ids):,} {reason}, such as {ids.iloc[0]!r}" for reason, ids in groups)


def _read_new_headers(
    photos: gpd.GeoDataFrame, stored: pd.DataFrame, unchanged_rows: list[int], mapper: Mapper
) -> gpd.GeoDataFrame:
    """Add header fields, taking them from ``stored`` for the ``unchanged_rows``."""
    is_unchanged = photos.index.to_series().isin(unchanged_rows)
    unchanged = photos.assign(
        panorama=photos["panorama"].fillna(stored["panorama"].astype("boolean")),
        geometry=photos.geometry.fillna(build_points(stored)),
    )[is_unchanged]
    photos = pd.concat([unchanged, read_headers(photos[~is_unchanged], mapper)]).sort_index()
    return photos.astype({"panorama": bool}).assign(
        digest=stored["digest"].where(is_unchanged).astype("str"),
        lon=photos.geometry.x,
        lat=photos.geometry.y,
    )


def _get_change_time(path: str) -> float:
    """Return the Unix time of the last change. Copying a file over ``path`` may keep its mtime."""
    try:
        status = os.stat(path)
    except OSError:
        return math.inf
    return max(status.st_mtime, status.st_ctime)


def _compute_digest(path: str) -> str:
    return compute_sha256(Path(path))[:32]
