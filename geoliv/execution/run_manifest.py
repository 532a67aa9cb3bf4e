"""Detection of an up-to-date run, without importing NumPy or GDAL.

A run stores a manifest in the cache stage ``receipts``. It holds the run's metrics, and hashes of
the signatures (size, timestamps and inode) of the installation, the inputs and the outputs.
"""

import glob
import json
import logging
import os
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple

from geoliv.core.discovery import find_files, find_pattern_files
from geoliv.core.errors import GeolivError
from geoliv.core.files import write_atomically
from geoliv.execution.cache import Cache, compute_cache_key, get_file_signature

log = logging.getLogger(__name__)

_ENVIRONMENT_PREFIXES = ("GEOLIV_", "GDAL_", "OGR_", "PROJ_", "CUDA_")
"""Environment variables with these prefixes may affect a result."""
_IGNORED_OPTIONS = ("workers", "scheduler")
"""These options affect no result."""


class FileDependencies(NamedTuple):
    """The files that a result depends on, including those that do not exist yet."""

    files: list[str]
    """Paths. Each includes its sidecars (files with the same stem), such as a world file."""
    patterns: list[str]
    """Non-recursive glob patterns."""
    searches: Sequence[str] = ()
    """Directories for `find_files`, and patterns for `find_pattern_files`."""

    def compute_signature(self) -> str:
        """Return a hash that changes when one of the files is modified, added or removed."""
        stems_by_directory = defaultdict(set)
        for directory, name in map(os.path.split, self.files):
            stems_by_directory[directory].add(_get_stem(name))
        paths = set(self.files)
        for directory, stems in stems_by_directory.items():
            with suppress(FileNotFoundError, NotADirectoryError):
                sidecars = (name for name in os.listdir(directory) if _get_stem(name) in stems)
                paths.update(os.path.join(directory, name) for name in sidecars)
        for pattern in self.patterns:
            paths.update(glob.glob(pattern, include_hidden=True))
        for search in self.searches:
            is_directory = os.path.isdir(search)
            matches = find_files(Path(search)) if is_directory else find_pattern_files(search)
            paths.update(map(str, matches))
        return _hash_signatures(paths)


def run_if_stale(
    run: Callable[..., Any],
    options: Mapping[str, Any],
    list_inputs: Callable[[Mapping[str, Any]], FileDependencies | None],
    list_outputs: Callable[[Path], list[str]],
) -> Mapping[Any, Any]:
    """Call ``run(**options)``, unless the outputs of an identical call are up to date.

    Parameters
    ----------
    run
        Returns an object whose ``attrs`` are the contents of the ``metrics.json`` that it wrote,
        plus the ``path`` of a file in the same directory.
    options
        The keyword arguments of ``run``. ``options["cache"]`` is the cache directory.
    list_inputs
        Returns the files that a run with ``options`` reads, or None if its result can change
        without a file changing. It is called only when the run is stale.
    list_outputs
        Returns the paths of the files that the run wrote to the given output directory.

    Returns
    -------
    Mapping
        The ``attrs`` of this run or of the previous one.
    """
    manifest_path = _get_manifest_path(options)
    if (metrics := _read_metrics_if_current(manifest_path)) is not None:
        log.info("Nothing has changed since the last run, so its outputs are up to date.")
        for warning in metrics["problems"]:
            log.warning(warning)
        return metrics

    def snapshot_inputs() -> tuple[FileDependencies, list[str]] | None:
        with suppress(GeolivError, OSError):  # The run reports invalid inputs.
            if inputs := list_inputs(options):
                return inputs, [_hash_installation(), inputs.compute_signature()]
        return None

    snapshot = snapshot_inputs()
    attrs: Mapping[Any, Any] = run(**options).attrs
    # If an input changed during the run, it is unknown which version was read.
    if snapshot and snapshot == snapshot_inputs():
        with suppress(GeolivError, OSError):  # The outputs are valid without a manifest.
            outputs = list_outputs(Path(attrs["path"]).parent)
            _write_manifest(manifest_path, *snapshot, outputs, attrs)
    return attrs


def _get_manifest_path(options: Mapping[str, Any]) -> Path:
    arguments = sorted(item for item in options.items() if item[0] not in _IGNORED_OPTIONS)
    environment = sorted(
        item for item in os.environ.items() if item[0].startswith(_ENVIRONMENT_PREFIXES)
    )
    key = compute_cache_key(arguments, environment, os.getcwd(), Path.home())
    return Cache.from_directory(options.get("cache")).get_path("receipts", key, ".json")


def _read_metrics_if_current(manifest_path: Path) -> dict[str, Any] | None:
    """Return the manifest's metrics, or None if it is missing, corrupt or stale."""
    with suppress(GeolivError, OSError, ValueError, KeyError):
        manifest = json.loads(manifest_path.read_bytes())
        if manifest["signatures"] == [
            _hash_installation(),
            FileDependencies(*manifest["inputs"]).compute_signature(),
            _hash_signatures(manifest["outputs"]),
        ]:
            return manifest["metrics"]
    return None


def _write_manifest(
    manifest_path: Path,
    inputs: FileDependencies,
    signatures: list[str],
    outputs: list[str],
    attrs: Mapping[Any, Any],
) -> None:
    """Write the manifest, unless a concurrent run has replaced the ``outputs``."""
    signatures = [*signatures, _hash_signatures(outputs)]
    metrics = json.loads(Path(attrs["path"]).with_name("metrics.json").read_bytes())
    if metrics["run_id"] == attrs["run_id"]:
        metrics["path"] = str(attrs["path"])
        text = json.dumps(
            {"inputs": inputs, "outputs": outputs, "signatures": signatures, "metrics": metrics}
        )
        write_atomically(manifest_path, lambda path: path.write_text(text), "--cache")


def _hash_installation() -> str:
    """Return a hash that changes with geoliv's files and with the set of installed packages."""
    package_files = (
        os.path.join(directory, name)
        for directory, _, names in os.walk(Path(__file__).parents[1])
        for name in names
        if not directory.endswith("__pycache__")
    )
    site_packages = os.listdir(sysconfig.get_path("purelib"))
    distributions = sorted(name for name in site_packages if name.endswith("-info"))
    return compute_cache_key(_hash_signatures(package_files), distributions)


def _hash_signatures(paths: Iterable[str]) -> str:
    """Hash the path and signature of each regular file in ``paths``."""
    signatures = []
    for path in sorted(paths):
        with suppress(FileNotFoundError, NotADirectoryError):
            if S_ISREG((stat := os.stat(path)).st_mode):
                signatures.append((path, get_file_signature(stat)))
    return compute_cache_key(signatures)


def _get_stem(name: str) -> str:
    """Return the case-folded part of the file ``name`` before its first dot."""
    return name.partition(".")[0].casefold()
