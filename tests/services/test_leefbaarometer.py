import geopandas as gpd
import pandas as pd
import pytest

from geoliv.config.services import ScoresService
from geoliv.core.errors import InputError, ServiceError
from geoliv.services.leefbaarometer import fetch_scores
from geoliv.services.store import DownloadStore
from tests.mocks.dutch import WFS_EXCEPTION, MockLeefbaarometer

BOUNDS = (100_000, 400_000, 101_000, 400_100)
SCORES = pd.DataFrame(
    {"grid_id": [f"E{1000 + index}N4000" for index in range(9)], "jaar": 2024, "won": range(1, 10)}
)


@pytest.fixture
def server(start_mock_service):
    return start_mock_service(MockLeefbaarometer(SCORES, max_page_size=5), "leefbaarometer")


@pytest.fixture
def fetch_values(tmp_path):
    def fetch(**fields):
        spec = ScoresService(service="leefbaarometer", **fields)
        path, _ = fetch_scores(spec, BOUNDS, [2024, 2022], DownloadStore(tmp_path))
        return sorted(gpd.read_file(path)["won"])

    return fetch


@pytest.mark.parametrize(
    ("paging_fault", "message"),
    [
        ("error", "HTTP 400 Cannot do natural order"),
        ("empty", "5 of 9 features"),
        ("repeat", "repeats"),
    ],
)
def test_incomplete_layer_raises_and_is_not_stored(server, fetch_values, paging_fault, message):
    server.service.paging_fault = paging_fault
    with pytest.raises(ServiceError, match=f"{message}.*`route: zip`"):
        fetch_values()
    server.service.paging_fault = None
    assert fetch_values() == list(range(1, 10))


def test_other_http_400_does_not_select_an_older_edition(server, fetch_values):
    server.faults = {0: (400, WFS_EXCEPTION % b"Unable to obtain connection")}
    with pytest.raises(ServiceError, match="Unable to obtain connection"):
        fetch_values()
    assert len(server.requests) == 1


def test_paging_without_a_total_ends_at_an_empty_page(server, fetch_values):
    server.service.reports_total = False
    assert fetch_values() == list(range(1, 10))
    assert [request.query["startindex"] for request in server.requests] == ["0", "5", "9"]


def test_requested_edition_is_found_once_it_is_published(server, fetch_values):
    with pytest.raises(InputError, match=r"for 2026\. Set `year:` to one of: 2024"):
        fetch_values(year=2026)
    server.service.cells["jaar"] = 2026
    assert fetch_values(year=2026) == list(range(1, 10))


@pytest.mark.parametrize("route", ["wfs", "zip"])
def test_several_columns_keep_their_own_missing_values(server, tmp_path, route):
    server.service.cells["onv"] = [None, *range(20, 28)]
    spec = ScoresService(service="leefbaarometer", column=["ONV", "won"], route=route)
    path, _ = fetch_scores(spec, BOUNDS, [2024], DownloadStore(tmp_path))
    scores = gpd.read_file(path).sort_values("won")
    assert scores["won"].tolist() == list(range(1, 10))
    assert scores["onv"].fillna(-1).tolist() == [-1, *range(20, 28)]
    assert len(server.requests) == 2


def test_zip_route_reads_the_scores_and_not_the_changes(server, fetch_values):
    assert fetch_values(route="zip") == list(range(1, 10))
