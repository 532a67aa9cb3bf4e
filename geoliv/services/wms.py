"""The client for WMS 1.3.0, and the layers of PDOK's aerial photo WMS."""

import io
import re
from functools import partial
from typing import get_args

import numpy as np
from PIL import Image
from pyproj import CRS
from rasterio.transform import from_bounds

from geoliv.config.services import ImageryService, Series
from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import CELL_PIXELS, Array, Extent, Grid
from geoliv.services.http_client import HttpClient, PermanentError, Response, extract_error_text
from geoliv.services.store import DownloadStore, resolve_url
from geoliv.spatial.crs import transform_bounds
from geoliv.spatial.rasters import RasterGeometry

PDOK_SERVICE_NAME = "PDOK's aerial photo service"

_PDOK_URL = "https://service.pdok.nl/hwh/luchtfotorgb/wms/v1_0"
_LAYER_SUFFIXES: dict[Series, str] = {"summer": "ortho25", "spring": "orthoHR"}
_COMMON_PARAMS = {"SERVICE": "WMS", "VERSION": "1.3.0"}


def list_pdok_years(
    spec: ImageryService, downloads: DownloadStore, required_year: int | None = None
) -> list[int]:
    """Return the ascending years in which ``spec.series`` has a final, non-provisional layer.

    The layer list is stored in ``downloads``, and refreshed if it lacks ``required_year``.

    Raises
    ------
    InputError
        If the refreshed list also lacks ``required_year``.
    """
    url, series = resolve_url(spec, "pdok", _PDOK_URL), spec.series or "summer"
    store, client = (
        downloads.get_substore("pdok layers", url),
        downloads.create_client(PDOK_SERVICE_NAME),
    )
    params = _COMMON_PARAMS | {"REQUEST": "GetCapabilities"}
    fetch_layer_names = partial(client.get, url, _parse_layer_names, params)

    def list_years(series: Series, refresh: bool = False) -> list[int]:
        names = store.ensure_response("layers", fetch_layer_names, refresh)
        return sorted({int(name[:4]) for name in names if name[5:] == _LAYER_SUFFIXES[series]})

    years = list_years(series)
    if required_year and required_year not in years:
        years = list_years(series, refresh=True)
        if required_year not in years:
            message = (
                f"PDOK has no {series} imagery of {required_year}. Choose from: "
                f"{format_list(years, 30)}."
            )
            (other_series,) = set(get_args(Series)) - {series}
            if required_year in list_years(other_series):
                message += (
                    f" For {required_year}, both train and predict with `series: {other_series}` "
                    "under `imagery:`."
                )
            raise InputError(message)
    return years


def build_pdok_wms_spec(spec: ImageryService, year: int) -> ImageryService:
    """Return ``spec`` with the WMS URL, layer, CRS and licence of PDOK's imagery of ``year``."""
    series = spec.series or "summer"
    return spec.model_copy(
        update={
            "url": resolve_url(spec, "pdok", _PDOK_URL),
            "layer": f"{year}_{_LAYER_SUFFIXES[series]}",
            "crs": "EPSG:28992",
            "year": year,
            "series": series,
            "licence": "CC BY 4.0",
            "credit": "Beeldmateriaal Nederland, via PDOK",
        }
    )


def fetch_wms_image(
    spec: ImageryService, client: HttpClient, grid: Grid, extent: Extent
) -> tuple[Array, RasterGeometry]:
    """Request ``extent`` with GetMap, at the resolution of ``grid``.

    Returns
    -------
    tuple
        RGBA pixels (4 x height x width) in ``spec.crs`` or the grid's CRS, and their geometry.

    Raises
    ------
    ServiceError
        If the request fails, or the response is not an image of the requested size.
    """
    crs = CRS(spec.crs or grid.crs)
    height, width = (side * CELL_PIXELS for side in map(int, extent.shape))
    west, south, east, north = bounds = transform_bounds(grid.get_bounds(extent), grid.crs, crs)
    # WMS 1.3.0 uses the axis order of the CRS.
    bbox = (south, west, north, east) if crs.axis_info[0].direction == "north" else bounds

    def decode_image(response: Response) -> Array:
        if re.search(rb'code="(LayerNotDefined|InvalidCRS|InvalidFormat)', response.body[:2000]):
            raise PermanentError(extract_error_text(response.body))
        with Image.open(io.BytesIO(response.require_ok()), formats=["JPEG", "PNG"]) as image:
            if image.size != (width, height):
                raise PermanentError(f"image size {image.size}, expected {width, height}")
            return np.array(image.convert("RGBA")).transpose(2, 0, 1)

    params = _COMMON_PARAMS | {
        "REQUEST": "GetMap",
        "FORMAT": "image/jpeg",
        "LAYERS": str(spec.layer),
        "STYLES": "",
        "CRS": crs.to_string(),
        "BBOX": ",".join(f"{coordinate:.12g}" for coordinate in bbox),
        "WIDTH": width,
        "HEIGHT": height,
    }
    pixels = client.get(client.expand_secrets(str(spec.url)), decode_image, params)
    return pixels, RasterGeometry(crs, from_bounds(*bounds, width, height), (height, width))


def _parse_layer_names(response: Response) -> list[str]:
    capabilities = response.require_ok().decode()
    if not (names := re.findall(r"<(?:\w+:)?Name>\s*(\d{4}_\w+)\s*<", capabilities)):
        raise ValueError("the capabilities list no layer with a year")
    return names
