"""The join of each supported score format to the grid, through the public API."""

import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

import geoliv
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.spatial.join import join_scores
from tests.helpers import make_solid_image, write_catalog, write_raster, write_text

X, Y = 120_800, 493_000
EXPECTED = {"E1208N4930": 1, "E1209N4930": 2, "E1208N4931": 3}
SQUARES = [box(X + x, Y + y, X + x + 100, Y + y + 100) for x, y in ((0, 0), (100, 0), (0, 100))]
CLIPPED = [shapely.clip_by_rect(square, X + 70, Y + 70, X + 110, Y + 190) for square in SQUARES]
CENTRES = gpd.GeoSeries(SQUARES, crs=RD).centroid
PIXELS = np.float32([[3, -99997], [1, 2]])


def run_join(path, entry=None, **scores):
    write_raster("ortho.tif", make_solid_image([90, 90, 90], 100, 100), X - 300, Y + 700, 10)
    write_catalog(imagery="ortho.tif", scores={"path": path, **scores}, **(entry or {}))
    layer = geoliv.join(out=f"join_{scores.get('column')}")
    return dict(zip(layer["cell_id"], layer["observed"], strict=True))


def write_vector(geometries, crs=RD, path="s.gpkg", **columns):
    frame = gpd.GeoDataFrame(columns or {"won": [1, 2, 3]}, geometry=list(geometries), crs=RD)
    frame.to_crs(crs).to_file(path)
    return path


LONG_TABLE = """grid_id,jaar,won
E1208N4930,2016,NA
E1208N4930,2018,1
E1208N4930,2020,7
e1209n4930,2018,2
E1208N4931,2018,3
E1208N4931,2018,3
E1209N4931,2018,-99997
E0001N4000,2018,9
"""


def test_year_is_selected_from_a_long_table():
    assert run_join(write_text("s.csv", LONG_TABLE), column="won", year=2018) == EXPECTED


def test_year_is_selected_from_a_zipped_wide_table():
    with zipfile.ZipFile("s.zip", "w") as archive:
        rows = "E1208N4930,5,1\nE1209N4930,5,2\nE1208N4931,,3\nE1209N4931,5,\n"
        archive.writestr("grid.csv", "GBD,RLBWON16,RLBWON18\n" + rows)
    assert run_join("s.zip", column="won", year=2018) == EXPECTED
    assert run_join("s.zip", column="RLBWON18") == EXPECTED
    with pytest.raises(InputError, match="one of: 2016, 2018"):
        run_join("s.zip", column="won", year=2020)


@pytest.mark.parametrize("crs", [28992, 4326, 3857])
@pytest.mark.parametrize(
    "geometries", [SQUARES, CLIPPED, CENTRES], ids=["square", "clipped", "point"]
)
def test_geometries_in_any_crs_give_the_same_cells(geometries, crs):
    assert run_join(write_vector(geometries, crs), column="WON") == pytest.approx(EXPECTED)


def test_coordinate_columns_give_the_same_cells():
    for points, names in ((CENTRES, ("x", "y")), (CENTRES.to_crs(4326), ("lon", "lat"))):
        table = points.get_coordinates().set_axis(names, axis=1).assign(won=[1, 2, 3])
        table.to_csv("s.csv")
        assert run_join("s.csv", column="won") == EXPECTED


def test_swapped_coordinates_are_diagnosed():
    table = CENTRES.to_crs(4326).get_coordinates().set_axis(["lat", "lon"], axis=1)
    table.assign(won=1).to_csv("s.csv")
    with pytest.raises(InputError, match="Swap latitude and longitude"):
        run_join("s.csv", column="won")


@pytest.mark.parametrize("pixel_convention", ["Area", "Point"])
def test_area_and_point_rasters_give_the_same_cells(pixel_convention):
    with rasterio.open(write_raster("s.tif", PIXELS, X, Y + 200, 100), "r+") as raster:
        raster.update_tags(AREA_OR_POINT=pixel_convention)
    assert run_join("s.tif") == EXPECTED


@pytest.mark.parametrize("nodata", [-99997, None])
def test_high_resolution_raster_is_averaged_per_cell(nodata):
    values = np.kron(PIXELS, np.ones((10, 10), np.float32))
    values[10:, :5], values[10:, 5:10], values[0, 0] = 0, 2, -99997
    write_raster("s.tif", values, X, Y + 200, 10, nodata=nodata)
    assert run_join("s.tif") == pytest.approx(EXPECTED)


def test_table_is_joined_to_its_geometry_file_by_key():
    write_vector(SQUARES, path="g.shp", PC4=[101, 102, 103])
    write_text("s.csv", "pc4,won\n0103,3\n0101,1\n0102,2\n0999,4\n")
    assert run_join("s.csv", column="won", geometry="g.shp", key="PC4") == EXPECTED
    assert "1 scores in s.csv have no position" in geoliv.check()["message"].sum()


def test_polygons_are_weighted_by_area():
    geometries = [box(X, Y, X + 125, Y + 100), box(X + 125, Y, X + 310, Y + 100)]
    cells = run_join(write_vector(geometries, won=[4, 8]), column="won")
    assert cells == pytest.approx({"E1208N4930": 4, "E1209N4930": 7, "E1210N4930": 8})


def test_duplicate_polygons_must_have_equal_scores():
    assert run_join(write_vector(SQUARES * 2, won=[1, 2, 3] * 2), column="won") == EXPECTED
    with pytest.raises(InputError, match=r"row 6: .* listed earlier with another score"):
        run_join(write_vector(SQUARES * 2, path="t.gpkg", won=[1, 2, 3, 1, 2, 9]), column="won")


def test_mask_restricts_the_cells():
    scores = write_vector(SQUARES)
    for mask in (
        write_text("m.csv", "cell_id\nE1209N4930"),
        write_vector(SQUARES[1:2], 4326, "m.gpkg", a=[1]),
    ):
        assert run_join(scores, {"mask": mask}, column="won") == {"E1209N4930": 2}


def test_modified_file_invalidates_the_cache():
    assert run_join(write_text("s.csv", "id,won\nE1208N4930,1"), column="won") == {"E1208N4930": 1}
    assert run_join(write_text("s.csv", "id,won\nE1208N4930,5"), column="won") == {"E1208N4930": 5}


def test_crs_without_datum_shift_rejects_wgs84_scores():
    bessel = "+proj=sterea +lat_0=52.1561605555556 +lon_0=5.38763888888889 +k=0.9999079 "
    bessel += "+x_0=155001 +y_0=463000 +ellps=bessel +units=m"
    with pytest.raises(InputError, match="no datum shift"):
        run_join(write_vector(CENTRES, 4326), {"grid": {"crs": bessel}}, column="won")


@pytest.mark.parametrize(
    ("text", "year", "message"),
    [
        (LONG_TABLE, 2016, "no values of 'won' for 2016. Set `year:` to one of: 2018, 2020"),
        (LONG_TABLE, None, "has scores by year"),
        (LONG_TABLE + "E1208N4930,2018,8", 2018, "row 10: 'E1208N4930' .* listed earlier"),
        (LONG_TABLE + "E12N49,2018,8", 2018, "row 10: 'E12N49' .* not a cell id"),
        ("grid_id,won\nE0001N4000,9", None, "miss the area"),
        ("name,won\nx,9", None, "has no location columns"),
        ("lat,lon,won\n493000,120800,9", None, "out of range for degrees"),
        ("lat,lon,won\n,,9", None, "has a position"),
    ],
)
def test_invalid_scores_raise_with_the_cause(text, year, message):
    with pytest.raises(InputError, match=message):
        run_join(write_text("s.csv", text), column="won", year=year)
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("lon", "lat", "crs", "expected"),
    [(-74.08, 4.6, 4326, 32618), (151.2, -33.9, 3857, 32756), (13.4, 52.5, 3035, 3035)],
)
def test_grid_crs_is_chosen_for_the_location(lon, lat, crs, expected):
    point = gpd.GeoSeries.from_xy([lon], [lat], crs=4326).to_crs(crs)
    size = 1e-4 if crs == 4326 else 10
    corner = point.x[0] - 50 * size, point.y[0] + 50 * size
    write_raster(
        "ortho.tif", make_solid_image([90, 90, 90], 100, 100), *corner, size, f"EPSG:{crs}"
    )
    write_text("s.csv", f"lat,lon,won\n{lat},{lon},1")
    write_catalog(imagery="ortho.tif", scores={"path": "s.csv", "column": "won"})
    layer = geoliv.join()
    assert layer.crs.to_epsg() == expected
    assert layer.contains(point.to_crs(expected)[0]).tolist() == [True]
    assert layer.area.tolist() == [10_000]


@given(st.lists(st.integers(1, 10_999), min_size=1, max_size=6, unique=True), st.randoms())
def test_area_weighted_mean_matches_a_one_metre_raster(boundaries, random):
    edges = [0, *sorted(boundaries), 11_000]
    values = [random.uniform(-5, 5) for _ in edges[1:]]
    strips = gpd.GeoDataFrame({"observed": values}, geometry=box(edges[:-1], 0, edges[1:], 300))
    cells = join_scores(strips, Grid(RD), Extent(0, 0, 110, 3))
    by_metre = np.repeat(values, np.diff(edges)).reshape(110, 100).mean(axis=1)
    np.testing.assert_allclose(cells["observed"], np.repeat(by_metre, 3), atol=1e-9)


def test_published_grid_table_joins_by_id_and_by_geometry(reference_directory):
    directory = reference_directory / "leefbaarometer"
    prices = pd.read_csv(directory / "amsterdam_100m_price.csv", index_col="grid_id")["price_2020"]
    spec = {"column": "price", "year": 2020}
    by_id = run_join(directory / "amsterdam_100m_price.csv", **spec)
    geometries = {"geometry": directory / "amsterdam_100m_squares.gpkg", "key": "grid_id"}
    assert run_join(directory / "amsterdam_100m_price.csv", **spec, **geometries) == pytest.approx(
        by_id
    )
    assert by_id == prices[list(by_id)].to_dict()
    assert by_id["E1208N4930"] == 314


@pytest.mark.parametrize(
    ("name", "key", "column"),
    [
        ("lbm2_2018_PC4DIMENSIE.csv", "GBD", "RLBWON18"),
        ("lbm3_meting2022_scores_pc4.csv", "PC4", "won"),
    ],
)
def test_published_postcode_tables_join_by_key(reference_directory, name, key, column):
    path = reference_directory / "leefbaarometer" / name
    table = pd.read_csv(path, index_col=key)
    table = table.query("jaar == 2018") if "jaar" in table else table
    expected = table[column].dropna()[:3]
    write_vector(SQUARES, path="g.gpkg", **{key: expected.index})
    actual = run_join(path, column="won", year=2018, geometry="g.gpkg", key=key)
    assert actual == pytest.approx(dict(zip(EXPECTED, expected, strict=True)))
