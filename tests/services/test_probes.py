from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from geoliv.config import CatalogEntry
from geoliv.config.services import Service
from geoliv.core.errors import CancelledError
from geoliv.execution.context import ExecutionContext
from geoliv.services.probes import probe_service, probe_services
from tests.mocks import photos as photo_mocks
from tests.mocks.cloud import MockOverture, MockPlanetaryComputer
from tests.mocks.dutch import MockImageryService, MockLeefbaarometer, MockPdokApi
from tests.mocks.features import MockHeights, build_bag_mock, build_cbs_mock
from tests.mocks.server import encode_jpeg

BOUNDS = [151_200, 542_200, 151_300, 542_300]
"""One cell of the synthetic town."""
DEFAULT_CELL_LONLAT = (4.8826, 52.3747)
SCORES = pd.DataFrame({"grid_id": ["E1206N4875"], "jaar": 2024, "won": 0.1})
PHOTO_MOCKS = {
    "amsterdam": photo_mocks.MockAmsterdam,
    "panoramax": photo_mocks.MockPanoramax,
    "mapillary": photo_mocks.MockMapillary,
    "flickr": photo_mocks.MockFlickr,
    "streetview": photo_mocks.MockStreetView,
}


@pytest.fixture(autouse=True)
def api_keys(monkeypatch):
    for name in ("MAPILLARY_TOKEN", "FLICKR_API_KEY", "GOOGLE_MAPS_API_KEY", "KEY"):
        monkeypatch.setenv(name, photo_mocks.API_KEY)
    monkeypatch.setenv("GOOGLE_MAPS_SIGNING_SECRET", photo_mocks.SIGNING_SECRET)


@pytest.fixture
def imagery_server(start_mock_service, town_catalog):
    return start_mock_service(MockImageryService(town_catalog.parent / "imagery"), "pdok")


def run_probes(context=None, **entry):
    results = probe_services(CatalogEntry.model_validate(entry), context or ExecutionContext())
    return {topic: (success, message) for topic, success, message in results}


def test_dutch_services_are_confirmed_in_few_requests(start_mock_service, imagery_server):
    pdok_api = start_mock_service(MockPdokApi(BOUNDS), "pdok_api")
    scores = start_mock_service(MockLeefbaarometer(SCORES), "leefbaarometer")
    results = run_probes(
        area="delft",
        imagery={"service": "pdok"},
        scores={"service": "leefbaarometer", "year": 2024},
    )
    assert list(results) == ["area", "imagery", "scores"]
    assert all(success for success, _ in results.values())
    assert "Delft (GM0503)" in results["area"][1]
    assert "2025_ortho25" in results["imagery"][1]
    assert [len(server.requests) for server in (pdok_api, imagery_server, scores)] == [3, 2, 1]
    assert imagery_server.requests[1].query["bbox"] == "151200,542200,151300,542300"
    assert not list(Path().iterdir())


def test_failure_is_not_retried_and_later_probes_still_run(start_mock_service, imagery_server):
    imagery_server.faults = {0: (503, b"maintenance")}
    server = start_mock_service(MockLeefbaarometer(SCORES), "leefbaarometer")
    entry = {
        "imagery": {"service": "pdok"},
        "scores": {"service": "leefbaarometer", "route": "zip"},
    }
    results = run_probes(area=BOUNDS, **entry)
    assert [success for success, _ in results.values()] == [False, True]
    assert "HTTP 503 maintenance" in results["imagery"][1]
    assert len(imagery_server.requests) == 1

    server.faults = {2: b"<html>Moved</html>"}
    results = run_probes(area=BOUNDS, **entry)
    assert [success for success, _ in results.values()] == [True, False]
    assert "is not a zip archive" in results["scores"][1]


@pytest.mark.parametrize(
    ("service", "url_suffix"), [("wms", "?key=${KEY}"), ("xyz", "/{z}/{x}/{y}.jpeg?key=${KEY}")]
)
def test_imagery_is_probed_within_the_area(imagery_server, service, url_suffix):
    imagery = {"service": service, "url": imagery_server.url + url_suffix, "layer": "2018_ortho25"}
    entry = {"imagery": imagery, "grid": {"crs": "EPSG:28992"}}
    success, message = run_probes(area=BOUNDS, **entry)["imagery"]
    assert success, message
    assert "s3cr3t" not in message
    assert 1 <= len(imagery_server.requests) <= 4
    assert run_probes(**entry)["imagery"] == (
        False,
        "The probe needs a location to request. Set a valid `area:`, or --area.",
    )


def test_stac_imagery_is_probed_within_the_area(start_mock_service, town_catalog):
    scenes = [(2022, "2022-08-01", path) for path in town_catalog.parent.glob("imagery/*.tif")]
    server = start_mock_service(MockPlanetaryComputer(scenes))
    server.service.requires_token = False
    imagery = {"service": "stac", "url": server.url, "collection": "ortho", "year": 2022}
    results = run_probes(area=BOUNDS, grid={"crs": "EPSG:28992"}, imagery=imagery)
    assert results["imagery"][0]
    assert "layer ortho" in results["imagery"][1]


def test_bag_probe_requires_a_building_with_a_height(start_mock_service):
    bag = start_mock_service(
        build_bag_mock([shapely.box(120_610, 487_510, 120_620, 487_520)]), "bag"
    )
    heights = start_mock_service(MockHeights(bag.service, [12]), "bag_heights")
    expected = (True, "The BAG returned 1 building(s), and 3DBAG 1 height(s).")
    assert run_probes(buildings={"service": "bag"}) == {"buildings": expected}
    assert len(bag.requests) == len(heights.requests) == 1
    heights.service.layer["identificatie"] = "another format"
    assert not run_probes(buildings={"service": "bag"})["buildings"][0]


def test_overture_probe_reads_the_index_and_one_footer(start_mock_service):
    layer = gpd.GeoDataFrame(geometry=[shapely.Point(DEFAULT_CELL_LONLAT).buffer(0.01)])
    server = start_mock_service(MockOverture(layer), "overture")
    success, message = run_probes(buildings={"service": "overture"})["buildings"]
    assert success
    assert "2026-12-16.0" in message
    assert len(server.requests) == 3


def test_statistics_are_probed_as_scores_and_as_covariates(start_mock_service):
    table = pd.DataFrame({"crs28992res100m": ["E1206N4875"], "jaarcode": 2024, "inwoners": 90})
    start_mock_service(build_cbs_mock(table), "cbs")
    results = run_probes(
        scores={"service": "cbs", "column": "inwoners"},
        covariates=["dwellings.csv", {"service": "cbs", "columns": "woningen"}],
    )
    assert results["scores"] == (True, "CBS returned inwoners of 2024.")
    assert "no column 'woningen'" in results["covariates"][1]


def test_blank_image_fails_the_probe(imagery_server):
    imagery_server.faults = {1: encode_jpeg(np.full((100, 100, 3), 255, np.uint8))}
    success, message = run_probes(area=BOUNDS, imagery={"service": "pdok"})["imagery"]
    assert not success
    assert "is blank at longitude 5.3" in message


@pytest.mark.parametrize("service", PHOTO_MOCKS)
def test_photo_probe_makes_one_search_and_at_most_one_free_download(start_mock_service, service):
    photos = photo_mocks.generate_photos(30, DEFAULT_CELL_LONLAT * 2)
    server = start_mock_service(PHOTO_MOCKS[service](photos), service)
    success, message = run_probes(photos={"service": service, "permission": True})["photos"]
    assert success
    if service == "streetview":
        assert [request.path for request in server.requests] == ["/metadata"]
        assert "billed" in message
    else:
        assert len(server.requests) == 2
        assert "a search result and its image" in message


@pytest.mark.parametrize("service", ["mapillary", "flickr", "streetview"])
def test_invalid_key_fails_the_probe_and_is_redacted(start_mock_service, monkeypatch, service):
    for name in ("MAPILLARY_TOKEN", "FLICKR_API_KEY", "GOOGLE_MAPS_API_KEY"):
        monkeypatch.setenv(name, "wr0ng")
    start_mock_service(
        PHOTO_MOCKS[service](photo_mocks.generate_photos(1, DEFAULT_CELL_LONLAT * 2)), service
    )
    success, message = run_probes(photos={"service": service, "permission": True})["photos"]
    assert not success
    assert "[key]" in message
    assert "wr0ng" not in message


def test_checkpoint_is_probed_only_if_a_filter_needs_it(start_mock_service):
    server = start_mock_service(lambda request: b"\x80\x02" * 999, "places365")
    assert run_probes(photos={"path": "photos", "filter": "sift"}) == {}
    assert run_probes(photos={"path": "photos", "filter": "outdoors"})["places365"][0]
    server.faults = {1: b"<html>This domain is for sale</html>"}
    assert not run_probes(photos={"path": "photos", "filter": "outdoors"})["places365"][0]


def test_cancellation_is_raised_and_not_reported_as_a_failure(imagery_server):
    (context := ExecutionContext()).cancel.set()
    with pytest.raises(CancelledError):
        run_probes(context, imagery={"service": "pdok"})
    assert not imagery_server.requests


def test_every_service_spec_has_a_probe():
    assert set(Service.__subclasses__()) <= set(probe_service.registry)
