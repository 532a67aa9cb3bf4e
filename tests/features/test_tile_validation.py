"""Imagery that would otherwise give a plausible but wrong mosaic."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from pyproj import CRS, Transformer

import geoliv
from geoliv.config import ImagerySpec
from geoliv.core.errors import InputError
from geoliv.core.grid import RD, Extent, Grid
from geoliv.features.imagery.mosaic import Mosaic
from geoliv.spatial.synthetic_data import SyntheticTown
from geoliv.spatial.tiles import find_tiles, try_inspect_tiles, validate_tiles
from tests.features.symlinks import create_symlink
from tests.helpers import make_solid_image, write_catalog, write_raster, write_text, write_vrt

X, Y = 120_000, 493_200
EXTENT = Extent(1200, 4930, 1202, 4932)
"""The 2 x 2 cells whose north-west corner is X, Y."""
LOCAL_CS = 'LOCAL_CS["RGF93 / Lambert-93",UNIT["metre",1]]'


def open_mosaic(path="ortho", grid_crs=RD, **settings):
    spec, locations = ImagerySpec.model_construct(**settings), find_tiles(path)
    results = [try_inspect_tiles(spec, location) for location in locations]
    return Mosaic.from_tiles(validate_tiles(results, locations), Grid(grid_crs))


def write_tile(path, level=100, west=X, north=Y, side=200, resolution=1, **profile):
    pixels = make_solid_image([level] * 3, side, side)
    return write_raster(path, pixels, west, north, resolution, **profile)


def read_town_pixels():
    SyntheticTown(Extent(1500, 5400, 1505, 5405)).write_imagery(Path("town"))
    with rasterio.open(next(Path("town").iterdir())) as raster:
        return raster.read()


@pytest.mark.parametrize("path", ["ortho", "ortho/**/*.tif", "ortho/*/*.tif"])
def test_linked_directories_are_read_once_despite_loops(path):
    write_tile("ortho/west/a.tif")
    write_tile("disk/b.tif")
    write_tile("unrelated/c.tif")
    links = {"east": "disk", "alias": "ortho/west", "west/loop": "ortho", "east/up": "."}
    for name, target in links.items():
        create_symlink(f"ortho/{name}", target)
    assert list(map(Path, find_tiles(path))) == [Path("ortho/east/b.tif"), Path("ortho/west/a.tif")]


def test_dangling_directory_link_is_an_error():
    write_tile("ortho/a.tif")
    create_symlink("ortho/east", "unmounted")
    with pytest.raises(InputError, match="east can't be read"):
        find_tiles("ortho")


@pytest.mark.parametrize("output_directory", ["ortho", "ortho/out"])
def test_outputs_are_tiles_only_if_named(output_directory):
    write_tile("ortho/a.tif")
    write_tile("ortho/.geoliv-1-abcdefgh/new/mosaic.tif")
    write_catalog(imagery="ortho")
    geoliv.mosaic(out=output_directory)
    for path in ("ortho", "ortho/**/*.tif"):
        assert [Path(location).name for location in find_tiles(path)] == ["a.tif"]
    assert open_mosaic(f"{output_directory}/mosaic.tif").read(EXTENT)[0].mean() == 100


def test_vrt_in_directory_is_read_only_if_its_sources_are_elsewhere():
    write_tile("ortho/a.tif")
    write_tile("b.tif")
    write_vrt("ortho/index.vrt", X, Y, 200, [("a.tif", 0, 0, 200)])
    write_vrt("ortho/other.vrt", X + 200, Y, 200, [("../b.tif", 0, 0, 200)])
    assert [Path(location).name for location in find_tiles("ortho")] == ["a.tif", "other.vrt"]


def test_two_years_on_one_footprint_are_refused():
    write_tile("ortho/2012/a.tif", 60)
    write_tile("ortho/2022/a.tif", 180, side=400, resolution=0.5)
    with pytest.raises(InputError, match=r"2012/a.tif and 2022/a.tif .* `imagery:` .* VRT"):
        open_mosaic()


def test_two_years_with_offset_tilings_are_refused():
    for col, row in np.ndindex(2, 2):
        write_tile(f"ortho/2012_{col}{row}.tif", 60, X + 200 * col, Y - 200 * row)
    write_tile("ortho/2022.tif", 180, X + 100, Y - 100)
    with pytest.raises(InputError, match=r"2012_..\.tif and ortho/2022\.tif"):
        open_mosaic()


def test_margins_and_complementary_collars_are_accepted():
    write_tile("margin/a.tif", 60)
    write_tile("margin/b.tif", 180, X + 150)
    assert open_mosaic("margin").read(EXTENT)[0].mean() == 60
    west, east = make_solid_image([60] * 3, 200, 200), make_solid_image([180] * 3, 200, 200)
    west[:, :, 110:] = east[:, :, :90] = 0
    write_raster("ortho/a.tif", west, X, Y)
    write_raster("ortho/b.tif", east, X, Y)
    assert open_mosaic().read(EXTENT)[0, 0].tolist() == [60] * 110 + [180] * 90


def write_tile_with_overviews(path, level, is_external=True):
    write_tile(path, level, side=800, resolution=0.25)
    with rasterio.Env(TIFF_USE_OVR=is_external), rasterio.open(path, "r+") as raster:
        raster.build_overviews([2, 4])


def overwrite_pixels(path, level, side=800):
    with rasterio.open(path, "r+") as raster:
        raster.write(make_solid_image([level] * 3, side, side), window=((0, side), (0, side)))


@pytest.mark.parametrize("is_external", [True, False])
def test_overviews_are_used_only_while_they_match(is_external):
    write_tile_with_overviews("a.tif", 60, is_external)
    assert open_mosaic("a.tif").tiles[0].use_overviews
    overwrite_pixels("a.tif", 180)
    assert (open_mosaic("a.tif").read(EXTENT)[:3] == 180).all()


def test_overview_file_older_than_a_small_edit_is_ignored():
    write_tile_with_overviews("a.tif", 60)
    overwrite_pixels("a.tif", 180, side=80)
    os.utime("a.tif.ovr", (1e9, 1e9))
    assert open_mosaic("a.tif").read(EXTENT)[0, 5, 5] == 180


def test_stale_overviews_behind_a_cropping_vrt_are_refused():
    write_tile_with_overviews("a.tif", 60)
    overwrite_pixels("a.tif", 180)
    write_vrt("all.vrt", X, Y, 700, [("a.tif", 0, 0, 700)])
    with pytest.raises(InputError, match=r"overviews of a\.tif"):
        open_mosaic("all.vrt")


@pytest.mark.parametrize("band_order", ["BGR", "colour-infrared"])
def test_wrong_band_order_is_named_unless_bands_are_set(band_order):
    red, green, blue = pixels = read_town_pixels()
    infrared = np.clip(2.5 * green - blue, 0, 255).astype(np.uint8)
    write_raster("ortho/a.tif", pixels, X, Y)
    wrong_pixels = [blue, green, red] if band_order == "BGR" else [infrared, red, green]
    write_raster("ortho/b.tif", wrong_pixels, X + 500, Y)
    with pytest.raises(InputError, match=f"^b.tif looks like {band_order}.*`bands:"):
        open_mosaic()
    assert len(open_mosaic(bands=(1, 2, 3)).tiles) == 2


def test_band_descriptions_override_default_colour_tags():
    with rasterio.open(write_tile("a.tif"), "r+") as raster:
        raster.descriptions = "Blue", "Green", "Red"
    assert open_mosaic("a.tif").tiles[0].bands == (3, 2, 1)


@pytest.mark.parametrize(
    ("crs", "centre_x", "pixel_size"),
    [
        ("EPSG:4326", 180, 1e-5),
        ("EPSG:4326", -180, 1e-5),
        ("EPSG:4326", 180.5, 1e-5),
        ("EPSG:3857", 20_037_508, 1),
        ("EPSG:3857", -20_037_508, 1),
        ("EPSG:32701", 180_000, 1),
    ],
)
def test_tile_near_antimeridian_is_placed_correctly(crs, centre_x, pixel_size):
    centre_y = {"EPSG:4326": -16.8, "EPSG:3857": -1_897_000, "EPSG:32701": 8_140_000}[crs]
    pixels = make_solid_image([60] * 3, 600, 600)
    pixels[:, :, 300:] = 180
    west, north = centre_x - 300 * pixel_size, centre_y + 300 * pixel_size
    write_raster("a.tif", pixels, west, north, pixel_size, crs)
    mosaic = open_mosaic("a.tif", CRS.from_epsg(32760))
    x, y = Transformer.from_crs(crs, 32760, always_xy=True).transform(centre_x, centre_y)
    col, row = int(x // 100), int(y // 100)
    line = mosaic.read(Extent(col - 1, row, col + 2, row + 1))[:, 99 - int(y % 100)]
    assert max(mosaic.extents[0].shape) <= 8
    assert (line[3] == 255).all()
    assert np.argmax(line[0] > 120) == pytest.approx(100 + x % 100, abs=1.5)


def test_default_grid_of_tile_across_antimeridian_is_its_own_crs():
    write_tile("a.tif", west=819_700, north=8_140_000, crs="EPSG:32760")
    write_catalog(imagery="a.tif")
    mosaic = geoliv.mosaic()
    assert mosaic.rio.crs == "EPSG:32760"
    assert mosaic.rio.bounds() == (819_700, 8_139_800, 819_900, 8_140_000)


def test_crs_setting_applies_to_engineering_crs():
    write_tile("a.tif", west=650_000, north=6_860_000, crs=LOCAL_CS)
    with pytest.raises(InputError, match="has no CRS"):
        open_mosaic("a.tif")
    mosaic = open_mosaic("a.tif", CRS.from_epsg(2154), crs="EPSG:2154")
    assert mosaic.extents == (Extent(6500, 68598, 6502, 68600),)


@pytest.mark.parametrize("value_range", [(-0.1, 0.155), (0, 2550)])
def test_range_may_be_in_scaled_or_stored_units(value_range):
    path = write_raster("a.tif", np.full((3, 200, 200), 1000, np.uint16), X, Y)
    with rasterio.open(path, "r+") as raster:
        raster.scales, raster.offsets = [1e-4] * 3, [-0.1] * 3
    assert open_mosaic("a.tif", range=value_range).read(EXTENT)[:, 9, 9].tolist() == [100] * 3 + [
        255
    ]


def test_imagery_without_valid_pixels_is_an_error():
    write_raster("a.tif", np.tile(np.arange(1000, 1200, dtype=np.uint16), (3, 200, 1)), X, Y)
    with pytest.raises(InputError, match=r"nearly white .* a\.tif runs from 10.. to 11.."):
        open_mosaic("a.tif", range=(0, 0.3))
    write_tile("b.tif", 7, nodata=7)
    with pytest.raises(InputError, match="no valid pixel"):
        open_mosaic("b.tif")


def test_ground_between_the_sample_windows_is_found():
    pixels = make_solid_image([0] * 3, 1000, 1000)
    pixels[:, :100, :100] = 90
    write_raster("a.tif", pixels, X, Y)
    assert open_mosaic("a.tif").read(EXTENT)[:, 9, 9].tolist() == [90, 90, 90, 255]


def test_tiles_must_together_cover_half_a_cell():
    pixels = make_solid_image([90] * 3, 35, 57)
    write_raster("ortho/a.tif", pixels, X, Y)
    with pytest.raises(InputError, match=r"covers under half a cell .* 57 x 35 m"):
        open_mosaic()
    write_raster("ortho/b.tif", pixels, X, Y - 35)
    write_raster("ortho/c.tif", pixels, X + 57, Y)
    assert len(open_mosaic().tiles) == 3


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (Affine(1e-5, 0, 11.88, 0, -1e-5, 43.46), "EPSG:4326"),
        (Affine(1, 0, X, 0, -1, Y), "EPSG:28992"),
        (Affine(1, 0, 650_000, 0, -1, 6_860_000), "EPSG:<code>"),
    ],
)
def test_crs_hint_fits_world_file_coordinates(transform, expected):
    Image.new("RGB", (20, 20), "grey").save("a.png")
    write_text("a.pgw", "\n".join(str(getattr(transform, name)) for name in "adbecf"))
    with pytest.raises(InputError, match=f"`crs: {expected}`"):
        open_mosaic("a.png")
