import geopandas as gpd
import numpy as np
import pytest
import shapely

from geoliv.config.services import BuildingsService
from geoliv.core.errors import InputError, ServiceError
from geoliv.execution.mapping import map_sequentially
from geoliv.services.buildings.overture import fetch_overture_buildings
from geoliv.services.store import DownloadStore
from tests.mocks.cloud import MockOverture, encode_parquet
from tests.mocks.server import TRANSIENT_FAULTS

BOSTON = gpd.GeoSeries([shapely.box(-71.065, 42.355, -71.045, 42.365)], crs=4326).to_crs(32619)


def build_layer(longitudes, latitude=42.36, **fields):
    west = np.array(longitudes, float)
    boxes = shapely.box(west, latitude, west + 1e-4, latitude + 1e-4)
    return gpd.GeoDataFrame(fields, geometry=boxes, crs=4326)


@pytest.fixture
def server(start_mock_service, monkeypatch):
    monkeypatch.setattr("geoliv.services.remote_file._HEADER_BYTES", 512)
    layer = build_layer(
        [-71.5, -71.4, -71.3, -71.06, -71.055, -71.05],
        height=[1, 1, 1, 12.5, 1, None],
        num_floors=[1, 1, 1, None, 1, 2],
        subtype=[*"aaa", "residential", "a", None],
        is_underground=[False, False, False, None, True, False],
    )
    return start_mock_service(
        MockOverture(layer, build_layer([179.999, -179.999, 170], -16.8)), "overture"
    )


@pytest.fixture
def fetch(tmp_path, server):
    def fetch_buildings(region=BOSTON, offline=False, **fields):
        spec = BuildingsService(service="overture", **fields)
        store = DownloadStore(tmp_path, offline)
        return fetch_overture_buildings(spec, region, store, map_sequentially)

    return fetch_buildings


def test_only_overlapping_row_groups_are_read_despite_faults(server, fetch, tmp_path):
    server.faults = TRANSIENT_FAULTS | {9: "truncate", 12: (429, b"")}
    spec, (record,) = fetch()
    layer = gpd.read_parquet(spec.path)
    assert layer.bounds["minx"].tolist() == [-71.06, -71.05]
    np.testing.assert_array_equal(layer[[spec.height, spec.storeys]], [[12.5, np.nan], [np.nan, 2]])
    assert layer[spec.use].fillna("").tolist() == ["residential", ""]
    assert (record["release"], record["licence"]) == ("2026-12-16.0", "ODbL 1.0")
    assert len(list(tmp_path.rglob("parts/*"))) == 2  # Of three row groups.
    assert not [request for request in server.requests if "part-1" in request.path]

    server.service.release = "2027-01-20.0"
    assert fetch(offline=True) == (spec, [record])


def test_failed_download_resumes_or_restarts_in_a_newer_release(server, fetch, tmp_path):
    spec, _ = fetch()
    request_count = len(server.requests)
    for path in (spec.path, *tmp_path.rglob("parts/*")):
        path.unlink()
    server.faults = {2 * request_count - 1: (404, b"")}
    with pytest.raises(ServiceError, match="HTTP 404"):
        fetch()
    assert not spec.path.exists()
    assert len(gpd.read_parquet(fetch()[0].path)) == 2
    assert len(server.requests) < 3 * request_count

    spec.path.unlink()
    server.service.release = "2027-01-20.0"
    spec, (record,) = fetch()
    assert (len(gpd.read_parquet(spec.path)), record["release"]) == (2, "2027-01-20.0")


def test_area_can_cross_the_antimeridian(fetch):
    fiji = gpd.GeoSeries.from_xy([180], [-16.8], crs=4326).to_crs(32760).buffer(500).envelope
    assert gpd.read_parquet(fetch(fiji)[0].path).bounds["minx"].tolist() == [179.999, -179.999]


def test_deleted_release_and_empty_area_are_errors(fetch):
    with pytest.raises(ServiceError, match=r"release 2026-01-21\.0 doesn't exist"):
        fetch(release="2026-01-21.0")
    with pytest.raises(InputError, match="no building within longitude"):
        fetch(BOSTON.translate(yoff=9000))


def test_changed_schema_and_ignored_range_are_errors(server, fetch):
    server.faults = {2: server.service.files[0]}
    with pytest.raises(ServiceError, match="doesn't support HTTP range requests"):
        fetch()
    table = MockOverture.build_table(server.service.layers[0])
    server.service.files[0] = encode_parquet(table.drop_columns("num_floors"))
    with pytest.raises(ServiceError, match="no column 'num_floors'"):
        fetch()
