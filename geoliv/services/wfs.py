"""The client for the GeoJSON output of a GeoServer WFS 2.0."""

import json
import re
from functools import partial

from geoliv.core.errors import ServiceError
from geoliv.core.grid import Bounds
from geoliv.services.http_client import HttpClient, PermanentError, Response, extract_error_text
from geoliv.services.ogc_features import Feature

_UNKNOWN_LAYER_PATTERN = r"(?i)feature type( \S+)? unknown|unknown (feature )?type"
_MAX_FEATURE_COUNT = 5_000_000


def fetch_wfs_features(
    client: HttpClient, url: str, layer: str, bounds: Bounds, alternative: str
) -> list[Feature] | None:
    """Return every feature of ``layer`` within ``bounds``, or None if the layer doesn't exist.

    Parameters
    ----------
    client, url, layer
        The service, and the feature type's name.
    bounds
        West, south, east and north in EPSG:28992, which is also the CRS of the features.
    alternative
        The catalog setting that avoids this service, which the errors suggest.

    Raises
    ------
    ServiceError
        If a request fails, or the pages are incomplete or overlap.
    """
    params = {
        "service": "WFS",
        "version": "2.0.0",
        "request": "GetFeature",
        "typeName": layer,
        "outputFormat": "application/json",
        "srsName": "EPSG:28992",
        "count": 5000,
        "bbox": ",".join(f"{coordinate:.0f}" for coordinate in bounds) + ",EPSG:28992",
    }
    name = client.service_name
    features: list[Feature] = []
    seen_hashes: set[int] = set()
    total = None
    while total is None or len(features) < total:
        if len(features) > _MAX_FEATURE_COUNT:
            raise ServiceError(
                f"{layer} has over {_MAX_FEATURE_COUNT:,} features. Use {alternative}."
            )
        # The server may cap the page size below `count`, so advance by the received features.
        parse = partial(_parse_page, is_first_page=not features, alternative=alternative)
        if (result := client.get(url, parse, params | {"startIndex": len(features)})) is None:
            return None
        page, page_total = result
        total = page_total if total is None else total
        hashes = {hash(str(feature)) for feature in page}
        # A repeated feature shows that the order is unstable between pages, so others are omitted.
        if hashes & seen_hashes:
            raise ServiceError(f"{name} repeats features of {layer}. Use {alternative}.")
        if not page:
            break
        features += page
        seen_hashes |= hashes
    if total and len(features) < total:
        raise ServiceError(
            f"{name} returned {len(features):,} of {total:,} features of {layer}. "
            f"Run again later, or use {alternative}."
        )
    return features


def _parse_page(
    response: Response, is_first_page: bool, alternative: str
) -> tuple[list[Feature], int | None] | None:
    """Return the page's features and the query's total if it is stated; None without the layer."""
    if response.status == 400:
        # GeoServer sends HTTP 400 for an unknown layer, but also for errors such as failed paging.
        text = extract_error_text(response.body)
        if is_first_page and re.search(_UNKNOWN_LAYER_PATTERN, text):
            return None
        raise PermanentError(f"HTTP 400 {text[:160]}; {alternative} avoids the WFS")
    content = json.loads(response.require_ok())
    features = [
        {"geometry": feature["geometry"], "properties": dict(feature["properties"])}
        for feature in content["features"]
    ]
    total = str(content.get("totalFeatures", content.get("numberMatched")))
    return features, int(total) if total.isdecimal() else None
