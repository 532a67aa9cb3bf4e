import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from geoliv.config.services import BuildingsService
from geoliv.core.errors import InputError, NotFetchedError, ServiceError
from geoliv.execution.mapping import map_sequentially
from geoliv.services.buildings.bag import fetch_bag_buildings
from geoliv.services.store import DownloadStore
from tests.mocks.features import MockHeights, build_bag_mock
from tests.mocks.server import TRANSIENT_FAULTS

REGION = gpd.GeoSeries([shapely.box(84_400, 447_200, 86_200, 447_700)], crs=28992)
"""It overlaps three tiles, of which the third is empty."""
WEST_EDGES = np.array([84_500, 84_600, 84_700, 84_800, 84_995, 85_100])
"""The fifth building lies in two tiles."""


@pytest.fixture
def bag(start_mock_service):
    mock = build_bag_mock(
        shapely.box(WEST_EDGES, 447_400, WEST_EDGES + 10, 447_410),
        max_page_size=2,
        status=["Pand in gebruik", "Pand gesloopt", "Bouwvergunning verleend", None, *["x"] * 2],
        gebruiksdoel=["woonfunctie,winkelfunctie,woonfunctie", "", "", None, "", "woonfunctie"],
        bouwjaar=[1650, 1900, 2030, None, 1970, 2024],
        aantal_verblijfsobjecten=[3, 1, 1, None, 0, 40],
    )
    return start_mock_service(mock, "bag")


@pytest.fixture
def heights(start_mock_service, bag):
    mock = MockHeights(bag.service, [9, 1, 1, 3, 5, 30], [3, 1, 1, None, 1, 10], max_page_size=2)
    lower_part = mock.layer[:1].assign(b3_h_70p=1.0)
    mock.layer = pd.concat([mock.layer[:5], lower_part], ignore_index=True)  # The newest has none.
    return start_mock_service(mock, "bag_heights")


@pytest.fixture
def fetch(tmp_path, bag, heights):
    def fetch_buildings(region=REGION, offline=False, **fields):
        spec, store = BuildingsService(service="bag", **fields), DownloadStore(tmp_path, offline)
        return fetch_bag_buildings(spec, region, store, map_sequentially)

    return fetch_buildings


def test_standing_buildings_get_their_attributes_despite_faults(bag, heights, fetch):
    bag.faults = heights.faults = TRANSIENT_FAULTS
    spec, records = fetch()
    layer = gpd.read_parquet(spec.path)
    assert layer.crs.to_epsg() == 28992
    assert layer.bounds["minx"].tolist() == [84_500, 84_800, 84_995, 85_100]
    np.testing.assert_array_equal(layer[spec.units], [3, np.nan, 0, 40])
    np.testing.assert_array_equal(layer[spec.year], [1650, np.nan, 1970, 2024])
    np.testing.assert_array_equal(layer[spec.height], [9, 3, 5, np.nan])
    np.testing.assert_array_equal(layer[spec.storeys], [3, np.nan, 1, np.nan])
    assert layer[spec.use].fillna("").tolist() == [
        "winkelfunctie,woonfunctie",
        "",
        "",
        "woonfunctie",
    ]
    assert gpd.read_file(spec.coverage).geometry.geom_equals(REGION).all()
    assert [record["licence"] for record in records] == ["Public domain", "CC BY 4.0"]
    assert "docs.3dbag.nl/en/copyright" in records[1]["credit"]
    assert fetch(offline=True) == (spec, records)


def test_failed_page_stores_no_tile_and_a_rerun_resumes(bag, heights, fetch):
    bag.faults = {1: (400, b"invalid cursor")}
    with pytest.raises(ServiceError, match="invalid cursor"):
        fetch()
    heights.faults = {3: (404, b"")}  # The first request for the second tile.
    with pytest.raises(ServiceError, match="3DBAG failed"):
        fetch()
    with pytest.raises(NotFetchedError):
        fetch(offline=True)
    bag.requests.clear()
    assert len(gpd.read_parquet(fetch()[0].path)) == 4
    assert not bag.requests
    assert [request.query["bbox"][:5] for request in heights.requests[4:]] == ["85000", "86000"]


def test_heights_can_be_omitted(heights, fetch):
    spec, records = fetch(heights=False)
    assert (spec.height, spec.storeys, len(records), heights.requests) == (None, None, 1, [])


def test_either_name_of_the_roof_field_is_read_and_another_is_an_error(heights, fetch):
    heights.service.layer = heights.service.layer.rename(columns={"b3_h_70p": "roof"})
    with pytest.raises(ServiceError, match=r"b3_h_dak_70p.*`heights: false`"):
        fetch()
    heights.service.layer = heights.service.layer.rename(columns={"roof": "b3_h_dak_70p"})
    assert gpd.read_parquet(fetch()[0].path)["height"][0] == 9


def test_cyclic_next_link_is_an_error(bag, fetch):
    page = {"features": [], "links": [{"rel": "next", "href": f"{bag.url}/again"}]}
    bag.faults = dict.fromkeys(range(9), page)
    with pytest.raises(ServiceError, match="2 pages without reaching the last"):
        fetch()


def test_coordinates_in_another_crs_are_an_error(bag, fetch):
    bag.faults = {0: bag.service.layer.to_crs(4326).to_geo_dict() | {"links": []}}
    with pytest.raises(ServiceError, match="outside the requested bounds"):
        fetch()


def test_foreign_area_suggests_overture_without_a_request(bag, fetch):
    boston = gpd.GeoSeries([shapely.box(330_000, 4_690_000, 331_000, 4_691_000)], crs=32619)
    with pytest.raises(InputError, match="Outside the Netherlands, use `overture`"):
        fetch(boston)
    assert not bag.requests
