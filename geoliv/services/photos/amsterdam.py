"""The client for the City of Amsterdam's open panoramas."""

import json
from datetime import timedelta
from typing import Any

from geoliv.core.grid import Bounds
from geoliv.services.http_client import Response
from geoliv.services.photos.service import BboxSearchClient, PhotoRecord, format_bbox

_MAX_PAGE_COUNT = 200


class AmsterdamClient(BboxSearchClient):
    """Requests the newest panorama of each location, which limits a bounding box to 25 ha."""

    name = "Amsterdam's panorama service"
    default_url = "https://api.data.amsterdam.nl/panorama"
    licence, credit = "CC BY 4.0", "Gemeente Amsterdam"
    bbox_metres = 400

    def search_bbox(self, bbox: Bounds) -> tuple[list[Any], bool]:
        """Request the pages of ``bbox`` until the ``next`` link is null."""
        rows = []
        for page_number in range(1, _MAX_PAGE_COUNT + 1):
            page_rows, has_next_page = self._query_page(bbox, page_number, page_size=500)
            rows += page_rows
            if not has_next_page:
                break
        return rows, not has_next_page

    def search_sample(self, bbox: Bounds) -> list[Any]:
        """Request one panorama in ``bbox``."""
        return list(self._query_page(bbox, 1, page_size=1)[0])

    def _query_page(self, bbox: Bounds, page_number: int, page_size: int) -> Any:
        since, until = self.spec.since, self.spec.until
        params = {
            "bbox": format_bbox(bbox),
            "newest_in_range": "true",
            "page_size": page_size,
            "timestamp_after": since and str(since),
            "timestamp_before": until and str(until + timedelta(1)),
            "page": page_number,
        }
        return self.query_api("/panoramas/", self._parse_page, params)

    def _parse_page(self, response: Response) -> tuple[list[PhotoRecord], bool]:
        content = json.loads(response.require_ok())
        rows = [
            PhotoRecord(
                str(item["pano_id"]),
                lon=item["geometry"]["coordinates"][0],
                lat=item["geometry"]["coordinates"][1],
                url=(url := item["_links"]["equirectangular_small"]["href"]),
                date=item["timestamp"][:10],
                author=self.credit,
                licence=self.licence,
                link=url,
                panorama=True,
                # The service has already rotated the image, so that its centre column faces north.
                heading=0,
                street_heading=item.get("heading"),
            )
            for item in content["_embedded"]["panoramas"]
        ]
        return rows, bool(content["_links"]["next"]["href"])
