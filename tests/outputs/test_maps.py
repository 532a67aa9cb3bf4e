import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from pyproj import CRS

from geoliv.core.grid import RD, Extent, Grid
from geoliv.outputs.maps import build_cell_layer, write_cells, write_raster
from geoliv.outputs.styles import UNFAMILIAR, Scale, Style
from geoliv.spatial.writers import write_layer


@pytest.mark.parametrize("grid", [Grid(RD), Grid(CRS.from_epsg(32619), 25)])
def test_batched_cells_equal_the_geodataframe_layer(grid, monkeypatch):
    monkeypatch.setattr("geoliv.outputs.maps._BATCH_SIZE", 7)
    cells = Extent(1200, 4800, 1206, 4805).list_cells().sample(frac=0.8, random_state=0)
    has_value = np.arange(len(cells)) > 10
    cells = cells.assign(
        value=np.where(has_value, cells["col"], np.nan).astype(np.float32),
        fold=cells["row"].astype("Int64").where(has_value),
        name=pd.Series("zuid", cells.index).where(has_value),
    )
    write_layer("expected.gpkg", "cells", build_cell_layer(grid, cells), {})
    write_cells("actual.gpkg", "cells", grid, cells.astype({"name": "category"}), {})
    expected, actual = gpd.read_file("expected.gpkg"), gpd.read_file("actual.gpkg")
    pd.testing.assert_frame_equal(expected.to_wkb(), actual.to_wkb())
    assert actual.crs == grid.crs


def test_flagged_cell_keeps_its_value_with_zero_alpha(tmp_path):
    cells = Extent(10, 20, 13, 21).list_cells()
    cells = cells.assign(v=[1, 2, np.nan], status=["ok", "unfamiliar", "masked"])
    write_raster(tmp_path / "v.tif", Grid(RD), cells, "v", {}, Style("v", Scale(()), [UNFAMILIAR]))
    with rasterio.open("v.tif") as raster:
        assert raster.read(masked=True).tolist() == [[[1, 2, None]], [[255, 0, 0]]]
        assert raster.descriptions == ("v", "opacity")


def test_field_descriptions_direct_comparisons_to_held_out():
    cells = Extent(10, 20, 12, 21).list_cells().assign(prediction=1.0, observed=2.0, held_out=3.0)
    write_cells("cells.gpkg", "cells", Grid(RD), cells, {})
    with closing(sqlite3.connect("cells.gpkg")) as connection:
        query = "SELECT column_name, description FROM gpkg_data_columns"
        assert "use held_out" in dict(connection.execute(query))["prediction"]
