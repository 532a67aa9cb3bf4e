"""The client for Mapillary's Graph API, version 4."""

import json
import re
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote

from geoliv.core.grid import Bounds
from geoliv.services.http_client import (
    OverloadError,
    PermanentError,
    Response,
    UnavailableError,
    extract_error_text,
)
from geoliv.services.photos.service import BboxSearchClient, PhotoRecord, format_bbox, parse_jpeg

_MAX_RESULTS = 2000
_MIN_OVERLOAD_BBOX_DEGREES = 2e-4
"""About 15 m. If a smaller bounding box fails, the cause is an outage and not image density."""
_FIELDS = (
    "id,geometry,computed_geometry,captured_at,compass_angle,computed_compass_angle,is_pano,"
    "creator,thumb_1024_url"
)


class MapillaryClient(BboxSearchClient):
    """The search has no pagination, and fails or times out for a box with too many images."""

    name = "Mapillary"
    default_url = "https://graph.mapillary.com"
    licence, credit = "CC BY-SA 4.0", "Mapillary contributors"
    bbox_metres = 400

    def search_bbox(self, bbox: Bounds) -> tuple[list[Any], bool]:
        """Search ``bbox``. If it can be subdivided, an overload gives an incomplete result."""
        is_minimal = bbox[2] - bbox[0] < _MIN_OVERLOAD_BBOX_DEGREES
        rows = self._query_images(bbox, _MAX_RESULTS, retry_overload=is_minimal)
        return rows or [], rows is not None and len(rows) < _MAX_RESULTS

    def search_sample(self, bbox: Bounds) -> list[Any]:
        """Request one image in ``bbox``."""
        return list(self._query_images(bbox, 1, retry_overload=True))

    def download_photo(self, photo: PhotoRecord) -> bytes | None:
        """Download ``photo``; if its signed URL has expired, request a new URL first."""
        parse = partial(parse_jpeg, missing_statuses=(403, 404, 410))
        if photo.url and (content := self.image_client.get(photo.url, parse)):
            return content
        entity_url, fields = f"{self.url}/{quote(photo.id, safe='')}", {"fields": "thumb_1024_url"}
        url = self.api_client.get(entity_url, _parse_image_url, fields, self._auth_headers)
        return self.image_client.get(url, parse_jpeg) if url else None

    @property
    def _auth_headers(self) -> dict[str, str]:
        return {"Authorization": f"OAuth {self.api_client.read_secret('MAPILLARY_TOKEN')}"}

    def _query_images(self, bbox: Bounds, limit: int, retry_overload: bool) -> Any:
        since, until = self.spec.since, self.spec.until
        params = {
            "bbox": format_bbox(bbox),
            "fields": _FIELDS,
            "limit": limit,
            "start_captured_at": since and f"{since}T00:00:00Z",
            "end_captured_at": until and f"{until}T23:59:59Z",
        }
        return self.query_api(
            "/images", self._parse_images, params, None, self._auth_headers, retry_overload
        )

    def _parse_images(self, response: Response) -> list[PhotoRecord]:
        status, body = response
        pattern = rb"(?i)area is too large|reduce the amount|timed? ?out"
        if status in (408, 504) or (status != 200 and re.search(pattern, body)):
            raise OverloadError(f"HTTP {status} {extract_error_text(body)}")
        return [self._build_record(image) for image in _parse_json(response)["data"]]

    def _build_record(self, image: dict[str, Any]) -> PhotoRecord:
        lon, lat = (image.get("computed_geometry") or image["geometry"])["coordinates"]
        return PhotoRecord(
            str(image["id"]),
            lon,
            lat,
            url=image.get("thumb_1024_url", ""),
            date=f"{datetime.fromtimestamp(max(0, image['captured_at']) / 1000, UTC):%Y-%m-%d}",
            author=image.get("creator", {}).get("username"),
            licence=self.licence,
            link=f"https://www.mapillary.com/app/?pKey={quote(str(image['id']), safe='')}",
            panorama=bool(image.get("is_pano")),
            heading=image.get("computed_compass_angle", image.get("compass_angle")),
        )


def _parse_json(response: Response) -> Any:
    """Parse ``response``. Only the body's error code distinguishes throttling from a bad token."""
    if response.status != 200 and response.body.lstrip().startswith(b"{"):
        error = json.loads(response.body)["error"]
        if error.get("code") in (4, 100, 190):
            raise (UnavailableError if error["code"] == 4 else PermanentError)(error["message"])
    return json.loads(response.require_ok())


def _parse_image_url(response: Response) -> str | None:
    is_withdrawn = response.status == 404 or b"does not exist" in response.body
    return None if is_withdrawn else _parse_json(response).get("thumb_1024_url")
