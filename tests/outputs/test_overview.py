import numpy as np
from pyproj import Transformer

from geoliv.config import ImagerySpec
from geoliv.core.grid import RD, Extent, Grid
from geoliv.outputs.overview import read_overview
from geoliv.spatial.tiles import inspect_tiles
from tests.helpers import make_solid_image, write_raster


def test_tiles_in_any_crs_are_drawn_in_order_of_priority():
    write_raster("first.tif", make_solid_image([10, 20, 30], 200, 200), 150_000, 541_000)
    west, north = Transformer.from_crs(RD, 3857, always_xy=True).transform(150_100, 541_050)
    write_raster(
        "second.tif", make_solid_image([90, 80, 70], 250, 250), west, north, 2, "EPSG:3857"
    )
    spec = ImagerySpec.model_construct()
    tiles = [*inspect_tiles(spec, "first.tif"), *inspect_tiles(spec, "second.tif")]
    pixels = read_overview(tiles, Grid(RD), Extent(1500, 5408, 1505, 5410), 10)
    # At this latitude, 500 units of EPSG:3857 are about 300 m.
    expected = [[10, 20, 30]] * 2 + [[90, 80, 70]] * 2 + [[255, 255, 255]]
    np.testing.assert_array_equal(pixels[5::10, 5::10], [expected] * 2)
    assert read_overview(tiles, Grid(RD), Extent(1600, 5408, 1605, 5410), 10) is None
