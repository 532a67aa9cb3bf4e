"""The client for OGC API Features, and for STAC searches, whose pages have the same form."""

import json
from collections.abc import Mapping
from typing import Any

import geopandas as gpd
import shapely

from geoliv.core.errors import ServiceError
from geoliv.core.grid import RD, Bounds
from geoliv.services.http_client import HttpClient, Response

type Feature = dict[str, Any]
"""A GeoJSON feature."""

_RD_URI = "http://www.opengis.net/def/crs/EPSG/0/28992"
_PDOK_PAGE_SIZE = 1000
_MAX_PAGE_COUNT = 1000


def fetch_page(
    client: HttpClient, url: str, params: Mapping[str, Any] | None = None
) -> tuple[list[Feature], str | None]:
    """Return the features of the page at ``url`` with ``params``, and the next page's URL."""
    return client.get(url, _parse_page, params)


def fetch_features(client: HttpClient, url: str, params: Mapping[str, Any]) -> list[Feature]:
    """Return the features of every page of the query ``params`` at ``url``.

    Raises
    ------
    ServiceError
        If a request fails, or the ``next`` links don't end.
    """
    features, next_url = fetch_page(client, url, params)
    visited_urls: set[str] = set()
    while next_url:
        if next_url in visited_urls or len(visited_urls) >= _MAX_PAGE_COUNT:
            raise ServiceError(
                f"{client.service_name} has returned {len(visited_urls) + 1:,} pages without "
                "reaching the last one. Run again later, or use a smaller `area:`."
            )
        visited_urls.add(next_url)
        page, next_url = fetch_page(client, next_url)
        features += page
    return features


def fetch_pdok_layer(
    client: HttpClient, base_url: str, collection: str, bounds: Bounds, **filters: object
) -> gpd.GeoDataFrame:
    """Return the features of one of PDOK's collections that intersect ``bounds``.

    Parameters
    ----------
    client, base_url, collection
        The API, and the id of the collection.
    bounds
        West, south, east and north in EPSG:28992, in metres.
    **filters
        The required value of each of these properties.

    Returns
    -------
    geopandas.GeoDataFrame
        The properties and geometries in EPSG:28992, indexed by unique feature id.

    Raises
    ------
    ServiceError
        If a request fails, or the features lie elsewhere.
    """
    bbox = ",".join(f"{coordinate:.0f}" for coordinate in bounds)
    params = {"f": "json", "limit": _PDOK_PAGE_SIZE, "crs": _RD_URI, "bbox-crs": _RD_URI}
    url = f"{base_url.rstrip('/')}/collections/{collection}/items"
    features = fetch_features(client, url, params | {"bbox": bbox} | filters)
    by_id = {str(feature["id"]): feature for feature in features if feature["geometry"]}
    if not by_id:
        return gpd.GeoDataFrame(geometry=[], crs=RD)
    layer = gpd.GeoDataFrame.from_features(by_id.values(), RD).set_axis(list(by_id))
    if not shapely.box(*layer.total_bounds).intersects(shapely.box(*bounds)):
        raise ServiceError(
            f"{client.service_name} returned features outside the requested bounds, {bbox} in "
            "EPSG:28992. Check its `url:`."
        )
    return layer


def _parse_page(response: Response) -> tuple[list[Feature], str | None]:
    content = json.loads(response.require_ok())
    features = [
        feature | {"id": feature["id"], "geometry": feature["geometry"]}
        for feature in content["features"]
    ]
    if content.get("numberReturned", len(features)) != len(features):
        raise ValueError("the page is incomplete")
    next_urls = (link["href"] for link in content["links"] if link["rel"] == "next")
    return features, next(next_urls, None)
