"""Loading of a command's photos together with their votes or ratings."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd
from pyproj import CRS

from geoliv.core.errors import InputError, format_list
from geoliv.execution.context import ExecutionContext
from geoliv.features.photos.listing import list_photos, read_headers
from geoliv.perception.options import PerceptionOptions
from geoliv.perception.ratings import Judgements, Ratings, read_photo_column
from geoliv.perception.votes import VoteTable, read_votes
from geoliv.spatial.crs import LONLAT
from geoliv.spatial.staging import stage_input

log = logging.getLogger(__name__)

type TableSource = str | Path | pd.DataFrame
"""The path of a table, or a DataFrame or GeoDataFrame with the same columns."""

MISSING_PHOTOS_MESSAGE = "A model needs the photos. Give their directory or table with --photos."


@dataclass(frozen=True)
class JudgedPhotos:
    """The listed ``photos``, their ``judgements``, and the ``question`` that those answer."""

    photos: gpd.GeoDataFrame
    judgements: Judgements
    question: str | None


def load_photos(
    source: TableSource | None, options: PerceptionOptions, context: ExecutionContext
) -> gpd.GeoDataFrame:
    """List the photos of ``source``, with a ``reason`` for each whose file is unusable."""
    if source is None:
        raise InputError(MISSING_PHOTOS_MESSAGE)
    path = stage_input(source, "photos", context.cache)
    photos = list_photos(path, CRS(options.crs) if options.crs else None)
    if photos["path"].isna().all():
        return photos.assign(reason="no file named")
    return read_headers(photos, context.map)


def load_votes(
    source: TableSource,
    ids: pd.Index | None,
    options: PerceptionOptions,
    context: ExecutionContext,
    name: str = "votes",
) -> VoteTable:
    """Read the votes of ``source`` on the photos with ``ids``, and log the excluded counts.

    ``name`` identifies an in-memory table in messages.
    """
    table = _read_votes(source, ids, options, context, name)
    source_name = name if isinstance(source, pd.DataFrame) else Path(source).name
    log_exclusions(f"votes of {source_name}", table.excluded_counts)
    return table


def load_voted_photos(
    source: TableSource,
    options: PerceptionOptions,
    context: ExecutionContext,
    test_source: TableSource | None = None,
) -> tuple[gpd.GeoDataFrame, VoteTable]:
    """Load the photos and the votes of ``source``.

    Without ``options.photos``, the photos are the ids in ``source`` and ``test_source``.
    """
    photos, ids = None, None
    if options.photos is not None:
        photos = load_photos(options.photos, options, context)
        ids = pd.Index(photos["id"])
    elif test_source is not None:
        ids = _read_votes(source, None, options, context, "votes").ids
        ids = ids.union(_read_votes(test_source, None, options, context, "test").ids)
    table = load_votes(source, ids, options, context)
    if photos is None:
        missing_points = gpd.GeoSeries([None] * len(table.ids), crs=LONLAT)
        photos = gpd.GeoDataFrame({"id": table.ids, "path": None}, geometry=missing_points)
    if table.points is not None:
        photos.geometry = photos.geometry.fillna(table.points.to_crs(photos.crs))
    return photos, table


def load_judged_photos(
    source: TableSource,
    options: PerceptionOptions,
    context: ExecutionContext,
    test_source: TableSource | None = None,
) -> JudgedPhotos:
    """Load the ratings of ``source`` if ``options.rating`` is set, else call `load_voted_photos`.

    Without ``options.photos``, a table of ratings also lists the photos.
    """
    if not options.rating:
        photos, table = load_voted_photos(source, options, context, test_source)
        return JudgedPhotos(photos, table.votes, table.question)
    photos = load_photos(source if options.photos is None else options.photos, options, context)
    path, ids = stage_input(source, "ratings", context.cache), pd.Index(photos["id"])
    values = read_photo_column(
        path, options.rating, ids, numeric=True, skip_invalid=options.skip_invalid
    )
    log_exclusions("ratings", {"unknown photo": int((values.index < 0).sum())})
    ratings = Ratings(values.to_numpy()).reindex_photos(values.index.to_numpy(), len(photos))
    return JudgedPhotos(photos, ratings, options.question or options.rating)


def get_output_ids(photos: gpd.GeoDataFrame) -> pd.Series:
    """Return the ids of ``photos``, with absolute paths made relative to their common directory.

    A photo's id defaults to its path, which can contain a user name and must not reach outputs.
    """
    ids = photos["id"]
    paths = ids[photos["path"].notna()].loc[lambda names: names.map(os.path.isabs).astype(bool)]
    if paths.empty:
        return ids
    # Ids have forward slashes on every platform, and the prefix is cut at the last one.
    prefix_length = os.path.commonprefix(paths.tolist()).rfind("/") + 1  # noqa: RUF071
    return paths.str[prefix_length:].reindex(ids.index).fillna(ids)


def log_exclusions(subject: str, counts_by_reason: Mapping[str, int]) -> None:
    """Log a warning with the excluded ``counts_by_reason`` of ``subject``, unless all are 0."""
    if total := sum(counts_by_reason.values()):
        counts = format_list(f"{count:,} {reason}" for reason, count in counts_by_reason.items())
        log.warning(f"Excluded {total:,} of the {subject}: {counts}.")


def _read_votes(
    source: TableSource,
    ids: pd.Index | None,
    options: PerceptionOptions,
    context: ExecutionContext,
    name: str,
) -> VoteTable:
    path = stage_input(source, name, context.cache)
    return read_votes(path, ids, options.question, options.keep_flagged, options.skip_invalid)
