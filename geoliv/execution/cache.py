"""The content-addressed file cache for stage results."""

import glob
import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from geoliv.core.errors import InputError
from geoliv.core.files import is_orphaned_temporary_file, write_if_missing
from geoliv.execution.canonical_form import format_canonical

if TYPE_CHECKING:
    # An unchanged rerun uses the cache, and takes less time than importing these would.
    import geopandas as gpd
    import pandas as pd

_REVISION = 2
"""Part of every cache key. Increment it with any change to what a stage computes."""


def compute_cache_key(*parts: Any) -> str:
    """Hash the content of ``parts`` into 32 hexadecimal digits.

    Parameters
    ----------
    *parts
        Scalars, bytes, arrays, tables, geometries and CRSs, also nested in containers, dataclasses
        and pydantic models. Shapes, dtypes, column names and row labels are part of the key; a
        table's ``attrs`` and an unnamed integer index are not. A scikit-learn estimator is
        identified by its class and parameters, and any other object by its ``repr``.

    Raises
    ------
    InputError
        If an object's ``repr`` is needed, but includes a memory address or is truncated.
    """
    return hashlib.sha256(format_canonical((_REVISION, *parts)).encode()).hexdigest()[:32]


def get_file_signature(stat: os.stat_result) -> tuple[int, ...]:
    """Return the fields of ``stat`` that change on a write, or a replacement by an older file."""
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


@dataclass(frozen=True)
class Cache:
    """A directory of stage results. Writes are atomic, so runs can share it and be interrupted."""

    root: Path

    @classmethod
    def from_directory(cls, directory: str | Path | None) -> Cache:
        """Return the cache in ``directory``, ``$GEOLIV_CACHE`` or the user's cache directory."""
        directory = directory or os.environ.get("GEOLIV_CACHE") or user_cache_path("geoliv", False)
        return cls(Path(directory).expanduser().absolute())

    def get_path(self, stage: str, key: str, suffix: str) -> Path:
        """Return the path of the entry for ``stage`` and ``key``, whether or not it exists.

        A checksum before ``suffix`` distinguishes entries from a user's files.
        """
        checksum = zlib.crc32(os.fsencode(f"geoliv/{stage}/{key}{suffix}"))
        return self.root.joinpath(stage, key[:2], f"{key}-{checksum:08x}{suffix}")

    def iter_entries(self) -> Iterator[tuple[str, Path]]:
        """Yield the stage and path of each file that geoliv wrote here, and of no other file."""
        for path in self.root.glob("*/??/*-*"):
            stage, key = path.parent.parent.name, path.name.rpartition("-")[0]
            is_entry = path == self.get_path(stage, key, path.suffix)
            if (is_entry or is_orphaned_temporary_file(path)) and path.is_file():
                yield stage, path

    def ensure_file(
        self, stage: str, key: str, suffix: str, writer: Callable[[Path], object]
    ) -> Path:
        """Return the entry's path, after calling ``writer(temporary_path)`` on a cache miss."""
        return write_if_missing(self.get_path(stage, key, suffix), writer, "--cache")

    def ensure_table(
        self, stage: str, key: str, compute: Callable[[], pd.DataFrame]
    ) -> pd.DataFrame:
        """Return the cached result of ``compute()``, a DataFrame, including its ``attrs``."""
        import pandas as pd

        return pd.read_parquet(self._ensure_parquet(stage, key, compute))

    def ensure_layer(
        self, stage: str, key: str, compute: Callable[[], gpd.GeoDataFrame]
    ) -> gpd.GeoDataFrame:
        """Return the cached result of ``compute()``, a GeoDataFrame, including its ``attrs``."""
        import geopandas as gpd

        return gpd.read_parquet(self._ensure_parquet(stage, key, compute))

    def hash_file(self, path: Path) -> str:
        """Return the SHA-256 digest of ``path``, which is cached until the file is modified.

        Raises
        ------
        InputError
            If the file can't be read.
        """
        from geoliv.core.files import compute_sha256

        try:
            key = compute_cache_key(path, get_file_signature(path.stat()))
            if (entry_path := self.get_path("digests", key, "")).exists():
                return entry_path.read_text()
            digest = compute_sha256(path)
        except OSError as error:
            raise InputError(
                f"{error.filename or path} can't be read ({error.strerror}). Close it in other "
                "programs, and check its permissions."
            ) from error
        self.ensure_file("digests", key, "", lambda output_path: output_path.write_text(digest))
        return digest

    def hash_with_sidecars(self, path: Path | None) -> list[str]:
        """Return the digests of ``path`` and of the files with its stem, such as a ``.dbf``.

        A directory gives the digests of all its files, a member of an archive gives the archive's,
        and None gives an empty list.
        """
        if path is None:
            return []
        path = next((parent for parent in path.parents if parent.is_file()), path)
        files = path.rglob("*") if path.is_dir() else path.parent.glob(f"{glob.escape(path.stem)}*")
        files = (f for f in files if f.is_file() and (path.is_dir() or f.stem == path.stem))
        return [self.hash_file(file) for file in sorted(files)]

    def _ensure_parquet(self, stage: str, key: str, compute: Callable[[], pd.DataFrame]) -> Path:
        return self.ensure_file(stage, key, ".parquet", lambda path: compute().to_parquet(path))
