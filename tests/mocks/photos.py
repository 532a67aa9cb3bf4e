"""Mocks of the photo services, based on their documentation and third-party reports."""

import base64
import hmac
import time
import zlib
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd
from PIL import Image

from tests.mocks.server import encode_jpeg

API_KEY = "MLY|1|s3cr3t"
SIGNING_SECRET = "c2lnbmluZy1zZWNyZXQ="


def generate_photos(count, bounds, seed=0):
    """Return ``count`` synthetic photos within ``bounds`` in degrees, dated 2015 to 2022."""
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform(bounds[:2], bounds[2:], (count, 2)).T
    seconds = rng.integers(1_420_070_400, 1_672_531_200, count)
    ids = ["../../escape", *(f"p{number}" for number in range(1, count))]
    return pd.DataFrame(
        {"id": ids, "lon": lon, "lat": lat, "time": pd.to_datetime(seconds, unit="s")}
    )


class MockPhotoService:
    image_size = (64, 48)

    def __init__(self, photos):
        self.photos, self.withdrawn_ids = photos, set()

    def __call__(self, request):
        if request.path.startswith("/image/"):
            return self.render_image(unquote(request.path.removeprefix("/image/")), request)
        return self.handle_api_request(request, request.query)

    def render_image(self, photo_id, request):
        if photo_id in self.withdrawn_ids:
            return 404, b"gone"
        colours = np.random.default_rng(zlib.crc32(photo_id.encode())).integers(
            0, 256, (3, 4, 3), np.uint8
        )
        return encode_jpeg(np.asarray(Image.fromarray(colours).resize(self.image_size)))

    def get_image_url(self, photo):
        return f"{self.url}/image/{quote(photo.id, safe='')}"

    def filter_photos(self, bbox, after=None, before=None):
        west, south, east, north = map(float, bbox.split(","))
        photos = self.photos
        after = pd.Timestamp((after or "1970").rstrip("Z"))
        before = pd.Timestamp((before or "2100").rstrip("Z"))
        inside = photos["lon"].between(west, east) & photos["lat"].between(south, north)
        return photos[inside & photos["time"].between(after, before)]


class MockAmsterdam(MockPhotoService):
    image_size = (128, 64)

    def handle_api_request(self, request, query):
        west, south, east, north = map(float, query["bbox"].split(","))
        if (
            "newest_in_range" in query
            and (east - west) * 68_000 * (north - south) * 111_300 > 250_000
        ):
            return 400, {"detail": "bbox too large"}
        matches = self.filter_photos(
            query["bbox"], query.get("timestamp_after"), query.get("timestamp_before")
        )
        page, size = int(query.get("page", 1)), min(500, int(query.get("page_size", 25)))
        items = [
            {
                "pano_id": photo.id,
                "timestamp": f"{photo.time:%Y-%m-%dT%H:%M:%S}Z",
                "geometry": {"type": "Point", "coordinates": [photo.lon, photo.lat, 43.5]},
                "heading": 30.0,
                "_links": {"equirectangular_small": {"href": self.get_image_url(photo)}},
            }
            for photo in matches[(page - 1) * size : page * size].itertuples()
        ]
        next_url = (
            f"{self.url}{request.target}&page={page + 1}" if page * size < len(matches) else None
        )
        return {
            "_links": {"next": {"href": next_url}},
            "count": len(matches),
            "_embedded": {"panoramas": items},
        }


class MockPanoramax(MockPhotoService):
    def handle_api_request(self, request, query):
        if not 1 <= (limit := int(query.get("limit", 10))) <= 10_000:
            return 400, b"bad limit"
        interval = [
            None if end == ".." else end for end in query.get("datetime", "../..").split("/")
        ]
        items = [
            {
                "id": photo.id,
                "collection": "c",
                "geometry": {"type": "Point", "coordinates": [photo.lon, photo.lat]},
                "links": [{"rel": "next", "href": f"{self.url}/not-a-page"}],
                "properties": {
                    "datetime": f"{photo.time:%Y-%m-%dT%H:%M:%S}+00:00",
                    "license": "etalab-2.0",
                    "geovisio:producer": "=producer",
                },
                "assets": {"sd": {"href": self.get_image_url(photo)}},
            }
            for photo in self.filter_photos(query["bbox"], *interval)[:limit].itertuples()
        ]
        return {"type": "FeatureCollection", "features": items, "links": []}


class MockMapillary(MockPhotoService):
    """With ``has_expired_urls``, the image URLs in search results return HTTP 403.

    A search with over ``max_matches`` matches gets ``overload_response`` after ``overload_delay``
    seconds.
    """

    has_expired_urls = False
    max_matches, overload_delay = 4000, 0
    overload_response = 500, {"error": {"message": "Please reduce the amount of data", "code": 1}}

    def render_image(self, photo_id, request):
        expired = self.has_expired_urls and "fresh" not in request.query
        return (
            (403, b"URL signature expired") if expired else super().render_image(photo_id, request)
        )

    def handle_api_request(self, request, query):
        if (token := request.headers.get("Authorization")) != f"OAuth {API_KEY}":
            return 400, {"error": {"message": f"Cannot parse {token}", "code": 190}}
        if request.path != "/images":
            return {"id": "1", "thumb_1024_url": f"{self.url}/image{request.path}?fresh"}
        matches = self.filter_photos(
            query["bbox"], query.get("start_captured_at"), query.get("end_captured_at")
        )
        if len(matches) > self.max_matches:
            time.sleep(self.overload_delay)
            return self.overload_response
        images = [
            {
                "id": photo.id,
                "geometry": {"type": "Point", "coordinates": [photo.lon, photo.lat]},
                "captured_at": int(photo.time.timestamp() * 1000),
                "creator": {"username": "contributor", "id": "1"},
                "is_pano": False,
                "thumb_1024_url": self.get_image_url(photo),
            }
            for photo in matches[: min(2000, int(query["limit"]))].itertuples()
        ]
        fields = set(query["fields"].split(","))
        return {"data": [{key: image[key] for key in fields & set(image)} for image in images]}


class MockFlickr(MockPhotoService):
    undated_ids = frozenset()

    def handle_api_request(self, request, query):
        if query.get("api_key") != API_KEY:
            return {
                "stat": "fail",
                "code": 100,
                "message": f"Invalid API Key {query.get('api_key')}",
            }
        matches = self.filter_photos(
            query["bbox"], query.get("min_taken_date"), query.get("max_taken_date")
        )
        uploaded = matches["time"].astype("datetime64[s]").astype(int)
        start_time, end_time = (
            int(query.get("min_upload_date", 2**40)),
            int(query.get("max_upload_date", 2**40)),
        )
        matches, page = matches[uploaded.between(start_time, end_time)], min(16, int(query["page"]))
        page_size = min(250, int(query.get("per_page", 100)))
        photos = [
            {"id": photo.id, "owner": "1@N0", "secret": "s", "server": "1", "ownername": "member"}
            | {
                "latitude": str(photo.lat),
                "longitude": photo.lon,
                "accuracy": "16",
                "license": "12",
            }
            | {
                "datetaken": str(photo.time),
                "datetakenunknown": str(int(photo.id in self.undated_ids)),
                "url_z": self.get_image_url(photo),
            }
            for photo in matches[(page - 1) * page_size : page * page_size].itertuples()
        ]
        result = {"page": page, "perpage": page_size, "total": str(len(matches)), "photo": photos}
        return {"photos": result, "stat": "ok"}


class MockStreetView(MockPhotoService):
    """Returns a grey placeholder for a withdrawn panorama, regardless of ``return_error_code``."""

    def handle_api_request(self, request, query):
        signed, _, signature = request.target.partition("&signature=")
        digest = hmac.digest(base64.urlsafe_b64decode(SIGNING_SECRET), signed.encode(), "sha1")
        is_authorised = (
            query["key"] == API_KEY and signature == base64.urlsafe_b64encode(digest).decode()
        )
        if not request.path.endswith("metadata"):
            if query["pano"] in self.withdrawn_ids:
                return encode_jpeg(np.full((48, 64, 3), (228, 227, 223), np.uint8))
            return (
                self.render_image(query["pano"] + query["heading"], request)
                if is_authorised
                else (403, b"no")
            )
        if not is_authorised:
            return {"status": "REQUEST_DENIED", "error_message": f"Bad key {query['key']}"}
        lat, lon = map(float, query["location"].split(","))
        distances = np.hypot(
            (self.photos["lon"] - lon) * 68_000, (self.photos["lat"] - lat) * 111_300
        )
        if distances.min() > int(query.get("radius", 50)):
            return {"status": "ZERO_RESULTS"}
        photo = self.photos.loc[distances.idxmin()]
        location = {"lat": photo["lat"], "lng": photo["lon"]}
        return {
            "status": "OK",
            "pano_id": photo["id"],
            "location": location,
            "date": "2019-05",
            "copyright": "G",
        }
