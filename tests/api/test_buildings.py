"""Whole runs on datasets with buildings."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import geoliv
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent
from geoliv.spatial.synthetic_data import SyntheticTown
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.request import resolve_request
from geoliv.workflow.sources import select_dataset_photos
from tests.helpers import write_photo

TOWN = SyntheticTown(Extent(1505, 5412, 1535, 5432))
"""The town of the ``town`` fixture."""


@pytest.fixture(scope="module")
def buildings(tmp_path_factory):
    path = tmp_path_factory.mktemp("buildings") / "buildings.parquet"
    TOWN.write_buildings(path)
    return {"path": path, "units": "dwellings", "height": "height"}


def make_scores(town, **keys):
    return {"path": town.with_name("scores.csv"), "column": "won", **keys}


def test_buildings_alone_train_a_model_that_maps_another_file(town_catalog, buildings):
    cells = geoliv.predict_grid(
        {"buildings": buildings, "scores": make_scores(town_catalog)}, out="out"
    )
    assert len(cells) == 600
    assert cells.attrs["inputs"] == ["buildings"]
    assert cells.attrs["cv"]["kendall_tau"] > 0.6

    # Other column names, an attribute that the model doesn't take, and only the western half.
    layer = gpd.read_parquet(buildings["path"]).rename(columns={"dwellings": "homes"})
    section = {"data": layer.cx[:152_000, :], "units": "homes", "height": "height", "year": "year"}
    dataset = {"buildings": section, "area": [150_500, 541_200, 153_500, 543_200]}
    mapped = geoliv.predict_grid(dataset, model="out", out="mapped")
    east_edges = mapped.bounds["maxx"]
    interior = east_edges <= 151_800
    np.testing.assert_allclose(mapped["prediction"][interior], cells["prediction"][interior], 1e-5)
    assert set(mapped["status"][east_edges > 152_000]) == {"no_buildings"}
    assert mapped["prediction"].isna().equals(east_edges > 152_000)
    assert "The buildings cover 300 of the cells (50%)" in " ".join(mapped.attrs["problems"])

    with pytest.raises(InputError, match="trained on buildings with `height:` and `units:`"):
        geoliv.predict_grid({"buildings": layer}, model="out", out="refused")


def test_imagery_predicts_where_a_model_has_no_buildings(town_catalog, buildings, encoder):
    imagery = town_catalog.with_name("imagery")
    dataset = {"imagery": imagery, "buildings": buildings, "scores": make_scores(town_catalog)}
    cells = geoliv.predict_grid(dataset, encoder=encoder, out="out")
    mapped = geoliv.predict_grid({"imagery": imagery}, model="out", out="mapped")
    assert mapped["status"].mode().item() == "no_buildings"
    assert mapped["prediction"].corr(cells["observed"]) > 0.8


def test_scores_year_excludes_newer_buildings(town_catalog, buildings):
    layer = gpd.read_parquet(buildings["path"])
    dataset = {
        "buildings": buildings | {"year": "year"},
        "scores": make_scores(town_catalog, year=2024),
    }
    for as_of, keys in ((2024, {}), (1990, {"as_of": 1990})):
        features = geoliv.extract_features(dataset | {"buildings": dataset["buildings"] | keys})
        assert features["buildings_1x1_area"].sum() == layer.area[layer["year"] <= as_of].sum()
    pd.read_csv(town_catalog.with_name("scores.csv")).assign(jaar=2000).to_csv("scores.csv")
    scores = {"path": "scores.csv", "column": "won", "year": 2000}
    features = geoliv.extract_features(dataset | {"scores": scores})
    assert features["buildings_1x1_area"].sum() == layer.area[layer["year"] <= 2000].sum()


def test_check_describes_buildings_and_finds_a_misplaced_layer(town_catalog, buildings):
    findings = geoliv.check({"buildings": buildings, "scores": make_scores(town_catalog)})
    assert findings.attrs["ok"]
    assert "9,600 footprints in Amersfoort / RD New, 100% with units" in " ".join(
        findings["message"]
    )
    misplaced = gpd.read_parquet(buildings["path"]).translate(50_000, 0)
    dataset = {"imagery": town_catalog.with_name("imagery"), "buildings": misplaced}
    findings = geoliv.check(dataset | {"scores": make_scores(town_catalog)})
    errors = findings["message"][findings["level"] == "error"]
    assert errors.item().startswith("The buildings cover no cell of the area")


def test_panoramas_face_the_buildings_of_the_dataset():
    write_photo("panorama.jpg", size=(400, 200))
    photos = pd.DataFrame({"path": ["panorama.jpg"], "x": 155_990, "y": 463_000, "heading": 30})
    # The building is due east, in another partition than the photo.
    layer = gpd.GeoSeries([shapely.box(156_010, 462_990, 156_020, 463_010)], crs=RD)
    dataset = {"photos": {"data": photos, "crs": RD, "panoramas": True}, "buildings": layer}
    request, context = resolve_request(dataset, {})
    inputs = load_inputs(request.dataset, None, context)
    selection = select_dataset_photos(inputs, request.dataset.config.photos, context)
    assert selection.views["direction"].tolist() == [pytest.approx(90 - 30, abs=0.1)]


def test_init_adds_buildings_to_a_sample_without_them():
    Path("sample/imagery").mkdir(parents=True)
    Image.new("RGB", (1, 1)).save("sample/imagery/synthetic_1500_5400.tif")
    geoliv.init(".")
    assert len(gpd.read_parquet("sample/buildings.parquet")) == 16 * 1200
