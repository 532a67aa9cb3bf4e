import json
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely

import geoliv
from geoliv.analysis.change import compute_change
from geoliv.core.errors import InputError
from geoliv.core.grid import Extent
from tests.helpers import run_cli, write_catalog, write_raster


def test_change_excludes_the_global_shift_and_noise():
    rng, before = np.random.default_rng(0), Extent(0, 0, 50, 40).list_cells().assign(status="ok")
    before["prediction"] = rng.normal(size=len(before))
    after = before.assign(prediction=before["prediction"] + rng.normal(0.7, 0.1, len(before)))
    after.loc[:9, "prediction"] += 1
    after.loc[10:14, "prediction"] -= 1
    after.loc[15, "status"], after.loc[16, "prediction"] = "unfamiliar", np.nan
    before.loc[17, ["status", "prediction"]] = "not_built_up", np.nan
    cells, statistics = compute_change(before, after, 0)
    assert statistics == pytest.approx({"shift": 0.7, "noise": 0.3}, abs=0.02)
    expected = ["higher"] * 10 + ["lower"] * 5 + ["unfamiliar", "no_prediction", "not_built_up"]
    assert cells["status"][:18].tolist() == expected
    assert (cells["status"][18:] == "within_noise").mean() > 0.99
    with pytest.raises(InputError, match="share 50 cells"):
        compute_change(before, after[:50], 0)


def test_only_the_replaced_cell_is_detected_as_change(trained_cells, model, town_catalog):
    best_cell = trained_cells.geometry[trained_cells["observed"].idxmax()]
    worst_cell = trained_cells.geometry[trained_cells["observed"].idxmin()]
    target_window, source_window = (
        {"x": slice(west, east), "y": slice(north, south)}
        for west, south, east, north in shapely.bounds([worst_cell, best_cell])
    )
    pixels = geoliv.mosaic(catalog=town_catalog)[:3].load()
    pixels.loc[target_window] = pixels.loc[source_window].to_numpy()
    write_raster("later.tif", pixels.to_numpy(), 150_500, 543_200)
    write_catalog(imagery="later.tif")
    geoliv.predict_grid(model=model, out="later")

    output = run_cli("compare", trained_cells.attrs["path"], "later").stdout
    assert "higher" in output
    assert "two models" not in output
    cells = gpd.read_file("later-since-out/change.gpkg", layer="change")
    changed_cells = cells[cells["status"].isin(["higher", "lower"])]
    assert changed_cells["status"][changed_cells.touches(worst_cell)].tolist() == ["higher"] * 8
    assert changed_cells.distance(worst_cell).max() < 150


def test_result_tables_are_compared_with_or_without_a_saved_model(
    trained_cells, town_catalog, encoder
):
    retrained = geoliv.predict_grid(catalog=town_catalog, encoder=encoder, out="retrained")
    assert "two models" not in geoliv.compare(trained_cells, retrained).attrs["title"]
    shutil.rmtree("retrained/model")
    cells = geoliv.compare(trained_cells, retrained)
    assert "two models" in cells.attrs["title"]
    assert set(cells["status"]) <= {"within_noise", "unfamiliar"}
    cells.to_parquet("change.parquet")
    assert Path(json.loads(json.dumps(cells.attrs))["path"]).name == "change.gpkg"


def test_runs_with_different_targets_are_rejected(trained_cells):
    path = shutil.copytree(Path(trained_cells.attrs["path"]).parent, Path("other")) / "metrics.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"column": "other"}))
    with pytest.raises(InputError, match="different scores: won and other"):
        geoliv.compare(trained_cells.attrs["path"], "other")
