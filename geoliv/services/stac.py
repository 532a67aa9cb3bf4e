"""The client for the GeoTIFF imagery of a STAC API, such as the Planetary Computer's NAIP."""

import io
import json
import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.enums import Resampling
from rasterio.errors import RasterioError
from rasterio.warp import reproject

from geoliv.config.services import ImageryService
from geoliv.core.errors import GeolivError, InputError, ServiceError, format_list
from geoliv.core.grid import CELL_PIXELS, Array, Extent, Grid
from geoliv.services.http_client import (
    ForbiddenError,
    HttpClient,
    Response,
    TransientError,
)
from geoliv.services.ogc_features import Feature, fetch_features, fetch_page
from geoliv.services.remote_file import RemoteFile
from geoliv.services.store import DownloadStore
from geoliv.spatial.crs import LONLAT, transform_bounds
from geoliv.spatial.rasters import GDAL_SETTINGS, RasterGeometry, get_display_name

_SERVICE_NAME = "The STAC service"
_DEFAULT_ASSETS = "image", "visual"
_PAGE_SIZE = 100
_PLANETARY_COMPUTER_PATH = "/api/stac/v1"
_BLOB_URL_PATTERN = (
    r"https://(?P<account>\w+)\.blob\.core\.windows\.net/(?P<container>[\w-]+)/[^?]+"
)
_NAIP_TERMS = {"licence": "Public domain", "credit": "USDA Farm Service Agency (NAIP)"}
"""The Planetary Computer's metadata says "proprietary", which is STAC's term for "other"."""
_WINDOW_MARGIN = 8
"""Source pixels around a tile, which the resampling kernels need."""


class _Scene(NamedTuple):
    url: str
    outline: shapely.Geometry
    """In degrees."""


def fetch_collection_terms(spec: ImageryService, store: DownloadStore) -> dict[str, str]:
    """Return the ``licence`` and ``credit`` of ``spec``, with its collection's as the defaults."""

    def parse_terms(response: Response) -> dict[str, str]:
        collection = json.loads(response.require_ok())
        names = [provider["name"] for provider in collection.get("providers") or ()]
        return {"licence": collection["license"], "credit": ", ".join(names) or collection["id"]}

    def fetch_terms() -> dict[str, str]:
        client = store.create_client(_SERVICE_NAME)
        return client.get(_build_url(spec, client, f"collections/{spec.collection}"), parse_terms)

    terms = (
        _NAIP_TERMS if spec.collection == "naip" else store.ensure_response("terms", fetch_terms)
    )
    return terms | spec.model_dump(include={"licence", "credit"}, exclude_unset=True)


class StacReader:
    """An `ImageReader` that mosaics the items of ``spec.year``, with the latest on top.

    GDAL reads the files through ``client``, so it never receives a URL or a token.

    Parameters
    ----------
    spec, grid
        The collection, and the grid to whose pixels it is resampled.
    area
        The cells for which construction searches the items.
    store
        Creates the client. Nothing is stored.

    Raises
    ------
    InputError
        If no item of that year covers ``area``, or the items lack the asset.
    ServiceError
        If a request fails.
    """

    def __init__(
        self, spec: ImageryService, grid: Grid, area: Extent, store: DownloadStore
    ) -> None:
        self._spec, self._grid, self._client = spec, grid, store.create_client(_SERVICE_NAME)
        self._get_token = cache(self._fetch_token)
        self._open_file = cache(lambda url: RemoteFile(partial(self._read_range, url)))
        self._scenes = [self._build_scene(item) for item in self._search_items(area)]

    def __call__(self, extent: Extent) -> tuple[Array, RasterGeometry]:
        """Return the RGBA pixels of ``extent`` on the grid, and their geometry."""
        geometry = RasterGeometry.from_grid(self._grid, extent, CELL_PIXELS)
        west, south, east, north = geometry.compute_bounds(LONLAT)
        spans = [(west, east)] if west <= east else [(west, 180), (-180, east)]
        outline = shapely.MultiPolygon([shapely.box(w, south, e, north) for w, e in spans])
        pixels = np.zeros((4, *geometry.shape), np.uint8)
        for scene in self._scenes:
            # Black pixels may be the unmasked border of the scenes above.
            if (is_empty := ~pixels[:3].any(axis=0)).any() and scene.outline.intersects(outline):
                layer = self._read_scene(scene.url, extent, geometry)
                np.copyto(pixels, layer, where=is_empty & (layer[3] > 127))
        return pixels, geometry

    def _search_items(self, area: Extent) -> list[Feature]:
        spec, client, year = self._spec, self._client, self._spec.year or 0
        bounds = transform_bounds(self._grid.get_bounds(area), self._grid.crs, LONLAT)
        bbox = ",".join(f"{coordinate:.6f}" for coordinate in bounds)
        url = _build_url(spec, client, "search")
        params = {"collections": spec.collection, "bbox": bbox, "limit": _PAGE_SIZE}
        # The flights of one year's campaign can slip into the next.
        period = {"datetime": f"{year}-01-01T00:00:00Z/{year + 1}-12-31T23:59:59Z"}
        items = fetch_features(client, url, params | period)
        if items := [item for item in items if _get_year(item) == str(year) and item["geometry"]]:
            return sorted(items, key=lambda item: (_get_date(item), item["id"]), reverse=True)
        years = sorted(set(map(_get_year, fetch_page(client, url, params)[0])))
        remedy = f"It has: {format_list(years, 30)}." if years else "Check its name and `area:`."
        raise InputError(
            f"Collection {spec.collection!r} has no imagery of {year} in the area. {remedy}"
        )

    def _build_scene(self, item: Feature) -> _Scene:
        assets = item.get("assets", {})
        names = [self._spec.asset] if self._spec.asset else _DEFAULT_ASSETS
        if (name := next((name for name in names if name in assets), None)) is None:
            raise InputError(
                f"Item {item['id']} has no asset {' or '.join(map(repr, names))}. Set `asset:` to "
                f"the RGB GeoTIFF among: {format_list(assets)}."
            )
        if not re.match(r"https?://", url := str(assets[name].get("href"))):
            raise InputError(
                f"Asset {name!r} of item {item['id']} has no HTTP URL; it may be in a "
                "requester-pays bucket. Use a catalog with public files."
            )
        return _Scene(url, shapely.geometry.shape(item["geometry"]))

    def _fetch_token(self, account: str, container: str) -> str:
        def parse_token(response: Response) -> str:
            # The default error for a malformed response would quote its token.
            try:
                return str(json.loads(response.require_ok())["token"])
            except ValueError, LookupError, TypeError:
                raise TransientError("malformed response to a token request") from None

        root_url = str(self._spec.url).rstrip("/").removesuffix(_PLANETARY_COMPUTER_PATH)
        return self._client.get(f"{root_url}/api/sas/v1/token/{account}/{container}", parse_token)

    def _read_range(self, url: str, offset: int, byte_count: int) -> tuple[bytes, int]:
        client, blob = self._client, re.fullmatch(_BLOB_URL_PATTERN, url)
        if not (blob and str(self._spec.url).rstrip("/").endswith(_PLANETARY_COMPUTER_PATH)):
            return client.get_range(url, offset, byte_count)

        def read_signed() -> tuple[bytes, int]:
            token = self._get_token(blob["account"], blob["container"])
            client.add_secret(token)
            try:
                return client.get_range_once(f"{url}?{token}", offset, byte_count)
            except ForbiddenError as error:  # The token has expired.
                self._get_token.cache_clear()
                raise TransientError(str(error)) from None

        return client.call_with_retries(read_signed)

    def _read_scene(self, url: str, extent: Extent, target: RasterGeometry) -> Array:
        """Return the RGBA pixels of the file at ``url``, resampled to ``target``."""
        name, file = get_display_name(url), self._open_file(url)
        errors: list[GeolivError] = []
        base_name = name.rpartition("/")[2]

        def open_stream(path: str, mode: str = "rb") -> _CallbackStream:
            if path != base_name:  # GDAL also looks for sidecar files.
                raise FileNotFoundError(path)
            return _CallbackStream(file, errors.append)

        try:
            with (
                rasterio.Env(**GDAL_SETTINGS | {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}),
                rasterio.open(base_name, driver="GTiff", opener=open_stream) as raster,
            ):
                pixels = self._resample_raster(raster, name, extent, target)
        except RasterioError as error:
            errors.append(
                ServiceError(
                    f"{name} can't be read as a GeoTIFF ({error.__cause__ or error}). Check "
                    "`asset:`, or run again later."
                )
            )
        if errors:
            raise errors[0]
        return pixels

    def _resample_raster(
        self, raster: rasterio.DatasetReader, name: str, extent: Extent, target: RasterGeometry
    ) -> Array:
        grid, bands = self._grid, self._spec.bands
        if raster.count < max(bands) or set(raster.dtypes) != {"uint8"}:
            raise InputError(
                f"{name} has {raster.count} band(s) of {raster.dtypes[0]}, and uint8 bands "
                f"{list(bands)} are required. Set `asset:` to an RGB image, or set `bands:`."
            )
        source = RasterGeometry.from_raster(raster)
        window = source.compute_window(grid, extent, _WINDOW_MARGIN)
        pixels = np.zeros((4, *target.shape), np.uint8)
        if not (window.width and window.height):
            return pixels
        # With `out_shape` at the grid's resolution, GDAL downloads only an overview.
        decimation = max(1, grid.cell_size / CELL_PIXELS / source.compute_resolution(grid.crs))
        height, width = (math.ceil(side / decimation) for side in (window.height, window.width))
        rgb = raster.read(
            bands, window=window, out_shape=(3, height, width), resampling=Resampling.average
        )
        # A near-infrared band can be tagged as alpha, so any positive value is opaque.
        is_valid = raster.read_masks(bands, window=window, out_shape=rgb.shape).any(axis=0)
        scale = Affine.scale(window.width / width, window.height / height)
        reproject(
            np.concatenate([rgb, is_valid[None] * np.uint8(255)]),
            pixels,
            src_crs=source.crs,
            src_transform=raster.window_transform(window) @ scale,
            src_alpha=4,
            dst_crs=target.crs,
            dst_transform=target.transform,
            dst_alpha=4,
            resampling=Resampling.bilinear,
        )
        return pixels


class _CallbackStream(io.BufferedReader):
    """A stream for GDAL's C callbacks, which can't raise: an error goes to ``on_error``."""

    def __init__(self, file: RemoteFile, on_error: Callable[[GeolivError], None]) -> None:
        super().__init__(file.open().detach())
        self._on_error, self._has_failed = on_error, False

    def read(self, size: int | None = -1) -> bytes:
        try:
            return b"" if self._has_failed else super().read(size)
        except GeolivError as error:
            self._has_failed = True
            self._on_error(error)
            return b""


def _build_url(spec: ImageryService, client: HttpClient, path: str) -> str:
    base_url, separator, query = client.expand_secrets(str(spec.url)).partition("?")
    return f"{base_url.rstrip('/')}/{path}{separator}{query}"


def _get_date(item: Feature) -> str:
    properties = item.get("properties", {})
    return str(properties.get("datetime") or properties.get("start_datetime"))


def _get_year(item: Feature) -> str:
    return str(item.get("properties", {}).get("naip:year") or _get_date(item)[:4])
