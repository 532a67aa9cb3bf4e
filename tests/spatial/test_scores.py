"""Score formats, missing-value codes and longitude conventions, at the level of the readers."""

import shutil
import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
import xarray as xr
from pyproj import CRS

from geoliv.config import AreaSpec, ScoresSpec
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.spatial.area import compute_cell_mask, list_area_cells, read_area_geometries
from geoliv.spatial.join import join_scores
from geoliv.spatial.score_raster import is_raster, read_score_raster
from geoliv.spatial.scores import read_scores
from geoliv.spatial.vectors import read_vector, reproject_geometries
from tests.helpers import write_raster, write_text

GRID, EXTENT = Grid(RD), Extent(1200, 4930, 1220, 4950)
WEST, _, _, NORTH = GRID.get_bounds(EXTENT)
CELLS = EXTENT.list_cells()
VALUES = np.arange(400) / 256 + 1
LAYER = gpd.GeoDataFrame(
    {"grid_id": GRID.format_ids(CELLS), "won": VALUES}, geometry=GRID.build_polygons(CELLS), crs=RD
)
TABLE = pd.DataFrame(LAYER[["grid_id", "won"]])
PIXELS = VALUES.reshape(20, 20).astype(np.float32)


def join_file(path, grid=GRID, extent=EXTENT, **options):
    """Return the joined cells in north-up order, and the reader's warnings."""
    spec = ScoresSpec(path=Path(path), **{"column": "won"} | options)
    if is_raster(spec.path, spec.layer):
        scores = read_score_raster(spec, grid, extent)
    else:
        scores = read_scores(spec, None, None)
    geometries = reproject_geometries(grid, scores.geometry, "scores")
    cells = join_scores(scores.set_geometry(geometries), grid, extent)
    return cells.sort_values(["row", "col"], ascending=[False, True]), scores.attrs["warnings"]


def read_observed(path, **options):
    return join_file(path, **options)[0]["observed"].tolist()


def write_zip(name, *, layer_name=None, driver=None, text_files=()):
    if layer_name:
        Path("content", layer_name).parent.mkdir(parents=True, exist_ok=True)
        LAYER.to_file(Path("content", layer_name), driver=driver)
    for file_name, text in text_files:
        write_text(Path("content", file_name), text)
    shutil.make_archive(name.removesuffix(".zip"), "zip", "content")


CODEBOOK = [("codebook.csv", "id,description\nwon,Housing\n")]
WRITERS = {
    "s.parquet": lambda name: TABLE.set_index("grid_id").to_parquet(name),
    "geo.parquet": lambda name: LAYER.drop(columns="grid_id").to_crs(4326).to_parquet(name),
    "s.ods": lambda name: pyogrio.write_dataframe(TABLE, name),
    "s.bil": lambda name: write_raster(name, PIXELS, WEST, NORTH, 100, driver="EHdr"),
    "s.gpkg": lambda name: write_raster(name, PIXELS, WEST, NORTH, 100, driver="GPKG"),
    "nested.zip": lambda name: write_zip(name, layer_name="a/b/cells.shp"),
    "codebook.zip": lambda name: write_zip(name, layer_name="cells.shp", text_files=CODEBOOK),
    "geodatabase.zip": lambda name: write_zip(name, layer_name="a/s.gdb", driver="OpenFileGDB"),
    "s.gdb.zip": lambda name: write_zip(name, layer_name="s.gdb", driver="OpenFileGDB"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_cells(name):
    WRITERS[name](name)
    assert read_observed(name) == pytest.approx(VALUES)


def test_zip_with_geometries_and_a_score_table_is_read_as_the_table():
    table_text = TABLE.rename(columns={"won": "lbm"}).to_csv()
    write_zip("s.zip", layer_name="cells.shp", text_files=[("scores.csv", table_text)])
    assert read_observed("s.zip", column="lbm") == pytest.approx(VALUES)


def test_layer_selects_among_zipped_shapefiles():
    write_zip("s.zip", layer_name="a/first.shp")
    LAYER.assign(won=-VALUES).to_file("content/second.shp")
    write_zip("s.zip")
    assert read_observed("s.zip", layer="second") == pytest.approx(-VALUES)
    with pytest.raises(InputError, match=r"2 layers with geometries \(first, second\)"):
        read_observed("s.zip")


def test_layer_selects_a_raster_or_vector_layer_of_a_geopackage():
    for name, pixels in (("first", PIXELS), ("second", PIXELS * 2)):
        options = {"driver": "GPKG", "raster_table": name, "append_subdataset": "YES"}
        write_raster("s.gpkg", pixels, WEST, NORTH, 100, **options)
    LAYER.assign(won=-VALUES).to_file("s.gpkg", layer="cells")
    assert read_observed("s.gpkg", layer="second") == pytest.approx(VALUES * 2)
    assert read_observed("s.gpkg") == pytest.approx(-VALUES)


def test_netcdf_variable_and_year_are_selected():
    coordinates = {
        "time": pd.to_datetime(["2016-07-01", "2018-01-01"]),
        "lat": ("lat", [51.5, 52.5], {"units": "degrees_north"}),
        "lon": ("lon", [3.5, 4.5], {"units": "degrees_east"}),
    }
    array = xr.DataArray(np.arange(8.0).reshape(2, 2, 2), coordinates, list(coordinates))
    xr.Dataset({"lbm": -array, "won": array}).to_netcdf("s.nc", engine="scipy")
    assert read_observed("s.nc", year=2018) == pytest.approx([7] * 400)
    with pytest.raises(InputError, match="one of: 2016, 2018"):
        read_observed("s.nc", year=2020)
    with pytest.raises(InputError, match="one of: lbm, won"):
        read_observed("s.nc", column="onv")


def test_geoparquet_serves_as_mask_area_and_geometry_file():
    LAYER.set_index("grid_id")[["geometry"]][:3].to_parquet("g.parquet")
    TABLE.to_csv("s.csv")
    assert np.flatnonzero(compute_cell_mask(Path("g.parquet"), GRID, CELLS)).tolist() == [0, 1, 2]
    assert list_area_cells(AreaSpec(path=Path("g.parquet")), GRID).equals(CELLS[:3])
    assert read_observed("s.csv", geometry="g.parquet", key="grid_id") == pytest.approx(VALUES[:3])


def test_shapefile_with_a_wrong_encoding_raises_with_the_cause():
    LAYER.assign(name="Fryslân").to_file("s.shp", encoding="latin1")
    write_text("s.cpg", "UTF-8")
    with pytest.raises(InputError, match=r"s\.shp .* not valid utf-8.* \.cpg"):
        read_observed("s.shp")


def test_zip_with_an_incomplete_shapefile_raises_input_error():
    with zipfile.ZipFile("s.zip", "w") as archive:
        archive.writestr("a/cells.shp", "truncated")
    with pytest.raises(InputError, match=r"s\.zip can't be read as a vector file"):
        read_observed("s.zip")


@pytest.mark.parametrize("name", ["s.csv", "s.gpkg", "s.tif", "fine.tif"])
@pytest.mark.parametrize(("code", "count"), [(-666666666, 32), (-3.4e38, 60), (999, 380)])
def test_missing_value_codes_are_left_out_and_counted(name, code, count):
    values = np.where(np.arange(400) < count, code, VALUES)
    scale = 4 if name == "fine.tif" else 1
    if name == "s.csv":
        TABLE.assign(won=values).to_csv(name)
    elif name == "s.gpkg":
        LAYER.assign(won=values).to_file(name)
    else:
        pixels = np.kron(values.reshape(20, 20), np.ones((scale, scale))).astype(np.float32)
        write_raster(name, pixels, WEST, NORTH, 100 / scale)
    cells, [warning] = join_file(name)
    assert cells["observed"].tolist() == pytest.approx(VALUES[count:])
    assert warning.startswith(f"Left out {count * scale**2:,} of the values")


def test_codes_are_counted_in_the_selected_year_only():
    first = TABLE.assign(year=2016, won=-666666666)
    second = TABLE.assign(year=2018, won=[-666666666, *VALUES[1:]])
    pd.concat([first, second]).to_csv("s.csv")
    assert join_file("s.csv")[1] == [
        "Left out 1 of the values in column 'won' of s.csv as missing-value codes: -666666666 (1)."
    ]


def test_features_without_geometry_are_counted():
    LAYER.set_geometry(LAYER.geometry.mask(LAYER.index < 2)).to_file("s.gpkg")
    scores = read_scores(ScoresSpec(path=Path("s.gpkg"), column="won"), None, None)
    assert (len(scores), scores.attrs["unplaced"]) == (398, 2)


def test_source_label_names_the_most_extreme_row_or_the_cell():
    rows = [f"{WEST + x},{NORTH - 5},{value}" for x, value in ((5, 1.2), (6, 14), (105, 1.5))]
    write_text("s.csv", "\n".join(["x,y,won", *rows]))
    assert join_file("s.csv", crs="EPSG:28992")[0]["source_label"].tolist() == ["row 3", "row 4"]
    write_raster("s.tif", PIXELS, WEST, NORTH, 100)
    assert join_file("s.tif")[0]["source_label"].iloc[0] == "cell E1200N4949"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([179.99, -179.99], [179.99, 180.01]),
        ([179.99, 180.01], [179.99, 180.01]),
        ([-180.01, -179.99], [179.99, 180.01]),
        ([285.9, 285.95], [-74.1, -74.05]),
        ([359.9, 0.1], [-0.1, 0.1]),
        ([238, 151], [-122, 151]),
    ],
)
def test_longitudes_are_contiguous_in_any_convention(given, expected):
    pd.DataFrame({"lon": given, "lat": -16.8, "won": [1, 2]}).to_csv("s.csv")
    gpd.GeoSeries.from_xy(given, [-16.8] * 2, crs=4326).to_file("s.gpkg")
    scores = read_scores(ScoresSpec(path=Path("s.csv"), column="won"), None, None)
    assert scores.geometry.x.tolist() == pytest.approx(expected)
    assert read_vector(Path("s.gpkg"))[1].x.tolist() == pytest.approx(expected)


def test_area_across_the_antimeridian_has_the_same_cells_in_any_convention():
    def build_box(west, east):
        return shapely.box(west, -16.81, east, -16.8)

    grid = Grid(CRS(32760))
    expected = list_area_cells(AreaSpec(lonlat=(179.99, -16.81, 180.01, -16.8)), grid)
    assert Extent.from_cells(expected).shape[1] in (22, 23)  # 0.02 degrees are 2,130 m here.
    split = shapely.MultiPolygon([build_box(179.99, 180), build_box(-180, -179.99)])
    for geometry in (build_box(179.99, -179.99), split):
        gpd.GeoDataFrame(geometry=[geometry], crs=4326).to_parquet("area.parquet")
        spec = AreaSpec(path=Path("area.parquet"))
        assert read_area_geometries(spec, None).total_bounds[::2] == pytest.approx([179.99, 180.01])
        assert list_area_cells(spec, grid).equals(expected)


def test_global_polygon_is_not_mistaken_for_a_crossing():
    gpd.GeoSeries([shapely.box(-180, -60, 180, 60)], crs=4326).to_file("world.gpkg")
    assert read_vector(Path("world.gpkg"))[1].total_bounds.tolist() == [-180, -60, 180, 60]


@pytest.mark.parametrize("west", [-180, 0])
@pytest.mark.parametrize(("epsg", "lon"), [(32618, -74.5), (32660, 180), (32631, 0), (32646, 90)])
def test_global_raster_is_read_in_either_longitude_convention(west, epsg, lon):
    degrees_east = (np.arange(360) + west) % 360
    write_raster(
        "s.tif", np.tile(degrees_east, (180, 1)).astype(np.float32), west, 90, 1, "EPSG:4326"
    )
    grid = Grid(CRS(epsg))
    point = gpd.GeoSeries.from_xy([lon], [4.5], crs=4326).to_crs(epsg)
    extent = Extent.from_cells(grid.locate_points(point.x, point.y)).buffer(2)
    cells, _ = join_file("s.tif", grid, extent)
    assert len(cells) == 25
    expected = np.floor([lon - 0.002, lon + 0.002]) % 360
    assert cells["observed"].iloc[[0, -1]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("epsg", "lon"), [(32618, 285.5), (32660, 180)])
def test_high_resolution_raster_is_averaged_beyond_180_degrees(epsg, lon):
    write_raster("s.tif", np.full((200, 200), 7, np.float32), lon - 0.01, 4.51, 1e-4, "EPSG:4326")
    grid = Grid(CRS(epsg))
    point = gpd.GeoSeries.from_xy([lon], [4.5], crs=4326).to_crs(epsg)
    extent = Extent.from_cells(grid.locate_points(point.x, point.y)).buffer(2)
    assert join_file("s.tif", grid, extent)[0]["observed"].tolist() == pytest.approx([7] * 25)
