"""End-to-end tests of datasets whose only feature source is a building service."""

from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import geoliv
from geoliv.core.errors import CatalogError, InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.workflow.request import resolve_request
from tests.helpers import write_catalog
from tests.mocks.cloud import MockOverture
from tests.mocks.dutch import MockLeefbaarometer, MockPdokApi
from tests.mocks.features import MockHeights, build_bag_mock, build_cbs_mock

GRID, EXTENT = Grid(RD), Extent(1503, 5413, 1527, 5427)
BOUNDS = list(GRID.get_bounds(EXTENT))
CELLS = EXTENT.list_cells()
SIDES = np.random.default_rng(0).uniform(10, 40, len(CELLS))
"""Each cell has one square house, whose side in metres is the cell's score."""
HOUSES = shapely.buffer(shapely.points(GRID.get_centres(CELLS)), SIDES / 2, cap_style="square")
BAG = {"area": BOUNDS, "buildings": {"service": "bag"}}


@pytest.fixture
def servers(start_mock_service):
    """The first cell also has a block from 2022, and the scores are those of 2018."""
    block = shapely.box(150_302, 542_602, 150_328, 542_698)
    bag = build_bag_mock([*HOUSES, block], bouwjaar=[1970] * len(HOUSES) + [2022])
    ids = GRID.format_ids(CELLS)
    scores = pd.DataFrame({"grid_id": ids, "jaar": 2018, "won": SIDES, "onv": -SIDES})
    homes = np.random.default_rng(1).integers(1, 20, len(ids)) * 5
    statistics = pd.DataFrame({"crs28992res100m": ids, "waarde": SIDES, "woningen": homes})
    statistics = [statistics.assign(jaarcode=year) for year in (2019, 2024)]
    return SimpleNamespace(
        bag=start_mock_service(bag, "bag"),
        heights=start_mock_service(MockHeights(bag, [6] * len(bag.layer)), "bag_heights"),
        scores=start_mock_service(MockLeefbaarometer(scores), "leefbaarometer"),
        cbs=start_mock_service(build_cbs_mock(pd.concat(statistics, ignore_index=True)), "cbs"),
        area=start_mock_service(MockPdokApi(BOUNDS), "pdok_api"),
        imagery=start_mock_service(lambda request: (404, b""), "pdok"),
    )


def test_foreign_city_needs_only_bounds_scores_and_overture(start_mock_service):
    houses = gpd.GeoDataFrame({"score": SIDES}, geometry=HOUSES, crs=32619)
    houses = houses.set_geometry(houses.translate(180_000, 4_150_000)).to_crs(4326)
    server = start_mock_service(MockOverture(houses, row_group_size=200), "overture")
    dataset = {
        "area": {"lonlat": houses.total_bounds.tolist()},
        "scores": {"data": houses.set_geometry(houses.representative_point()), "column": "score"},
    }
    with pytest.raises(InputError, match=r"`buildings: \{service: overture}`"):
        geoliv.predict_grid(dataset)
    assert not server.requests
    cells = geoliv.predict_grid(dataset | {"buildings": {"service": "overture"}})
    assert cells.attrs["cv"]["kendall_tau"] > 0.7
    assert [source["licence"] for source in cells.attrs["sources"]] == ["ODbL 1.0"]


def test_buildings_follow_the_scored_and_the_mapped_year(servers):
    write_catalog(**BAG, scores={"service": "leefbaarometer"})
    scored, later = (geoliv.predict_grid(year=year) for year in (None, 2024))
    assert later["held_out"].equals(scored["held_out"])
    changed = later["prediction"] != scored["prediction"]
    assert changed[0]
    assert changed.sum() <= 9  # The cells whose patch has the block.
    sources = later.attrs["sources"]
    assert [source["year"] for source in sources if source["input"] == "buildings"] == [2018, 2024]


def test_saved_model_fetches_only_its_sources_and_scores_only_to_calibrate(servers):
    # The training area lies 10 km to the east.
    ids = GRID.format_ids(CELLS.assign(col=CELLS["col"] + 100))
    scores = pd.DataFrame({"cell_id": ids, "onv": -SIDES})
    houses = gpd.GeoSeries(HOUSES, crs=RD).translate(10_000)
    geoliv.train({"buildings": houses, "scores": {"data": scores, "column": "onv"}}, out="saved")

    cells = geoliv.predict_grid(area="Delft", model="saved")
    assert cells["prediction"].corr(pd.Series(-SIDES), "kendall") > 0.7
    assert servers.imagery.requests == servers.heights.requests == servers.scores.requests == []
    calibrated = geoliv.predict_grid(area="Delft", model="saved", calibrate=True)
    np.testing.assert_allclose(calibrated["observed"], -SIDES)
    assert calibrated.attrs["calibration"]["n"] == len(CELLS)


def test_service_scores_keep_their_columns_and_meanings(servers):
    scores = {"service": "leefbaarometer", "column": ["won", "onv"], "title": ["Homes", "Safety"]}
    write_catalog(**BAG, scores=scores)
    assert resolve_request(None, {})[0].columns == ("won", "onv")
    request, _ = resolve_request(None, {"column": "ONV"})
    assert request.columns == ("onv",)
    assert request.dataset.config.scores.meaning.title == "Safety"
    write_catalog(**BAG, scores={"service": "leefbaarometer"})
    assert resolve_request(None, {"column": "onv"})[0].columns == ("onv",)


def test_statistics_serve_as_scores(servers):
    write_catalog(**BAG, scores={"service": "cbs", "column": "waarde"})
    cells = geoliv.join()
    np.testing.assert_allclose(
        cells.set_index("cell_id")["observed"][GRID.format_ids(CELLS)], SIDES
    )
    assert cells.attrs["sources"][0]["year"] == 2024


def test_covariates_are_those_nearest_to_the_year_of_the_scores(servers):
    covariates = {"service": "cbs", "columns": "woningen"}
    write_catalog(**BAG, covariates=covariates, scores={"service": "leefbaarometer"})
    cells = geoliv.predict_grid()
    assert cells.attrs["inputs"] == ["buildings", "covariates"]
    sources = {source["input"]: source for source in cells.attrs["sources"]}
    assert (sources["covariates"]["year"], sources["covariates"]["licence"]) == (2019, "CC BY 4.0")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"scores": {"service": "cbs"}}, "scores: cbs needs `column:`"),
        ({"covariates": {"service": "cbs"}}, "covariates.0.columns"),
        ({"buildings": {"service": "overture", "as_of": 2018}}, "only to `service: bag`"),
        ({"imagery": {"service": "stac", "url": "http://127.0.0.1"}}, "needs `collection:`"),
    ],
)
def test_incomplete_service_entry_names_the_key(servers, entry, message):
    write_catalog(**BAG | entry)
    with pytest.raises(CatalogError, match=message):
        geoliv.fetch()


def test_year_option_is_refused_for_undated_buildings(servers):
    write_catalog(area=BOUNDS, buildings={"service": "overture"})
    with pytest.raises(InputError, match="buildings with construction years"):
        geoliv.fetch(year=2024)
