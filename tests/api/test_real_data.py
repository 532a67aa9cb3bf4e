"""The default settings on real imagery, photos and scores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import geoliv
from benchmarks.flights import PERTURBATIONS
from geoliv.core.errors import InputError
from tests.helpers import write_catalog, write_raster

TILE = "rotterdam/imagery/ortho_92000_433000.tif"
WEST, NORTH, PIXEL_SIZE = 92_000, 435_000, 0.78125


@pytest.fixture(scope="module")
def rotterdam(reference_directory, session_cache, tmp_path_factory):
    options = {"catalog": reference_directory / "data_catalog.yaml", "cache": session_cache}
    return {
        target: geoliv.predict_grid(
            f"rotterdam_{target}", out=tmp_path_factory.mktemp(target), **options
        )
        for target in ("housing", "household_size", "owner_occupied")
    }


@pytest.fixture
def pixels(reference_directory):
    with rasterio.open(reference_directory / TILE) as tile:
        return tile.read()


def predict_modified_tile(rotterdam, **imagery):
    """Return the housing predictions for the built-up cells of ``modified.tif`` and `TILE`."""
    area = [WEST + 200, NORTH - 1800, WEST + 1800, NORTH - 200]
    write_catalog(imagery={"path": "modified.tif", **imagery}, area=area)
    cells = geoliv.predict_grid(model=Path(rotterdam["housing"].attrs["path"]).parent)
    original = rotterdam["housing"].set_index("cell_id")["prediction"][cells["cell_id"]]
    predictions = np.array([cells["prediction"], original])
    is_built_up = np.isfinite(predictions)
    assert np.mean(is_built_up[0] == is_built_up[1]) >= 0.9
    return predictions[:, is_built_up.all(axis=0)]


def test_model_outperforms_interpolation_and_filled_is_no_worse(rotterdam):
    taus = pd.DataFrame(
        [
            row["kendall_tau"]
            for row in (metrics["cv"], metrics["baselines"]["interpolation"], metrics["filled"])
        ]
        for metrics in (cells.attrs for cells in rotterdam.values())
    )
    images, interpolation, filled = (taus[column] for column in taus)
    assert (images > interpolation).all()
    assert (filled > images - 0.01).all()
    assert filled.mean() > images.mean() >= 0.41


def test_interval_coverage_is_nominal_and_few_scored_cells_are_unfamiliar(rotterdam):
    for cells in rotterdam.values():
        assert 0.87 <= cells.attrs["intervals"]["coverage"] <= 0.93
        assert cells.attrs["applicability"]["held_out_flagged"] < 0.1


@pytest.mark.parametrize("perturbation", PERTURBATIONS)
def test_predictions_are_robust_to_radiometric_changes(rotterdam, pixels, perturbation):
    perturbed = (
        PERTURBATIONS[perturbation](pixels.astype("f4")).round().clip(0, 255).astype(np.uint8)
    )
    write_raster("modified.tif", perturbed, WEST, NORTH, PIXEL_SIZE)
    after, before = predict_modified_tile(rotterdam)
    assert abs(np.mean(after - before)) < 0.2 * rotterdam["housing"]["observed"].std()


@pytest.mark.parametrize("variant", ["EPSG:3857", "EPSG:4326", "infrared", "16-bit", "south-up"])
def test_predictions_are_independent_of_raster_format(
    rotterdam, reference_directory, pixels, variant
):
    if variant == "infrared":
        write_raster("modified.tif", np.vstack([pixels, pixels[1:2] // 2]), WEST, NORTH, PIXEL_SIZE)
    elif variant == "16-bit":
        write_raster("modified.tif", pixels.astype(np.uint16) * 16, WEST, NORTH, PIXEL_SIZE)
    elif variant == "south-up":
        south_up_transform = Affine(PIXEL_SIZE, 0, WEST, 0, PIXEL_SIZE, NORTH - 2000)
        write_raster("modified.tif", pixels[:, ::-1], transform=south_up_transform)
    else:
        with rasterio.open(reference_directory / TILE) as tile:
            warped = WarpedVRT(tile, crs=variant, resampling=Resampling.bilinear, add_alpha=True)
            rasterio.shutil.copy(warped, "modified.tif")
    predictions = predict_modified_tile(
        rotterdam, **{"range": [0, 4080]} if variant == "16-bit" else {}
    )
    assert np.corrcoef(predictions)[0, 1] >= 0.97


def test_open_water_is_blank_and_foreign_imagery_is_unfamiliar(rotterdam, reference_directory):
    cells = rotterdam["housing"]
    assert (cells.cx[90_550:92_450, 427_450:427_450]["status"] == "not_built_up").all()
    write_catalog(imagery=reference_directory / "files/rasters/cogeo.tif", mask="none")
    foreign_cells = geoliv.predict_grid(model=Path(cells.attrs["path"]).parent).dropna(
        subset="prediction"
    )
    assert set(foreign_cells["status"]) == {"unfamiliar"}


def test_photo_model_outperforms_interpolation_in_boston(reference_directory, session_cache):
    catalog = reference_directory / "data_catalog.yaml"
    metrics = geoliv.evaluate("boston_safety", catalog=catalog, cache=session_cache).attrs
    assert metrics["photos"] == {"used": 498, "same picture as another": 271}
    assert metrics["cv"]["kendall_tau"] >= 0.24
    assert metrics["cv"]["kendall_tau"] > metrics["baselines"]["interpolation"]["kendall_tau"]


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("201404_13SED190110_201404_0x1500m_CL_1_alpha.tif", {}, None),
        ("201404_13SED190110_201404_0x1500m_CL_1_mask.tif", {}, None),
        ("cogeo.tif", {}, None),
        ("m_4709963_se_14_1_20180716.tif", {}, "`bands: "),
        ("RGBA.uint16.tif", {}, "`range: "),
        ("RGBA.uint16.tif", {"range": [0, 25500]}, None),
        ("img-8bit.jp2", {}, "pixels of 320 m, too coarse"),
        ("rotated.tif", {}, "has no CRS"),
    ],
)
def test_published_rasters_preserve_colours_or_raise_input_error(
    reference_directory, name, settings, expected
):
    path = reference_directory / "files" / "rasters" / name
    grid = {"cell": 25} if name.startswith("201404") else {}  # These measure only 57 x 35 m.
    write_catalog(imagery={"path": path, **settings}, grid=grid)
    if expected:
        with pytest.raises(InputError, match=expected):
            geoliv.mosaic()
        return
    with rasterio.open(path) as raster:
        means = raster.read((1, 2, 3), masked=True).mean((1, 2)) / (100 if settings else 1)
    pixels = geoliv.mosaic().to_numpy()
    np.testing.assert_allclose(pixels[:3, pixels[3] > 0].mean(axis=1), means, atol=1.5)
