"""Recursive listing of input files, through symbolic links and without geoliv's own outputs."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from geoliv.core.errors import InputError
from geoliv.core.files import format_file_name

_MANIFEST_NAME = ".geoliv.json"
_SYSTEM_DIRECTORIES = {"lost+found", "System Volume Information", "$RECYCLE.BIN"}


def find_files(directory: Path, pattern: str = "**/*") -> list[Path]:
    """List the files below ``directory`` whose relative path matches the glob ``pattern``.

    Symbolic links are followed, except those to an enclosing directory. A directory that is
    reachable by several paths is listed once, under the path with the fewest links. Hidden files
    and directories, cache entries, and the files in an output directory's manifest are omitted.

    Returns
    -------
    list of pathlib.Path
        Sorted by path. A dangling link to a file is included, so that reading it fails.

    Raises
    ------
    InputError
        If a subdirectory is unreadable or is a dangling link.
    """
    max_depth = float("inf") if "**" in pattern else pattern.count("/")
    entries = _walk_directory(directory, (directory.resolve(),), frozenset(), 0, max_depth)
    files: dict[Path, Path] = {}
    for _, path, resolved_directory in sorted(entries):
        if pattern == "**/*" or path.relative_to(directory).full_match(pattern):
            files.setdefault(resolved_directory / path.name, path)
    return sorted(files.values(), key=str)


def find_pattern_files(pattern: str) -> list[Path]:
    """Return `find_files` for a path with the wildcards ``*`` and ``?``; none if it has neither."""
    if not re.search("[*?]", pattern):
        return []
    root = next(parent for parent in Path(pattern).parents if not re.search("[*?]", str(parent)))
    # Brackets are common in directory names, so they are not wildcards.
    relative_pattern = Path(pattern).relative_to(root).as_posix().replace("[", "[[]")
    return find_files(root, relative_pattern) if root.is_dir() else []


def _walk_directory(
    directory: Path,
    resolved_chain: tuple[Path, ...],
    outputs: frozenset[Path],
    link_count: int,
    max_depth: float,
) -> Iterator[tuple[int, Path, Path]]:
    """Yield ``link_count``, the path and the resolved directory of each file.

    ``resolved_chain`` holds the resolved path of each directory from the root to ``directory``.
    """
    try:
        entries = list(os.scandir(directory))
    except OSError as error:
        raise InputError(
            f"The directory {directory} can't be read ({error.strerror}). Restore or remove it."
        ) from None
    if any(entry.name == _MANIFEST_NAME for entry in entries):
        outputs |= {directory / name for name in _read_manifest_strings(directory)}
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
            continue
        path = directory / entry.name
        is_dangling = entry.is_symlink() and not path.exists()
        is_directory = not path.suffix if is_dangling else entry.is_dir()
        if not is_directory:
            if path not in outputs and format_file_name(path) == entry.name:
                yield link_count, path, resolved_chain[-1]
        elif len(resolved_chain) <= max_depth:
            resolved = path.resolve()
            if is_dangling or not any(parent.is_relative_to(resolved) for parent in resolved_chain):
                chain, count = (*resolved_chain, resolved), link_count + entry.is_symlink()
                yield from _walk_directory(path, chain, outputs, count, max_depth)


def _read_manifest_strings(directory: Path) -> set[str]:
    """Return every key and string value of the manifest, which include its files' names."""
    try:
        return set(_iter_strings(json.loads((directory / _MANIFEST_NAME).read_bytes())))
    except OSError, ValueError:
        return set()


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
