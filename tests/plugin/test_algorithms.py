"""The plugin's algorithms in a real QGIS, against the command line on the original files."""

import json
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import psutil
import pytest
import shapely
from PIL import Image

from geoliv.config import read_dataset
from geoliv.core.grid import Extent
from geoliv.spatial.synthetic_data import SyntheticTown
from tests.helpers import run_cli, write_catalog, write_raster

TOWN = SyntheticTown(Extent(1505, 5412, 1527, 5428))
WEST, SOUTH, EAST, NORTH = 150_500, 541_200, 152_700, 542_800
NAME = "Fryslân"


@pytest.fixture(scope="module")
def files(workspace):
    """`workspace`, with the inputs of a synthetic town."""
    TOWN.write_imagery(workspace / "imagery")
    TOWN.write_buildings(workspace / "buildings.parquet")
    gpd.read_parquet(workspace / "buildings.parquet").to_file(workspace / "buildings.gpkg")
    TOWN.write_scores(workspace / "scores.csv")
    scores = pd.read_csv(workspace / "scores.csv").drop(columns="jaar")
    x, y = (TOWN.extent.list_cells().to_numpy() * 100).T
    scores = gpd.GeoDataFrame(
        {"won": scores["won"], "één": -2 * scores["won"], "dwellings": 1 + scores.index % 7},
        geometry=shapely.box(x, y, x + 100, y + 100),
        crs=28992,
    )
    scores.to_file(workspace / "scores.gpkg")
    strips = [shapely.box(x, SOUTH, x + 500, NORTH) for x in range(WEST, EAST - 500, 500)]
    zones = {"label": ["Súd", "<b>", "=1+1", "Noard"], "kind": [1, 1, 2, 2]}
    gpd.GeoDataFrame(zones, geometry=strips, crs=28992).to_file(workspace / "zones.gpkg")
    return workspace


@pytest.fixture(scope="module")
def dataset(files, encoder):
    """The parameters of the town's dataset. Its scores and buildings are memory layers."""
    return {
        "NAME": NAME,
        "IMAGERY": sorted(files.glob("imagery/*.tif")),
        "BUILDINGS": {"layer": files / "buildings.gpkg", "name": "buildings", "memory": True},
        "BUILDING_HEIGHT": "height",
        "SCORES": {"layer": files / "scores.gpkg", "name": "scores", "memory": True},
        "SCORE_FIELDS": ["won", "één"],
        "ZONES": {"layer": files / "zones.gpkg"},
        "ZONE_NAME": "label",
        "SYNTHETIC": True,
        "ENCODER": encoder,
    }


@pytest.fixture(scope="module")
def cli_options(files, encoder):
    """The command line's options for the same dataset."""
    catalog = write_catalog(
        files,
        imagery="imagery",
        buildings={"path": "buildings.gpkg", "height": "height"},
        scores={"path": "scores.gpkg", "column": ["won", "één"]},
        zones={"path": "zones.gpkg", "name": "label"},
        synthetic=True,
    )
    return ["--catalog", catalog, "--encoder", encoder, "--cache", files / "cache"]


@pytest.fixture(scope="module")
def trained_map(run_algorithm, dataset, files):
    # QGIS's launchers set such variables, and each would stop or mislead geoliv's Python.
    environment = dict.fromkeys(["PYTHONHOME", "PYTHONPATH", "GDAL_DRIVER_PATH"], str(files))
    environment["GDAL_SKIP"] = "GTiff"
    parameters = dataset | {"OUTPUT": files / "trained"}
    return run_algorithm("geoliv:trainandmap", parameters, environment=environment)


@pytest.fixture(scope="module")
def applied_map(run_algorithm, trained_map, dataset, files):
    """The map of the selected zones, from a graphical model that also compares it."""
    parameters = {
        "MODEL": trained_map.outputs["SAVED_MODEL"],
        **{name: dataset[name] for name in ("IMAGERY", "BUILDINGS", "BUILDING_HEIGHT")},
        "AREA": {"layer": files / "zones.gpkg", "name": "west", "select": "kind = 1"},
        "OUTPUT": files / "applied",
    }
    comparison = {
        "BEFORE": trained_map.outputs["CELLS"],
        "AFTER": {"step": "map", "output": "CELLS"},
        "OUTPUT": files / "change",
    }
    steps = {
        "map": {"algorithm": "geoliv:mapwithmodel", "parameters": parameters},
        "compare": {"algorithm": "geoliv:compare", "parameters": comparison},
    }
    return run_algorithm(steps, {})


def run_command(*arguments):
    result = run_cli(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_layers_equal(source, expected_path):
    path, _, layer = str(source).partition("|layername=")
    actual, expected = (gpd.read_file(file, layer=layer) for file in (path, expected_path))
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6)
    return actual


@pytest.fixture
def record_catalog(run_algorithm, tmp_path):
    """A function that returns the dataset that the plugin writes, and keeps its exported files."""
    recorder = tmp_path / "recorder"
    recorder.write_text(
        f"#!{sys.executable}\nimport os, shutil, sys\n"
        "catalog = sys.argv[2].removeprefix('--catalog=')\n"
        f"shutil.copytree(os.path.dirname(catalog), {str(tmp_path)!r}, dirs_exist_ok=True)\n"
        "print('{\"findings\": []}')\n"
    )
    recorder.chmod(0o755)

    def record(parameters):
        run_algorithm("geoliv:check", parameters, environment={"GEOLIV_EXECUTABLE": recorder})
        return read_dataset(tmp_path / "data_catalog.yaml")[1]

    return record


def test_train_and_map_equals_the_command_line(trained_map, cli_options):
    run_command("predict-grid", *cli_options, "--out", "expected")
    for source, column in zip(trained_map.outputs["MAPS"], ["won", "één"], strict=True):
        cells = assert_layers_equal(source, f"expected/{column}/prediction.gpkg")
        assert cells["held_out"].corr(cells["observed"]) > 0.5
    zones = assert_layers_equal(trained_map.outputs["SUMMARY"], "expected/won/summary.gpkg")
    assert "Súd" in set(zones["name"])
    assert all(Path(trained_map.outputs[name]).exists() for name in ("RASTER", "REPORT", "PROJECT"))


def test_results_load_styled_and_progress_is_reported(trained_map):
    titles = {f"Predicted won ({NAME})", f"Predicted één ({NAME})"}
    assert set(trained_map.legends) == titles | {f"{title} by zone" for title in titles}
    assert all(len(legend) > 5 for legend in trained_map.legends.values())
    assert "synthetic" in trained_map.legends[f"Predicted won ({NAME})"][0]
    assert len(set(trained_map.progress)) > 2


def test_map_with_a_model_covers_the_selection(applied_map, files):
    catalog = write_catalog(
        imagery=files / "imagery",
        buildings={"path": files / "buildings.gpkg", "height": "height"},
        area=[WEST, SOUTH, WEST + 1000, NORTH],
    )
    options = "--model", files / "trained", "--cache", files / "cache"
    run_command("predict-grid", "--catalog", catalog, *options, "--out", "expected")
    source = f"{files}/applied/won/prediction.gpkg|layername=cells"
    assert len(assert_layers_equal(source, "expected/won/prediction.gpkg")) == 10 * 16


def test_compare_equals_the_command_line(applied_map, files):
    run_command("compare", files / "trained/won", files / "applied/won", "--out", "expected")
    assert_layers_equal(f"{files}/change/change.gpkg|layername=change", "expected/change.gpkg")
    assert applied_map.legends["Change in won"][0].startswith("Change in predicted")


def test_summarise_in_qgis_process_equals_the_command_line(trained_map, files, run_qgis_process):
    parameters = {
        "MAP": trained_map.outputs["CELLS"],
        "ZONES": files / "zones.gpkg",
        "ZONE_NAME": "label",
        "WEIGHTS": files / "scores.gpkg",
        "WEIGHT_FIELD": "dwellings",
        "OUTPUT": "relative output",
    }
    arguments = (f"{name}={value}" for name, value in parameters.items())
    outputs = json.loads(run_qgis_process("run", "geoliv:summarise", "--json", "--", *arguments))
    zones = "--by", files / "zones.gpkg", "--name", "label"
    weights = "--weights", files / "scores.gpkg", "--weight-column", "dwellings"
    run_command("summarise", files / "trained/won", *zones, *weights, "--out", "expected")
    assert_layers_equal(outputs["results"]["SUMMARY"], "expected/summary.gpkg")
    assert Path("relative output/summary.xlsx").exists()


def test_explain_equals_the_command_line(run_algorithm, trained_map, cli_options, files):
    # The point is the cell's south-west corner.
    parameters = {"MAP": trained_map.outputs["MAPS"][1], "POINT": "151000,542000 [EPSG:28992]"}
    reply = run_algorithm("geoliv:explain", parameters | {"OUTPUT": "TEMPORARY_OUTPUT"})
    assert reply.outputs["CELL_ID"] == "E1510N5420"
    options = *cli_options[:2], *cli_options[4:], "--model", files / "trained", "--column", "één"
    text = run_command("explain", "E1510N5420", *options, "--out", "expected")
    assert all(line in reply.log for line in text.splitlines()[1:-1])
    figures = (Image.open(path) for path in (reply.outputs["FIGURE"], "expected/E1510N5420.png"))
    np.testing.assert_array_equal(*map(np.asarray, figures))
    assert Path(reply.outputs["FIGURE"]).as_uri() in Path(reply.outputs["EXPLANATION"]).read_text()


def test_check_equals_the_command_line(run_algorithm, dataset, cli_options):
    def select_findings(findings):
        return [finding for finding in findings if finding["topic"] not in ("time", "disk")]

    reply = run_algorithm("geoliv:check", dataset)
    expected = json.loads(run_command("check", *cli_options, "--json"))["findings"]
    assert select_findings(json.loads(reply.outputs["FINDINGS"])) == select_findings(expected)
    assert all(finding["message"] in reply.log for finding in select_findings(expected))


def test_cancellation_stops_geoliv_and_writes_nothing(run_algorithm, qgis, dataset, tmp_path):
    parameters = dataset | {"OUTPUT": tmp_path / "output"}
    environment = {"GEOLIV_CACHE": tmp_path / "cache"}
    reply = run_algorithm(
        "geoliv:trainandmap", parameters, succeeds=False, cancel=True, environment=environment
    )
    assert "cancelled" in reply.log
    assert psutil.Process(qgis.pid).children() == []
    assert list(tmp_path.glob("output/*")) == []


def test_rerun_replaces_its_own_outputs_only(run_algorithm, dataset, tmp_path):
    def read_record():
        return (tmp_path / ".qgis-inputs/run.json").read_text()

    parameters = dataset | {"IMAGERY": None, "ZONES": None, "ZONE_NAME": None, "OUTPUT": tmp_path}
    parameters |= {"SCORE_FIELDS": ["won"], "ENCODER": None}
    run_algorithm("geoliv:trainandmap", parameters)
    first_record = read_record()
    reply = run_algorithm("geoliv:trainandmap", parameters | {"NAME": "other"}, succeeds=False)
    assert NAME in reply.log.splitlines()[-1]
    assert read_record() == first_record
    run_algorithm("geoliv:trainandmap", parameters)
    assert read_record() != first_record
    assert [path.name for path in tmp_path.glob(".qgis-*")] == [".qgis-inputs"]


def test_geoliv_error_is_a_message(run_algorithm, dataset, tmp_path):
    parameters = dataset | {"IMAGERY": None, "BUILDINGS": None, "OUTPUT": tmp_path}
    reply = run_algorithm("geoliv:trainandmap", parameters, succeeds=False)
    assert reply.log.splitlines()[-1].startswith(f"Dataset '{NAME}' has no input to predict from.")


@pytest.mark.parametrize(
    ("executable", "message"),
    [("", "Run the algorithm 'Install geoliv'"), ("absent", "Cannot start")],
)
def test_missing_geoliv_is_reported(run_algorithm, executable, message):
    environment = {"GEOLIV_EXECUTABLE": executable}
    assert message in run_algorithm("geoliv:check", {}, False, environment=environment).log


def test_analysis_rejects_other_layers_and_points(run_algorithm, trained_map, files):
    parameters = {"MAP": files / "zones.gpkg", "POINT": "0,0", "OUTPUT": "TEMPORARY_OUTPUT"}
    assert "not a geoliv map" in run_algorithm("geoliv:explain", parameters, False).log
    parameters["MAP"] = trained_map.outputs["CELLS"]
    assert "outside the map" in run_algorithm("geoliv:explain", parameters, False).log


def test_filters_selections_and_unsaved_edits_are_exported(record_catalog, files):
    zones = {"layer": files / "zones.gpkg"}
    entry = record_catalog(
        {
            "ZONES": zones | {"filter": "kind = 2"},
            "MASK": zones | {"select": "label = 'Súd'"},
            "COVARIATES": zones | {"unsaved": {"kind": 7}},
            "COVARIATE_FIELDS": ["label"],
            "CLASS_FIELDS": ["kind"],
            "BUILDINGS": zones,
            "BUILDING_UNITS": "kind",
        }
    )
    assert gpd.read_file(entry.zones.path)["label"].tolist() == ["=1+1", "Noard"]
    assert gpd.read_file(entry.mask.path)["label"].tolist() == ["Súd"]
    assert gpd.read_file(entry.covariates[0].path)["kind"].tolist() == [7] * 4
    assert entry.covariates[0].columns == ("label", "kind")
    assert entry.covariates[0].categorical == ("kind",)
    assert (entry.buildings.path, entry.buildings.units) == (files / "zones.gpkg", "kind")


def test_tables_photos_and_raster_settings_reach_the_catalog(record_catalog, files, tmp_path):
    photos = {"fid": [1, 1], "foto": ["één.jpg", "/photos/b.jpg"], "path": ["x", "y"]}
    points = gpd.GeoDataFrame(photos, geometry=gpd.points_from_xy([5, 5], [52, 53]), crs=4326)
    points.to_file("photos.shp")
    raster = write_raster(tmp_path / "tile.tif", np.zeros((4, 2, 2), np.uint16), WEST, NORTH)
    entry = record_catalog(
        {
            "SCORES": {"layer": files / "scores.csv"},
            "SCORE_FIELDS": ["won"],
            "SCORE_YEAR": 2024,
            "SCORE_DIRECTION": 2,
            "PHOTOS": {"layer": tmp_path / "photos.shp"},
            "PHOTO_FIELD": "foto",
            "IMAGERY": [raster],
            "IMAGERY_BANDS": "3, 2, 1",
            "IMAGERY_RANGE": "0,4095",
            "COVARIATE_RASTERS": [raster],
            "CLASS_RASTERS": [raster],
            "CELL_SIZE": 50,
        }
    )
    pd.testing.assert_frame_equal(pd.read_csv(entry.scores.path), pd.read_csv(files / "scores.csv"))
    assert (entry.scores.year, entry.scores.higher_is_better) == (2024, False)
    paths = gpd.read_file(entry.photos.path)["path"].tolist()
    assert paths == [str(tmp_path / "één.jpg"), "/photos/b.jpg"]
    assert (entry.imagery.bands, entry.imagery.range) == ((3, 2, 1), (0, 4095))
    covariates = [(covariate.path, covariate.categorical) for covariate in entry.covariates]
    assert covariates == [(raster, ()), (raster, ("1",))]
    assert entry.grid.cell == 50
