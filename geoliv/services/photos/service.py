"""The base classes of the photo service clients."""

import io
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import pandas as pd
from PIL import Image

from geoliv.config.services import PhotosService
from geoliv.core.errors import ServiceError
from geoliv.core.grid import Bounds, Grid, group_by_block
from geoliv.execution.mapping import Mapper
from geoliv.services.http_client import OverloadError, Response
from geoliv.services.store import DownloadStore, resolve_url
from geoliv.spatial.crs import LONLAT, transform_bounds

log = logging.getLogger(__name__)

_MIN_BBOX_DEGREES = 2e-5
"""About 2 m. Any number of photos can share one coordinate, so subdivision needs a limit."""
_MAX_TRUNCATED_LEAVES = 16
"""For one block. A server that truncates every response would cause over 100,000 requests."""


class PhotoRecord(NamedTuple):
    """One search result. Stored responses are lists of these fields, so their order is fixed."""

    id: str
    lon: float
    lat: float
    url: str
    """The URL of the image file."""
    date: str | None
    """The capture date, as ``YYYY-MM-DD`` or ``YYYY-MM``."""
    author: str | None
    licence: str | None
    link: str | None
    """The URL for attribution."""
    panorama: bool = False
    heading: float | None = None
    """The azimuth of the image's centre, in degrees clockwise from north."""
    street_heading: float | None = None
    """The azimuth of the direction of travel, in degrees."""


class PhotoClient(ABC):
    """The client of the photo service ``spec``, which stores API responses in ``downloads``."""

    name: ClassVar[str]
    default_url: ClassVar[str]
    licence: ClassVar[str]
    credit: ClassVar[str]
    request_interval: ClassVar[float] = 0
    """The minimum time between two API requests, in seconds."""
    is_billed: ClassVar[bool] = False
    """Whether `download_photo` costs money."""

    def __init__(self, spec: PhotosService, downloads: DownloadStore) -> None:
        self.spec = spec
        self.url = resolve_url(spec, spec.service, self.default_url).rstrip("/")
        self.store = downloads.get_substore(spec.service, self.url)
        self.api_client = downloads.create_client(self.name, self.request_interval)
        self.image_client = downloads.create_client(f"{self.name}'s image server")

    @abstractmethod
    def search_photos(self, grid: Grid, cells: pd.DataFrame, mapper: Mapper) -> list[PhotoRecord]:
        """Return every photo in ``cells``, possibly with duplicates and photos outside them."""

    @abstractmethod
    def search_sample(self, bbox: Bounds) -> list[Any]:
        """Return a few `PhotoRecord` rows in ``bbox`` (degrees), with one small, free request."""

    def validate_cost(self, photo_count: int) -> None:  # noqa: B027
        """Raise `InputError` if downloading ``photo_count`` photos would exceed ``max_cost``."""

    def download_photo(self, photo: PhotoRecord) -> bytes | None:
        """Return ``photo`` as JPEG data, or None if it has been withdrawn."""
        return self.image_client.get(photo.url, parse_jpeg)

    def query_api(
        self,
        path: str,
        parse: Callable[[Response], Any],
        params: Mapping[str, Any],
        secret_params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        retry_overload: bool = True,
    ) -> Any:
        """Return ``parse(response)`` for an API request, from the store if it was made before.

        The storage key is ``path`` and ``params``, in which None omits a parameter. It excludes
        ``secret_params`` and ``headers``. The result has been through JSON, so tuples are lists.
        Without ``retry_overload``, an `OverloadError` gives the result None.
        """
        params = {name: value for name, value in params.items() if value is not None}
        all_params = {**params, **(secret_params or {})}

        def query_once() -> Any:
            try:
                return self.api_client.get_once(self.url + path, parse, all_params, headers)
            except OverloadError:
                if retry_overload:
                    raise
                return None

        return self.store.ensure_response(
            (path, params), lambda: self.api_client.call_with_retries(query_once)
        )


class BboxSearchClient(PhotoClient):
    """The client of a service that is searched by bounding box, in longitude and latitude."""

    bbox_metres: ClassVar[int]
    """The side of a bounding box before subdivision."""

    @abstractmethod
    def search_bbox(self, bbox: Bounds) -> tuple[list[Any], bool]:
        """Return the `PhotoRecord` rows in ``bbox``, and whether that list is complete."""

    def search_photos(self, grid: Grid, cells: pd.DataFrame, mapper: Mapper) -> list[PhotoRecord]:
        """Search each block of ``cells``, and subdivide a block whose result is truncated."""
        blocks = group_by_block(cells, max(1, self.bbox_metres // grid.cell_size))
        bboxes = [transform_bounds(grid.get_bounds(block), grid.crs, LONLAT) for block, _ in blocks]
        results = mapper(self._search_quadtree, bboxes, f"Searching {self.name}")
        return [PhotoRecord(*row) for rows in results for row in rows]

    def _search_quadtree(self, root_bbox: Bounds) -> list[Any]:
        all_rows, stack, truncated_leaf_count = [], [root_bbox], 0
        while stack:
            west, south, east, _ = bbox = stack.pop()
            rows, is_complete = self.search_bbox(bbox)
            if not is_complete and east - west >= _MIN_BBOX_DEGREES:
                stack += _split_bbox(bbox)
                continue
            all_rows += rows
            truncated_leaf_count += not is_complete
            if truncated_leaf_count > _MAX_TRUNCATED_LEAVES:
                raise ServiceError(
                    f"{self.name} truncates its results even for 2 m squares near {south:.5f}, "
                    f"{west:.5f}. Delete {self.store.directory}, and run again later."
                )
        if truncated_leaf_count:
            log.info(
                f"{self.name} lists only some of the photos that share a coordinate within "
                f"{format_bbox(root_bbox)}. The sample of that cell is drawn from those."
            )
        return all_rows


def _split_bbox(bbox: Bounds) -> list[Bounds]:
    west, south, east, north = bbox
    lon, lat = (west + east) / 2, (south + north) / 2
    return [
        (west, south, lon, lat),
        (west, lat, lon, north),
        (lon, south, east, lat),
        (lon, lat, east, north),
    ]


def format_bbox(bbox: Bounds) -> str:
    """Format ``bbox`` as the query parameter ``west,south,east,north``."""
    return ",".join(f"{coordinate:.7f}" for coordinate in bbox)


def parse_jpeg(response: Response, missing_statuses: tuple[int, ...] = (404, 410)) -> bytes | None:
    """Return the image in ``response`` as JPEG data, or None for one of ``missing_statuses``.

    Raises
    ------
    OSError
        If the image is truncated, or is not JPEG, PNG or WebP.
    """
    if response.status in missing_statuses:
        return None
    body = response.require_ok()
    with Image.open(io.BytesIO(body), formats=["JPEG", "PNG", "WEBP"]) as image:
        if image.format in ("JPEG", "MPO"):
            # Decoding at a reduced scale is fast, and still detects truncation.
            image.draft("RGB", (64, 64))
            image.load()
            return body
        image.convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()
