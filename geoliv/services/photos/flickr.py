"""The client for Flickr's photo search, the housing paper's source of open photos."""

import json
import math
from typing import Any

from geoliv.core.grid import Bounds
from geoliv.services.http_client import PermanentError, Response, UnavailableError
from geoliv.services.photos.service import BboxSearchClient, PhotoRecord, format_bbox

_MAX_RESULTS, _PAGE_SIZE = 4000, 250
"""Pages beyond `_MAX_RESULTS` repeat earlier results, without an error."""
_UPLOAD_TIME_RANGE = (1_072_915_200, 2**31 - 1)
"""Unix times from 2004. Without a date filter, Flickr searches only the last twelve hours."""
_MIN_ACCURACY = 14
"""On Flickr's scale for geotags, from 1 (world) to 16 (street)."""
_LICENCES = (
    "All rights reserved",
    *(f"CC {terms} 2.0" for terms in ("BY-NC-SA", "BY-NC", "BY-NC-ND", "BY", "BY-SA", "BY-ND")),
    "No known restrictions",
    "US government work",
    "CC0",
    "Public Domain Mark",
    *(f"CC {terms} 4.0" for terms in ("BY", "BY-SA", "BY-ND", "BY-NC", "BY-NC-SA", "BY-NC-ND")),
)


class FlickrClient(BboxSearchClient):
    """Bisects an oversized query by upload time, because many photos can share a coordinate."""

    name = "Flickr"
    default_url = "https://api.flickr.com/services/rest"
    licence = "given for each photo"
    credit = "Flickr members, through the Flickr API; not endorsed or certified by SmugMug"
    request_interval = 1.05
    bbox_metres = 2000

    def search_bbox(self, bbox: Bounds) -> tuple[list[Any], bool]:
        """Request every page of ``bbox``, for every range of upload times."""
        return self._search_upload_range(bbox, *_UPLOAD_TIME_RANGE), True

    def search_sample(self, bbox: Bounds) -> list[Any]:
        """Request a page of ten photos in ``bbox``."""
        return list(self._query_page(bbox, *_UPLOAD_TIME_RANGE, 1, page_size=10)[0])

    def _search_upload_range(self, bbox: Bounds, start_time: int, end_time: int) -> list[Any]:
        rows, total, page_size = self._query_page(bbox, start_time, end_time, 1)
        if total >= _MAX_RESULTS and start_time < end_time:
            middle_time = (start_time + end_time) // 2
            earlier_rows = self._search_upload_range(bbox, start_time, middle_time)
            return earlier_rows + self._search_upload_range(bbox, middle_time + 1, end_time)
        page_count = math.ceil(min(total, _MAX_RESULTS) / max(page_size, 1))
        for page_number in range(2, page_count + 1):
            rows += self._query_page(bbox, start_time, end_time, page_number)[0]
        return list(rows)

    def _query_page(
        self,
        bbox: Bounds,
        start_time: int,
        end_time: int,
        page_number: int,
        page_size: int = _PAGE_SIZE,
    ) -> Any:
        since, until = self.spec.since, self.spec.until
        licence_ids = range(0 if self.spec.all_rights_reserved else 1, len(_LICENCES))
        params = {
            "method": "flickr.photos.search",
            "format": "json",
            "nojsoncallback": 1,
            "bbox": format_bbox(bbox),
            "min_upload_date": start_time,
            "max_upload_date": end_time,
            "min_taken_date": since and f"{since} 00:00:00",
            "max_taken_date": until and f"{until} 23:59:59",
            "license": ",".join(map(str, licence_ids)),
            "media": "photos",
            "sort": "date-posted-asc",
            "extras": "geo,license,date_taken,owner_name,url_z",
            "per_page": page_size,
            "page": page_number,
        }
        secret_params = {"api_key": self.api_client.read_secret("FLICKR_API_KEY")}
        return self.query_api("/", _parse_page, params, secret_params)


def _parse_page(response: Response) -> tuple[list[PhotoRecord], int, int]:
    """Return the page's accurately geotagged photos, the query's total and the page size."""
    content = json.loads(response.require_ok())
    if content["stat"] != "ok":
        is_transient = int(content["code"]) in (0, 10, 105, 201)
        raise (UnavailableError if is_transient else PermanentError)(content["message"])
    page = content["photos"]
    photos = (photo for photo in page["photo"] if int(photo.get("accuracy", 0)) >= _MIN_ACCURACY)
    return list(map(_build_record, photos)), int(page["total"]), int(page["perpage"])


def _build_record(photo: dict[str, Any]) -> PhotoRecord:
    fallback_url = "https://live.staticflickr.com/{server}/{id}_{secret}_z.jpg".format_map(photo)
    licence_id, is_undated = int(photo["license"]), int(photo.get("datetakenunknown", 0))
    return PhotoRecord(
        str(photo["id"]),
        float(photo["longitude"]),
        float(photo["latitude"]),
        url=photo.get("url_z", fallback_url),
        date=None if is_undated else photo["datetaken"][:10],
        author=photo.get("ownername", photo["owner"]),
        licence=dict(enumerate(_LICENCES)).get(licence_id, f"Flickr licence {licence_id}"),
        link=f"https://www.flickr.com/photos/{photo['owner']}/{photo['id']}",
    )
