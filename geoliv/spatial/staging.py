"""Staging of in-memory inputs as content-addressed files in the cache.

Every later stage, including cache keys and worker processes, then handles files only. Tables become
Parquet, vector data GeoParquet and arrays GeoTIFF, all of which preserve values and dtypes.
"""

import io
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoliv.core.errors import InputError
from geoliv.execution.cache import Cache, compute_cache_key

if TYPE_CHECKING:
    import pandas as pd

PHOTO_ID_COLUMNS = ("id", "photo_id", "image_id")
PHOTO_PATH_COLUMNS = ("path", "file", "filename", "file_name", "filepath", "photo", "image")


def stage_input(value: Any, name: str, cache: Cache) -> Path:
    """Return the path of an input, after writing it to ``cache`` if it is an in-memory object.

    Parameters
    ----------
    value
        A path, GeoDataFrame, GeoSeries, DataFrame, Series or xarray DataArray.
    name
        The role of the input, such as ``"scores"``, which error messages show as its file name.
        In a table named ``"photos"``, relative paths resolve against the working directory.
    cache
        The cache, whose stage ``inputs`` receives the file.

    Raises
    ------
    InputError
        If ``value`` has another type, or is an array that is not a regular georeferenced raster.
    """
    if isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    stem = re.sub(r"\W", "_", name)
    if _is_instance(value, "xarray", "DataArray"):
        from geoliv.spatial.array_raster import ArrayRaster

        raster = ArrayRaster.from_data_array(value, name)
        return cache.ensure_file("inputs", f"{stem}-{raster.compute_key()}", ".tif", raster.write)
    if not _is_instance(value, "pandas", "DataFrame", "Series"):
        raise InputError(
            f"{name} has the unsupported type {type(value).__name__}. Pass a path, a GeoDataFrame, "
            "a DataFrame or an xarray DataArray."
        )
    import numpy as np

    frame = _normalise_frame(value, name)
    buffer = io.BytesIO()
    (_resolve_photo_paths(frame) if name == "photos" else frame).to_parquet(buffer, index=False)
    # The serialised file covers values, dtypes, column names, geometries and the CRS.
    content = buffer.getbuffer()
    key = f"{stem}-{compute_cache_key(np.frombuffer(content, np.uint8))}"
    return cache.ensure_file("inputs", key, ".parquet", lambda path: path.write_bytes(content))


def stage_dataset(dataset: Mapping[str, Any], cache: Cache) -> dict[str, Any]:
    """Return a copy of ``dataset`` in which in-memory inputs and paths are replaced by strings.

    Parameters
    ----------
    dataset
        A mapping with the keys of a catalog entry. Any value may be an object that `stage_input`
        accepts, or a list of them, either directly or under ``data`` in place of ``path``.
    cache
        The cache, whose stage ``inputs`` receives the files.

    Raises
    ------
    InputError
        If a section has both ``data`` and ``path``, or `stage_input` rejects an object.
    """
    return {key: _stage_value(value, str(key).lower(), cache) for key, value in dataset.items()}


def _stage_value(value: Any, name: str, cache: Cache) -> Any:
    if isinstance(value, Mapping):
        return _stage_section(value, name, cache)
    if isinstance(value, list | tuple):
        return [
            _stage_value(item, f"{name}_{number}", cache) for number, item in enumerate(value, 1)
        ]
    if value is None or isinstance(value, str | int | float):
        return value
    if _is_instance(value, "numpy", "generic", "ndarray") and value.ndim <= 1:
        return value.tolist()
    if _is_instance(value, "pyproj", "CRS") or _is_instance(value, "rasterio.crs", "CRS"):
        return value.to_wkt()
    return str(stage_input(value, name, cache))


def _stage_section(section: Mapping[Any, Any], name: str, cache: Cache) -> Any:
    if {"data", "path"} <= (keys := {str(key).lower() for key in section}):
        raise InputError(f"{name} has both `data` and `path`. Remove one of them.")
    staged = {}
    for key, value in section.items():
        if str(key).lower() in ("data", "path"):
            staged["path"] = _stage_value(value, name, cache)
        else:
            staged[key] = _stage_value(value, f"{name}_{key}", cache)
    # A bare path is valid for every input, including those that have no `path` key.
    return staged["path"] if keys == {"data"} and isinstance(staged["path"], str) else staged


def _is_instance(value: Any, module_name: str, *class_names: str) -> bool:
    """Check a type without an import: no instance exists unless its module is already loaded."""
    module = sys.modules.get(module_name)
    return any(isinstance(value, getattr(module, name, ())) for name in class_names)


def _normalise_frame(value: Any, name: str) -> pd.DataFrame:
    """Return a frame that Parquet can store, with a named or text index turned into columns."""
    import geopandas as gpd
    import pandas as pd

    if isinstance(value, gpd.GeoSeries):
        value = value.to_frame("geometry")
    elif isinstance(value, pd.Series):
        value = value.to_frame(name if value.name is None else value.name)
    frame = value.set_axis([str(column) for column in value.columns], axis="columns")
    if frame.columns.has_duplicates:
        duplicate = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{name} has several columns named {duplicate!r}. Rename them.")
    if frame.index.names == [None] and frame.index.inferred_type == "string":
        frame = frame.rename_axis("id")
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True).infer_objects()
    frame = frame.astype({column: "str" for column in frame if frame[column].dtype == object})
    if isinstance(frame, gpd.GeoDataFrame) and frame.active_geometry_name not in frame:
        frame = pd.DataFrame(frame)
    frame.attrs = {}
    return frame


def _resolve_photo_paths(photos: pd.DataFrame) -> pd.DataFrame:
    """Make the photos' paths absolute, keeping relative paths as the default ids."""
    from geoliv.spatial.tables import normalise_column_name

    columns = {normalise_column_name(column): column for column in photos}
    path_column = next((columns[name] for name in PHOTO_PATH_COLUMNS if name in columns), None)
    if path_column is None:
        return photos
    id_column = next((columns[name] for name in PHOTO_ID_COLUMNS if name in columns), "id")
    paths = photos[path_column].astype("str").str.strip().str.replace("\\", "/")
    paths = paths.mask(paths == "")
    absolute_paths = paths.map(
        lambda path: Path(os.path.expanduser(path)).absolute().as_posix(), na_action="ignore"
    )
    default_ids = paths.mask(paths == absolute_paths)
    photos = photos.assign(**{path_column: absolute_paths})
    if id_column in photos:
        photos[id_column] = photos[id_column].astype("str").fillna(default_ids)
    elif default_ids.notna().any():
        photos[id_column] = default_ids
    return photos
