"""Built-up land, with a synthetic source whose first feature says where the buildings are."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import geoliv
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.features.built_up import BuiltUpRule

GRID, EXTENT = Grid(RD), Extent(1500, 5400, 1530, 5430)
CELLS = EXTENT.list_cells()
BUILT_UP = (CELLS["row"] % 3 > 0).to_numpy()


class Stripes(geoliv.FeatureSource):
    name = "stripes"

    def compute_cache_key(self):
        return "stripes"

    def extract_features(self, grid, cells, context):
        return np.column_stack([cells["row"] % 3 > 0, cells["col"] - 1500])

    def get_built_up_rule(self):
        return BuiltUpRule(source=self.name, weights=[1], bias=-0.5)


def predict(scores=None, model=None, out="out", **keys):
    dataset = {"area": list(GRID.get_bounds(EXTENT)), "grid": {"crs": "EPSG:28992"}, **keys}
    dataset |= {} if scores is None else {"scores": {"data": scores, "column": "score"}}
    return geoliv.predict_grid(dataset, sources=[Stripes()], model=model, out=out)


def build_cell_scores(rows):
    cells = CELLS[rows]
    return pd.DataFrame({"cell_id": GRID.format_ids(cells), "score": cells["col"] / 7})


@pytest.fixture
def polygon_scores():
    blocks = list(EXTENT.iter_blocks(5))
    polygons = [shapely.box(*GRID.get_bounds(block)) for block in blocks]
    scores = [block.west + block.south / 100 for block in blocks]
    return gpd.GeoDataFrame({"score": scores}, geometry=polygons, crs=RD)


def test_polygon_scores_and_saved_model_reach_only_built_up_cells(polygon_scores):
    for cells in (trained := predict(polygon_scores), predict(model="out", out="again")):
        assert (cells["status"] == "not_built_up").tolist() == (~BUILT_UP).tolist()
        assert cells[["prediction", "lower", "filled", "observed"]][~BUILT_UP].isna().all(axis=None)
    assert trained["observed"][BUILT_UP].notna().all()


def test_mask_none_maps_every_cell(polygon_scores):
    assert predict(polygon_scores, mask="none")[["prediction", "observed"]].notna().all(axis=None)


def test_known_cell_score_is_kept_outside_built_up_land():
    rows = BUILT_UP | (CELLS.index == np.flatnonzero(~BUILT_UP)[0])
    assert predict(build_cell_scores(rows))["prediction"].notna().tolist() == rows.tolist()


def test_target_that_exists_on_any_land_is_mapped_everywhere():
    assert predict(build_cell_scores(CELLS["col"] % 2 == 0))["prediction"].notna().all()


def test_mask_rows_are_selected_by_a_condition():
    mask = pd.DataFrame({"cell_id": GRID.format_ids(CELLS), "Home count": 4 * BUILT_UP, "use": "a"})
    scores, condition = build_cell_scores(CELLS.index >= 0), "\"Home count\" > 0 AND use = 'a'"
    cells = predict(scores, mask={"data": mask, "where": condition})
    assert (cells["status"] == "masked").tolist() == (~BUILT_UP).tolist()
    with pytest.raises(InputError, match="no such column: homes"):
        predict(scores, mask={"data": mask, "where": '"homes" > 0'}, out="other")
