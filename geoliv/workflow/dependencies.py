"""The files that ``predict-grid`` reads and writes, for its run manifest."""

import glob
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from geoliv.config import DEFAULT_CATALOG, is_url, read_dataset
from geoliv.core.grid import RD
from geoliv.execution.run_manifest import FileDependencies
from geoliv.features.photos.listing import list_photos
from geoliv.outputs.output_directory import list_published_files
from geoliv.spatial.rasters import RASTER_SUFFIXES, open_raster
from geoliv.spatial.tiles import find_tiles


def list_input_files(options: Mapping[str, Any]) -> FileDependencies | None:
    """Return every file that a run with the command-line ``options`` may read.

    The result is None if an input could change without a local file changing.
    """
    if options.get("area"):
        return None
    catalog = Path(options.get("catalog", DEFAULT_CATALOG)).expanduser().absolute()
    _, entry = read_dataset(catalog, options.get("dataset"))
    if entry.has_services:
        return None
    dataset = entry.files
    # Every string is treated as a path, so that no catalog key can be overlooked.
    strings = list(_iter_strings(entry.model_dump(exclude={"imagery"})))
    files = [catalog, *(path for path in map(Path, strings) if path.is_absolute())]
    patterns, searches = [], []
    if encoder := options.get("encoder"):
        files += [Path(name).expanduser().absolute() for name in (encoder, *encoder.split("@", 1))]
    if model := options.get("model"):
        directory = Path(model).expanduser().absolute()
        patterns += [_join_pattern(directory, "*"), _join_pattern(directory, "model/*")]
    for location in dataset.imagery.path if dataset.imagery else ():
        if is_url(location):
            return None
        tiles = list(map(Path, find_tiles(location)))
        if any(tile.suffix.lower() not in RASTER_SUFFIXES for tile in tiles):
            return None  # Such a file may describe a service.
        files += [Path(location), *tiles]
        searches.append(location)
    if dataset.photos and not dataset.photos.path.is_dir():
        # Only the paths are used, so the CRS is irrelevant.
        files += map(Path, list_photos(dataset.photos.path, RD)["path"].dropna())
    strings += [source for file in files for source in _iter_vrt_sources(str(file), frozenset())]
    if any(map(is_url, strings)):
        return None
    files += [path for path in map(Path, strings) if path.is_absolute()]
    files += [
        parent for file in files for parent in file.parents if parent.suffix.lower() == ".zip"
    ]
    searches += [str(file) for file in files if file.is_dir()]
    return FileDependencies(sorted(set(map(str, files))), patterns, sorted(set(searches)))


def list_output_files(directory: Path) -> list[str]:
    """Return the paths of the files that ``predict-grid`` has written into ``directory``."""
    names = list_published_files(directory, "predict-grid")
    return [str(directory / name) for name in (*names, "metrics.json")]


def _join_pattern(directory: Path, pattern: str) -> str:
    return f"{glob.escape(str(directory))}/{pattern}"


def _iter_vrt_sources(location: str, ancestors: frozenset[str]) -> Iterator[str]:
    if location.lower().endswith(".vrt") and not is_url(location) and location not in ancestors:
        with open_raster(location) as raster:
            sources = raster.files[1:]
        for source in sources:
            yield source if is_url(source) else str(Path(source).absolute())
            yield from _iter_vrt_sources(source, ancestors | {location})


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
    elif isinstance(value, str | Path):
        yield str(value)
        yield str(value).partition("@")[2]  # The weights file of an encoder.
