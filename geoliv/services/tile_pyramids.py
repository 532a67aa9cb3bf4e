"""The client for WMTS and XYZ imagery, through GDAL's drivers."""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from xml.sax.saxutils import escape

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.errors import RasterioError

from geoliv.config.services import ImageryService
from geoliv.core.grid import CELL_PIXELS, Array, Extent, Grid
from geoliv.services import http_client
from geoliv.services.http_client import (
    HttpClient,
    PermanentError,
    Response,
    TransientError,
    UnavailableError,
)
from geoliv.spatial.rasters import GDAL_SETTINGS, RasterGeometry

_MERCATOR_HALF_WIDTH = math.pi * 6378137

# By default GDAL renders a failed WMTS tile as transparent, writes a cache to the working
# directory, and skips certificate checks. Explicit settings replace all of those defaults.
_SETTINGS_XML = """<Timeout>{timeout}</Timeout><MaxConnections>1</MaxConnections>
<UserAgent>geoliv</UserAgent><ZeroBlockHttpCodes>204</ZeroBlockHttpCodes>
<ZeroBlockOnServerException>false</ZeroBlockOnServerException>"""
_WMTS_XML = """<GDAL_WMTS><GetCapabilitiesUrl>{capabilities}</GetCapabilitiesUrl>
<Layer>{layer}</Layer>{matrix_set}{settings}</GDAL_WMTS>"""
_XYZ_XML = """<GDAL_WMS><Service name="TMS"><ServerUrl>{url}</ServerUrl></Service><DataWindow>
<UpperLeftX>-{half_width}</UpperLeftX><UpperLeftY>{half_width}</UpperLeftY>
<LowerRightX>{half_width}</LowerRightX><LowerRightY>-{half_width}</LowerRightY>
<TileLevel>{zoom}</TileLevel><TileCountX>1</TileCountX>
<TileCountY>1</TileCountY><YOrigin>top</YOrigin></DataWindow><Projection>EPSG:3857</Projection>
<BlockSizeX>256</BlockSizeX><BlockSizeY>256</BlockSizeY><BandsCount>4</BandsCount>{settings}
</GDAL_WMS>"""


@contextmanager
def open_tile_pyramid(
    spec: ImageryService, client: HttpClient, grid: Grid
) -> Iterator[Callable[[Extent], tuple[Array, RasterGeometry]]]:
    """Yield an `ImageReader` for the WMTS or XYZ service ``spec``, in the service's own CRS.

    It reads the zoom level that matches the resolution of ``grid``, and raises `ServiceError`
    when the retries of ``client`` are exhausted.
    """
    with _redact_rasterio_logs(client), _open_dataset_xml(spec, client) as dataset_xml:
        yield lambda extent: client.call_with_retries(
            partial(_read_extent, dataset_xml, grid, extent)
        )


@contextmanager
def _redact_rasterio_logs(client: HttpClient) -> Iterator[None]:
    """Redact the secrets of ``client`` from rasterio's records, which quote GDAL's URLs."""

    def redact_record(record: logging.LogRecord) -> bool:
        record.msg, record.args = client.redact_secrets(record.getMessage()), ()
        return True

    # A logger's filter doesn't apply to the records of its children.
    names = [name for name in list(logging.root.manager.loggerDict) if name.startswith("rasterio")]
    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            logger.addFilter(redact_record)
            stack.callback(logger.removeFilter, redact_record)
        yield


@contextmanager
def _open_dataset_xml(spec: ImageryService, client: HttpClient) -> Iterator[str]:
    """Yield the XML description of the service, which GDAL opens as a raster."""
    url = client.expand_secrets(str(spec.url))
    settings = _SETTINGS_XML.format(timeout=http_client.READ_TIMEOUT_SECONDS)
    if spec.service == "xyz":
        yield _XYZ_XML.format(
            url=escape(url.replace("{", "${")),
            half_width=_MERCATOR_HALF_WIDTH,
            zoom=spec.max_zoom,
            settings=settings,
        )
        return
    is_static_file = url.lower().endswith(".xml")
    params = None if is_static_file else {"SERVICE": "WMTS", "REQUEST": "GetCapabilities"}
    # The capabilities may contain the API key in their URL templates, so they stay in memory.
    with rasterio.MemoryFile(client.get(url, Response.require_ok, params), ext="xml") as file:
        yield _WMTS_XML.format(
            capabilities=file.name,
            layer=escape(str(spec.layer)),
            matrix_set=f"<TileMatrixSet>{escape(spec.crs)}</TileMatrixSet>" if spec.crs else "",
            settings=settings,
        )


def _read_extent(dataset_xml: str, grid: Grid, extent: Extent) -> tuple[Array, RasterGeometry]:
    settings = GDAL_SETTINGS | {"GDAL_HTTP_CONNECTTIMEOUT": http_client.CONNECT_TIMEOUT_SECONDS}
    try:
        with (
            rasterio.Env(**settings | {"GDAL_HTTP_MAX_RETRY": 0}),
            rasterio.open(dataset_xml) as raster,
        ):
            if raster.count < 3 or not raster.crs:
                raise PermanentError("the layer doesn't exist, or is not georeferenced RGB")
            layer_geometry = RasterGeometry.from_raster(raster)
            window = layer_geometry.compute_window(grid, extent)
            if not (window.width and window.height):
                raise PermanentError("the layer doesn't intersect the area")
            # With `out_shape` at the grid's resolution, GDAL skips the finer zoom levels.
            window_geometry = RasterGeometry(
                layer_geometry.crs, raster.window_transform(window), (window.height, window.width)
            )
            decimation = max(
                1, grid.cell_size / CELL_PIXELS / window_geometry.compute_resolution(grid.crs)
            )
            height, width = (math.ceil(side / decimation) for side in window_geometry.shape)
            bands = raster.read(
                window=window,
                out_shape=(raster.count, height, width),
                resampling=Resampling.bilinear,
            )
    except RasterioError as error:
        message = " ".join(str(error.__cause__ or error).split())
        # GDAL's advice concerns the XML description, which the user can't change.
        message = message.partition(" Add the HTTP status code")[0]
        # GDAL reports the HTTP status only in its message.
        is_unavailable = re.search(r"HTTP (status|error) code ?: (429|5\d\d)", message)
        raise (UnavailableError if is_unavailable else TransientError)(message) from None
    pixels = np.full((4, height, width), 255, np.uint8)
    pixels[: len(bands)] = bands[:4]
    scale = Affine.scale(window.width / width, window.height / height)
    return pixels, RasterGeometry(
        window_geometry.crs, window_geometry.transform @ scale, (height, width)
    )
