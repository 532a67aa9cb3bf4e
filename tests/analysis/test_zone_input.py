from pathlib import Path

import geopandas as gpd
import pytest
import shapely

from geoliv.analysis.land import clip_to_cells, intersects_cells
from geoliv.analysis.zone_input import read_zones
from geoliv.config import ScoresSpec
from geoliv.config.inputs import ZonesSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from tests.helpers import write_text

CELLS = Extent(0, 0, 4, 2).list_cells()


def test_unnamed_polygons_take_their_names_from_the_scores():
    boxes = shapely.box([0, 100, 200], 0, [100, 200, 300], 100)
    gpd.GeoDataFrame({"BU_CODE": ["01", "02", "03"]}, geometry=boxes, crs=RD).to_file("z.gpkg")
    write_text("s.csv", "bu_code,jaar,bu_naam,won\n02,2018,Oost,1\n01,2016,Oud,2\n01,2018,West,2")
    scores = ScoresSpec(path=Path("s.csv"), column="won")
    zones = read_zones(ZonesSpec(path=Path("z.gpkg")), Grid(RD), CELLS, scores)
    assert zones["name"].fillna("").tolist() == ["West", "Oost", ""]
    with pytest.raises(InputError, match=r"z\.gpkg has no column 'label'"):
        read_zones(ZonesSpec(path=Path("z.gpkg"), name="label"), Grid(RD), CELLS, scores)


def test_zones_are_clipped_to_the_mapped_cells():
    cells = CELLS.query("col != 1")
    zones = gpd.GeoSeries(shapely.box([50, 100, 400], 0, [250, 200, 900], 500), crs=RD)
    assert clip_to_cells(zones, Grid(RD), cells).area.tolist() == [2 * 50 * 200, 0, 0]
    assert intersects_cells(zones, Grid(RD), cells).tolist() == [True, False, False]
    assert clip_to_cells(zones, Grid(RD), cells[:0]).is_empty.all()
