from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from geoliv.spatial.images import ImageError, read_header, read_image
from tests.helpers import write_photo

XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description {}>{}</rdf:Description></x:xmpmeta>'


@pytest.mark.parametrize("suffix", ["jpg", "heic", "webp", "png"])
@pytest.mark.parametrize(("lon", "lat"), [(4.8952, 52.3702), (-74.0721, -4.711)])
def test_position_and_heading_are_read_from_exif(suffix, lon, lat):
    header = read_header(write_photo(f"a.{suffix}", lon=lon, lat=lat, heading=93.5))
    assert header[:4] == pytest.approx((lon, lat, 93.5, False), abs=1e-6)


@pytest.mark.parametrize(
    "xmp",
    [
        XMP.format('exif:GPSLatitude="33,51.6S" exif:GPSLongitude="151,12,36E"', ""),
        XMP.format(
            "", "<d:GpsLatitude>-33.86</d:GpsLatitude><d:GpsLongitude>151.21</d:GpsLongitude>"
        ),
    ],
)
def test_position_is_read_from_xmp(xmp):
    assert read_header(write_photo("a.jpg", xmp=xmp.encode()))[:2] == pytest.approx(
        (151.21, -33.86)
    )


@pytest.mark.parametrize("position", [{}, {"lon": 0, "lat": 0}, {"lon": np.nan, "lat": np.nan}])
def test_missing_or_zero_position_is_nan(position):
    assert np.isnan(read_header(write_photo("a.jpg", **position))[:2]).all()


def test_panorama_requires_xmp_projection_or_no_focal_length():
    xmp = XMP.format('GPano:ProjectionType="equirectangular" GPano:PoseHeadingDegrees="12"', "")
    wide_options = {"size": (200, 100), "focal_length": 4}
    assert read_header(write_photo("a.jpg", **wide_options, xmp=xmp.encode()))[2:4] == (12, True)
    assert read_header(write_photo("a.jpg", size=(200, 100))).panorama
    assert not read_header(write_photo("a.jpg", **wide_options)).panorama


@pytest.mark.parametrize(
    ("orientation", "transform"),
    [
        (2, lambda a: a[:, ::-1]),
        (3, lambda a: a[::-1, ::-1]),
        (4, lambda a: a[::-1]),
        (5, lambda a: a.swapaxes(0, 1)),
        (6, np.rot90),
        (7, lambda a: a[::-1, ::-1].swapaxes(0, 1)),
        (8, lambda a: np.rot90(a, -1)),
    ],
)
def test_exif_orientation_is_applied(orientation, transform):
    scene = np.asarray(Image.open(write_photo("scene.png")))
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(transform(scene)).save("rotated.png", exif=exif)
    np.testing.assert_array_equal(read_image(Path("rotated.png"), 256), scene)


def test_image_is_downscaled_and_stripped_of_metadata():
    image = read_image(write_photo("a.jpg", size=(2000, 1500), lon=4, lat=52), 240)
    assert (image.size, image.info) == ((320, 240), {})


def test_16_bit_image_is_scaled_to_8_bits():
    Image.fromarray(np.full((9, 9), 257 * 100, np.uint16)).save("a.png")
    assert read_image(Path("a.png"), 9).getpixel((4, 4)) == (100, 100, 100)


def test_oversized_image_is_refused_before_decoding():
    Image.new("1", (14_000, 14_000)).save("a.png", compress_level=1)
    with pytest.raises(ImageError, match="too many pixels"):
        read_header(Path("a.png"))


def test_real_camera_files_are_parsed(reference_directory):
    directory = reference_directory / "files" / "photos"
    assert read_header(directory / "IMG_5195.HEIC")[:2] == pytest.approx(
        (-94.2888, 39.0513), abs=1e-4
    )
    assert read_header(directory / "adobe_coords.jpg")[:3] == pytest.approx(
        (34.381935, -0.070267, 176.3), abs=1e-6
    )
    assert np.isnan(read_header(directory / "Canon_40D.jpg").lon)
    first, *rotated = (
        np.asarray(read_image(path, 90), float) for path in sorted(directory.glob("land*"))
    )
    assert all(np.abs(image - first).mean() < 8 for image in rotated)
