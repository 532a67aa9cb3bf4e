from pathlib import Path

import numpy as np
import pytest

import geoliv
from geoliv.config.services import ImageryService
from geoliv.core.errors import GeolivError, ServiceError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.services.imagery import open_image_reader
from geoliv.services.store import DownloadStore
from tests.helpers import read_directory_contents, write_catalog
from tests.mocks.dutch import WMS_EXCEPTION, MockImageryService
from tests.mocks.server import encode_jpeg

AREA = {"area": [151_200, 542_200, 151_800, 542_800], "grid": {"crs": "EPSG:28992"}}
"""The patches of these cells cover exactly one tile."""

SERVICES = {
    "pdok": {"service": "pdok", "year": 2018, "url": "{}"},
    "wms": {
        "service": "wms",
        "layer": "2018_ortho25",
        "crs": "EPSG:4326",
        "url": "{}?key=${{KEY}}",
    },
    "xyz": {"service": "xyz", "url": "{}/{{z}}/{{x}}/{{y}}.jpeg?key=${{KEY}}"},
    "wmts": {"service": "wmts", "layer": "ortho", "url": "{}?key=${{KEY}}"},
}


@pytest.fixture
def server(start_mock_service, town_catalog, monkeypatch):
    monkeypatch.setenv("KEY", "s3cr3t")
    return start_mock_service(MockImageryService(town_catalog.parent / "imagery"))


def fetch_mosaic(server, name, **entry):
    imagery = SERVICES[name] | {"url": SERVICES[name]["url"].format(server.url)}
    write_catalog(imagery=imagery, **AREA | entry)
    return geoliv.mosaic().to_numpy()


@pytest.mark.parametrize("name", SERVICES)
def test_pixels_match_the_source_and_are_downloaded_once(server, town_catalog, name):
    write_catalog(imagery=town_catalog.parent / "imagery", **AREA)
    expected = geoliv.mosaic().to_numpy()
    server.faults = {0: "disconnect", 1: (429, b""), 2: "truncate", 4: (502, b"")}
    pixels = fetch_mosaic(server, name)
    assert (pixels[3] == 255).all()
    assert np.corrcoef(pixels[0].ravel(), expected[0].ravel())[0, 1] > 0.95
    zooms = {request.path.split("/")[1] for request in server.requests if "jpeg" in request.path}
    assert zooms <= {"17"}

    server.requests.clear()
    np.testing.assert_array_equal(fetch_mosaic(server, name), pixels)
    assert not server.requests
    assert not any(b"s3cr3t" in content for content in read_directory_contents(".").values())
    assert {path.name for path in Path().iterdir()} <= {"cache", "downloads", "data_catalog.yaml"}


@pytest.mark.parametrize("name", ["pdok", "xyz", "wmts"])
@pytest.mark.parametrize(
    "fault",
    [
        (404, b""),
        (200, WMS_EXCEPTION % (b"", b"busy")),
        (200, encode_jpeg(np.eye(256, dtype=np.uint8) * 99)[:900]),
    ],
    ids=["404", "exception", "truncated"],
)
def test_failed_tile_raises_and_is_not_stored(server, name, fault, caplog):
    caplog.set_level("DEBUG", "rasterio")
    server.faults = dict.fromkeys(range(1, 999), fault)
    with pytest.raises(ServiceError) as error:
        fetch_mosaic(server, name)
    assert "s3cr3t" not in f"{error.value}{caplog.text}"
    assert not list(Path().rglob("*.tif"))
    server.faults = {}
    assert (fetch_mosaic(server, name)[3] == 255).all()


def test_tile_download_gets_more_attempts_when_throttled(server, tmp_path):
    server.faults = dict.fromkeys(range(7), (429, b""))  # More than the 5 ordinary attempts.
    spec = ImageryService(service="xyz", url=server.url + "/{z}/{x}/{y}.jpeg", max_zoom=10)
    cell = Extent(1512, 5422, 1513, 5423)
    with open_image_reader(spec, Grid(RD, 100), cell, DownloadStore(tmp_path)) as read_image:
        pixels, _ = read_image(cell)
    assert (pixels[3] == 255).all()
    assert len(server.requests) == 8


def test_white_fill_outside_the_coverage_is_masked(server):
    alpha = fetch_mosaic(server, "pdok", area=[150_200, 542_200, 150_800, 542_800])[3]
    assert not alpha[:, :290].any()
    assert alpha[:, 300:].all()


@pytest.mark.parametrize(
    ("imagery", "message"),
    [
        ({"service": "pdok", "year": 2021}, "no summer imagery of 2021.* `series: spring`"),
        ({"service": "pdok", "year": 2026}, "no summer imagery of 2026"),
        ({"service": "wms", "layer": "absent"}, "Invalid layer"),
        ({"service": "wms"}, "wms needs `layer:`"),
        (
            {"service": "xyz", "url": "https://tiles.example/{z}?api_key=abc"},
            "environment variable",
        ),
    ],
)
def test_invalid_service_entry_error_names_the_cause(server, imagery, message):
    write_catalog(imagery={"url": server.url} | imagery, **AREA)
    with pytest.raises(GeolivError, match=message):
        geoliv.fetch()
