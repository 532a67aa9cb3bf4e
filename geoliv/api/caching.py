"""Listing and clearing the cache."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from geoliv.core.errors import InputError, OutputError, suggest_match
from geoliv.execution.cache import Cache


def list_cache(*, cache: str | Path | None = None) -> pd.DataFrame:
    """List the disk usage of each cache stage.

    Parameters
    ----------
    cache
        The cache directory. By default ``$GEOLIV_CACHE``, or else the user's cache directory.

    Returns
    -------
    pandas.DataFrame
        The columns ``files`` and ``bytes``, indexed by stage and sorted by descending size.
        ``attrs["path"]`` is the cache directory.
    """
    store = Cache.from_directory(cache)
    return _compute_usage(store, store.iter_entries())


def clear_cache(*stages: str, cache: str | Path | None = None) -> pd.DataFrame:
    """Delete cache entries. Files that geoliv did not write are never deleted.

    Parameters
    ----------
    *stages
        The names of the stages to clear, as in the index of `list_cache`. By default all.
    cache
        The cache directory. By default ``$GEOLIV_CACHE``, or else the user's cache directory.

    Returns
    -------
    pandas.DataFrame
        The disk usage of the deleted entries, in the format of `list_cache`.

    Raises
    ------
    InputError
        If the cache is not empty and has no entry for one of ``stages``.
    OutputError
        If a file cannot be deleted.
    """
    store = Cache.from_directory(cache)
    entries = list(store.iter_entries())
    existing_stages = sorted({stage for stage, _ in entries})
    if existing_stages and (unknown := [stage for stage in stages if stage not in existing_stages]):
        raise InputError(
            f"The cache has no stage {unknown[0]!r}. {suggest_match(unknown[0], existing_stages)}"
        )
    entries = [(stage, path) for stage, path in entries if stage in stages or not stages]
    usage = _compute_usage(store, entries)
    try:
        for _, path in entries:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(
            f"{error.filename} can't be deleted ({error.strerror}). Wait for the runs that use "
            "the cache to end, and check its permissions."
        ) from error
    directories = {parent for _, path in entries for parent in path.parents[:2]}
    for directory in sorted(directories, reverse=True):
        with suppress(OSError):  # It still contains other files.
            directory.rmdir()
    return usage


def _compute_usage(cache: Cache, entries: Iterable[tuple[str, Path]]) -> pd.DataFrame:
    rows = []
    for stage, path in entries:
        with suppress(FileNotFoundError):  # A concurrent run may delete an entry.
            rows.append((stage, 1, path.stat().st_size))
    usage = pd.DataFrame(rows, columns=["stage", "files", "bytes"]).groupby("stage").sum()
    usage = usage.sort_values("bytes", ascending=False)
    usage.attrs["path"] = str(cache.root)
    return usage
