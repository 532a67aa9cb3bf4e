"""Tests of the outputs in QGIS. The renderings remain in the temporary directory ``qgis``."""

import json
import os
import re
import subprocess
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
from PIL import Image

QGIS_PYTHON = os.environ.get("QGIS_PYTHON", "/usr/bin/python3")
RED_TO_BLUE = ["b2182b", "ef6548", "fdbb84", "fff5b1", "abd9e9", "5e9bcb", "2166ac"]


@pytest.fixture(scope="module")
def probe_in_qgis(tmp_path_factory):
    """A function that opens sources in QGIS and returns their `qgis_probe` descriptions."""
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "QT_"))
    }
    env |= {"QT_QPA_PLATFORM": "offscreen"}
    if not Path(QGIS_PYTHON).exists() or subprocess.call(
        [QGIS_PYTHON, "-c", "import qgis"], env=env
    ):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("QGIS is not installed")

    def probe_sources(sources):
        directory = tmp_path_factory.mktemp("qgis")
        command = [
            QGIS_PYTHON,
            Path(__file__).parents[1] / "qgis_probe.py",
            *map(str, sources.values()),
        ]
        settings = {"QGIS_CUSTOM_CONFIG_PATH": str(directory)}
        output = subprocess.check_output(command, cwd=directory, env=env | settings)
        return dict(zip(sources, json.loads(output), strict=True))

    return probe_sources


@pytest.fixture(scope="module")
def probed(probe_in_qgis, run_directories):
    geopackage = run_directories["trained"] / "prediction.gpkg"
    project_directory = geopackage.parents[2]
    standalone_sources = {
        "summary": f"{project_directory}/summary/summary.gpkg|layername=summary",
        "change": f"{project_directory}/change/change.gpkg|layername=change",
        "perception": project_directory / "perception/project.qgz",
        "tif": geopackage.with_suffix(".tif"),
        "cells": f"{geopackage}|layername=cells",
        "table": f"GPKG:{geopackage}:prediction",
        "points": f"{run_directories['photos'] / geopackage.name}|layername=photos",
    }
    return probe_in_qgis(
        {name: directory / "project.qgz" for name, directory in run_directories.items()}
        | standalone_sources
    )


@pytest.fixture(scope="module")
def cells(run_directories):
    return gpd.read_file(run_directories["trained"] / "prediction.gpkg", layer="cells")


def find_layer(project, title_prefix):
    return next(
        description
        for description in project["layers"]
        if description["title"].startswith(title_prefix)
    )


def sample_rendering(description, cells):
    """Return the RGBA values of the central 4 x 4 pixels of each cell."""
    pixels, (west, *_, north) = (
        np.array(Image.open(description["rendering"]), int),
        cells.total_bounds,
    )
    x, y = ((cells.centroid.get_coordinates() - [west, north]).abs() // 10).astype(int).to_numpy().T
    offsets = np.mgrid[-2:2, -2:2].reshape(2, 1, -1)
    return pixels[y[:, None] + offsets[0], x[:, None] + offsets[1]]


def classify_by_legend(description, values):
    """Return the class index of each value, from the breaks in the legend labels."""
    matches = (
        re.fullmatch(r"(\S+) or less|\S+ to ([-\d.]+)", label) for label in description["legend"]
    )
    breaks = [float(match[1] or match[2]) for match in matches if match]
    return (values.to_numpy(float)[:, None] > breaks).sum(axis=1)


def test_project_groups_its_layers_and_shows_the_prediction(probed, special_text):
    layers = probed["trained"]["layers"]
    assert [
        (description["group"], description["title"].split()[0], description["visible"])
        for description in layers
    ] == [
        ("Scores", "Predicted", True),
        ("Scores", "Predicted", False),
        ("Scores", "Predicted", False),
        ("Scores", "Observed", False),
        ("How far to trust", "Held-out", False),
        ("How far to trust", "Residual:", False),
        ("How far to trust", "Width", False),
        ("How far to trust", "Status", False),
        ("How far to trust", "Folds", False),
        ("", "Aerial", True),
    ]
    assert layers[0]["title"] == f"Predicted {special_text} from aerial imagery (synthetic data)"
    assert probed["trained"]["title"] == f"{special_text} (synthetic data)"


def test_every_layer_has_the_grid_crs_and_renders(probed, run_directories):
    for name in run_directories:
        assert probed[name]["crs"] == "EPSG:28992"
        for description in probed[name]["layers"]:
            if description["title"].startswith("Basemap"):
                continue
            assert description["crs"] == "EPSG:28992"
            assert Image.open(description["rendering"]).getbbox(), (name, description["title"])


def test_qgis_reads_the_values(probed, cells):
    assert probed["cells"]["feature_count"] == len(cells)
    for column in ("prediction", "lower", "upper", "observed", "residual"):
        assert probed["cells"]["sums"][column] == pytest.approx(cells[column].sum(), abs=1e-3)
    for name in ("tif", "table"):
        assert probed[name]["crs"] == "EPSG:28992"
        assert probed[name]["sums"]["band 1"] == pytest.approx(cells["prediction"].sum(), abs=1e-3)


def test_scores_run_from_red_to_blue_on_shared_breaks(probed, cells):
    _, raster, filled, observed, held_out, *_ = layers = probed["trained"]["layers"]
    ramp = np.array([list(bytes.fromhex(colour)) for colour in RED_TO_BLUE])
    assert probed["tif"]["renderer"] == raster["renderer"] == "singlebandpseudocolor"
    prediction_layers = [
        (description, "prediction")
        for description in (layers[0], raster, probed["tif"], probed["cells"])
    ]
    for description, column in [
        *prediction_layers,
        (filled, "filled"),
        (held_out, "held_out"),
        (observed, "observed"),
    ]:
        assert set(observed["legend"]) <= set(description["legend"])
        is_familiar = (cells[column].notna() & (cells["status"] != "unfamiliar")).to_numpy()
        class_indices = classify_by_legend(description, cells[column])[is_familiar]
        assert len(set(class_indices)) >= 5
        assert (
            np.abs(
                sample_rendering(description, cells)[is_familiar, 0, :3] - ramp[class_indices]
            ).max()
            <= 2
        )


def test_unfamiliar_cells_are_never_drawn_as_a_score(probed, cells):
    is_unfamiliar = (cells["status"] == "unfamiliar").to_numpy()
    assert is_unfamiliar.sum() >= 4 * 20
    assert cells["prediction"][is_unfamiliar].notna().all()
    polygons, raster, filled, *_ = probed["trained"]["layers"]
    for description in (polygons, filled, probed["cells"]):
        pixels = sample_rendering(description, cells)[is_unfamiliar]
        assert np.ptp(pixels[..., :3], axis=-1).max() <= 1  # Grey.
        assert np.ptp(pixels[..., 0]) > 30  # Hatched.
        assert pixels[..., 3].min() > 0
    for description in (raster, probed["tif"]):
        assert not sample_rendering(description, cells)[is_unfamiliar, :, 3].any()
    assert np.ptp(sample_rendering(probed["table"], cells)[..., :3], axis=-1).max() <= 1
    for description in (polygons, raster, probed["tif"], probed["cells"]):
        assert description["legend"][-1].startswith("Unfamiliar")


@pytest.mark.parametrize(("title", "column"), [("Folds", "fold"), ("Status", "status")])
def test_each_category_has_a_distinct_colour(probed, cells, title, column):
    description, is_familiar = find_layer(probed["trained"], title), cells["status"] != "unfamiliar"
    categories = cells[[column]].assign(
        colour=list(map(str, sample_rendering(description, cells)[:, 0]))
    )
    categories = categories[is_familiar].dropna().drop_duplicates()
    assert len(categories) == categories[column].nunique() == categories["colour"].nunique() > 1
    assert len(description["legend"]) == cells[column].nunique()


def test_imagery_renders_after_the_project_directory_moves(probed, cells):
    pixels = sample_rendering(find_layer(probed["trained"], "Aerial"), cells)
    assert (pixels[..., 3] == 255).all()
    assert (pixels[cells.centroid.x > 153_500] == [20, 60, 140, 255]).all()


def test_caveats_appear_in_projects_and_standalone_layers(probed):
    assert "no skill" in find_layer(probed["noise"], "Predicted")["title"]
    assert "unmeasured" in find_layer(probed["applied"], "Predicted")["title"]
    assert not any(
        "Observed" in description["title"] for description in probed["applied"]["layers"]
    )
    assert all("synthetic" in probed[name]["legend"][0] for name in ("tif", "cells"))


def test_summaries_changes_and_perception_maps_are_styled(probed):
    assert probed["summary"]["legend"][-1] == "Too few usable cells"
    assert len(probed["change"]["legend"]) == 7
    photos, cells, raster, *_ = layers = probed["perception"]["layers"][2:-1]
    assert photos["legend"] == cells["legend"]
    assert raster["renderer"] == "singlebandpseudocolor"
    for description in (probed["summary"], probed["change"], *layers):
        assert description["crs"] == "EPSG:28992"
        assert Image.open(description["rendering"]).getbbox()


def test_photo_points_link_to_their_files(probed, run_directories):
    description = find_layer(probed["photos"], "Street photos")
    assert description["feature_count"] == probed["points"]["feature_count"] == 61
    assert "used" in description["legend"]
    photos = gpd.read_file(run_directories["photos"] / "prediction.gpkg", layer="photos")
    file_exists = [(run_directories["photos"] / path).exists() for path in photos["path"]]
    assert file_exists == (photos["id"] != "absent.jpg").tolist()


def test_only_maps_without_imagery_have_a_hidden_basemap(probed):
    basemap = find_layer(probed["photos"], "Basemap")
    assert (basemap["visible"], basemap["crs"]) == (False, "EPSG:3857")
    assert not any("Basemap" in layer["title"] for layer in probed["trained"]["layers"])
    assert not any("Basemap" in name for name in probed["photos"]["layouts"][0]["layers"])


def test_each_target_has_a_layout_and_an_atlas_with_literal_text(probed, special_text):
    layouts = {layout["name"].partition(":")[0]: layout for layout in probed["targets"]["layouts"]}
    assert sorted(layouts) == ["Atlas 1", "Atlas 2", "Map 1", "Map 2"]
    for layout in layouts.values():
        assert {"legend", "scale bar", "map 1"} <= set(layout["item_ids"])
        assert "Synthetic data" in layout["texts"]["warnings and sources"]
        assert "scores.csv" in layout["texts"]["warnings and sources"]
        assert layout["layers"][0] == "Zone borders"
        assert layout["layers"][1] == layout["texts"]["legend title"]
        colours = {colour for _, colour in Image.open(layout["rendering"]).getcolors(2**24)}
        assert len(colours) > 1000
    assert layouts["Map 2"]["texts"]["title"] == f"Targets: {special_text}"
    atlas = layouts["Atlas 1"]
    assert (atlas["page_count"], atlas["texts"]["title"][0]) == (12, "<")
    assert re.fullmatch(
        r"Housing: estimate .* Rank \d+ from the weakest .*", atlas["texts"]["subtitle"]
    )
