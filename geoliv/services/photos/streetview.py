"""The client for Google Street View (the safety paper's source), which requires permission."""

import base64
import hmac
import io
import json
import logging
import math
import os
from threading import Lock
from typing import Any
from urllib.parse import quote, urlencode

import httpx2
import numpy as np
import pandas as pd
import shapely
from PIL import Image
from pyproj import Geod

from geoliv.config.services import PhotosService
from geoliv.core.errors import InputError
from geoliv.core.grid import Array, Bounds, Extent, Grid, compute_cell_keys
from geoliv.execution.mapping import Mapper
from geoliv.services.http_client import PermanentError, Response, UnavailableError
from geoliv.services.photos.service import PhotoClient, PhotoRecord, parse_jpeg
from geoliv.services.store import DownloadStore
from geoliv.spatial.crs import LONLAT, get_transformer
from geoliv.spatial.vectors import read_vector, reproject_geometries

log = logging.getLogger(__name__)

_CENTS_PER_THOUSAND_IMAGES = 700
_SIGNING_SECRET_VARIABLE = "GOOGLE_MAPS_SIGNING_SECRET"
_VIEWER_URL = "https://www.google.com/maps/@?api=1&map_action=pano&pano="
_PLACEHOLDER_RGB = (228, 227, 223)
"""The background of the "no imagery" image, which is sent with HTTP 200."""


class StreetViewClient(PhotoClient):
    """Queries the free metadata at sample points, and then downloads billed images."""

    name = "Google Street View"
    default_url = "https://maps.googleapis.com/maps/api/streetview"
    licence, credit = "by your agreement with Google", "Google"
    is_billed = True

    def __init__(self, spec: PhotosService, downloads: DownloadStore) -> None:
        super().__init__(spec, downloads)
        self._billed_count, self._billing_lock = 0, Lock()

    def search_photos(self, grid: Grid, cells: pd.DataFrame, mapper: Mapper) -> list[PhotoRecord]:
        """Return one view for each heading, of the panorama nearest to each sample point."""
        points, forward_points = (
            self._sample_streets(grid) if self.spec.streets else self._sample_area(grid, cells)
        )
        in_cells = compute_cell_keys(grid.locate_points(*points.T)).isin(compute_cell_keys(cells))
        to_lonlat = get_transformer(grid.crs, LONLAT).transform
        lon, lat = to_lonlat(*points[in_cells].T)
        bearings = Geod(ellps="WGS84").inv(lon, lat, *to_lonlat(*forward_points[in_cells].T))[0]
        locations = [f"{y:.6f},{x:.6f}" for x, y in zip(lon, lat, strict=True)]

        panoramas: dict[str, tuple[Any, float]] = {}
        for metadata, bearing in zip(
            mapper(self._query_metadata, locations, f"Searching {self.name}"), bearings, strict=True
        ):
            if metadata:
                panoramas.setdefault(
                    metadata["pano_id"], (metadata, bearing if self.spec.streets else 0)
                )
        headings = self.spec.headings or ((90, 270) if self.spec.streets else (0, 90, 180, 270))
        return [
            self._build_record(metadata, round(bearing + heading) % 360)
            for metadata, bearing in panoramas.values()
            for heading in headings
        ]

    def search_sample(self, bbox: Bounds) -> list[Any]:
        """Request the metadata of the panorama nearest to the centre of ``bbox``."""
        west, south, east, north = bbox
        metadata = self._query_metadata(f"{(south + north) / 2:.6f},{(west + east) / 2:.6f}")
        return [self._build_record(metadata, 0)] if metadata else []

    def validate_cost(self, photo_count: int) -> None:
        """Log the cost of ``photo_count`` images; raise `InputError` if it exceeds ``max_cost``."""
        cost = _compute_cost(photo_count)
        estimate = f"{photo_count:,} Street View images cost up to USD {cost:,.2f} at list price"
        if cost > self.spec.max_cost:
            raise InputError(
                f"{estimate}, and `max_cost:` is {self.spec.max_cost:g}. Raise it, or lower "
                "`per_cell:`. Nothing has been charged."
            )
        log.info(f"{estimate}.")

    def download_photo(self, photo: PhotoRecord) -> bytes | None:
        """Download ``photo``; raise `InputError` if a further attempt would exceed ``max_cost``.

        An interrupted attempt counts, because Google may have billed it.
        """
        url = self._authorise_url(photo.url)

        def download_once() -> bytes | None:
            self._add_billed_requests(1)
            try:
                return self.api_client.get_once(url, _parse_image)
            except UnavailableError:  # Google doesn't bill a request that it rejects.
                self._add_billed_requests(-1)
                raise

        return self.api_client.call_with_retries(download_once)

    def _add_billed_requests(self, count: int) -> None:
        with self._billing_lock:
            if _compute_cost(self._billed_count + count) > self.spec.max_cost:
                raise InputError(
                    f"Retries of interrupted Street View requests would exceed `max_cost:` "
                    f"(USD {self.spec.max_cost:g}). Run again to download the remaining images."
                )
            self._billed_count += count

    def _sample_area(self, grid: Grid, cells: pd.DataFrame) -> tuple[Array, Array]:
        """Return points at ``spacing`` across ``cells``, and points 1 m north of those."""
        sampling_grid = Grid(grid.crs, self.spec.spacing)
        points = sampling_grid.get_centres(
            sampling_grid.compute_extent(grid.get_bounds(Extent.from_cells(cells))).list_cells()
        )
        return points, points + np.array([0, 1])

    def _sample_streets(self, grid: Grid) -> tuple[Array, Array]:
        """Return points at ``spacing`` along the streets, and points slightly further along."""
        path = self.spec.streets
        assert path is not None
        lines = reproject_geometries(grid, read_vector(path)[1], path.name).explode()
        lines = lines[lines.geom_type == "LineString"].to_numpy()
        if not len(lines):
            raise InputError(f"{path.name} has no lines. Set `streets:` to street centre lines.")
        point_counts = np.maximum(1, shapely.length(lines) // self.spec.spacing).astype(int)
        fractions = np.concatenate([(np.arange(count) + 0.5) / count for count in point_counts])
        lines, step = lines.repeat(point_counts), 0.01 / point_counts.repeat(point_counts)
        points = (
            shapely.line_interpolate_point(lines, fractions + offset, normalized=True)
            for offset in (0, step)
        )
        sample_points, forward_points = map(shapely.get_coordinates, points)
        return sample_points, forward_points

    def _query_metadata(self, location: str) -> Any:
        query = urlencode({"location": location, "radius": self.spec.spacing, "source": "outdoor"})
        url = f"{self.url}/metadata?{query}"
        return self.store.ensure_response(
            query, lambda: self.api_client.get(self._authorise_url(url), _parse_metadata)
        )

    def _build_record(self, metadata: dict[str, Any], heading: int) -> PhotoRecord:
        panorama_id = metadata["pano_id"]
        query = {
            "size": "640x480",
            "pano": panorama_id,
            "heading": heading,
            "return_error_code": "true",
        }
        return PhotoRecord(
            f"{panorama_id}_{heading}",
            metadata["location"]["lng"],
            metadata["location"]["lat"],
            url=f"{self.url}?{urlencode(query)}",
            date=metadata.get("date"),
            author=metadata.get("copyright"),
            licence=self.licence,
            link=_VIEWER_URL + quote(panorama_id, safe=""),
            heading=heading,
        )

    def _authorise_url(self, url: str) -> str:
        url += f"&key={quote(self.api_client.read_secret('GOOGLE_MAPS_API_KEY'), safe='')}"
        return (
            sign_url(url, self.api_client.read_secret(_SIGNING_SECRET_VARIABLE))
            if os.environ.get(_SIGNING_SECRET_VARIABLE)
            else url
        )


def _compute_cost(image_count: int) -> float:
    """Return the list price of ``image_count`` images in USD, rounded up to a cent."""
    return math.ceil(image_count * _CENTS_PER_THOUSAND_IMAGES / 1000) / 100


def sign_url(url: str, secret: str) -> str:
    """Append the HMAC-SHA1 signature of the path and query of ``url``, for a base64 ``secret``."""
    try:
        key = base64.urlsafe_b64decode(secret)
    except ValueError:
        raise InputError(
            f"{_SIGNING_SECRET_VARIABLE} is not valid base64. Set it to the signing secret."
        ) from None
    digest = hmac.digest(key, httpx2.URL(url).raw_path, "sha1")
    return f"{url}&signature={base64.urlsafe_b64encode(digest).decode()}"


def _parse_metadata(response: Response) -> dict[str, Any] | None:
    content = json.loads(response.require_ok())
    if (status := content["status"]) in ("OK", "ZERO_RESULTS", "NOT_FOUND"):
        return content if {"pano_id", "location"} <= content.keys() else None
    is_transient = status in ("OVER_QUERY_LIMIT", "UNKNOWN_ERROR")
    raise (UnavailableError if is_transient else PermanentError)(
        f"{status} {content.get('error_message', '')}"
    )


def _parse_image(response: Response) -> bytes | None:
    if (content := parse_jpeg(response)) is None:
        return None
    with Image.open(io.BytesIO(content)) as image:
        distance = np.abs(np.asarray(image.convert("RGB"), int) - _PLACEHOLDER_RGB).max(axis=2)
    return None if np.mean(distance <= 3) > 0.9 else content
