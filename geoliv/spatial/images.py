"""Decoding of image files, and parsing of the position and heading in their EXIF and XMP."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import pillow_heif
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import GPS, IFD, Base

from geoliv.core.errors import InputError
from geoliv.spatial.crs import wrap_longitude

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".heic", ".heif", ".avif", ".webp", ".tif", ".tiff"}

_PILLOW_FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF")
_SRGB_PROFILE = ImageCms.createProfile("sRGB")

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL")


class ImageError(InputError):
    """An image file is unusable. The message is the ``reason`` that the outputs list."""


class ImageHeader(NamedTuple):
    """The metadata of an image. Missing numbers are NaN.

    Attributes
    ----------
    lon, lat
        The position in WGS 84 degrees.
    heading
        The compass direction of the image's centre, in degrees.
    panorama
        Whether the image is an equirectangular 360-degree panorama.
    lacks_hemisphere
        Whether the position is missing because its north/south or east/west reference is.
    """

    lon: float
    lat: float
    heading: float
    panorama: bool
    lacks_hemisphere: bool = False


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_PILLOW_FORMATS) as image:
            yield image
    except FileNotFoundError:
        raise ImageError("file not found") from None
    except Image.DecompressionBombError:
        raise ImageError("too many pixels") from None
    except OSError, ValueError, SyntaxError, EOFError, RuntimeError:
        raise ImageError("unreadable or cut short") from None


def read_header(path: Path) -> ImageHeader:
    """Read the metadata of the image at ``path`` from EXIF, else XMP, without decoding pixels.

    Raises
    ------
    ImageError
        If the file is missing, unreadable or too large.
    """
    with _open_image(path) as image:
        exif, xmp = image.getexif(), bytes(image.info.get("xmp") or b"")
        gps_tags, camera_tags = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif)
        width, height = image.size
    lon, lat, lacks_hemisphere = _parse_position(gps_tags, xmp)

    pose_heading, xmp_heading, projection = _find_xmp_properties(
        xmp, "PoseHeadingDegrees", "GPSImgDirection", "ProjectionType"
    )
    headings = map(_parse_rational, (pose_heading, gps_tags.get(GPS.GPSImgDirection), xmp_heading))
    heading = next(filter(math.isfinite, headings), math.nan)
    # Some phones take 2:1 perspective photos, but those have a focal length tag.
    is_spherical = projection == "equirectangular" or Base.FocalLength not in camera_tags
    return ImageHeader(lon, lat, heading, width == 2 * height and is_spherical, lacks_hemisphere)


def read_image(path: Path, side: int) -> Image.Image:
    """Decode an image to sRGB, with its EXIF orientation applied and its metadata removed.

    Parameters
    ----------
    path
        A JPEG, PNG, HEIF, AVIF, WebP or TIFF file.
    side
        The maximum length of the shorter side, in pixels. Smaller images are not upscaled.

    Raises
    ------
    ImageError
        If the file is missing, unreadable or too large.
    """
    with _open_image(path) as source:
        # libjpeg decodes much faster at 1/2, 1/4 or 1/8 scale.
        source.draft("RGB", (side, side))
        image = ImageOps.exif_transpose(source)
        if image.mode.startswith("I;16"):
            image = image.convert("I").point(lambda value: value * (1 / 257))
        icc_profile, image = image.info.get("icc_profile"), image.convert("RGB")
    if min(image.size) > side:
        image = ImageOps.cover(image, (side, side), Image.Resampling.BICUBIC)
    if icc_profile:
        # A corrupt or non-RGB profile leaves the pixel values unchanged.
        with suppress(ImageCms.PyCMSError):
            ImageCms.profileToProfile(image, BytesIO(icc_profile), _SRGB_PROFILE, inPlace=True)
    image.info.clear()
    return image


def _find_xmp_properties(xmp: bytes, *names: str) -> list[str | None]:
    """Return the value of each simple property, serialised as an attribute or as an element."""
    text = xmp.decode(errors="replace")
    matches = (re.search(rf":{name}(?:=[\"']|>)([^\"'<]*)", text, re.IGNORECASE) for name in names)
    return [match and match[1].strip() for match in matches]


def _parse_rational(value: Any) -> float:
    """Convert a number or a string like ``187/2`` to a float, or to NaN if it is invalid."""
    try:
        numerator, _, denominator = (
            value.partition("/") if isinstance(value, str) else (value, "", "")
        )
        return float(numerator) / float(denominator or 1)
    except TypeError, ValueError, ZeroDivisionError:
        return math.nan


def _parse_position(gps_tags: dict[int, Any], xmp: bytes) -> tuple[float, float, bool]:
    """Return longitude, latitude, and whether a position was rejected for its hemisphere."""
    exif_coordinates = [
        (gps_tags.get(GPS.GPSLongitude), gps_tags.get(GPS.GPSLongitudeRef)),
        (gps_tags.get(GPS.GPSLatitude), gps_tags.get(GPS.GPSLatitudeRef)),
    ]
    xmp_coordinates = map(
        _split_xmp_coordinate, _find_xmp_properties(xmp, "GPSLongitude", "GPSLatitude")
    )
    lacks_hemisphere = False
    for (lon_value, lon_reference), (lat_value, lat_reference) in exif_coordinates, xmp_coordinates:
        lon, lat = _parse_degrees(lon_value), _parse_degrees(lat_value)
        if abs(lon) <= 360 and abs(lat) <= 90 and (lon or lat):
            lon = _apply_hemisphere(lon, lon_reference, "E", "W")
            lat = _apply_hemisphere(lat, lat_reference, "N", "S")
            if not (lacks_hemisphere := math.isnan(lon + lat)):
                return float(wrap_longitude(lon)), lat, False
    return math.nan, math.nan, lacks_hemisphere


def _split_xmp_coordinate(text: str | None) -> tuple[list[str], str]:
    """Split ``52,22.5N`` into its parts and reference. A plain decimal carries its own sign."""
    number = (text or "").rstrip("NSEW")
    return number.split(","), (text or "")[len(number) :] or ("" if "," in number else "+")


def _parse_degrees(value: Any) -> float:
    """Convert degrees, and optional minutes and seconds, to decimal degrees."""
    parts = value.split(",") if isinstance(value, str) else value
    numbers = list(map(_parse_rational, parts if isinstance(parts, tuple | list) else [parts]))
    degrees = sum(abs(number) / 60**index for index, number in enumerate(numbers))
    return -degrees if any(number < 0 for number in numbers) else degrees


def _apply_hemisphere(degrees: float, reference: Any, positive: str, negative: str) -> float:
    """Sign ``degrees`` by the first letter of ``reference``, or return NaN if that is ambiguous."""
    text = reference.decode(errors="replace") if isinstance(reference, bytes) else reference
    letter = str(text or "").strip()[:1].upper()
    if letter == negative or degrees <= 0:
        return -abs(degrees)
    return degrees if letter in (positive, "+") else math.nan
