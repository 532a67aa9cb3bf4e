from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from affine import Affine
from rasterio.enums import ColorInterp

from geoliv.config import ScoresSpec
from geoliv.core.errors import InputError
from geoliv.execution.cache import Cache
from geoliv.features.photos.listing import list_photos
from geoliv.spatial.scores import read_scores
from geoliv.spatial.staging import stage_dataset, stage_input

CELL_IDS = pd.Index(["E1208N4930", "E1209N4930"], name="cell_id")


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def build_array(values, **coordinates):
    height, width = values.shape[-2:]
    coordinates |= {"y": 4000 - np.arange(height) * 2 - 1.0, "x": 1000 + np.arange(width) * 2 + 1.0}
    dims = ("band", "y", "x")[-values.ndim :]
    return xr.DataArray(values, coordinates, dims).rio.write_crs(28992)


def test_series_keeps_its_index_and_exact_values(cache):
    path = stage_input(pd.Series([1.234, 0.1 + 0.2], CELL_IDS, name="Won"), "scores", cache)
    scores = read_scores(ScoresSpec(path=path, column="won"), None, None)
    assert scores["observed"].tolist() == [1.234, 0.1 + 0.2]
    assert scores.total_bounds.tolist() == [120800, 493000, 121000, 493100]
    assert list(cache.iter_entries()) == [("inputs", path)]
    with pytest.raises(InputError, match=r"^scores\.parquet has no column 'lbm'"):
        read_scores(ScoresSpec(path=path, column="lbm"), None, None)


def test_key_depends_on_values_dtypes_names_and_crs(cache):
    frame = gpd.GeoDataFrame({"won": [1, 2]}, geometry=shapely.points([[0, 1], [2, 3]]), crs=28992)
    frame.attrs["source"] = Path("not serialisable")
    array = build_array(np.zeros((2, 4), np.uint8))
    variants = [
        frame,
        frame.assign(won=[1, 3]),
        frame.astype({"won": "uint64"}),
        frame.rename(columns={"won": "lbm"}),
        frame.set_crs(3035, allow_override=True),
        frame.set_geometry(frame.translate(1)),
        frame.geometry,
        array,
        array.astype(np.int8),
        array.rio.write_crs(3035),
        array.rio.write_nodata(0),
        array.assign_coords(x=array.x + 1),
        build_array(np.zeros((4, 2), np.uint8)),
    ]
    paths = [stage_input(variant, "scores", cache) for variant in variants]
    assert len(set(paths)) == len(variants)
    assert stage_input(frame.copy(), "scores", cache) == paths[0]


def test_rgba_array_is_lossless_in_any_dimension_order(cache):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3, 2100), np.uint8)
    array = build_array(pixels, band=["red", "green", "blue", "alpha"])
    path = stage_input(array.transpose("y", "x", "band").chunk(x=500), "imagery", cache)
    assert stage_input(array, "imagery", cache) == path
    with rasterio.open(path) as raster:
        np.testing.assert_array_equal(raster.read(), pixels)
        assert raster.transform == Affine(2, 0, 1000, 0, -2, 4000)
        assert raster.crs.to_epsg() == 28992
        assert raster.colorinterp[::3] == (ColorInterp.red, ColorInterp.alpha)


def test_nan_and_declared_nodata_are_both_masked(cache):
    array = build_array(np.array([[1.5, np.nan], [-1, 2.5]])).rio.write_nodata(-1)
    with rasterio.open(stage_input(array, "scores", cache)) as raster:
        assert raster.read(1, masked=True).tolist() == [[1.5, None], [None, 2.5]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((3, 3)), "unsupported type ndarray"),
        (xr.DataArray(np.zeros((3, 3))), "dimensions dim_0, dim_1"),
        (xr.DataArray(np.zeros((3, 3)), dims=("y", "x")), "no x and y coordinates"),
        (build_array(np.zeros((4, 4))).isel(x=[0, 1, 3]), "irregular x coordinates"),
    ],
)
def test_unsupported_objects_are_rejected(cache, value, message):
    with pytest.raises(InputError, match=message):
        stage_dataset({"imagery": value}, cache)


def test_photo_paths_resolve_against_the_working_directory(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"File": [Path("a/1.jpg"), "2.jpg"], "lat": 52.0, "lon": [4.1, 4.2]})
    photos = list_photos(stage_input(frame, "photos", cache))
    assert photos["id"].tolist() == ["a/1.jpg", "2.jpg"]
    assert list(map(Path, photos["path"])) == [tmp_path / "a/1.jpg", tmp_path / "2.jpg"]


def test_dataset_values_are_staged_at_any_depth(cache):
    frame = pd.DataFrame({"won": [1.0, 2.0]}, CELL_IDS)
    polygons = gpd.GeoSeries([shapely.box(0, 0, 1, 1)], crs=28992)
    dataset = {
        "imagery": Path("ortho"),
        "scores": {"data": frame, "column": "won", "geometry": polygons},
        "covariates": [frame],
        "mask": {"data": polygons},
        "area": polygons.total_bounds,
    }
    assert stage_dataset(dataset, cache) == {
        "imagery": "ortho",
        "scores": {
            "path": str(stage_input(frame, "scores", cache)),
            "column": "won",
            "geometry": str(stage_input(polygons, "scores_geometry", cache)),
        },
        "covariates": [str(stage_input(frame, "covariates_1", cache))],
        "mask": str(stage_input(polygons, "mask", cache)),
        "area": [0, 0, 1, 1],
    }
