"""Listing of photos and their metadata from a directory, a table or a vector file."""

import math
from collections import Counter
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from pyproj import CRS

from geoliv.config import PhotosSpec
from geoliv.core.discovery import find_files
from geoliv.core.errors import InputError, format_list
from geoliv.core.files import format_file_name
from geoliv.core.grid import Array
from geoliv.execution.mapping import Mapper, map_in_chunks, map_sequentially
from geoliv.spatial.crs import LONLAT, validate_datum_shift, wrap_longitude
from geoliv.spatial.geometry_parsing import COORDINATE_COLUMNS, has_coordinates, parse_points
from geoliv.spatial.images import IMAGE_SUFFIXES, ImageError, ImageHeader, read_header
from geoliv.spatial.staging import PHOTO_ID_COLUMNS, PHOTO_PATH_COLUMNS
from geoliv.spatial.tables import Table, is_table, read_table, resolve_container
from geoliv.spatial.vectors import read_vector

CREDIT_COLUMNS = ("author", "licence", "date", "link")

_COLUMN_ALIASES = {
    "id": PHOTO_ID_COLUMNS,
    "path": PHOTO_PATH_COLUMNS,
    "heading": ("heading", "compass_angle"),
    "street_heading": ("street_heading",),
    "panorama": ("panorama", "is_pano"),
    "author": ("author",),
    "licence": ("licence", "license"),
    "date": ("date",),
    "link": ("link",),
}
_BOOLEANS = dict.fromkeys(["true", "yes", "ja", "waar", "1", "1.0"], True)
_BOOLEANS |= dict.fromkeys(["false", "no", "nee", "onwaar", "0", "0.0"], False)


def list_photos(source: Path, crs: CRS | None = None) -> gpd.GeoDataFrame:
    """List photos without opening any image file.

    Parameters
    ----------
    source
        A directory, searched with `find_files`, or a table or vector file whose paths are
        absolute or relative to it.
    crs
        The CRS of a table's x and y columns.

    Returns
    -------
    geopandas.GeoDataFrame
        ``id``, ``path`` (absolute), ``heading``, ``street_heading``, ``panorama``, the
        `CREDIT_COLUMNS` and a point. Any value except ``id`` may be missing. ``id`` is unique,
        and defaults to a relative path as listed, or to the file name of an absolute one.

    Raises
    ------
    InputError
        If ``source`` is unreadable or empty, or has an invalid value or an ambiguous id.
    """
    points = gpd.GeoSeries(crs=LONLAT)
    if source.is_dir():
        files = (file for file in find_files(source) if file.suffix.lower() in IMAGE_SUFFIXES)
        names = sorted(file.relative_to(source).as_posix() for file in files)
        table, directory = Table(source.name, pd.DataFrame({"path": names}), ("path",)), source
    elif is_table(source):
        aliases = [alias for names in _COLUMN_ALIASES.values() for alias in names]
        table = read_table(source, [*aliases, *COORDINATE_COLUMNS])
        directory = resolve_container(source).parent
        if has_coordinates(table):
            points = parse_points(table, crs)
    else:
        (table, geometries), directory = read_vector(source, crs=crs), source.parent
        points = geometries.representative_point()
    if points.crs.is_geographic and (points.x.abs() > 180).any():
        is_wrapped = points.x.abs() > 180
        lon, lat = wrap_longitude(points.x[is_wrapped]), points.y[is_wrapped]
        points[is_wrapped] = gpd.points_from_xy(lon, lat, crs=points.crs)
    if not len(table.rows):
        raise InputError(
            f"{format_file_name(source)} lists no photos. Use a directory of JPEG, PNG or HEIC "
            f"files, or a table with a column path (it has: {format_list(table.header)})."
        )
    attributes = _parse_attributes(table, directory)
    photos = gpd.GeoDataFrame(attributes, geometry=points.reindex(table.rows.index))
    return _deduplicate_rows(photos, table).reset_index(drop=True)


def read_headers(photos: gpd.GeoDataFrame, mapper: Mapper = map_sequentially) -> gpd.GeoDataFrame:
    """Fill missing positions, headings and panorama flags from each file's EXIF and XMP.

    Parameters
    ----------
    photos
        The result of `list_photos`.
    mapper
        Runs the reads in parallel.

    Returns
    -------
    geopandas.GeoDataFrame
        ``photos`` plus ``reason``: why the file is unusable, or missing if it is usable.
    """
    return _merge_headers(photos, _read_header_table(photos, mapper))


def _read_header_table(photos: gpd.GeoDataFrame, mapper: Mapper) -> pd.DataFrame:
    rows = map_in_chunks(mapper, _try_read_header, photos["path"].tolist(), "Reading photo headers")
    headers = pd.DataFrame(rows, photos.index, [*ImageHeader._fields, "reason"])
    return headers.astype({"lon": float, "lat": float, "heading": float, "reason": "str"})


def _merge_headers(photos: gpd.GeoDataFrame, headers: pd.DataFrame) -> gpd.GeoDataFrame:
    gps = headers[photos.geometry.isna()].dropna(subset=["lon", "lat"])
    photos = photos.assign(
        heading=photos["heading"].fillna(headers["heading"]),
        panorama=photos["panorama"].fillna(headers["panorama"].astype(bool)).astype(bool),
        reason=headers["reason"],
    )
    if len(gps):
        validate_datum_shift(LONLAT, photos.crs, "The photos' GPS positions")
        points = gpd.GeoSeries.from_xy(gps["lon"], gps["lat"], crs=LONLAT)
        photos.loc[gps.index, "geometry"] = points.to_crs(photos.crs)
    return photos


def locate_photos(
    spec: PhotosSpec, crs: CRS | None, mapper: Mapper = map_sequentially
) -> gpd.GeoDataFrame:
    """List the photos of a catalog entry, with their positions.

    Parameters
    ----------
    spec
        The catalog's ``photos`` section.
    crs
        The CRS of a table's x and y columns if ``spec.crs`` is not set.
    mapper
        Runs the header reads in parallel.

    Returns
    -------
    geopandas.GeoDataFrame
        As from `read_headers`. A photo without a position has a ``reason``.

    Raises
    ------
    InputError
        If no photo is usable.
    """
    photos = list_photos(spec.path, CRS(spec.crs) if spec.crs else crs)
    if spec.panoramas is not None:
        photos["panorama"] = spec.panoramas
    headers = _read_header_table(photos, mapper)
    photos = _merge_headers(photos, headers)
    is_missing = photos.geometry.isna()
    photos = exclude_photos(photos, is_missing & headers["lacks_hemisphere"], "no GPS hemisphere")
    photos = exclude_photos(photos, is_missing, "no position")
    if photos["reason"].notna().all():
        raise build_no_usable_photos_error(photos, spec.path)
    return photos


def build_no_usable_photos_error(photos: gpd.GeoDataFrame, source: Path) -> InputError:
    """Build the error for a ``source`` whose ``photos`` all have a ``reason``, with the counts."""
    counts = photos["reason"].value_counts()
    summary = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
    return InputError(
        f"No photo of {format_file_name(source)} can be used: {summary}. Photos need a GPS "
        "position, or a table with columns path (relative to the table), lat and lon."
    )


def exclude_photos(photos: gpd.GeoDataFrame, mask: Array, reason: str) -> gpd.GeoDataFrame:
    """Return ``photos`` with ``reason`` set where ``mask`` is true, unless they have one."""
    return photos.assign(reason=photos["reason"].mask(mask & photos["reason"].isna(), reason))


def _try_read_header(path: str | float) -> tuple[object, ...]:
    """Return the fields of `ImageHeader` and the error message, if any. ``path`` may be NaN."""
    try:
        if not isinstance(path, str):
            raise ImageError("no file named")
        return (*read_header(Path(path)), None)
    except ImageError as error:
        return (*ImageHeader(math.nan, math.nan, math.nan, False), str(error))


def _parse_attributes(table: Table, directory: Path) -> pd.DataFrame:
    columns = {name: table.find_column(aliases) for name, aliases in _COLUMN_ALIASES.items()}
    if not (id_column := columns["id"] or columns["path"]):
        raise InputError(
            f"{table.name} doesn't name its photos: its columns are {format_list(table.header)}. "
            "Add a column path."
        )
    empty = pd.Series(np.nan, table.rows.index, "str")
    texts = {name: table.get_text(column) if column else empty for name, column in columns.items()}
    listed_paths = texts["path"].str.replace("\\", "/")
    ids = texts["id"].fillna(_build_default_ids(listed_paths))
    if ids.isna().any():
        raise table.build_value_error(
            ids.isna().idxmax(), id_column, "names no photo. Fill it in, or delete the row."
        )
    panorama = texts["panorama"].str.lower().map(_BOOLEANS).astype("boolean")
    if (is_invalid := panorama.isna() & texts["panorama"].notna()).any():
        raise table.build_value_error(
            is_invalid.idxmax(), str(columns["panorama"]), "is not true or false."
        )
    headings = {
        name: table.parse_numbers(column) if (column := columns[name]) else np.nan
        for name in ("heading", "street_heading")
    }
    root = directory.absolute()
    paths = listed_paths.map(lambda path: str(root / path), na_action="ignore").astype("str")
    credits = {name: texts[name] for name in CREDIT_COLUMNS}
    return pd.DataFrame({"id": ids, "path": paths, **headings, "panorama": panorama, **credits})


def _build_default_ids(paths: pd.Series) -> pd.Series:
    """Shorten each absolute path to its shortest unique suffix, since ids appear in outputs."""
    is_absolute = paths.str.match(r"/|~/|[A-Za-z]:/|file:", na=False)
    relative_paths = set(paths[~is_absolute])
    remaining, part_count = set(paths[is_absolute]), 1
    ids: dict[str, str] = {}
    while remaining:
        suffixes = {path: "/".join(path.split("/")[-part_count:]) for path in remaining}
        counts = Counter(suffixes.values())
        ids |= {
            path: suffix
            for path, suffix in suffixes.items()
            if suffix == path or (counts[suffix] == 1 and suffix not in relative_paths)
        }
        remaining, part_count = remaining - ids.keys(), part_count + 1
    return paths.mask(is_absolute, paths.map(ids))


def _deduplicate_rows(photos: gpd.GeoDataFrame, table: Table) -> gpd.GeoDataFrame:
    """Drop repeated rows, refuse an ambiguous explicit id, and number repeated default ids."""
    photos = photos[~photos[["id", "path"]].assign(wkb=photos.geometry.to_wkb()).duplicated()]
    occurrence = photos.groupby("id").cumcount()
    if occurrence.any() and (column := table.find_column(_COLUMN_ALIASES["id"])):
        problem = "is listed earlier with another file or position. Keep one row for each photo."
        raise table.build_value_error(occurrence.idxmax(), column, problem)
    numbered_ids = photos["id"] + "#" + occurrence.astype(str)
    return photos.assign(id=photos["id"].mask(occurrence > 0, numbered_ids))
