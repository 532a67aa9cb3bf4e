"""The downloads directory, which persists every response so that no request is repeated."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from geoliv.config.services import Service
from geoliv.core.errors import NotFetchedError
from geoliv.core.files import write_if_missing
from geoliv.core.grid import Bounds
from geoliv.execution.context import ExecutionContext
from geoliv.execution.mapping import Mapper
from geoliv.services.http_client import HttpClient

Provenance = dict[str, Any]
"""The origin of an input: ``input``, ``service``, ``url``, ``licence``, ``fetched`` and more."""


def resolve_url(spec: Service, service_id: str, default_url: str) -> str:
    """Return ``spec.url``, else ``$GEOLIV_<SERVICE_ID>_URL``, else ``default_url``."""
    return spec.url or os.environ.get(f"GEOLIV_{service_id.upper()}_URL") or default_url


def compute_short_hash(*values: object) -> str:
    """Return 20 hexadecimal digits for ``values``, which is a safe file name for untrusted ids.

    Existing downloads are stored under these names, so the result for given values is fixed.
    """
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class DownloadStore:
    """A directory of downloads, and the policy for adding to it."""

    directory: Path
    offline: bool = False
    """Whether a missing file raises `NotFetchedError` instead of being downloaded."""
    context: ExecutionContext = field(default_factory=ExecutionContext)
    """The progress callback and cancellation event of the downloads."""
    retry: bool = True
    """Whether its clients retry after a transient failure."""

    def get_substore(self, label: str, *identity: object) -> DownloadStore:
        """Return the store in the subdirectory for ``label`` and the hash of ``identity``."""
        slug = re.sub(r"[^a-z0-9]+", "-", label.lower()).strip("-")[:60]
        name = f"{slug}-{compute_short_hash(label, *identity)[:8]}"
        return replace(self, directory=self.directory / name)

    def create_client(self, service_name: str, request_interval: float = 0) -> HttpClient:
        """Return an `HttpClient` that uses this store's ``context`` and ``retry``."""
        return HttpClient(service_name, self.context, request_interval, self.retry)

    def require_online(self) -> None:
        """Raise `NotFetchedError` if the store is ``offline``."""
        if self.offline:
            raise NotFetchedError(
                "Some inputs have not been downloaded, so they can't be checked. Run `geoliv "
                "fetch` first, or `geoliv predict-grid`, which does both."
            )

    def ensure_file(self, name: str, writer: Callable[[Path], object]) -> Path:
        """Return the path of ``name``; if it is missing, create it atomically with ``writer``."""
        path = self.directory / name
        if not path.exists():
            self.require_online()
        return write_if_missing(path, writer, "--downloads")

    def ensure_response(self, key: object, fetch: Callable[[], Any], refresh: bool = False) -> Any:
        """Return the JSON value stored under ``key``, after calling ``fetch`` if it is missing.

        ``key`` must contain no secret. ``refresh`` discards a stored value first.
        """
        name = f"answers/{compute_short_hash(key)}.json"
        if refresh:
            self.require_online()
            (self.directory / name).unlink(missing_ok=True)
        return self._ensure_json(name, fetch)

    def ensure_tiles(
        self,
        tiles: Sequence[Bounds],
        fetch: Callable[[Bounds], pa.Table],
        mapper: Mapper,
        label: str,
    ) -> list[Path]:
        """Return a Parquet file for each of ``tiles``.

        ``mapper`` runs ``fetch`` for the missing ones, with the progress ``label``.
        """
        names = {tile: f"tiles/{tile[0]:.0f}_{tile[1]:.0f}.parquet" for tile in tiles}

        def fetch_tile(tile: Bounds) -> Path:
            return self.ensure_file(names[tile], lambda path: pq.write_table(fetch(tile), path))

        if missing := [tile for tile in tiles if not (self.directory / names[tile]).exists()]:
            mapper(fetch_tile, missing, label)
        return [self.directory / name for name in names.values()]

    def has_year(self, year: int, is_published: Callable[[int], bool]) -> bool:
        """Return ``is_published(year)``, which is called only if its result is not stored."""
        return bool(self.ensure_response(("has", year), lambda: is_published(year)))

    def select_year(
        self, year: int | None, candidates: Sequence[int], is_published: Callable[[int], bool]
    ) -> int | None:
        """Return ``year`` if it `has_year`; without one, the first of ``candidates`` that does.

        The result is None if there is no such year.
        """
        if year and not self.has_year(year, is_published):
            # A year that was missing in an earlier run may have been published since.
            self.ensure_response(("has", year), lambda: is_published(year), refresh=True)
        years = [year] if year else candidates
        return next((other for other in years if self.has_year(other, is_published)), None)

    def record_provenance(self, url: str, **fields: Any) -> Provenance:
        """Return ``fields``, ``url`` and the first fetch's date, which ``source.json`` stores.

        The credentials and the query of ``url`` are removed.
        """
        fields["url"] = re.sub(r"(?<=://)[^/]*@|\?.*", "", url)
        stored = self._ensure_json("source.json", lambda: fields | {"fetched": str(date.today())})
        return stored | fields

    def _ensure_json(self, name: str, compute_value: Callable[[], Any]) -> Any:
        def write_json(temporary_path: Path) -> None:
            temporary_path.write_text(json.dumps(compute_value(), indent=1))

        return json.loads(self.ensure_file(name, write_json).read_bytes())
