import json
import re
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest
import shapely

import geoliv
from geoliv.core.errors import CatalogError, InputError, ServiceError
from geoliv.services.photos.flickr import FlickrClient
from geoliv.services.photos.streetview import sign_url
from tests.helpers import read_directory_contents, write_catalog
from tests.mocks import photos as mocks
from tests.mocks.server import SCALED_MINUTE

AREA = {"area": [121_300, 487_300, 121_400, 487_400], "grid": {"crs": "EPSG:28992"}}
PHOTO_BOUNDS = (4.8912, 52.3722, 4.8936, 52.3734)
"""Within the patch of the area's only cell."""

SEARCHES = {
    "amsterdam": (mocks.MockAmsterdam, 1200, []),
    "panoramax": (mocks.MockPanoramax, 2500, []),
    "mapillary": (
        mocks.MockMapillary,
        7000,
        [(403, {"error": {"code": 4, "message": "throttled"}})],
    ),
    "flickr": (mocks.MockFlickr, 6000, [{"stat": "fail", "code": 201, "message": "unavailable"}]),
}


@pytest.fixture(autouse=True)
def api_keys(monkeypatch):
    for name in ("MAPILLARY_TOKEN", "FLICKR_API_KEY", "GOOGLE_MAPS_API_KEY"):
        monkeypatch.setenv(name, mocks.API_KEY)
    monkeypatch.setenv("GOOGLE_MAPS_SIGNING_SECRET", mocks.SIGNING_SECRET)
    monkeypatch.setattr(FlickrClient, "request_interval", 0)


def fetch_table(server, service, **entry):
    write_catalog(photos={"service": service, "url": server.url, **entry}, **AREA)
    geoliv.fetch(out="out")
    return pd.read_csv("out/photos.csv")


@pytest.mark.parametrize("service", SEARCHES)
def test_search_is_complete_sampled_and_stored(start_mock_service, service, caplog):
    caplog.set_level("INFO", "geoliv")
    mock_type, photo_count, service_faults = SEARCHES[service]
    server = start_mock_service(
        mock_type(photos := mocks.generate_photos(photo_count, PHOTO_BOUNDS))
    )
    faults = ["disconnect", "truncate", (429, b"<html>"), (500, b""), *service_faults]
    server.faults = dict(zip(range(0, 99, 2), faults, strict=False))
    table = fetch_table(server, service, since="2016-03-15", per_cell=2, connections=1)

    recent = photos[photos["time"] >= "2016-03-15"]
    assert f"has {len(recent):,} photos in this area, in the patches of 100%" in caplog.text
    points = gpd.GeoSeries.from_xy(recent["lon"], recent["lat"], crs=4326).to_crs(28992)
    assert len(table) == 2 * len((points.get_coordinates() // 100).drop_duplicates())
    assert (
        len([request for request in server.requests if "/image/" in request.path]) <= len(table) + 5
    )
    assert table[["author", "licence", "date", "link"]].notna().all(axis=None)
    assert all(Path("out", path).read_bytes()[:2] == b"\xff\xd8" for path in table["path"])
    assert not any(b"s3cr3t" in content for content in read_directory_contents(".").values())
    assert not any(
        "s3cr3t" in str(request) for request in server.requests if "/image/" in request.path
    )

    server.requests.clear()
    assert fetch_table(server, service, since="2016-03-15", per_cell=2).equals(table)
    assert not server.requests
    (source,) = json.loads(Path("out/sources.json").read_text())
    assert source.keys() >= {"service", "licence", "fetched"}


def test_ids_are_not_used_as_paths_and_withdrawn_photos_are_skipped(start_mock_service):
    server = start_mock_service(mocks.MockPanoramax(mocks.generate_photos(3, PHOTO_BOUNDS)))
    server.service.withdrawn_ids = {"p1"}
    table = fetch_table(server, "panoramax")
    assert sorted(table["id"]) == ["../../escape", "p2"]
    assert all(re.search(r"/files/\w+\.jpg$", path) for path in table["path"])
    assert set(table["author"]) == {"'=producer"}


def test_amsterdam_panoramas_are_centred_on_north(start_mock_service):
    table = fetch_table(
        start_mock_service(mocks.MockAmsterdam(mocks.generate_photos(1, PHOTO_BOUNDS))), "amsterdam"
    )
    assert table[["panorama", "heading", "street_heading"]].values.tolist() == [[True, 0, 30]]


def test_expired_mapillary_url_is_refreshed(start_mock_service):
    server = start_mock_service(mocks.MockMapillary(mocks.generate_photos(3, PHOTO_BOUNDS)))
    server.service.has_expired_urls = True
    assert len(fetch_table(server, "mapillary")) == 3


@pytest.mark.parametrize(
    ("service", "mock_type", "path_prefix", "response"),
    [
        ("mapillary", mocks.MockMapillary, "/images", (403, {"error": {"code": 4, "message": ""}})),
        ("flickr", mocks.MockFlickr, "/image/", (429, b"<html>")),
    ],
)
def test_fetch_outlasts_a_minute_of_throttling(
    start_mock_service, service, mock_type, path_prefix, response
):
    server = start_mock_service(mock_type(mocks.generate_photos(3, PHOTO_BOUNDS)))
    server.inject_outage(response, SCALED_MINUTE, path_prefix)
    assert len(fetch_table(server, service)) == 3


@pytest.mark.parametrize(
    ("delay", "response"),
    [(2, {"data": []}), (0, (504, b"")), (0, (400, {"error": {"message": "Request Timeout"}}))],
    ids=["read timeout", "gateway timeout", "error message"],
)
def test_mapillary_timeout_subdivides_the_search(start_mock_service, monkeypatch, delay, response):
    monkeypatch.setattr("geoliv.services.http_client.READ_TIMEOUT_SECONDS", 0.5)
    mock = mocks.MockMapillary(mocks.generate_photos(8, PHOTO_BOUNDS))
    mock.max_matches, mock.overload_delay, mock.overload_response = 4, delay, response
    assert len(fetch_table(start_mock_service(mock), "mapillary", per_cell=8)) == 8


def test_persistent_mapillary_overload_stops_after_few_requests(start_mock_service):
    server = start_mock_service(mocks.MockMapillary(mocks.generate_photos(3, PHOTO_BOUNDS)))
    server.service.max_matches = -1
    with pytest.raises(ServiceError, match="reduce the amount"):
        fetch_table(server, "mapillary", connections=1)
    assert len(server.requests) == 5 + 5  # Subdivisions from 400 m to 12.5 m, then attempts.
    server.service.max_matches = 4000
    assert len(fetch_table(server, "mapillary")) == 3


def test_server_that_always_truncates_stops_after_few_requests(start_mock_service, monkeypatch):
    monkeypatch.setattr("geoliv.services.photos.panoramax._MAX_RESULTS", 2)
    mock = mocks.MockPanoramax(mocks.generate_photos(3, PHOTO_BOUNDS))
    mock.filter_photos = lambda *filters: mock.photos
    with pytest.raises(ServiceError, match="truncates its results"):
        fetch_table(server := start_mock_service(mock), "panoramax", connections=1)
    assert len(server.requests) < 50


def test_undated_photo_is_excluded_only_by_a_date_range(start_mock_service):
    server = start_mock_service(mocks.MockFlickr(mocks.generate_photos(3, PHOTO_BOUNDS)))
    server.service.undated_ids = {"p1"}
    assert "p1" in set(fetch_table(server, "flickr")["id"])
    assert set(fetch_table(server, "flickr", since="2010-01-01")["id"]) == {"../../escape", "p2"}


def test_subdivision_terminates_for_coincident_photos(start_mock_service, caplog):
    caplog.set_level("INFO", "geoliv")
    server = start_mock_service(
        mocks.MockPanoramax(mocks.generate_photos(1001, PHOTO_BOUNDS[:2] * 2))
    )
    assert len(fetch_table(server, "panoramax")) == 4
    assert "lists only some of the photos that share a coordinate" in caplog.text


@pytest.mark.parametrize(
    ("service", "mock_type", "variable"),
    [
        ("mapillary", mocks.MockMapillary, "MAPILLARY_TOKEN"),
        ("flickr", mocks.MockFlickr, "FLICKR_API_KEY"),
        ("streetview", mocks.MockStreetView, "GOOGLE_MAPS_API_KEY"),
    ],
)
def test_missing_or_invalid_api_key_is_not_retried(
    start_mock_service, monkeypatch, service, mock_type, variable
):
    server, entry = (
        start_mock_service(mock_type(mocks.generate_photos(1, PHOTO_BOUNDS))),
        {"permission": True, "connections": 1},
    )
    monkeypatch.delenv(variable)
    with pytest.raises(ServiceError, match=f"Set the environment variable {variable}"):
        fetch_table(server, service, **entry)
    monkeypatch.setenv(variable, "wr0ng")
    with pytest.raises(ServiceError, match=r"\[key\]") as error:
        fetch_table(server, service, **entry)
    assert "wr0ng" not in str(error.value)
    assert len(server.requests) == 1


def test_street_view_requires_permission_and_max_cost(start_mock_service):
    server = start_mock_service(
        mocks.MockStreetView(mocks.generate_photos(3, PHOTO_BOUNDS, seed=1))
    )
    with pytest.raises(CatalogError, match="terms forbid"):
        fetch_table(server, "streetview")
    with pytest.raises(InputError, match=r"12 Street View images cost up to USD 0\.09"):
        fetch_table(server, "streetview", permission=True, per_cell=12, max_cost=0.05)
    assert all(request.path == "/metadata" for request in server.requests)

    server.requests.clear()
    server.service.withdrawn_ids = {"p1"}
    server.faults = {0: "disconnect", 2: "truncate", 4: (429, b""), 6: (500, b"")}
    # 12 images and 2 interrupted requests cost USD 0.098; the 2 rejected requests are free.
    table = fetch_table(server, "streetview", permission=True, per_cell=12, max_cost=0.1)
    assert len(server.requests) == 12 + 4
    assert sorted(table["heading"]) == [0, 0, 90, 90, 180, 180, 270, 270]
    assert not any(b"s3cr3t" in content for content in read_directory_contents(".").values())


def test_street_view_retries_count_towards_max_cost(start_mock_service):
    server = start_mock_service(mocks.MockStreetView(mocks.generate_photos(1, PHOTO_BOUNDS)))
    entry = {"permission": True, "spacing": 250, "per_cell": 1, "connections": 1}
    with pytest.raises(InputError, match="Nothing has been charged"):
        fetch_table(server, "streetview", **entry)
    server.requests.clear()
    server.faults = dict.fromkeys(range(9), "truncate")
    with pytest.raises(InputError, match=r"would exceed `max_cost:` \(USD 0.02\)"):
        fetch_table(server, "streetview", **entry, max_cost=0.02)
    assert len(server.requests) == 2


def test_street_view_headings_are_perpendicular_to_the_street(start_mock_service):
    server = start_mock_service(
        mocks.MockStreetView(mocks.generate_photos(1, (4.8932, 52.3731) * 2))
    )
    server.faults = {0: {"status": "UNKNOWN_ERROR"}, 1: {"status": "OVER_QUERY_LIMIT"}}
    street = shapely.LineString([(4.8912, 52.3731), (4.8952, 52.3731)])
    gpd.GeoSeries([street], crs=4326).to_file("streets.gpkg")
    table = fetch_table(server, "streetview", permission=True, max_cost=1, streets="streets.gpkg")
    assert sorted(table["heading"]) == [0, 180]


def test_url_signature_matches_the_test_vector():
    url = "https://host.example/maps/api/streetview?size=640x640&pano=abc&key=TEST"
    assert (
        sign_url(url, "Z2VvbGl2LXRlc3Qtc2VjcmV0LTA=")
        == f"{url}&signature=mB0XVQhJmk1QvHRl4xw6dOOYHpY="
    )
