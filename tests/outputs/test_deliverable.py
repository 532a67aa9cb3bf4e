"""Tests of the files that a run with several targets and zones shares."""

import json

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest

import geoliv
from geoliv.analysis.results import RunResults
from tests.helpers import run_cli


def read_sheet(directory, name):
    return pd.read_excel(directory / "summary.xlsx", name, engine="openpyxl")


def test_one_workbook_holds_the_targets_side_by_side(run_directories):
    directory = run_directories["targets"]
    summary = read_sheet(directory, "Summary")
    # Both columns hold the same scores, but lower is better in the second.
    np.testing.assert_allclose(summary["won prediction"], summary["wón 2 prediction"])
    assert set(summary["won rank"] + summary["wón 2 rank"]) == {13}
    accuracy = read_sheet(directory, "Accuracy").set_index("Measure")
    metrics = json.loads((directory / "won/metrics.json").read_bytes())
    assert accuracy.loc["Kendall's tau", "won"] == pytest.approx(metrics["cv"]["kendall_tau"])
    assert accuracy.loc["Better"].tolist() == ["higher", "lower"]
    names = openpyxl.load_workbook(directory / "summary.xlsx")["Summary"]["A"]
    assert {cell.value: cell.data_type for cell in names}["=1+1"] == "s"


def test_summary_polygons_cover_only_the_mapped_land(run_directories):
    directory = run_directories["targets"]
    land = gpd.read_file(directory / "won/summary.gpkg", layer="summary")
    borders = gpd.read_file(directory / "borders.gpkg", layer="borders")
    assert (land.total_bounds[3], borders.total_bounds[3]) == (543_200, 543_300)


def test_summarise_accepts_a_run_and_a_target_subdirectory(run_directories):
    directory = run_directories["targets"]
    both = geoliv.summarise(directory, directory / "borders.gpkg", out="both")
    assert both["target"].unique().tolist() == ["won", "wón 2"]
    one = geoliv.summarise(directory / "won", directory / "borders.gpkg", out="one")
    expected = read_sheet(directory, "Summary")["won prediction"]
    np.testing.assert_allclose([one["prediction"], both["prediction"][:12]], [expected] * 2, 1e-4)
    sibling = RunResults.read(directory / "won").get_sibling_directory("by-zones")
    assert sibling == directory.with_name("targets-won-by-zones")


def test_compare_pairs_the_targets_and_reuses_the_zones(run_directories, tmp_path):
    directory = run_directories["targets"]
    assert (
        "Change in predicted housing"
        in run_cli("compare", directory, directory, "--out", "all").stdout
    )
    names = ["report.html", "project.qgz", "won/change.gpkg", "won/summary.gpkg"]
    assert all((tmp_path / "all" / name).exists() for name in names)
    assert set(read_sheet(tmp_path / "all", "Summary")["won change"]) == {0}
    shared = geoliv.compare(directory / "won", directory, out="shared")
    assert (shared.attrs["column"], "target" in shared) == ("won", False)


@pytest.mark.parametrize(("name", "column"), [("perception", "score"), ("change", "change")])
def test_summarise_averages_perception_and_change_maps(run_directories, name, column):
    directory = run_directories["trained"].parents[1] / name
    zone = geoliv.summarise(directory, directory / "borders.gpkg", out="out").iloc[0]
    layer = "cells" if name == "perception" else name
    cells = gpd.read_file(directory / f"{name}.gpkg", layer=layer)
    expected = cells[cells.centroid.within(zone.geometry)][column].mean()
    assert zone[column] == pytest.approx(expected)
    assert read_sheet(directory, "Summary")[column][0] == pytest.approx(expected, abs=1e-6)


def test_saved_model_carries_its_breaks_to_another_area(run_directories):
    trained, applied = (RunResults.read(run_directories[n]).maps[0] for n in ("trained", "applied"))
    assert applied.style.scale.breaks == trained.meaning.breaks == trained.style.scale.breaks
    assert applied.cells["observed"].isna().all()
