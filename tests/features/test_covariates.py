"""Covariates from each kind of file, against values that are worked out by hand."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from affine import Affine
from shapely import box

from geoliv.config.inputs import CovariateSpec
from geoliv.config.options import DatasetOptions
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.execution.context import ExecutionContext
from geoliv.features.covariates.source import CovariateFiles, CovariateSource

GRID = Grid(RD)
AREA = Extent(1000, 4400, 1010, 4410)


@pytest.fixture
def context():
    return ExecutionContext.from_options(DatasetOptions.parse({"workers": 1}))


@pytest.fixture
def open_source(context, tmp_path):
    def open_files(*entries):
        specs = [CovariateSpec(**entry | {"path": tmp_path / entry["path"]}) for entry in entries]
        return CovariateFiles.open(specs, RD, context.cache).build_source(GRID, context)

    return open_files


def pool_cells(source, context, cells=None):
    cells = AREA.list_cells() if cells is None else cells
    cube = source.build_cube(GRID, cells, context)
    cube.write_blocks(context)
    names = cube.pooling.list_feature_names(cube.vector_size)
    return pd.DataFrame(cube.pool(cells)[0], GRID.format_ids(cells), names)


def write_bands(path, bands, pixel_size, scale=1, colormap=None, **profile):
    count, height, width = bands.shape
    transform = Affine(pixel_size, 0, 100_000, 0, -pixel_size, 441_000)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, RD, transform, bands.dtype, **profile
    ) as raster:
        raster.write(bands)
        raster.scales = [scale] * count
        if colormap:
            raster.write_colormap(1, colormap)


def test_table_rings_average_only_known_values(open_source, context, tmp_path):
    (tmp_path / "a.csv").write_text(
        "cell_id,Income,soil\nE1001N4401,10,Clay\nE1002N4401,20,sand\nE1003N4401,60,clay\n"
        "E1001N4402,,\nE1002N4402,-99997,clay\n"
    )
    source = open_source({"path": "a.csv", "columns": ["Income", "soil"]})
    table = pool_cells(source, context)

    cell = table.loc["E1001N4401"]
    assert cell[["1x1_income", "3x3_income", "5x5_income"]].tolist() == [10, 15, 30]
    assert cell["3x3_income_known"] == pytest.approx(2 / 9)
    assert cell[["3x3_soil=clay", "3x3_soil=sand"]].tolist() == pytest.approx([2 / 3, 1 / 3])
    assert table.loc["E1002N4402", ["1x1_income", "1x1_income_known"]].tolist() == [20, 0]
    assert table.loc["E1009N4409"].isna().all()
    assert "-99997" in source.list_warnings()[0]
    labels = ["Income", "data on Income", "soil: clay", "soil: sand", "data on soil"]
    assert source.describe_features() == labels * 3


def test_points_are_averaged_and_polygons_are_weighted_by_area(open_source, context, tmp_path):
    (tmp_path / "points.csv").write_text("x,y,noise\n100010,440010,50\n100090,440090,70\n")
    (tmp_path / "rents.csv").write_text("code,year,rent\n01,2020,8\n02,2020,12\n01,2024,99\n")
    shapes = [box(99_000, 439_000, 100_025, 441_000), box(100_025, 439_000, 100_150, 441_000)]
    gpd.GeoDataFrame({"code": [1, 2]}, geometry=shapes, crs=RD).to_file("zones.gpkg")
    joined = {"geometry": tmp_path / "zones.gpkg", "key": "code", "year": 2020}
    source = open_source(
        {"path": "points.csv", "columns": "noise"},
        {"path": "rents.csv", "columns": "rent"} | joined,
    )
    table = pool_cells(source, context)

    assert table.loc["E1000N4400", ["1x1_noise", "1x1_rent"]].tolist() == [60, 11]
    assert table.loc["E1001N4400", ["1x1_rent", "1x1_rent_known"]].tolist() == [12, 0.5]


def test_embedding_bands_are_scaled_and_averaged_without_nodata(open_source, context):
    bands = np.random.default_rng(0).integers(-100, 100, (20, 40, 40), np.int8)
    bands[:, :2, :4], bands[3, 5, 5] = -128, -128
    write_bands("satellite_embedding.tif", bands, 25, scale=0.5, nodata=-128)
    source = open_source({"path": "satellite_embedding.tif"})
    table = pool_cells(source, context)

    expected = np.nanmean(
        np.where(bands == -128, np.nan, bands / 2).reshape(20, 10, 4, 10, 4), (2, 4)
    )
    actual = table[[f"1x1_band_{number}" for number in range(1, 21)]].T
    np.testing.assert_allclose(actual, expected.reshape(20, -1), atol=1e-4)
    assert table["1x1_band_1_known"].iloc[:2].tolist() == [0.5, 1]
    assert source.describe_features().count("satellite embedding") == 60
    assert len(source.list_cells()) == 100
    beyond = pool_cells(source, context, AREA.buffer(1).list_cells())
    assert beyond["1x1_band_1_known"].sum() == 99.5
    pd.testing.assert_frame_equal(beyond.loc[table.index], table)


@pytest.mark.parametrize("has_palette", [True, False])
def test_class_raster_gives_shares(open_source, context, has_palette):
    bands = np.full((1, 20, 20), 10, np.uint8)
    bands[0, 0, 0] = 50
    write_bands(
        "cover.tif", bands, 50, colormap={10: (0, 99, 0), 50: (99, 0, 0)} if has_palette else None
    )
    source = open_source({"path": "cover.tif", "categorical": [] if has_palette else "1"})

    cell = pool_cells(source, context).iloc[0]
    assert cell[["1x1_band_1=10", "1x1_band_1=50"]].tolist() == [0.75, 0.25]


def test_state_rebuilds_columns_and_categories_from_other_files(open_source, context, tmp_path):
    (tmp_path / "a.csv").write_text("cell_id,rent,soil\nE1001N4401,1,clay\nE1002N4401,3,sand\n")
    (tmp_path / "b.csv").write_text(
        "cell_id,soil,extra,RENT\nE1005N4405,sand,0,7\nE1006N4405,peat,0,\n"
    )
    state = open_source({"path": "a.csv", "columns": ["rent", "soil"]}).get_state()
    other = open_source({"path": "b.csv", "columns": ["soil", "extra", "RENT"]})

    table = pool_cells(other.restore(state), context).filter(like="1x1")
    assert table.loc["E1005N4405"].tolist() == [7, 1, 0, 1, 1]
    assert table.loc["E1006N4405"].tolist() == [2, 0, 0, 0, 1]
    empty = pool_cells(CovariateSource.build_empty(state), context)
    assert empty.shape == (100, 15)
    assert empty.isna().all(axis=None)
    with pytest.raises(InputError, match="covariate 'rent', and the dataset has only soil"):
        open_source({"path": "b.csv", "columns": "soil"}).restore(state)
    with pytest.raises(InputError, match="'rent' was numeric"):
        open_source({"path": "b.csv", "columns": "rent", "categorical": "rent"}).restore(state)


@pytest.mark.parametrize(
    ("columns", "message"),
    [([], "Set `columns:`"), ("rnt", "no column 'rnt'"), ("rent", "row 4"), ("empty", "no value")],
)
def test_unusable_column_is_refused(open_source, tmp_path, columns, message):
    (tmp_path / "a.csv").write_text(
        "cell_id,rent,empty\nE1001N4401,1,\nE1002N4401,2,\nE1003N4401,3o,\n"
    )
    with pytest.raises(InputError, match=message):
        open_source({"path": "a.csv", "columns": columns})
