from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine

from geoliv.config import ImagerySpec
from geoliv.outputs.background import write_background
from geoliv.spatial.tiles import find_tiles, inspect_tiles
from tests.helpers import make_solid_image, write_raster

WEST, NORTH = 150_000, 541_000


def write_and_move_background(*paths, **settings):
    spec, directory = ImagerySpec.model_construct(**settings), Path("project/outputs/town")
    directory.mkdir(parents=True)
    files = [tile for path in paths for tile in find_tiles(path)]
    layers = write_background(
        directory, directory, [tile for file in files for tile in inspect_tiles(spec, file)]
    )
    Path("project").rename("moved & 'renamed'")
    return [Path("moved & 'renamed'/outputs/town", layer.file).absolute() for layer in layers]


def sample_colours(path, *offsets):
    with rasterio.open(path) as raster:
        return np.array(list(raster.sample([(WEST + x, NORTH - y) for x, y in offsets]))).tolist()


def test_tiles_are_georeferenced_after_the_project_directory_moves():
    image_with_hole = make_solid_image([10, 20, 30], 100, 100)
    image_with_hole[:, :50, 50:] = 0
    write_raster("project/<ortho> & é/a.tif", image_with_hole, WEST, NORTH, nodata=0)
    write_raster(
        "project/<ortho> & é/b.tif", make_solid_image([0, 50, 60], 40, 200), WEST, NORTH, size=0.5
    )
    write_raster(
        "project/<ortho> & é/c.tif",
        make_solid_image([70, 80, 90], 20, 20),
        WEST + 200,
        NORTH,
        size=5,
    )
    (background,) = write_and_move_background("project/<ortho> & é")
    assert sample_colours(background, (10, 10), (60, 10), (60, 40), (150, 50), (299, 99)) == [
        [10, 20, 30, 255],
        [0, 50, 60, 255],
        [0, 0, 0, 0],
        [0, 0, 0, 0],
        [70, 80, 90, 255],
    ]


def test_catalog_bands_and_range_are_applied():
    values = np.tile(np.uint16([9, 1100, 600, 300])[:, None, None], (1, 50, 50))
    write_raster("project/a.tif", values, WEST, NORTH)
    (background,) = write_and_move_background("project/a.tif", bands=(4, 3, 2), range=(100, 1375))
    assert sample_colours(background, (5, 5)) == [[40, 100, 200, 255]]


def test_palette_is_expanded_to_rgb():
    write_raster("project/a.tif", np.full((50, 50), 3, np.uint8), WEST, NORTH)
    with rasterio.open("project/a.tif", "r+") as raster:
        raster.write_colormap(1, {3: (200, 100, 50, 255)})
    assert sample_colours(*write_and_move_background("project/a.tif"), (5, 5)) == [
        [200, 100, 50, 255]
    ]


@pytest.mark.parametrize("extra_element", ["", "<ScaleOffset>5</ScaleOffset>"])
def test_vrt_source_keeps_its_pixel_transformations(extra_element):
    write_raster("project/a.tif", make_solid_image([10, 20, 30], 50, 50), WEST, NORTH)
    vrt = Path("project/all.vrt").absolute()
    rasterio.shutil.copy(vrt.with_name("a.tif"), vrt, driver="VRT")
    text = vrt.read_text().replace("SimpleSource", "ComplexSource")
    vrt.write_text(text.replace("</SourceBand>", "</SourceBand>" + extra_element))
    expected = [15, 25, 35, 255] if extra_element else [10, 20, 30, 255]
    assert sample_colours(*write_and_move_background(str(vrt)), (5, 5)) == [expected]


def test_each_crs_and_rotation_gets_a_layer():
    rotated = Affine.translation(WEST, NORTH) @ Affine.rotation(-90) @ Affine.scale(1, -1)
    write_raster("project/a.tif", make_solid_image([1, 2, 3], 50, 50), WEST, NORTH)
    write_raster("project/b.tif", make_solid_image([4, 5, 6], 50, 50), transform=rotated)
    write_raster(
        "project/c.tif", make_solid_image([7, 8, 9], 50, 50), 650_000, 5_850_000, crs="EPSG:32631"
    )
    first, second, third = write_and_move_background("project")
    assert sample_colours(first, (5, 5)) + sample_colours(second, (-5, 5)) == [
        [1, 2, 3, 255],
        [4, 5, 6, 255],
    ]
    with rasterio.open(third) as raster:
        assert (raster.crs, raster.bounds.left) == ("EPSG:32631", 650_000)


def test_urls_with_a_query_string_are_omitted(file_server_url):
    for name, west in (("a.tif", WEST), ("b.tif", WEST + 50)):
        write_raster(name, make_solid_image([10, 20, 30], 50, 50), west, NORTH)
    (background,) = write_and_move_background(
        f"{file_server_url}/a.tif", f"{file_server_url}/b.tif?key=secret"
    )
    assert "secret" not in background.read_text()
    assert sample_colours(background, (5, 5)) == [[10, 20, 30, 255]]
