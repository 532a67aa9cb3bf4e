from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image
from rasterio.vrt import WarpedVRT

import geoliv
from geoliv.config import ImagerySpec
from geoliv.core.errors import InputError
from geoliv.core.grid import RD
from geoliv.features.imagery.mosaic import split_into_cells
from geoliv.spatial.tiles import inspect_tiles
from tests.helpers import make_solid_image, write_catalog, write_raster, write_text, write_vrt

X, Y = 120_900, 493_100
"""The north-west corner of 3 x 3 cells that straddle four pages."""


def make_scene(size=1.0, west=X, north=Y, side=300):
    """Make a gradient: red increases eastwards and green northwards, by 0.5 per metre."""
    offsets = (np.arange(round(side / size)) + 0.5) * size
    x, y = np.meshgrid(west - X + offsets, north - Y - offsets)
    return np.stack([50 + x / 2, 200 + y / 2, np.full_like(x, 30)]).round().astype(np.uint8)


def read_mosaic(path="ortho", **imagery):
    area = [X, Y - 300, X + 300, Y]
    write_catalog(imagery={"path": path, **imagery}, area=area, grid={"crs": "EPSG:28992"})
    return geoliv.mosaic().to_numpy()


def assert_scene(pixels, tolerance=1):
    assert (pixels[3] == 255).all()
    np.testing.assert_allclose(pixels[:3], make_scene(), atol=tolerance)


def test_tiles_off_the_pixel_grid_leave_no_seam():
    for west in (X - 69.5, X + 130.5):
        for north in (Y + 49.75, Y - 150.25):
            tile = make_scene(0.25, west, north, 200)
            write_raster(f"ortho/{west}/{north}.TIF", tile, west, north, 0.25)
    assert_scene(read_mosaic())
    assert_scene(read_mosaic("ortho/*/*"))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:3035"])
def test_other_crss_are_warped_to_true_metres(crs):
    source = write_raster("rd.tif", make_scene(0.5, X - 50, Y + 50, 400), X - 50, Y + 50, 0.5)
    with rasterio.open(source) as raster, WarpedVRT(raster, crs=crs, add_alpha=True) as warped:
        rasterio.shutil.copy(warped, "warped.tif")
    assert_scene(read_mosaic("warped.tif"), 2)


def test_south_up_and_rotated_tiles_are_reoriented():
    write_raster("a.tif", make_scene()[:, ::-1], transform=Affine(1, 0, X, 0, 1, Y - 300))
    assert_scene(read_mosaic("a.tif"))
    write_raster("b.tif", make_scene().transpose(0, 2, 1), transform=Affine(0, 1, X, -1, 0, Y))
    assert_scene(read_mosaic("b.tif"))


def test_vrt_is_read_and_missing_source_is_named():
    rasterio.shutil.copy(write_raster("a.tif", make_scene(), X, Y), "all.vrt", driver="VRT")
    assert_scene(read_mosaic("all.vrt"), 0)
    Path("a.tif").unlink()
    with pytest.raises(InputError, match=r"a\.tif"):
        read_mosaic("all.vrt")


@pytest.mark.parametrize(
    ("edit", "tile_count"),
    [
        (("", ""), 2),
        (("<SourceBand>3", "<ScaleOffset>0</ScaleOffset><SourceBand>3"), 1),
        (('<SrcRect xOff="0" yOff="0" xSize="300"', '<SrcRect xOff="0" yOff="0" xSize="299"'), 1),
    ],
)
def test_vrt_is_split_only_if_pixels_are_unchanged(edit, tile_count):
    write_raster("bottom.tif", make_solid_image([1, 2, 250], 300, 300), crs=None)
    write_raster("top.tif", make_scene(), 5, 5)
    vrt = write_vrt("all.vrt", X, Y, 300, [("bottom.tif", 0, 0, 300), ("top.tif", 0, 0, 300)])
    vrt.write_text(vrt.read_text().replace(*edit))
    assert_scene(read_mosaic("all.vrt"))
    assert len(inspect_tiles(ImagerySpec.model_construct(), "all.vrt")) == tile_count


def test_band_order_and_range_are_applied():
    write_raster("bgr.tif", make_scene()[::-1], X, Y, roles=["blue", "green", "red"])
    assert_scene(read_mosaic("bgr.tif"), 0)
    pixels = np.concatenate([make_scene()[:1], make_scene()]).astype(np.uint16) * 16
    write_raster("uint16.tif", pixels, X, Y)
    with pytest.raises(InputError, match="`bands: "):
        read_mosaic("uint16.tif")
    with pytest.raises(InputError, match="`range: "):
        read_mosaic("uint16.tif", bands=[2, 3, 4])
    assert_scene(read_mosaic("uint16.tif", bands=[2, 3, 4], range=[0, 4080]), 0)


def test_palette_is_expanded_to_rgb():
    with rasterio.open(
        write_raster("p.tif", make_solid_image([7], 300, 300), X, Y), "r+"
    ) as raster:
        raster.write_colormap(1, {7: (10, 20, 30, 255)})
    assert read_mosaic("p.tif")[:, 5, 5].tolist() == [10, 20, 30, 255]


def test_infrared_tagged_as_alpha_does_not_mask_water():
    infrared = make_solid_image([140], 600, 600)
    infrared[:, 200:400] = 0
    write_raster("nir.tif", np.concatenate([make_scene(0.5), infrared]), X, Y, 0.5)
    assert_scene(read_mosaic("nir.tif"))


@pytest.mark.parametrize("kind", ["nodata", "alpha", "mask"])
def test_missing_pixels_are_masked_and_not_interpolated(kind):
    pixels, valid = make_scene(0.5), make_solid_image([255], 600, 600)
    pixels[:, :, :260] = valid[:, :, :260] = 0
    pixels = np.concatenate([pixels, valid]) if kind == "alpha" else pixels
    write_raster("a.tif", pixels, X, Y, 0.5, nodata=0 if kind == "nodata" else None)
    if kind == "mask":
        with rasterio.open("a.tif", "r+") as raster:
            raster.write_mask(valid[0])
    mosaic = read_mosaic("a.tif")
    np.testing.assert_allclose(mosaic[:3, :, 130:], make_scene()[:, :, 130:], atol=1)
    colours, coverage = split_into_cells(mosaic)
    np.testing.assert_allclose(coverage, [0, 0.7, 1] * 3)
    assert (colours[1, 2] == 30).all()


@pytest.mark.parametrize("level", [5, 255])
def test_collar_is_filled_from_overlapping_tile(level):
    collared = make_scene()
    collared[:, :120] = level
    write_raster("ortho/a.tif", collared, X, Y)
    write_raster("ortho/b.tif", make_scene(), X, Y)
    assert_scene(read_mosaic(), 0)


@pytest.mark.parametrize("level", [0, 6, 255])
def test_jpeg_collar_is_masked_but_shadow_or_roof_is_not(level):
    collared = make_scene()
    collared[:, :, :140] = collared[:, 20:40, 220:280] = level
    write_raster("a.tif", collared, X, Y, compress="jpeg", photometric="ycbcr", tiled=True)
    np.testing.assert_allclose(
        split_into_cells(read_mosaic("a.tif"))[1], [0, 0.6, 1] * 3, atol=0.13
    )


@pytest.mark.parametrize(("driver", "name"), [("JPEG", "a.jpg"), ("PNG", "a.png")])
def test_world_file_and_prj_georeference_an_image(driver, name):
    Image.fromarray(make_scene().transpose(1, 2, 0)).save(name, driver, quality=98)
    with pytest.raises(InputError, match="has no geotransform"):
        read_mosaic(name)
    write_text(f"a.{name[2]}gw", f"1\r\n0\r\n0\r\n-1\r\n{X + 0.5}\r\n{Y - 0.5}\r\n")
    with pytest.raises(InputError, match="`crs: "):
        read_mosaic(name)
    assert_scene(read_mosaic(name, crs="EPSG:28992"), 3)
    write_text("a.prj", RD.to_wkt("WKT1_ESRI"))
    assert_scene(read_mosaic("."), 3)


def test_error_names_all_unreadable_tiles_and_no_sidecars():
    content = write_raster("ortho/valid.tif", make_scene(), X, Y).read_bytes()
    Path("ortho/truncated.tif").write_bytes(content[: len(content) // 2])
    for name in ("invalid.tif", "valid.tfw", "valid.tif.aux.xml", "._good.tif"):
        write_text(f"ortho/{name}", "invalid")
    with pytest.raises(InputError, match=r"^invalid.tif can't be read .* too: truncated.tif.$"):
        read_mosaic()


def test_corrupt_block_raises_instead_of_reading_as_nodata():
    noise = np.random.default_rng(0).integers(0, 255, (3, 600, 600), np.uint8)
    path = write_raster("a.tif", noise, X, Y, 0.5, compress="jpeg", photometric="ycbcr", tiled=True)
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a\.tif can't be read"):
        read_mosaic("a.tif")


@pytest.mark.parametrize(
    ("write_input", "message"),
    [
        (lambda: None, "no imagery at"),
        (lambda: write_raster("ortho/a.tif", make_scene(), X, Y, crs=None), "a.tif has no CRS"),
        (lambda: write_raster("ortho/a.tif", make_scene(), X + 9000, Y), "has no imagery"),
        (lambda: write_raster("ortho/a.tif", make_scene(), X, Y, 300), "too coarse"),
        (lambda: write_raster("ortho/a.tif", make_scene(), X, Y, crs="EPSG:4326"), "Check its CRS"),
        (
            lambda: write_raster("ortho/a.tif", make_scene()).rename("ortho/a.ecw"),
            "a.ecw .* GeoTIFF",
        ),
    ],
)
def test_invalid_imagery_error_names_cause(write_input, message):
    write_input()
    with pytest.raises(InputError, match=message):
        read_mosaic()
