import json
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

import geoliv
from tests.helpers import (
    make_solid_image,
    write_catalog,
    write_raster,
    write_text,
)

VALUE_COLUMNS = ["prediction", "held_out"]


def test_metrics_show_that_synthetic_signal_is_learned(trained_cells):
    metrics = json.loads(Path(trained_cells.attrs["path"]).with_name("metrics.json").read_text())
    assert metrics["cv"]["kendall_tau"] > 0.6 > metrics["baselines"]["interpolation"]["kendall_tau"]
    assert metrics["cv"]["n"] == metrics["baselines"]["mean"]["n"] == 600
    assert metrics["cv"]["rmse"] == pytest.approx(np.sqrt((trained_cells["residual"] ** 2).mean()))
    assert metrics["min_train_test_distance_m"] == 500
    assert metrics["cells"] == {"ok": 26 * 16, "edge": 600 - 26 * 16}
    assert metrics["synthetic"]
    np.testing.assert_allclose(
        trained_cells["residual"], trained_cells["observed"] - trained_cells["held_out"]
    )


def test_outputs_share_run_id_and_use_qgis_compatible_formats(trained_cells):
    directory, run_id = Path(trained_cells.attrs["path"]).parent, trained_cells.attrs["run_id"]
    with rasterio.open(directory / "prediction.tif") as raster:
        assert raster.tags()["run_id"] == run_id
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.dtypes[0], raster.res, raster.crs) == ("float32", (100, 100), "EPSG:28992")
    for name in ("metrics.json", "model/card.json"):
        assert json.loads((directory / name).read_text())["run_id"] == run_id
    with closing(sqlite3.connect(directory / "prediction.gpkg")) as geopackage:
        assert geopackage.execute("pragma user_version").fetchone() == (10300,)
        assert set(geopackage.execute("select table_name, data_type from gpkg_contents")) == {
            ("prediction", "2d-gridded-coverage"),
            ("cells", "features"),
            ("layer_styles", "attributes"),
        }
        assert all(
            run_id in xml for (xml,) in geopackage.execute("select metadata from gpkg_metadata")
        )


@pytest.mark.parametrize(("block", "workers"), [(3, 4), (7, 2), (32, 1)])
def test_values_do_not_depend_on_block_size_or_workers(
    trained_cells, town_catalog, encoder, block, workers
):
    cells = geoliv.predict_grid(catalog=town_catalog, encoder=encoder, block=block, workers=workers)
    np.testing.assert_allclose(
        cells[VALUE_COLUMNS], trained_cells[VALUE_COLUMNS], rtol=0, atol=1e-7
    )


def test_marker_cell_is_georeferenced_in_every_output(model, encoder):
    pixels = make_solid_image([110, 110, 110], 1300, 2200)
    pixels[:, 400:500, 1300:1400] = make_solid_image([130, 110, 80], 100, 100)
    pixels[:, 1100:, :300] = 0
    write_raster("ortho.tif", pixels, 150_300, 541_700, nodata=0)
    write_catalog(imagery="ortho.tif")
    x, y = 151_650, 541_250
    geoliv.predict_grid(model=model, out="out")

    cells = gpd.read_file("out/prediction.gpkg", layer="cells").set_index("cell_id")
    deviation = (cells["prediction"] - cells["prediction"].median()).abs()
    assert deviation.idxmax() == "E1516N5412"
    assert cells.geometry["E1516N5412"].bounds == (x - 50, y - 50, x + 50, y + 50)
    assert cells[deviation > 1e-5].total_bounds.tolist() == [x - 250, y - 250, x + 250, y + 250]
    centres = cells.centroid.get_coordinates().to_numpy()
    for name in ("out/prediction.tif", "GPKG:out/prediction.gpkg:prediction"):
        with rasterio.open(name) as raster:
            assert np.isfinite(raster.nodata)
            values = np.ma.concatenate(list(raster.sample(centres, 1, masked=True)))
        np.testing.assert_equal(values.filled(np.nan), cells["prediction"].to_numpy())
    assert cells["status"][cells["prediction"].isna()].tolist() == ["no_imagery"] * 6

    geoliv.encode(encoder=encoder, out="out")
    cube = xr.open_zarr("out/cube.zarr", decode_coords="all")["vectors"]
    assert cube.rio.crs == "EPSG:28992"
    assert cube.sel(x=x, y=y).values.tolist() == [130] * 4 + [110] * 4 + [80] * 4
    geoliv.mosaic(out="out")
    with rasterio.open("out/mosaic.tif") as raster:
        corners = raster.sample([(x - 49.5, y + 49.5), (x - 50.5, y + 49.5)])
        assert [pixel[0] for pixel in corners] == [130, 110]


@pytest.mark.parametrize(("height", "width"), [(970, 1030), (100, 900)])
def test_unaligned_imagery_gives_one_row_per_cell(model, town_catalog, height, width):
    with rasterio.open(town_catalog.with_name("imagery") / "synthetic_1505_5420.tif") as tile:
        mean_colour = tile.read().mean(axis=(1, 2))
    write_raster("ortho.tif", make_solid_image(mean_colour, height, width), 150_000, 541_000)
    write_catalog(imagery="ortho.tif")
    cells = geoliv.predict_grid(model=model)
    expected = {"ok": 36, "edge": 54, "partial_imagery": 10, "no_imagery": 10}
    assert cells.attrs["cells"] == (expected if height == 970 else {"edge": 9})
    assert cells["cell_id"].is_unique
    assert np.ptp(cells["prediction"].dropna()) < 1e-6


def test_area_and_mask_do_not_change_predictions(trained_cells, model, town_catalog):
    mask = write_text("mask.csv", "cell_id\nE1510N5420\nE1511N5420")
    write_catalog(
        imagery=town_catalog.parent / "imagery", area=[151000, 542000, 151300, 542100], mask=mask
    )
    cells = geoliv.predict_grid(model=model)
    assert cells["status"].tolist() == ["ok", "ok", "masked"]
    expected = trained_cells.set_index("cell_id")["prediction"][cells["cell_id"][:2]]
    np.testing.assert_allclose(cells["prediction"], [*expected, np.nan], atol=1e-7)


@pytest.mark.usefixtures("town_copy")
def test_filled_preserves_observed_scores_and_reduces_error_in_gaps(encoder):
    scores = pd.read_csv("scores.csv", index_col="grid_id")
    # A spatial trend that is absent from the imagery.
    truth = scores["won"] + 0.3 * np.sin(scores.index.str[1:5].astype(int) / 4)
    truth.rename("won").sample(frac=0.7, random_state=0).to_csv("scores.csv")
    cells = geoliv.predict_grid(encoder=encoder).set_index("cell_id")
    gaps = cells["observed"].isna()
    assert cells["filled"][~gaps].equals(cells["observed"][~gaps])
    errors = cells[["filled", "prediction"]][gaps].sub(truth, axis=0).abs().mean()
    assert errors["filled"] < 0.5 * errors["prediction"]


@pytest.mark.usefixtures("town_copy")
def test_scores_without_imagery_are_output_but_excluded_from_training(encoder):
    write_raster(
        "imagery/synthetic_1520_5412.tif", make_solid_image([255] * 3, 800, 1500), 152_000, 542_000
    )
    cells = geoliv.predict_grid(encoder=encoder)
    without_imagery = cells[cells["status"] == "no_imagery"]
    assert (len(without_imagery), cells.attrs["cv"]["n"]) == (120, 480)
    assert without_imagery["observed"].notna().all()
    assert without_imagery[VALUE_COLUMNS].isna().all(axis=None)
