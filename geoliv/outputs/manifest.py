"""The manifest of an output directory: which command wrote each file, and with what content."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

MANIFEST_NAME = ".geoliv.json"

_MAX_REHASHED_BYTES = 2**24
"""Smaller files are always rehashed, since a coarse modification time can hide an edit."""

_SQLITE_HEADER_BYTES = 100
"""QGIS rewrites this header when it opens a GeoPackage, without changing any content."""


class FileRecord(BaseModel):
    """The state of a file at publication. Manifests of format 1 recorded only ``name``."""

    name: str
    """The POSIX path relative to the output directory."""
    size: int | None = None
    mtime_ns: int | None = None
    sha256: str | None = None

    @classmethod
    def from_file(cls, directory: Path, name: str) -> FileRecord:
        """Record the current state of the file ``name`` in ``directory``."""
        stat, digest = (directory / name).stat(), _hash_content(directory / name)
        return cls(name=name, size=stat.st_size, mtime_ns=stat.st_mtime_ns, sha256=digest)

    def is_unmodified(self, directory: Path) -> bool:
        """Return whether the file in ``directory`` is known to have the recorded content."""
        stat = (directory / self.name).stat()
        if stat.st_size != self.size:
            return False
        if stat.st_size > _MAX_REHASHED_BYTES and stat.st_mtime_ns == self.mtime_ns:
            return True
        return _hash_content(directory / self.name) == self.sha256


class Publication(BaseModel):
    """The files that one command wrote, and the identity of the ``dataset`` they derive from."""

    dataset: str | None = None
    files: list[FileRecord]

    @property
    def has_digests(self) -> bool:
        """Whether edits to the files are detectable, which they are not in format 1."""
        return all(record.sha256 for record in self.files)


class Manifest(BaseModel):
    """The content of `MANIFEST_NAME`."""

    format: Literal[2] = 2
    commands: dict[str, Publication]
    backups: list[str] = []
    """Earlier outputs that were renamed to preserve them. They are never deleted or read."""

    @property
    def records(self) -> dict[str, FileRecord]:
        """The files of all commands, by name."""
        publications = self.commands.values()
        return {record.name: record for entry in publications for record in entry.files}

    @classmethod
    def read(cls, directory: Path) -> Manifest:
        """Read the manifest in ``directory``. A missing or invalid one lists no files.

        Entries that resolve outside ``directory`` are dropped, so that they are never deleted.
        """
        try:
            content = _MANIFEST_FORMATS.validate_json((directory / MANIFEST_NAME).read_bytes())
        except FileNotFoundError, NotADirectoryError, ValidationError:
            content = {}
        manifest = content if isinstance(content, Manifest) else cls._convert_format_1(content)
        root = directory.resolve()
        for publication in manifest.commands.values():
            publication.files = [
                record
                for record in publication.files
                if root in (directory / record.name).resolve().parents
            ]
        return manifest

    @classmethod
    def _convert_format_1(cls, names_by_command: dict[str, list[str]]) -> Manifest:
        return cls(
            commands={
                command: Publication(files=[FileRecord(name=name) for name in names])
                for command, names in names_by_command.items()
            }
        )

    def write(self, directory: Path) -> None:
        """Atomically write the manifest into ``directory``."""
        temporary_path = directory / f"{MANIFEST_NAME}.tmp"
        temporary_path.write_text(self.model_dump_json(indent=1), encoding="utf-8")
        temporary_path.replace(directory / MANIFEST_NAME)


_MANIFEST_FORMATS: TypeAdapter[Manifest | dict[str, list[str]]] = TypeAdapter(
    Manifest | dict[str, list[str]]
)


def _hash_content(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(_SQLITE_HEADER_BYTES if path.suffix == ".gpkg" else 0)
        return hashlib.file_digest(file, "sha256").hexdigest()
