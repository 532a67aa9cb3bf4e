import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
from pyproj import CRS
from rasterio.transform import from_origin

from geoliv.config.services import ImageryService
from geoliv.core.errors import InputError, ServiceError
from geoliv.core.grid import Grid
from geoliv.execution.mapping import map_sequentially
from geoliv.services import stac
from geoliv.services.imagery import fetch_imagery
from geoliv.services.store import DownloadStore
from tests.mocks.cloud import BLOB_URL_PATTERN, SIGNATURE, MockPlanetaryComputer
from tests.mocks.server import TRANSIENT_FAULTS

AZURE_URL_PATTERN = stac._BLOB_URL_PATTERN
GRID, CELLS = Grid(CRS(32619), 100), pd.DataFrame({"col": [3305], "row": [46905]})
"""The patch lies in the tile whose north-west corner is 330,000, 4,691,000."""


def write_scene(path, x_offset, red, band_count=4):
    """Write 200 x 200 m of 0.5 m pixels, ``x_offset`` m east of the tile's corner."""
    pixels = np.random.default_rng(0).integers(1, 40, (band_count, 400, 400), np.uint8)
    pixels[0] = red
    transform = from_origin(330_000 + x_offset, 4_691_000, 0.5, 0.5)
    shape = {"width": 400, "height": 400, "count": band_count, "dtype": "uint8"}
    with rasterio.open(path, "w", "COG", crs=26919, transform=transform, **shape) as raster:
        raster.write(pixels)
    return path


@pytest.fixture
def server(start_mock_service, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(stac, "_BLOB_URL_PATTERN", BLOB_URL_PATTERN)
    directory = tmp_path_factory.mktemp("scenes")
    scenes = [
        (2022, "2022-08-01", write_scene(directory / "west.tif", 0, 100)),
        (2022, "2023-01-05", write_scene(directory / "east.tif", 100, 150)),
        (2023, "2023-08-01", write_scene(directory / "later.tif", 0, 200, band_count=1)),
    ]
    return start_mock_service(MockPlanetaryComputer(scenes))


@pytest.fixture
def fetch(server):
    def fetch_tile(offline=False, **fields):
        defaults = {"url": f"{server.url}/api/stac/v1", "collection": "naip", "year": 2022}
        spec = ImageryService(service="stac", **defaults | fields)
        store = DownloadStore(Path("downloads"), offline)
        (path,), record = fetch_imagery(spec, GRID, CELLS, store, map_sequentially)
        with rasterio.open(path) as raster:
            return raster.read(1, masked=True).filled(0)[100, [50, 150, 250, 350]].tolist(), record

    return fetch_tile


def test_items_of_the_campaign_year_are_mosaicked_despite_faults(server, fetch, caplog):
    caplog.set_level(logging.DEBUG)
    server.faults = TRANSIENT_FAULTS | {10: "truncate", 12: (403, b""), 15: (429, b"")}
    reds, record = fetch()
    assert reds == [100, 150, 150, 0]
    assert (record["year"], record["licence"]) == (2022, "Public domain")
    assert sum("/token/" in request.path for request in server.requests) >= 2
    assert fetch(offline=True) == (reds, record)
    stored = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert SIGNATURE not in stored.decode("latin-1") + caplog.text + str(record)


def test_failed_read_stores_no_tile_and_reveals_no_token(server, fetch):
    # Requests 0 to 2 are the search, 3 is the token and 4 is the first file's header.
    server.faults = {5: (404, f"sig={SIGNATURE}0".encode())}
    with pytest.raises(ServiceError, match="HTTP 404") as failure:
        fetch()
    assert SIGNATURE not in str(failure.value)
    assert not list(Path().rglob("*.tif"))
    assert fetch()[0] == [100, 150, 150, 0]


def test_malformed_token_response_is_not_quoted(server, fetch):
    server.inject_outage(f'{{"token": "sig={SIGNATURE}'.encode(), 60, "/api/sas")
    with pytest.raises(ServiceError, match=r"malformed response to a token request\)"):
        fetch()


def test_other_catalog_is_read_unsigned_with_its_own_licence(server, fetch):
    server.service.requires_token = False
    reds, record = fetch(url=f"{server.url}/stac", collection="ortho", credit="The county")
    assert reds == [100, 150, 150, 0]
    assert (record["licence"], record["credit"]) == ("CC-BY-4.0", "The county")
    assert not [request for request in server.requests if "/token/" in request.path]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"year": 2019}, "no imagery of 2019 in the area. It has: 2022"),
        ({"asset": "rgb"}, "no asset 'rgb'.*image"),
        ({"year": 2023}, r"has 1 band\(s\) of uint8"),
    ],
)
def test_unusable_selection_is_an_error(fetch, fields, message):
    with pytest.raises(InputError, match=message):
        fetch(**fields)


def test_only_azure_blobs_are_signed():
    path = "/naip/v002/ma/2021/m_4207140_se_19_060_20211007.tif"
    match = re.fullmatch(AZURE_URL_PATTERN, f"https://naipeuwest.blob.core.windows.net{path}")
    assert match.groups() == ("naipeuwest", "naip")
    assert not re.fullmatch(AZURE_URL_PATTERN, f"https://a.blob.core.windows.net.example{path}")
