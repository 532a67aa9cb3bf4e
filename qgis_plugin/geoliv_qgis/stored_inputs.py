"""The copy of a run's catalog and exported layers in its output directory."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qgis.core import QgsProcessingException
from qgis.PyQt.QtCore import QLockFile

from .catalog import CATALOG_NAME
from .results import read_metrics

_INPUTS_DIRECTORY_NAME = ".qgis-inputs"
_RUN_RECORD_NAME = "run.json"


@contextmanager
def store_inputs(catalog: Path, model: Path, output_directory: Path) -> Iterator[Path]:
    """Copy the directory of ``catalog`` into ``output_directory``, and yield the copied catalog.

    geoliv replaces only the outputs of the same catalog path, so that path is fixed. If the run
    succeeds, the copy replaces the previous run's and records the path of ``model``.

    Raises
    ------
    QgsProcessingException
        If ``output_directory`` is not writable, or another run is using it.
    """
    destination = output_directory / _INPUTS_DIRECTORY_NAME
    staging_directory = destination.with_suffix(".new")
    is_internal = output_directory in model.parents
    model_path = str(model.relative_to(output_directory) if is_internal else model)
    with _lock_directory(output_directory):
        try:
            shutil.rmtree(staging_directory, ignore_errors=True)
            shutil.copytree(catalog.parent, staging_directory)
            yield staging_directory / catalog.name
            record = {"run_id": read_metrics(output_directory)["run_id"], "model": model_path}
            (staging_directory / _RUN_RECORD_NAME).write_text(json.dumps(record))
            shutil.rmtree(destination, ignore_errors=True)
            staging_directory.rename(destination)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    lock = QLockFile(str(directory / f"{_INPUTS_DIRECTORY_NAME}.lock"))
    lock.setStaleLockTime(0)  # A lock is stale only if its process has exited.
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not lock.tryLock():
            raise OSError("it is read-only, or another run is writing to it")
        yield
    except OSError as error:
        raise QgsProcessingException(
            f"Cannot write to {directory}: {error}. Select another output directory."
        ) from None
    finally:
        lock.unlock()


def find_stored_inputs(map_directory: Path) -> tuple[Path, Path]:
    """Return the catalog and the model of the map in ``map_directory``.

    Raises
    ------
    QgsProcessingException
        If the plugin did not make that map.
    """
    run_id = read_metrics(map_directory)["run_id"]
    for output_directory in (map_directory, map_directory.parent):
        record_path = output_directory / _INPUTS_DIRECTORY_NAME / _RUN_RECORD_NAME
        record = json.loads(record_path.read_bytes()) if record_path.exists() else {}
        if record.get("run_id") == run_id:
            return record_path.with_name(CATALOG_NAME), output_directory / record["model"]
    raise QgsProcessingException(
        f"The map in {map_directory} was not made by this plugin, so its inputs are unknown. Run "
        "`geoliv explain` with the map's catalog instead."
    )
