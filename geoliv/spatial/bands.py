"""Interpretation of a raster's bands: colour order, value range and mask."""

from typing import Literal

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from geoliv.config import ImagerySpec
from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array
from geoliv.spatial.rasters import get_display_name

MaskKind = Literal["none", "real", "infrared"]

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_BLACK_THRESHOLD, _WHITE_THRESHOLD = 12, 253
_MIN_SAMPLE_SIZE = 1000
_MIN_BRIGHTNESS_DEVIATION = 5
"""Below this standard deviation a sample shows one surface, whose colour may be anything."""


def select_bands(raster: rasterio.DatasetReader, spec: ImagerySpec) -> tuple[int, ...]:
    """Return the numbers of the red, green and blue bands, or of the single palette band.

    ``spec.bands`` has priority, then band descriptions, then the colour interpretation.

    Raises
    ------
    InputError
        If the bands are ambiguous, or ``spec.bands`` exceeds the band count.
    """
    roles = raster.colorinterp
    if spec.bands and max(spec.bands) <= raster.count:
        return spec.bands
    if not spec.bands:
        descriptions = [(text or "").strip().lower() for text in raster.descriptions]
        if all(role.name in descriptions for role in _RGB):
            return tuple(descriptions.index(role.name) + 1 for role in _RGB)
        if all(role in roles for role in _RGB):
            return tuple(roles.index(role) + 1 for role in _RGB)
        if roles[:1] == (ColorInterp.palette,):
            return (1,)
        if raster.count == 3:
            return (1, 2, 3)
    raise InputError(
        f"{get_display_name(raster.name)} has {raster.count} band(s), tagged "
        f"{format_list(role.name for role in roles)}. Set the numbers of the red, green and blue "
        "bands, like `bands: [1, 2, 3]`."
    )


def resolve_value_range(
    raster: rasterio.DatasetReader, spec: ImagerySpec, bands: tuple[int, ...]
) -> tuple[float, float]:
    """Return the stored values of ``bands`` that map to black and white.

    If the raster declares a scale or offset, ``spec.range`` is in scaled units, as QGIS displays
    them, unless the data type can't store the resulting values.

    Raises
    ------
    InputError
        If the raster is not 8-bit and ``spec.range`` is not set, or its bands' scales differ.
    """
    name, dtype = get_display_name(raster.name), raster.dtypes[bands[0] - 1]
    if spec.range is None:
        if dtype != "uint8" and len(bands) == 3:
            raise InputError(
                f"{name} has {dtype} values, whose brightness range is unknown. Set the values "
                "of black and white, like `range: [0, 4095]`."
            )
        return 0, 255
    scalings = {(raster.scales[band - 1], raster.offsets[band - 1]) for band in bands}
    if len(scalings) > 1:
        raise InputError(
            f"Bands {list(bands)} of {name} have different scales or offsets, so one `range:` "
            "can't apply to them. Convert it with `gdal_translate -unscale -ot Float32`."
        )
    ((scale, offset),) = scalings
    if scale <= 0:
        return spec.range
    black, white = ((value - offset) / scale for value in spec.range)
    is_storable = not np.issubdtype(dtype, np.integer) or white <= np.iinfo(dtype).max + 1
    return (black, white) if is_storable else spec.range


def classify_mask(raster: rasterio.DatasetReader, band: int) -> MaskKind:
    """Return whether ``band`` has no mask, a real one, or near-infrared that is tagged as alpha."""
    flags = raster.mask_flag_enums[band - 1]
    if MaskFlags.alpha not in flags:
        return "none" if MaskFlags.all_valid in flags else "real"
    # True alpha is almost entirely 0 or the maximum.
    rows = np.linspace(0, raster.height - 1, 5).astype(int)
    alpha = np.hstack(
        [raster.read(raster.count, window=Window(0, row, raster.width, 1)) for row in rows]
    )
    is_opaque = (alpha == 255) | (alpha == np.iinfo(alpha.dtype).max)
    return "infrared" if np.sum((alpha > 0) & ~is_opaque) > is_opaque.sum() else "real"


def is_black_or_white(pixels: Array) -> Array:
    """Find candidate collar pixels in a uint8 array with red, green and blue on its first axis.

    The thresholds allow for lossy compression, which moves a collar off its exact value.
    """
    is_black = pixels[:3].max(axis=0) <= _BLACK_THRESHOLD
    return np.asarray(is_black | (pixels[:3].min(axis=0) >= _WHITE_THRESHOLD))


def is_ground(rgba: Array) -> Array:
    """Find the pixels of ``rgba`` that are valid, and neither black nor white."""
    return np.asarray((rgba[3] > 0) & ~is_black_or_white(rgba))


def validate_band_order(colours: Array, name: str) -> None:
    """Check that a sample of a tile looks like RGB. GeoTIFF tags any three 8-bit bands as RGB.

    The thresholds favour missing a tile over refusing a correct one.

    Parameters
    ----------
    colours
        uint8 ``(3, n)``: ground pixels from across the tile.
    name
        The tile's name, for the error message.

    Raises
    ------
    InputError
        If the sample looks like colour-infrared or BGR.
    """
    red, green, blue = colours.astype(np.float32)
    brightness = (red + green + blue) / 3
    if len(brightness) < _MIN_SAMPLE_SIZE or brightness.std() < _MIN_BRIGHTNESS_DEVIATION:
        return
    override = "If its colours are correct, confirm them with `bands: [1, 2, 3]`."
    # Vegetation is magenta in colour-infrared. Red roofs and soil have more green than blue.
    magenta_fraction = np.mean((red > green + 20) & (blue >= green - 2))
    green_fraction = np.mean((green > red + 3) & (green > blue + 3))
    if magenta_fraction > max(0.25, 4 * green_fraction):
        raise InputError(
            f"{name} looks like colour-infrared: {magenta_fraction:.0%} of its pixels are magenta. "
            "Use RGB imagery, or select its red, green and blue bands with `bands:` if it has all "
            f"three. {override}"
        )
    if _is_bgr(red - blue, brightness):
        raise InputError(
            f"{name} looks like BGR: its highlights are bluer than its shadows. Set `bands: "
            f"[3, 2, 1]`, or convert it if the other tiles are RGB. {override}"
        )


def _is_bgr(red_excess: Array, brightness: Array) -> bool:
    """Test for the inverse of daylight, in which sunlit surfaces are redder than shadows."""
    shadow_level, highlight_level = np.quantile(brightness, [0.1, 0.75])
    if red_excess[brightness >= highlight_level].mean() >= 0:
        return False
    relative_excess = red_excess / brightness
    if relative_excess.std() < 0.01:
        return False
    correlation = np.corrcoef(brightness, relative_excess)[0, 1]
    has_red_shadows = red_excess[brightness <= shadow_level].mean() > 5
    has_only_blue_hues = np.mean(red_excess < -20) > 0.1 and np.mean(red_excess > 20) < 0.005
    return bool(
        (correlation < -0.4 and has_red_shadows) or (correlation < 0.2 and has_only_blue_hues)
    )
