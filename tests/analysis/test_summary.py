import json
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely

import geoliv
from geoliv.analysis.zones import summarise_zones
from geoliv.core.errors import InputError, OutputError
from geoliv.core.grid import RD, Extent, Grid
from tests.helpers import run_cli, write_text


def build_boxes(west, south, east, north, **columns):
    return gpd.GeoDataFrame(columns, geometry=shapely.box(west, south, east, north), crs=RD)


def build_cell_row(cell_count, **columns):
    """Return one row of cells with intervals of -1 to +2 around the prediction."""
    defaults = {"prediction": 1.0, "status": "ok", "fold": 0}
    defaults |= dict.fromkeys(["observed", "held_out", "filled"], np.nan)
    cells = Extent(0, 0, cell_count, 1).list_cells().assign(**defaults | columns)
    return cells.eval(
        "lower = prediction - 1\nupper = prediction + 2\nresidual = observed - held_out"
    )


def summarise_row(cells, east=None, **options):
    """Return the summary of one polygon from the row's west end to ``east``."""
    zones = build_boxes([0], 0, east or 100 * len(cells), 100)
    return summarise_zones(Grid(RD), cells, zones, **options)[0].iloc[0]


def copy_run(cells, **metrics):
    directory = shutil.copytree(Path(cells.attrs["path"]).parent, Path("copy"))
    path = directory / "metrics.json"
    write_text(path, json.dumps(json.loads(path.read_bytes()) | metrics))
    return directory


@pytest.fixture
def town_zones():
    labels = {"Buurtnaam": ["=1+1", "Oost"], "BU_CODE": ["001", "002"]}
    return build_boxes([150_500, 152_000], 541_200, [152_000, 153_500], 543_200, **labels)


@pytest.fixture
def zones_path(town_zones):
    town_zones.to_crs(4326).to_file("zones.geojson")
    return "zones.geojson"


def test_weighted_means_match_a_worked_example():
    cells = build_cell_row(
        6,
        prediction=[1, 2, 100, np.nan, 6, 7],
        status=["ok", "edge", "unfamiliar", "masked", "ok", "ok"],
        observed=[2, np.nan, 5, np.nan, np.nan, np.nan],
        held_out=[1, np.nan, 100, np.nan, np.nan, np.nan],
        filled=[2, 3, 5, np.nan, 6, 7],
        weight=[1, 3, 1, 1, 0, 1],
    )
    zones = build_boxes([0, 500], 0, [500, 900], 100)
    summary, calibration = summarise_zones(Grid(RD), cells, zones, 2)
    columns = ["prediction", "lower", "upper", "filled", "n_cells", "flagged", "mapped", "observed"]
    expected = [[1.75, 0.75, 3.75, 16 / 5, 2, 1 / 5, 1, 3.5], [*[np.nan] * 4, 1, 0, 0.25, np.nan]]
    np.testing.assert_allclose(summary[columns], expected)
    assert summary["status"].tolist() == ["ok", "too_few_cells"]
    assert calibration == {"basis": "cells"}


def test_intervals_are_calibrated_on_correlated_zone_errors():
    rng, cells = np.random.default_rng(0), Extent(0, 0, 1000, 3).list_cells()
    zone = cells["col"] // 2
    errors = rng.normal(0, 1, 500)[zone] + rng.normal(0, 1, len(cells))
    cells = cells.assign(prediction=errors, held_out=0.0, observed=errors, residual=errors)
    cells = cells.assign(status="ok", lower=-9, upper=9, fold=zone % 5, filled=errors)
    west = np.arange(500) * 200
    summary, calibration = summarise_zones(Grid(RD), cells, build_boxes(west, 0, west + 200, 300))
    np.testing.assert_allclose(summary["upper"], 1.645 * np.sqrt(1 + 1 / 6), rtol=0.12)
    assert calibration["coverage"] == pytest.approx(0.9, abs=0.02)


def test_scored_zone_reports_its_held_out_prediction():
    observed, held_out = [9] * 5 + [np.nan] * 3, [4] * 5 + [np.nan] * 3
    cells = build_cell_row(8, prediction=[9] * 7 + [1], observed=observed, held_out=held_out)
    zone = summarise_row(cells)
    assert zone[["prediction", "lower", "upper", "residual"]].tolist() == [4, 3, 6, 5]
    assert (zone["basis"], zone["n_held_out"]) == ("held_out", 5)


def test_sparsely_scored_zone_uses_no_in_sample_prediction():
    cells = build_cell_row(7)
    cells.loc[:1, ["prediction", "observed"]] = 100
    cells.loc[0, ["held_out", "residual"]] = 7, 93
    zone = summarise_row(cells)
    assert (zone["prediction"], zone["basis"]) == ((7 + 5) / 6, "model")


@pytest.mark.parametrize(
    ("columns", "east", "status"),
    [
        ({}, 500_000, "mostly_unmapped"),
        ({"status": ["unfamiliar"] * 92 + ["ok"] * 8}, None, "mostly_flagged"),
        ({"prediction": [np.nan] * 92 + [1] * 8}, None, "mostly_flagged"),
        (
            {"status": ["unfamiliar"] + ["ok"] * 99, "weight": [999] + [1] * 99},
            None,
            "mostly_flagged",
        ),
        ({"observed": [1] * 92 + [np.nan] * 8}, None, "not_held_out"),
    ],
)
def test_unrepresentative_zone_is_blank_with_the_reason(columns, east, status):
    zone = summarise_row(build_cell_row(100, filled=1.0, **columns), east)
    assert zone["status"] == status
    assert zone[["prediction", "lower", "upper", "held_out", "basis"]].isna().all()
    assert np.isnan(zone["filled"]) == (status != "not_held_out")


@pytest.mark.parametrize("status", ["masked", "not_built_up"])
def test_excluded_cells_do_not_blank_a_zone(status):
    cells = build_cell_row(100, status=[status] * 92 + ["ok"] * 8)
    assert summarise_row(cells)[["status", "prediction", "flagged"]].tolist() == ["ok", 1, 0]


def test_workbook_has_held_out_means_and_keeps_text_as_text(trained_cells, zones_path):
    result = run_cli("summarise", trained_cells.attrs["path"], "--by", zones_path, "--out", "out")
    assert "2 of 2 polygons" in result.stdout
    assert "(synthetic data), held out where scores are known" in result.stdout
    name, code, prediction, *_ = openpyxl.load_workbook("out/summary.xlsx")["Summary"][2]
    assert (name.value, name.data_type, code.value) == ("=1+1", "s", "001")
    west_cells = trained_cells[trained_cells.centroid.x < 152_000]
    assert prediction.value == pytest.approx(west_cells["held_out"].mean(), abs=1e-6)
    filled = pd.read_excel("out/summary.xlsx", engine="openpyxl")["filled"][0]
    assert filled == pytest.approx(west_cells["filled"].mean(), abs=1e-6)


def test_map_of_another_year_is_not_replaced_by_held_out_values(trained_cells, town_zones):
    run = copy_run(trained_cells, imagery_year=2025, training_imagery_year=2020, scores_year=2020)
    zone = geoliv.summarise(run, town_zones).iloc[0]
    expected = trained_cells[trained_cells.centroid.x < 152_000][["prediction", "held_out"]].mean()
    assert zone[expected.index].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    assert zone["basis"] == "model"


def test_weights_are_read_from_a_cell_table(trained_cells, zones_path):
    write_text("homes.csv", "cell_id;Woningen\nE1510N5420;1\nE1511N5420;3\nE1530N5420;-99997")
    options = {"weights": "homes.csv", "weight_column": "woningen", "min_cells": 1}
    summary = geoliv.summarise(trained_cells.attrs["path"], zones_path, out="out", **options)
    held_out = trained_cells.set_index("cell_id")["held_out"][["E1510N5420", "E1511N5420"]]
    expected = [np.average(held_out, weights=[1, 3]), np.nan]
    np.testing.assert_allclose(summary["prediction"], expected, 1e-5)
    assert pd.read_excel("out/summary.xlsx", engine="openpyxl")["n_cells"].tolist() == [2, 0]


def test_in_memory_inputs_match_files_and_the_result_saves_as_parquet(
    trained_cells, town_zones, zones_path
):
    weights = trained_cells[["cell_id"]].assign(homes=np.arange(len(trained_cells)) % 7)
    weights.to_csv("homes.csv", index=False)
    options = {"out": "out", "weight_column": "homes"}
    expected = geoliv.summarise(
        trained_cells.attrs["path"], zones_path, weights="homes.csv", **options
    )
    summary = geoliv.summarise(trained_cells, town_zones, weights=weights, **options)
    columns = ["name", "code", "prediction", "filled", "n_cells"]
    pd.testing.assert_frame_equal(summary[columns], expected[columns])
    summary.to_parquet("summary.parquet")
    assert json.loads(json.dumps(summary.attrs))["path"] == str(Path("out/summary.gpkg"))


def test_summary_of_another_dataset_is_not_replaced(trained_cells, town_zones):
    geoliv.summarise(trained_cells, town_zones, out="out")
    with pytest.raises(OutputError, match="another dataset"):
        geoliv.summarise(copy_run(trained_cells, dataset="other"), town_zones, out="out")


def test_invalid_inputs_are_rejected_with_the_cause(trained_cells, town_zones):
    outdated_cells = trained_cells.copy()
    outdated_cells.attrs["run_id"] = "earlier"
    for run, zones, message in [
        (".", town_zones, "does not contain the results"),
        (pd.DataFrame(), town_zones, r"no attrs\['path'\]"),
        (outdated_cells, town_zones, "from run earlier"),
        (trained_cells, town_zones.centroid, "zones.parquet contains geometries of type Point"),
        (trained_cells, build_boxes([0], 400_000, 9, 400_009), r"zones\.parquet.* area"),
    ]:
        with pytest.raises(InputError, match=message):
            geoliv.summarise(run, zones, out="out")
    assert not Path("out").exists()
