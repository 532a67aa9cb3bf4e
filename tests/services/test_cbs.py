import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from geoliv.config.services import CovariatesService
from geoliv.core.errors import InputError, ServiceError
from geoliv.execution.mapping import map_sequentially
from geoliv.services.cbs import fetch_statistics
from geoliv.services.store import DownloadStore
from tests.mocks.features import build_cbs_mock
from tests.mocks.server import TRANSIENT_FAULTS

REGION = gpd.GeoSeries([shapely.box(83_500, 447_500, 84_500, 447_600)], crs=28992)
"""It overlaps two tiles, which meet at x = 84,000."""
CELL_IDS = [f"E0{col}N4475" for col in range(837, 842)]
HOMES, VALUE = "aantal_woningen", "gemiddelde_woz_waarde_woning"


@pytest.fixture
def server(start_mock_service):
    cells = pd.DataFrame({"crs28992res100m": CELL_IDS})
    years = [
        cells.assign(jaarcode=2023, **{HOMES: [5, 10, -99997, 20, 25], VALUE: 300}),
        cells.assign(jaarcode=2024, **{HOMES: 50, VALUE: -99995}),
    ]
    return start_mock_service(
        build_cbs_mock(pd.concat(years, ignore_index=True), max_page_size=2), "cbs"
    )


@pytest.fixture
def fetch(tmp_path, server):
    def fetch_table(*columns, offline=False, **fields):
        spec = CovariatesService(service="cbs", columns=columns, **fields)
        store, years = DownloadStore(tmp_path, offline), [2025, 2024, 2023]
        path, record = fetch_statistics(spec, REGION, years, store, map_sequentially)
        return pd.read_csv(path, index_col=0), record

    return fetch_table


def test_first_year_with_every_column_is_used_despite_faults(server, fetch):
    server.faults = TRANSIENT_FAULTS
    table, record = fetch(HOMES, VALUE)
    assert table.index.tolist() == CELL_IDS
    np.testing.assert_array_equal(table[HOMES], [5, 10, np.nan, 20, 25])
    assert (record["year"], record["licence"]) == (2023, "CC BY 4.0")
    server.requests.clear()
    assert fetch(HOMES, VALUE, offline=True)[1] == record
    assert fetch(VALUE, year=2023)[0][VALUE].tolist() == [300] * 5
    assert not server.requests
    assert fetch(HOMES)[1]["year"] == 2024


def test_failed_page_is_not_mistaken_for_an_unpublished_year(server, fetch):
    server.faults = {3: (400, b"invalid cursor")}
    with pytest.raises(ServiceError, match="invalid cursor"):
        fetch(HOMES)
    assert fetch(HOMES)[0][HOMES].tolist() == [50] * 5


def test_requested_year_is_found_once_it_is_published(server, fetch):
    with pytest.raises(InputError, match=f"lacks values of {VALUE} in this area for 2024"):
        fetch(VALUE, year=2024)
    server.service.layer[VALUE] = 310
    assert fetch(VALUE, year=2024)[0][VALUE].tolist() == [310] * 5


def test_unknown_column_gets_a_suggestion(fetch):
    with pytest.raises(InputError, match=f"no column 'aantal_woning'.*{HOMES}"):
        fetch("aantal_woning")
