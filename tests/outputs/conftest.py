import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import yaml

import geoliv
from geoliv import perception
from geoliv.core.grid import Extent
from geoliv.evaluation.folds import build_holdout_split
from geoliv.spatial.synthetic_data import SyntheticTown
from tests.helpers import make_solid_image, write_raster

SPECIAL_TEXT = """<b>"O'Neil" & \\ [% é %]"""
"""Metacharacters of HTML, XML, SQL and QGIS expressions."""


@pytest.fixture(scope="package")
def special_text():
    return SPECIAL_TEXT


@pytest.fixture(scope="package")
def run_directories(town_catalog, encoder, photo_encoder, tmp_path_factory):
    """Output directories by run type, for a synthetic town with a lake, moved after writing."""
    project_directory = shutil.copytree(
        town_catalog.parent, tmp_path_factory.mktemp("runs") / "first"
    )
    write_raster(
        project_directory / "imagery/lake.tif",
        make_solid_image([20, 60, 140], 2000, 600),
        153_500,
        543_200,
    )
    SyntheticTown(Extent(1505, 5412, 1535, 5432)).write_photos(
        project_directory / "photos", share=0.1
    )
    with (project_directory / "photos/photos.csv").open("a") as photos:
        photos.write("absent.jpg,151000,542000\n")
    scores = pd.read_csv(project_directory / "scores.csv")
    scores["part"] = SPECIAL_TEXT + (scores["grid_id"].str[1:5].astype(int) // 6).astype(str)
    scores[SPECIAL_TEXT], scores["noise"] = (
        scores["won"],
        np.random.default_rng(7).normal(size=len(scores)),
    )
    scores["wón 2"] = scores["won"]
    scores.to_csv(project_directory / "scores.csv", index=False)

    def build_entry(column, **inputs):
        return {"scores": {"path": "scores.csv", "column": column}, "synthetic": True, **inputs}

    imagery, photos = {"path": "imagery"}, {"path": "photos/photos.csv", "encoder": photo_encoder}
    datasets = {
        SPECIAL_TEXT: build_entry(SPECIAL_TEXT, imagery=imagery, split={"column": "part"}),
        "noise": build_entry("noise", imagery=imagery),
        "photos": build_entry("won", photos=photos, grid={"crs": "EPSG:28992"}),
        "elsewhere": {"imagery": imagery},
        "targets": build_entry(["won", "wón 2"], imagery=imagery, zones={"path": "zones.gpkg"}),
    }
    datasets["targets"]["scores"] |= {
        "title": ["housing", SPECIAL_TEXT],
        "unit": {"won": "points"},
        "higher_is_better": [True, False],
    }
    west, south = np.mgrid[150_500:153_500:750, 541_200:543_000:700].reshape(2, -1)
    names = [SPECIAL_TEXT, "=1+1", "</script>", *(f"Wijk {letter}" for letter in "ABCDEFGHI")]
    boxes = shapely.box(west, south, west + 750, south + 700)
    gpd.GeoDataFrame({"name": names}, geometry=boxes, crs=28992).to_file(
        project_directory / "zones.gpkg"
    )
    (project_directory / "data_catalog.yaml").write_text(yaml.safe_dump({"datasets": datasets}))

    def run_predict_grid(name, dataset, **options):
        options |= {
            "catalog": project_directory / "data_catalog.yaml",
            "cache": project_directory.with_name("cache"),
        }
        geoliv.predict_grid(dataset, out=project_directory / "outputs" / name, **options)

    run_predict_grid("trained", SPECIAL_TEXT, encoder=encoder)
    run_predict_grid("noise", "noise", encoder=encoder)
    run_predict_grid("targets", "targets", encoder=encoder)
    run_predict_grid("photos", "photos")
    run_predict_grid("applied", "elsewhere", model=project_directory / "outputs/trained")
    with pytest.MonkeyPatch.context() as monkeypatch:
        # The paper recipe uses this split too, but trains too slowly for a test.
        monkeypatch.setattr("geoliv.workflow.targets.build_block_folds", build_holdout_split)
        run_predict_grid("hold-out", SPECIAL_TEXT, encoder=encoder)
    geoliv.summarise(
        project_directory / "outputs/trained",
        project_directory / "zones.gpkg",
        out=project_directory / "summary",
    )
    geoliv.compare(
        project_directory / "outputs/trained",
        project_directory / "outputs/applied",
        out=project_directory / "change",
        zones=project_directory / "zones.gpkg",
    )
    photo_table, votes = perception.sample(project_directory / "survey")
    west, south, east, north = (
        cells := perception.map_scores(votes=votes, photos=photo_table)
    ).total_bounds
    edges = np.linspace(west, east, 4)
    strips = gpd.GeoDataFrame(
        geometry=shapely.box(edges[:-1], south, edges[1:], north), crs=cells.crs
    )
    perception.map_scores(
        votes=votes, photos=photo_table, zones=strips, out=project_directory / "perception"
    )
    moved_directory = project_directory.rename(project_directory.with_name("moved"))
    return {path.name: path for path in (moved_directory / "outputs").iterdir()}
