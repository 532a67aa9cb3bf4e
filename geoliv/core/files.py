"""Atomic file writes, cleanup of temporary files, and file hashing."""

import hashlib
import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path, PurePath

from geoliv.core.errors import OutputError

_TEMPORARY_NAME = re.compile(r"draft-(\d+)-[0-9a-f]{32}(\.\w+)?")


def write_atomically(path: Path, writer: Callable[[Path], object], option: str) -> Path:
    """Call ``writer(temporary_path)``, then atomically replace ``path``, and return ``path``.

    Raises
    ------
    OutputError
        On `OSError`. The message suggests ``option``, the command-line option that selects another
        directory.
    """
    temporary_path = path.with_name(f"draft-{os.getpid()}-{uuid.uuid4().hex}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            writer(temporary_path)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise build_write_error(path.parent, error, option) from error
    return path


def write_if_missing(path: Path, writer: Callable[[Path], object], option: str) -> Path:
    """Return ``path``, after `write_atomically` with these arguments unless it exists."""
    try:
        return path if path.exists() else write_atomically(path, writer, option)
    except OutputError:
        # Windows won't replace a file that another process has just created and opened.
        if path.exists():
            return path
        raise


def build_write_error(directory: Path, error: OSError, option: str) -> OutputError:
    """Return the error for an unwritable ``directory``, which ``option`` can relocate."""
    return OutputError(
        f"{directory} can't be written ({error}). Free disk space, or choose another directory "
        f"with {option}."
    )


def is_orphaned_temporary_file(file: Path) -> bool:
    """Return whether ``file`` is a temporary file of `write_atomically` whose process has ended."""
    import psutil

    match = _TEMPORARY_NAME.fullmatch(file.name)
    return match is not None and not psutil.pid_exists(int(match[1]))


def remove_orphaned_files(directory: Path) -> None:
    """Delete the orphaned temporary files in ``directory`` and its subdirectories."""
    for temporary_path in filter(is_orphaned_temporary_file, directory.rglob("draft-*")):
        temporary_path.unlink(missing_ok=True)


def format_file_name(path: PurePath) -> str:
    """Return the name of ``path`` for messages, without the cache key of a staged input."""
    return re.sub(r"-[0-9a-f]{32}-[0-9a-f]{8}(?=\.\w+$)", "", path.name)


def compute_sha256(file: Path) -> str:
    """Return the hexadecimal SHA-256 digest of ``file``."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
