import shutil
from pathlib import Path

import geopandas as gpd
import pytest

from geoliv.core.grid import RD, Extent, Grid
from geoliv.outputs import maps
from geoliv.spatial.writers import write_layer
from tests.helpers import (
    make_solid_image,
    read_directory_contents,
    run_cli,
    write_catalog,
    write_raster,
    write_text,
)


@pytest.mark.parametrize(
    ("command", "expected_text", "expected_file"),
    [
        ("join", "600 cells score from", "town-join/scores.gpkg"),
        ("split", "Fold 4: ", "town-split/folds.gpkg"),
        ("evaluate", "interpolation (baseline)", "town-evaluate/metrics.json"),
        ("train", "Accuracy on 600 held-out cells", "town-train/model/card.json"),
        ("predict-grid", "Cells: 416 ok, 184 edge", "town/prediction.tif"),
    ],
)
def test_command_prints_summary_and_writes_output(
    town_catalog, encoder, command, expected_text, expected_file
):
    result = run_cli(command, "town", "--catalog", town_catalog, "--encoder", encoder)
    assert result.stdout.startswith("Synthetic data")
    assert expected_text in result.stdout
    assert Path("outputs", expected_file).is_file()


def test_mosaic_and_encode_print_array_sizes(town_catalog, encoder):
    assert "band 4, y 2,000, x 3,000" in run_cli("mosaic", "--catalog", town_catalog).stdout
    assert (
        "y 20, x 30, feature 12"
        in run_cli("encode", "--catalog", town_catalog, "--encoder", encoder).stdout
    )


def test_split_writes_buffered_roles(town_catalog):
    run_cli("split", "--catalog", town_catalog, "--out", "out")
    folds = gpd.read_file("out/folds.gpkg")
    assert (folds["role_2"] == "test").equals(folds["fold"] == 2)
    test_area = folds[folds["fold"] == 2].union_all()
    assert folds[folds["role_2"] == "train"].distance(test_area).min() == 400


def test_init_preserves_existing_files():
    run_cli("init", "project")
    write_text("project/data_catalog.yaml", "user content")
    before = read_directory_contents("project")
    assert run_cli("init", "project").exit_code == 0
    assert read_directory_contents("project") == before
    assert len(before) == 7


def truncate_scores(line_count):
    write_text("scores.csv", "\n".join(Path("scores.csv").read_text().splitlines()[:line_count]))


@pytest.mark.parametrize(
    ("corrupt_input", "message"),
    [
        (lambda: Path("data_catalog.yaml").unlink(), "geoliv init"),
        (lambda: Path("scores.csv").unlink(), "scores.csv doesn't exist"),
        (lambda: write_text("scores.csv", "grid_id,wonen\nE1510N5420,1"), "Did you mean 'wonen'"),
        (lambda: write_text("scores.csv", "grid_id,won\nE1000N4000,1"), "miss the area"),
        (lambda: truncate_scores(12), "too few scored cells"),
        (lambda: write_text("imagery/x.tif", "junk"), "x.tif can't be read"),
        (
            lambda: write_raster("imagery/x.tif", make_solid_image([9] * 3, 9, 9), crs=None),
            "has no CRS",
        ),
    ],
)
def test_invalid_input_prints_one_error_before_encoding(
    town_catalog, encoder, corrupt_input, message
):
    shutil.copytree(town_catalog.parent, ".", dirs_exist_ok=True)
    run_cli("predict-grid", "--encoder", encoder, "--cache", "earlier")
    before = read_directory_contents("outputs")
    corrupt_input()
    result = run_cli("predict-grid")
    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr
    assert read_directory_contents("outputs") == before
    assert not Path("cache/encoders").exists()


@pytest.mark.parametrize("scores", [{"path": "s.tif"}, {"path": "s.gpkg", "column": "score"}])
def test_evaluate_warns_about_model_generated_scores(town_catalog, encoder, scores):
    cells = Extent(1505, 5412, 1535, 5432).list_cells().eval("score = col")
    tags = {"model_made": "true"}
    maps.write_raster(Path("s.tif"), Grid(RD), cells, "score", tags)
    write_layer(Path("s.gpkg"), "cells", maps.build_cell_layer(Grid(RD), cells), tags)
    write_catalog(imagery=town_catalog.parent / "imagery", scores=scores)
    assert run_cli("evaluate", "--encoder", encoder).stdout.startswith(
        "The scores were made by a model"
    )
