"""The renames that replace a set of output files, with rollback and crash recovery.

A file system cannot replace several files atomically. The renames are therefore ordered so that
every intermediate state is safe to read: all old files are removed before any new file is
installed, and `_ENTRY_POINTS` are removed first and installed last. The new manifest is written
to the work directory beforehand, where it serves as the journal, and is moved into place last.
"""

import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from geoliv.outputs.manifest import MANIFEST_NAME, Manifest

log = logging.getLogger(__name__)

SQLITE_LOG_SUFFIXES = ("-wal", "-journal")

_SIDECAR_SUFFIXES = (".aux.xml", ".ovr", "-shm", *SQLITE_LOG_SUFFIXES)
_ENTRY_POINTS = ("metrics.json", "report.html", "project.qgz", "card.json")
"""The files through which a program or a person opens a run, in order of removal."""


class _Rename(NamedTuple):
    source: Path
    target: Path


@dataclass(frozen=True)
class Transaction:
    """A replacement of files in ``directory``. The caller must hold the directory's lock."""

    directory: Path

    @property
    def work_directory(self) -> Path:
        """The hidden directory of the staged files, the replaced files and the journal."""
        return self.directory / ".geoliv-transaction"

    @property
    def staging_directory(self) -> Path:
        """The directory of the files that have yet to be installed."""
        return self.work_directory / "staged"

    @property
    def is_pending(self) -> bool:
        """Whether a commit has started and not finished."""
        return (self.work_directory / MANIFEST_NAME).exists()

    def list_staged_files(self) -> list[str]:
        """Return the sorted POSIX paths of the files in `staging_directory`, relative to it."""
        paths = filter(Path.is_file, self.staging_directory.rglob("*"))
        return sorted(path.relative_to(self.staging_directory).as_posix() for path in paths)

    def commit(self, manifest: Manifest) -> None:
        """Install the staged files and ``manifest``. Any exception rolls the renames back."""
        renames, warnings = self._plan_renames(manifest)
        try:
            self._apply_renames(renames, manifest)
        except BaseException:
            if self.is_pending:
                self._roll_back(renames)
            raise
        for warning in warnings:
            log.warning(warning)

    def recover(self) -> None:
        """Finish the commit of a killed process, or discard it if it had renamed nothing."""
        if self.is_pending:
            manifest = Manifest.read(self.work_directory)
            if self._has_renamed_files(manifest):
                # The plan is made anew, since the user may have edited files after the kill.
                renames, warnings = self._plan_renames(manifest)
                self._apply_renames(renames, manifest)
                log.warning("Finished writing an interrupted run to %s.", self.directory)
                for warning in warnings:
                    log.warning(warning)
            (self.work_directory / MANIFEST_NAME).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(self.work_directory)

    def _has_renamed_files(self, manifest: Manifest) -> bool:
        old_records, staged_names = Manifest.read(self.directory).records, self.list_staged_files()
        return not all((self.directory / name).exists() for name in old_records) or any(
            record != old_records.get(name) and name not in staged_names
            for name, record in manifest.records.items()
        )

    def _plan_renames(self, manifest: Manifest) -> tuple[list[_Rename], list[str]]:
        """Return the outstanding renames and their warnings, and add backups to ``manifest``."""
        old_records, staged_names = Manifest.read(self.directory).records, self.list_staged_files()
        obsolete_names = (old_records.keys() - manifest.records.keys()).union(staged_names)
        backups = [name for name in manifest.backups if (self.directory / name).exists()]
        renames, warnings = [], []
        for name in sorted(obsolete_names, key=_get_removal_rank):
            source, record = self.directory / name, old_records.get(name)
            target = self.work_directory / "replaced" / name
            if source.is_file() and record and not record.sha256:
                backup_directory = self.directory / _format_backup_tag(
                    self.directory / MANIFEST_NAME
                )
                target = _choose_unused_path(backup_directory / name)
                warnings.append(
                    "An older geoliv version wrote the earlier results, so edits to them cannot "
                    f"be detected. They were moved to {backup_directory}."
                )
            elif source.is_file() and (
                _is_open_database(source) or not (record and record.is_unmodified(self.directory))
            ):
                # In the same directory, the relative paths in a QGIS project still resolve.
                stem = f"{source.stem}.{_format_backup_tag(source)}"
                target = _choose_unused_path(source.with_stem(stem))
                warnings.append(f"{source} was edited or is open, so it was kept as {target.name}.")
            if not target.is_relative_to(self.work_directory):
                backups.append(target.relative_to(self.directory).as_posix())
            renames += [
                _Rename(Path(f"{source}{suffix}"), Path(f"{target}{suffix}"))
                for suffix in ("", *_SIDECAR_SUFFIXES)
                if Path(f"{source}{suffix}").is_file()
            ]
        renames += [
            _Rename(self.staging_directory / name, self.directory / name)
            for name in sorted(staged_names, key=_get_removal_rank, reverse=True)
        ]
        manifest.backups = backups
        return renames, list(dict.fromkeys(warnings))

    def _apply_renames(self, renames: list[_Rename], manifest: Manifest) -> None:
        manifest.write(self.work_directory)
        for source, target in renames:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
        self._remove_empty_directories([source for source, _ in renames])
        (self.work_directory / MANIFEST_NAME).replace(self.directory / MANIFEST_NAME)

    def _roll_back(self, renames: list[_Rename]) -> None:
        for source, target in reversed(renames):
            if target.exists() and not source.exists():
                source.parent.mkdir(parents=True, exist_ok=True)
                target.replace(source)
        self._remove_empty_directories([target for _, target in renames])
        (self.work_directory / MANIFEST_NAME).unlink()

    def _remove_empty_directories(self, former_files: list[Path]) -> None:
        relative_paths = (path.relative_to(self.directory) for path in former_files)
        parents = {parent for path in relative_paths for parent in path.parents[:-1]}
        for parent in sorted(parents, reverse=True):
            with suppress(OSError):
                (self.directory / parent).rmdir()


def _get_removal_rank(name: str) -> tuple[int, str]:
    file_name = name.rpartition("/")[2]
    return (*_ENTRY_POINTS, file_name).index(file_name), name


def _is_open_database(path: Path) -> bool:
    """Return whether a program has ``path`` open for writing, and may still save edits to it."""
    return any(Path(f"{path}{suffix}").exists() for suffix in SQLITE_LOG_SUFFIXES)


def _format_backup_tag(path: Path) -> str:
    """Return ``backup-`` followed by the local modification time of ``path``."""
    return f"backup-{datetime.fromtimestamp(path.stat().st_mtime):%Y%m%d-%H%M%S}"


def _choose_unused_path(path: Path) -> Path:
    candidates = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())
