"""In-memory inputs, result types, progress and cancellation."""

import json
from pathlib import Path
from threading import Event

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rioxarray
import shapely
from rioxarray.merge import merge_arrays

import geoliv
from tests.helpers import write_catalog, write_photo

VALUE_COLUMNS = ["prediction", "lower", "upper", "observed", "held_out", "filled"]


@pytest.fixture(scope="module")
def imagery_array(town_catalog):
    tiles = sorted(town_catalog.with_name("imagery").iterdir())
    return merge_arrays([rioxarray.open_rasterio(tile) for tile in tiles])


def build_rectangle(*bounds):
    return gpd.GeoDataFrame(geometry=[shapely.box(*bounds)], crs=28992)


def test_in_memory_imagery_and_scores_give_same_values_as_files(
    trained_cells, town_catalog, encoder, imagery_array
):
    scores = {"data": pd.read_csv(town_catalog.with_name("scores.csv")), "column": "won"}
    dataset = {"name": "in_memory", "imagery": imagery_array, "scores": scores}
    cells = geoliv.predict_grid(dataset, encoder=encoder)
    assert cells["cell_id"].equals(trained_cells["cell_id"])
    np.testing.assert_allclose(
        cells[VALUE_COLUMNS], trained_cells[VALUE_COLUMNS], rtol=0, atol=1e-7
    )
    assert Path(cells.attrs["path"]).absolute() == Path.cwd() / "outputs/in_memory/prediction.gpkg"


@pytest.mark.parametrize("kind", ["polygons", "points", "raster"])
def test_in_memory_scores_give_same_values_as_table(trained_cells, town_catalog, kind):
    data = trained_cells[["observed", "geometry"]]
    scores = {"data": data, "column": "observed"}
    if kind == "points":
        scores["data"] = data.set_geometry(data.centroid).to_crs(4326)
    elif kind == "raster":
        table = data.centroid.get_coordinates().assign(observed=data["observed"])
        scores = table.set_index(["y", "x"])["observed"].to_xarray().rio.write_crs(28992)
    cells = geoliv.join({"imagery": town_catalog.with_name("imagery"), "scores": scores})
    actual = cells.set_index("cell_id")["observed"][trained_cells["cell_id"]]
    np.testing.assert_allclose(actual, trained_cells["observed"], atol=1e-7)


def test_mutated_frame_invalidates_cached_scores(town_catalog):
    frame = pd.read_csv(town_catalog.with_name("scores.csv"))
    dataset = {
        "imagery": town_catalog.with_name("imagery"),
        "scores": {"data": frame, "column": "won"},
    }
    original = geoliv.join(dataset)["observed"]
    geoliv.join(dataset)
    assert geoliv.list_cache()["files"]["inputs"] == 1
    frame["won"] *= -1
    np.testing.assert_array_equal(geoliv.join(dataset)["observed"], -original)


def test_in_memory_area_and_mask_give_same_cells_as_files(town_catalog, model):
    inputs = {
        "area": build_rectangle(151_000, 542_000, 151_400, 542_200),
        "mask": build_rectangle(151_000, 542_000, 151_300, 542_100),
    }
    for name, frame in inputs.items():
        frame.to_file(f"{name}.gpkg")
    write_catalog(imagery=town_catalog.with_name("imagery"), area="area.gpkg", mask="mask.gpkg")
    expected = geoliv.predict_grid(model=model)
    actual = geoliv.predict_grid(
        {"imagery": town_catalog.with_name("imagery"), **inputs}, model=model
    )
    assert actual.attrs["cells"] == {"ok": 3, "masked": 5}
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("has_geometry", [False, True])
def test_in_memory_photos_give_same_features_as_table(photo_encoder, has_geometry):
    paths = [str(write_photo(f"photos/{seed}.jpg", seed)) for seed in range(3)]
    table = pd.DataFrame({"path": paths, "lon": [4.8932, 4.8947, 4.8962], "lat": 52.3731})
    table.to_csv("photos.csv", index=False)
    write_catalog(photos={"path": "photos.csv", "encoder": photo_encoder})
    expected = geoliv.extract_features()
    if has_geometry:
        points = gpd.points_from_xy(table["lon"], table["lat"], crs=4326)
        table = gpd.GeoDataFrame(table[["path"]], geometry=points)
    actual = geoliv.extract_features({"photos": {"data": table, "encoder": photo_encoder}})
    assert actual["photos_1x1_0"][["E1213N4873", "E1214N4873", "E1215N4873"]].nunique() == 3
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ({"imagry": "a.tif"}, {}, "Did you mean 'imagery'"),
        ({"imagery": np.zeros((3, 9, 9))}, {}, "imagery has the unsupported type ndarray"),
        ({"imagery": "a.tif"}, {"worker": 2}, "Did you mean 'workers'"),
        (pd.DataFrame({"won": [1.0]}), {}, "DataFrame"),
    ],
)
def test_invalid_arguments_raise_geoliv_error(dataset, options, message):
    with pytest.raises(geoliv.GeolivError, match=message):
        geoliv.predict_grid(dataset, **options)


def test_every_tabular_result_round_trips_through_parquet(
    trained_cells, model, town_catalog, encoder, photo_encoder
):
    options = {"catalog": town_catalog, "encoder": encoder}
    trained_path = trained_cells.attrs["path"]
    build_rectangle(151_000, 542_000, 152_000, 543_000).assign(name="a").to_file("zones.gpkg")
    scores = pd.read_csv(town_catalog.with_name("scores.csv"))
    positions = trained_cells.centroid[::4].get_coordinates()
    paths = [str(write_photo(f"photos/{seed}.jpg", seed)) for seed in positions.index]
    photos = {"data": positions.assign(path=paths), "encoder": photo_encoder}
    dataset = {
        "imagery": town_catalog.with_name("imagery"),
        "scores": {"data": scores, "column": "won"},
    }
    function_names = ["check", "fetch", "join", "split", "extract_features", "train", "evaluate"]
    results = {name: getattr(geoliv, name)(**options) for name in function_names} | {
        "predict_grid": trained_cells,
        "cut": geoliv.cut(dataset | {"area": [151_000, 542_000, 151_200, 542_100]}),
        "ablate": geoliv.ablate(dataset | {"photos": photos}, encoder=encoder),
        "photos": geoliv.photos(dataset | {"photos": photos}),
        "explain": geoliv.explain("E1510N5420", catalog=town_catalog, model=model),
        "summarise": geoliv.summarise(trained_path, "zones.gpkg", out="summary"),
        "compare": geoliv.compare(trained_path, trained_path, out="change"),
        "list_cache": geoliv.list_cache(),
        "clear_cache": geoliv.clear_cache(),
    }
    for name, result in results.items():
        result.to_parquet(f"{name}.parquet")
        reloaded = pd.read_parquet(f"{name}.parquet")
        assert len(result) > 0, name
        assert reloaded.shape == result.shape, name
        assert json.dumps(reloaded.attrs) == json.dumps(result.attrs), name


def test_progress_callback_counts_each_stage_up_to_its_total(town_catalog, encoder):
    events = []
    geoliv.evaluate(
        catalog=town_catalog, encoder=encoder, progress=lambda *event: events.append(event)
    )
    table = pd.DataFrame(events, columns=["label", "completed", "total"])
    assert table["label"].nunique() > 1
    for _, stage in table.groupby("label"):
        assert stage["completed"].iloc[0] == 0
        assert stage["completed"].iloc[-1] == stage["total"].iloc[-1]
        assert (stage["completed"] <= stage["total"]).all()


def test_cancelled_run_writes_no_outputs_and_resumes(trained_cells, town_catalog, encoder):
    cancel = Event()

    def cancel_after_third_block(label, completed, total):
        if label.startswith("Encoding") and completed == 3:
            cancel.set()

    options = {"catalog": town_catalog, "encoder": encoder, "out": "out", "workers": 1}
    with pytest.raises(geoliv.CancelledError):
        geoliv.predict_grid(**options, progress=cancel_after_third_block, cancel=cancel)
    assert not list(Path("out").glob("*"))
    assert 3 <= geoliv.list_cache()["files"]["cube"] < 12
    cells = geoliv.predict_grid(**options)
    np.testing.assert_allclose(
        cells[VALUE_COLUMNS], trained_cells[VALUE_COLUMNS], rtol=0, atol=1e-7
    )
