"""Each notebook is executed with one more cell, which asserts on the notebook's variables."""

from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOK_PATHS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))

ASSERTION_CELLS = {
    "1_explore_the_inputs": """
import pandas as pd

expected = pd.read_csv("scratch/sample/scores.csv", index_col="grid_id")["won"]
assert len(scores) == len(expected) == 1200
assert abs(scores.set_index("cell_id")["observed"] - expected).max(skipna=False) < 1e-7
assert imagery.shape == (4, 3000, 4000)
assert axes[0].get_title().startswith(expected.idxmin())
assert correlations["buildings_1x1_log_units"] < -0.7
test_area = folds[folds["role_2"] == "test"].union_all()
assert folds[folds["role_2"] == "train"].distance(test_area).min() == 400
""",
    "2_train_evaluate_explain": """
assert features.filter(like="imagery_").shape == (1200, 3 * 384)
assert features["buildings_1x1_area"].between(16 * 90, 16 * 286).all()
assert len(fold_r2) == 5 and fold_r2.mean() > 0.5
assert metrics["cv"]["kendall_tau"] > 0.6 > metrics["baselines"]["interpolation"]["kendall_tau"]
assert familiar.set_index("cell_id")["prediction"].corr(targets) > 0.9
assert len(familiar) > 1100
assert abs(explanation.attrs["prediction"] - familiar["prediction"].min()) < 1e-6
""",
    # The synthetic votes prefer facades with unboarded windows, which are brighter.
    "3_perception": """
import geopandas as gpd
import numpy as np
import pandas as pd
import PIL.Image

table = pd.read_csv(photos, index_col="id")
table["brightness"] = [np.mean(PIL.Image.open(photos.parent / path)) for path in table["path"]]
assert ranking.set_index("id")["score"].corr(table["brightness"]) > 0.7
points = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table.lon, table.lat, crs=4326))
joined = points.to_crs(cells.crs).sjoin(cells)
assert len(joined) == len(table)
assert joined["score"].corr(joined["brightness"]) > 0.7
""",
}


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_notebook_computes_expected_results_and_displays_them(path, session_cache, monkeypatch):
    monkeypatch.setenv("GEOLIV_CACHE", str(session_cache))
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(ASSERTION_CELLS[path.stem]))
    nbclient.execute(notebook, cwd=".")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    bundles = [output.get("data", {}) for output in outputs]
    assert any("leaflet" in bundle.get("text/html", "") for bundle in bundles)
    assert any(mime_type.startswith("image/") for bundle in bundles for mime_type in bundle)
