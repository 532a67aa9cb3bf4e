"""Validation, transactional publication and crash recovery of an output directory."""

import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from geoliv.core.errors import OutputError, format_list
from geoliv.outputs.manifest import FileRecord, Manifest, Publication
from geoliv.outputs.transaction import SQLITE_LOG_SUFFIXES, Transaction

_LOCK_NAME = ".geoliv-lock"
_WRITE_ERRORS = (
    OSError,
    sqlite3.Error,
    RasterioError,
    CPLE_BaseError,
    DataSourceError,
    DataLayerError,
)


def validate_output_directory(
    directory: Path, command: str, names: Collection[str], dataset: str | None = None
) -> None:
    """Check before any long computation that `publish_outputs` will succeed.

    Parameters
    ----------
    directory, command, dataset
        As for `publish_outputs`.
    names
        The top-level files and subdirectories that the command will write.

    Raises
    ------
    OutputError
        If ``directory`` is not writable, or publishing would overwrite a file that geoliv did not
        write, another dataset's results, part of another command's results, or a GeoPackage with
        uncommitted changes.
    """
    recover_output_directory(directory)
    with _translate_write_errors(directory):
        _select_retained_publications(directory, Manifest.read(directory), command, names, dataset)
        TemporaryDirectory(prefix=".geoliv-", dir=find_existing_ancestor(directory)).cleanup()


@contextmanager
def publish_outputs(directory: Path, command: str, dataset: str | None = None) -> Iterator[Path]:
    """Yield an empty staging directory, whose files replace the command's earlier ones on exit.

    An exception leaves the earlier files unchanged. An earlier file that the user has modified is
    renamed rather than deleted, with a warning.

    Parameters
    ----------
    directory
        The output directory, which is created if necessary.
    command
        The owner of the files in the manifest.
    dataset
        The identity of the dataset and target. Files of another identity are never replaced.

    Raises
    ------
    OutputError
        If writing fails, or in the cases of `validate_output_directory`.
    """
    with _translate_write_errors(directory), _open_transaction(directory) as transaction:
        staging_directory = transaction.staging_directory
        staging_directory.mkdir(parents=True)
        yield staging_directory
        names, manifest = transaction.list_staged_files(), Manifest.read(directory)
        retained = _select_retained_publications(directory, manifest, command, names, dataset)
        records = [FileRecord.from_file(staging_directory, name) for name in names]
        manifest.commands = retained | {command: Publication(dataset=dataset, files=records)}
        transaction.commit(manifest)


def recover_output_directory(directory: Path) -> None:
    """Repair ``directory`` if a process was killed while it published there.

    If there is nothing to repair, this costs one ``stat`` call. If another process is publishing,
    it blocks until that has finished.

    Raises
    ------
    OutputError
        If a repair is needed and ``directory`` is not writable.
    """
    with _translate_write_errors(directory):
        if Transaction(directory).is_pending:
            with _open_transaction(directory):
                pass


def list_published_files(directory: Path, command: str) -> list[str]:
    """Return the POSIX paths, relative to ``directory``, of the files that ``command`` wrote."""
    publication = Manifest.read(directory).commands.get(command)
    return [record.name for record in publication.files] if publication else []


def find_existing_ancestor(path: Path) -> Path:
    """Return ``path`` if it exists, and otherwise its nearest existing ancestor."""
    return next(ancestor for ancestor in (path, *path.absolute().parents) if ancestor.exists())


@contextmanager
def _open_transaction(directory: Path) -> Iterator[Transaction]:
    """Lock ``directory``, recover any interrupted transaction, and yield a new one."""
    directory.mkdir(parents=True, exist_ok=True)
    transaction = Transaction(directory)
    with FileLock(directory / _LOCK_NAME):
        try:
            transaction.recover()
            yield transaction
        finally:
            if not transaction.is_pending:
                shutil.rmtree(transaction.work_directory, ignore_errors=True)
            # A waiting FileLock detects the unlinked file and reopens it. Windows refuses.
            with suppress(OSError):
                (directory / _LOCK_NAME).unlink()


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except _WRITE_ERRORS as error:
        raise OutputError(
            f"Results can't be written to {directory} ({error}). Close its files in QGIS, free "
            "disk space, or choose another directory with --out. Earlier results are unchanged."
        ) from error


def _select_retained_publications(
    directory: Path, manifest: Manifest, command: str, names: Collection[str], dataset: str | None
) -> dict[str, Publication]:
    """Return the publications that remain after ``command`` writes ``names``, or raise.

    The command's own publication is replaced, and so is another's if all of it is rewritten.
    """
    retained: dict[str, Publication] = {}
    replaced_names: set[str] = set()
    new_top_names = set(map(_get_top_name, names))
    for owner, publication in manifest.commands.items():
        records = [record for record in publication.files if (directory / record.name).exists()]
        if not (top_names := {_get_top_name(record.name) for record in records}):
            continue
        if owner != command and top_names.isdisjoint(new_top_names):
            retained[owner] = Publication(dataset=publication.dataset, files=records)
            continue
        # A publication without digests has no dataset either, and is backed up in full.
        if publication.has_digests and publication.dataset != dataset:
            raise OutputError(
                f"{directory} contains the results of `geoliv {owner}` for another dataset "
                f"({publication.dataset or 'unnamed'}), which those for {dataset or 'this one'} "
                "would replace. Choose another directory with --out, or delete those results."
            )
        if owner != command and not top_names <= new_top_names:
            raise OutputError(
                f"{directory} contains the results of `geoliv {owner}`, of which this would "
                f"replace only {format_list(sorted(top_names & new_top_names))}. Choose another "
                "directory with --out."
            )
        replaced_names.update(record.name for record in records)
    _validate_overwrites(directory, names, replaced_names)
    return retained


def _validate_overwrites(directory: Path, names: Collection[str], replaced_names: set[str]) -> None:
    # A subdirectory that geoliv wrote may also contain the user's files, which stay.
    owned_names = replaced_names | set(map(_get_top_name, replaced_names))
    if unowned_names := [
        name for name in names if name not in owned_names and (directory / name).exists()
    ]:
        raise OutputError(
            f"{directory} already contains {format_list(unowned_names)}, which geoliv didn't "
            "write there. Move it, or choose another directory with --out."
        )
    for name in sorted(replaced_names):
        log_paths = [directory / f"{name}{suffix}" for suffix in SQLITE_LOG_SUFFIXES]
        if any(path.is_file() and path.stat().st_size for path in log_paths):
            raise OutputError(
                f"{directory / name} is being edited in another program. Close its layers in "
                "QGIS, or choose another directory with --out."
            )


def _get_top_name(name: str) -> str:
    return name.partition("/")[0]
