"""The client for Panoramax, a federated catalogue of open street imagery."""

import json
from typing import Any

from geoliv.core.grid import Bounds
from geoliv.services.http_client import Response
from geoliv.services.photos.service import BboxSearchClient, PhotoRecord, format_bbox

_MAX_RESULTS = 1000


class PanoramaxClient(BboxSearchClient):
    """The search has no pagination, so a response with ``limit`` results may be truncated."""

    name = "Panoramax"
    default_url = "https://api.panoramax.xyz/api"
    licence, credit = "given for each photo", "Panoramax contributors"
    bbox_metres = 1000

    def search_bbox(self, bbox: Bounds) -> tuple[list[Any], bool]:
        """Search ``bbox`` with one request."""
        rows = self._query_items(bbox, _MAX_RESULTS)
        return rows, len(rows) < _MAX_RESULTS

    def search_sample(self, bbox: Bounds) -> list[Any]:
        """Request one photo in ``bbox``."""
        return self._query_items(bbox, 1)

    def _query_items(self, bbox: Bounds, limit: int) -> list[Any]:
        since, until = self.spec.since, self.spec.until
        interval = f"{since}T00:00:00Z" if since else "..", f"{until}T23:59:59Z" if until else ".."
        params = {
            "bbox": format_bbox(bbox),
            "limit": limit,
            "datetime": (since or until) and "/".join(interval),
        }
        return list(self.query_api("/search", self._parse_items, params))

    def _parse_items(self, response: Response) -> list[PhotoRecord]:
        return [self._build_record(item) for item in json.loads(response.require_ok())["features"]]

    def _build_record(self, item: dict[str, Any]) -> PhotoRecord:
        properties, (lon, lat, *_) = item["properties"], item["geometry"]["coordinates"]
        return PhotoRecord(
            str(item["id"]),
            lon,
            lat,
            url=(item["assets"].get("sd") or item["assets"]["hd"])["href"],
            date=properties.get("datetime", "")[:10] or None,
            author=properties.get("geovisio:producer"),
            licence=properties.get("license"),
            link=f"{self.url}/collections/{item['collection']}/items/{item['id']}",
            panorama=properties.get("pers:interior_orientation", {}).get("field_of_view") == 360,
            heading=properties.get("view:azimuth"),
        )
