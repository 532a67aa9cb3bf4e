"""End-to-end tests of municipalities, scores and imagery from the Dutch services."""

import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import geoliv
from geoliv.core.errors import InputError
from tests.helpers import read_directory_contents, write_catalog
from tests.mocks import photos
from tests.mocks.dutch import MockImageryService, MockLeefbaarometer, MockPdokApi
from tests.mocks.features import MockHeights, build_bag_mock

BOUNDS = [150_700, 541_400, 153_300, 543_000]


def start_servers(start_mock_service, imagery, scores, bounds):
    # Every cell has the same house.
    x, y = np.mgrid[bounds[0] : bounds[2] : 100, bounds[1] : bounds[3] : 100].reshape(2, -1)
    bag = build_bag_mock(shapely.box(x + 5, y + 5, x + 15, y + 15))
    return SimpleNamespace(
        bag=start_mock_service(bag, "bag"),
        heights=start_mock_service(MockHeights(bag, [6] * len(x)), "bag_heights"),
        pdok=start_mock_service(MockImageryService(imagery), "pdok"),
        pdok_api=start_mock_service(MockPdokApi(bounds), "pdok_api"),
        scores=start_mock_service(MockLeefbaarometer(scores, max_page_size=250), "leefbaarometer"),
    )


@pytest.fixture
def servers(start_mock_service, town_catalog):
    """Mocks that serve the synthetic town for every municipality, scored in 2018 and 2024."""
    scores = pd.read_csv(town_catalog.with_name("scores.csv"))
    years = [
        scores,
        scores.assign(jaar=2018, won=-scores["won"]),
        scores.assign(jaar=2016, won=np.nan),
    ]
    return start_servers(
        start_mock_service,
        town_catalog.parent / "imagery",
        pd.concat(years, ignore_index=True),
        BOUNDS,
    )


def list_requests(servers):
    return [request.target for server in vars(servers).values() for request in server.requests]


def get_requested_layers(servers):
    return {
        request.query["layers"] for request in servers.pdok.requests if "layers" in request.query
    }


def test_check_makes_no_request(servers):
    assert "`geoliv fetch`" in geoliv.check(area="Delft")["message"].item()
    assert list_requests(servers) == []


def test_area_option_fetches_all_inputs(servers, encoder):
    servers.pdok_api.faults = servers.scores.faults = {
        0: "disconnect",
        2: "truncate",
        3: (429, b""),
        5: (500, b""),
    }
    cells = geoliv.predict_grid(area="Delft", encoder=encoder)
    assert cells.total_bounds.tolist() == BOUNDS
    assert cells.attrs["cells"] == {"ok": 26 * 16}
    assert cells.attrs["cv"]["kendall_tau"] > 0.6
    assert get_requested_layers(servers) == {"2024_ortho25"}
    sources = json.loads(Path("outputs/Delft/metrics.json").read_text())["sources"]
    assert [(source["input"], source["licence"]) for source in sources] == [
        ("area", "CC BY 4.0"),
        ("zones", "CC BY 4.0"),
        ("scores", "CC0"),
        ("buildings", "Public domain"),
        ("heights", "CC BY 4.0"),
        ("imagery", "CC BY 4.0"),
    ]

    zones = pd.read_excel("outputs/Delft/summary.xlsx", engine="calamine")
    assert zones["prediction"].count() == 4
    report = Path("outputs/Delft/report.html").read_text("utf-8")
    assert zones["name"][0] in report
    assert "© 3DBAG by tudelft3d and 3DGI" in report

    earlier_requests = list_requests(servers)
    assert geoliv.check(area="Delft").attrs["seconds"] > 0
    geoliv.fetch(area="Delft", out="out")
    assert geoliv.predict_grid(area="Delft", encoder=encoder).equals(cells)
    assert list_requests(servers) == earlier_requests
    neighbourhoods = gpd.read_file("out/neighbourhoods.gpkg")
    assert neighbourhoods["buurtcode"].tolist() == [
        "BU05030000",
        "BU05030001",
        "BU05030002",
        "BU16960003",  # Its municipality has been merged into this one.
    ]


@pytest.mark.parametrize(
    ("area", "name"),
    [
        ("den haag", "'s-Gravenhage"),
        ("Gemeente Sudwest Fryslan", "Súdwest-Fryslân"),
        ("Bergen, limburg", "Bergen (L.)"),
        ("Súdwest-Fryslân, Friesland", "Súdwest-Fryslân"),
        ("Nuenen, Gerwen en Nederwetten", "Nuenen, Gerwen en Nederwetten"),
        ("Nuenen, Gerwen en Nederwetten, Noord-Brabant", "Nuenen, Gerwen en Nederwetten"),
    ],
)
def test_municipality_name_variants_are_resolved(servers, town_catalog, area, name):
    write_catalog(area=area, imagery=town_catalog.parent / "imagery")
    assert geoliv.fetch().attrs["sources"][0]["name"] == name


@pytest.mark.parametrize(
    ("area", "message"),
    [
        ("Bergen", r'"Bergen \(NH.\), Noord-Holland", "Bergen \(L.\), Limburg"'),
        ("Delf", "No Dutch.*Delfzijl"),
        ("Delft, Limburg", "No Dutch municipality is named 'Delft, Limburg'"),
    ],
)
def test_ambiguous_or_unknown_name_lists_candidates(servers, area, message):
    with pytest.raises(InputError, match=message):
        geoliv.fetch(area=area)


@pytest.mark.parametrize("route", ["wfs", "zip"])
def test_scores_year_is_validated_and_selected(servers, town_catalog, route):
    entry = {"area": BOUNDS, "imagery": {"service": "pdok", "year": 2017}}
    write_catalog(**entry, scores={"service": "leefbaarometer", "route": route, "year": 2016})
    with pytest.raises(InputError, match=r"no 'won' in this area for 2016.* one of: 2018, 2024"):
        geoliv.join()
    assert not get_requested_layers(servers)

    write_catalog(
        **entry | {"imagery": town_catalog.parent / "imagery"},
        scores={"service": "leefbaarometer", "route": route, "year": 2018},
    )
    scores = geoliv.join().set_index("cell_id")["observed"]
    expected = -pd.read_csv(town_catalog.with_name("scores.csv"), index_col="grid_id")["won"]
    assert len(scores) == 26 * 16
    np.testing.assert_allclose(scores, expected[scores.index])


def test_year_option_maps_other_imagery_with_a_note(servers, encoder):
    with pytest.raises(InputError, match="no summer imagery of 2021"):
        geoliv.predict_grid(area="Delft", year=2021, encoder=encoder)
    assert not get_requested_layers(servers)
    scored, later = (
        geoliv.predict_grid(area="Delft", year=year, encoder=encoder) for year in (None, 2025)
    )
    assert get_requested_layers(servers) == {"2024_ortho25", "2025_ortho25"}
    assert later["held_out"].equals(scored["held_out"])
    assert not later["prediction"].equals(scored["prediction"])
    with rasterio.open("outputs/Delft-2025/prediction.tif") as raster:
        note = raster.tags()["note"]
    assert all(phrase in note for phrase in ("2025", "2024", "not an official score", "unmeasured"))
    assert later.attrs["note"] == note
    assert "unmeasured" not in scored.attrs["note"]

    saved = geoliv.predict_grid(area="Delft", year=2025, model="outputs/Delft")
    assert saved["prediction"].equals(later["prediction"])
    assert saved.attrs["note"] == note


def test_saved_model_selects_its_imagery_series(servers, encoder):
    imagery = {"service": "pdok", "series": "spring"}
    write_catalog(area="Delft", imagery=imagery, scores={"service": "leefbaarometer"})
    geoliv.train(encoder=encoder, out="spring")
    Path("data_catalog.yaml").unlink()
    geoliv.predict_grid(area="Delft", year=2022, model="spring")
    assert get_requested_layers(servers) == {"2024_orthoHR", "2022_orthoHR"}


def test_default_catalog_fetches_the_amsterdam_dataset(servers, start_mock_service):
    start_mock_service(
        photos.MockAmsterdam(photos.generate_photos(40, (5.33, 52.865, 5.35, 52.87))), "amsterdam"
    )
    sources = geoliv.fetch(
        "amsterdam", catalog=Path(__file__).parents[2] / "data_catalog.yaml"
    ).attrs["sources"]
    assert [(source["input"], source.get("year")) for source in sources] == [
        ("area", None),
        ("zones", None),
        ("scores", 2018),
        ("photos", None),
        ("imagery", 2017),
    ]


def test_killed_fetch_repeats_only_in_flight_requests(servers, start_mock_service):
    servers.photos = start_mock_service(
        photos.MockPanoramax(photos.generate_photos(30, (5.33, 52.865, 5.35, 52.87))), "panoramax"
    )
    entry = {"imagery": {"service": "pdok"}, "scores": {"service": "leefbaarometer"}}
    write_catalog(area="Delft", photos={"service": "panoramax"}, **entry)
    geoliv.fetch(downloads="uninterrupted")
    expected = Counter(list_requests(servers))
    for server in vars(servers).values():
        server.requests.clear()

    servers.pdok.delay = 0.2
    with subprocess.Popen([sys.executable, "-m", "geoliv", "fetch"]) as process:
        while len(servers.pdok.requests) < 7 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode != 0
    geoliv.fetch()

    assert not expected - Counter(list_requests(servers))
    assert (Counter(list_requests(servers)) - expected).total() <= 4
    uninterrupted, resumed = (
        {
            path.relative_to(directory): path.suffix == ".gpkg" or content
            for path, content in read_directory_contents(directory).items()
        }
        for directory in ("uninterrupted", "downloads")
    )
    assert resumed == uninterrupted


def test_rotterdam_from_services_matches_local_files(
    start_mock_service, reference_directory, session_cache
):
    directory, bounds = reference_directory / "rotterdam", [90_200, 431_200, 97_800, 438_800]
    start_servers(
        start_mock_service,
        directory / "imagery",
        pd.read_csv(directory / "scores_grid.csv").query("jaar <= 2018"),
        bounds,
    )
    services = {"imagery": {"service": "pdok"}, "scores": {"service": "leefbaarometer"}}
    write_catalog(area="Rotterdam", **services)
    fetched = geoliv.predict_grid(cache=session_cache)
    scores = {"path": directory / "scores_grid.csv", "column": "won", "year": 2018}
    write_catalog(area=bounds, imagery=directory / "imagery", scores=scores)
    local = geoliv.predict_grid(cache=session_cache)
    assert fetched["fold"].equals(local["fold"])
    assert fetched.attrs["cv"]["kendall_tau"] == pytest.approx(
        local.attrs["cv"]["kendall_tau"], abs=0.03
    )
