"""The client for a Dutch municipality's outline and neighbourhoods, from PDOK."""

import json
import re
import unicodedata
from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import shapely

from geoliv.config.services import Municipality
from geoliv.core.errors import InputError, ServiceError, format_list
from geoliv.core.grid import RD
from geoliv.services.http_client import Response
from geoliv.services.ogc_features import fetch_features, fetch_page
from geoliv.services.store import DownloadStore, Provenance, resolve_url
from geoliv.spatial.crs import LONLAT, transform_bounds
from geoliv.spatial.writers import write_layer

_DEFAULT_URL = "https://api.pdok.nl"
_GEOCODER_PATH = "/bzk/locatieserver/search/v3_1"
_NEIGHBOURHOODS_PATH = "/cbs/wijken-en-buurten-2024/ogc/v1/collections/buurten/items"
_NAME_ALIASES = {"denhaag": "'s-Gravenhage", "denbosch": "'s-Hertogenbosch"}
_PROVINCES = {
    *("drenthe", "flevoland", "fryslan", "gelderland", "groningen", "limburg", "noordbrabant"),
    *("noordholland", "overijssel", "utrecht", "zeeland", "zuidholland"),
}
_PROVINCE_ALIASES = {"friesland": "fryslan", "brabant": "noordbrabant"}
_NEIGHBOURHOODS_SERVICE_NAME = "PDOK's neighbourhood service"
_REMEDY = "Use a vector file as `area:`."

type _Document = dict[str, Any]
"""One result of the geocoder."""


def fetch_municipality(spec: Municipality, downloads: DownloadStore) -> tuple[Path, Provenance]:
    """Download the outline and the neighbourhoods of ``spec.municipality`` into ``downloads``.

    Returns
    -------
    tuple
        The path of ``area.gpkg``, whose directory also contains ``neighbourhoods.gpkg``, and the
        provenance. Both files are in EPSG:28992.

    Raises
    ------
    InputError
        If the name is unknown or ambiguous.
    ServiceError
        If a request fails.
    """
    url = resolve_url(spec, "pdok_api", _DEFAULT_URL).rstrip("/")
    document = _geocode_municipality(spec.municipality, url, downloads)
    name = document["gemeentenaam"]
    store = downloads.get_substore(f"area {name}", url, document["id"])

    fetch_outline = partial(_fetch_outline, document, url, store)

    def write_neighbourhoods(path: Path) -> None:
        write_layer(path, "neighbourhoods", _fetch_neighbourhoods(fetch_outline(), url, store), {})

    area_path = store.ensure_file(
        "area.gpkg", lambda path: write_layer(path, "area", fetch_outline(), {})
    )
    store.ensure_file("neighbourhoods.gpkg", write_neighbourhoods)
    return area_path, store.record_provenance(
        url, input="area", service="pdok", name=name, licence="CC BY 4.0", credit="Kadaster and CBS"
    )


def fetch_municipality_sample(
    spec: Municipality, store: DownloadStore
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """Return the outline of ``spec.municipality`` and one neighbourhood, in three requests.

    It raises the errors of `fetch_municipality`.
    """
    url = resolve_url(spec, "pdok_api", _DEFAULT_URL).rstrip("/")
    outline = _fetch_outline(_geocode_municipality(spec.municipality, url, store), url, store)
    client = store.create_client(_NEIGHBOURHOODS_SERVICE_NAME)
    features, _ = fetch_page(client, url + _NEIGHBOURHOODS_PATH, _build_query(outline, page_size=1))
    return outline, _build_neighbourhood_layer(features, outline)


def _query_geocoder(store: DownloadStore, url: str, path: str, **params: object) -> list[_Document]:
    def parse_documents(response: Response) -> list[_Document]:
        return list(json.loads(response.require_ok())["response"]["docs"])

    client = store.create_client("PDOK's geocoder")
    fetch = partial(client.get, url + _GEOCODER_PATH + path, parse_documents, params)
    return store.ensure_response((path, params), fetch)


def _geocode_municipality(text: str, url: str, downloads: DownloadStore) -> _Document:
    """Return the one municipality that ``text``, as ``NAME`` or ``NAME, PROVINCE``, denotes."""
    name, province = _split_province(text)
    name = _NAME_ALIASES.get(_normalise_name(name), name)
    # Quotes and brackets are operators in the geocoder's query syntax.
    terms = " ".join(re.findall(r"\w+", name))
    store = downloads.get_substore("names", url)
    candidates = _query_geocoder(store, url, "/free", q=terms, fq="type:gemeente", rows=10)

    # The search is fuzzy and can rank another municipality first, so the name must match exactly.
    matches = [document for document in candidates if _matches_name(document, name, province)]
    if len(matches) > 1:
        raise InputError(
            f"Several municipalities are named {name!r}. Use one of: {_format_choices(matches)}."
        )
    if not matches:
        hint = f"Did you mean one of: {_format_choices(candidates[:5])}?"
        raise InputError(
            f"No Dutch municipality is named {text!r}. "
            + (hint if candidates else "Check the spelling.")
        )
    return matches[0]


def _split_province(text: str) -> tuple[str, str]:
    """Split a trailing province from ``text``. Any other comma is a part of the name."""
    name, _, suffix = text.rpartition(",")
    province = _PROVINCE_ALIASES.get(key := _normalise_name(suffix), key)
    return (name.strip(), province) if name and province in _PROVINCES else (text.strip(), "")


def _normalise_name(name: str) -> str:
    """Reduce ``name`` to lower-case ASCII letters and digits, without the prefix "gemeente"."""
    name = unicodedata.normalize("NFKD", name).lower().removeprefix("gemeente ")
    return re.sub(r"[^a-z0-9]", "", name)


def _matches_name(document: _Document, name: str, province: str) -> bool:
    # Official names can have a disambiguating suffix, as in "Bergen (L.)".
    spellings = document["gemeentenaam"], document["gemeentenaam"].split("(")[0]
    matches_province = province in ("", _normalise_name(document["provincienaam"]))
    return matches_province and _normalise_name(name) in map(_normalise_name, spellings)


def _format_choices(documents: list[_Document]) -> str:
    return format_list(map('"{gemeentenaam}, {provincienaam}"'.format_map, documents))


def _fetch_outline(document: _Document, url: str, store: DownloadStore) -> gpd.GeoDataFrame:
    name = document["gemeentenaam"]
    results = _query_geocoder(store, url, "/lookup", id=document["id"], fl="*")
    if len(results) != 1 or "geometrie_rd" not in results[0]:
        raise ServiceError(f"PDOK returned no outline of {name}. {_REMEDY}")
    return gpd.GeoDataFrame(
        {"name": [name], "code": [f"GM{document['gemeentecode']}"]},
        geometry=gpd.GeoSeries.from_wkt([results[0]["geometrie_rd"]], crs=RD),
    )


def _fetch_neighbourhoods(
    outline: gpd.GeoDataFrame, url: str, store: DownloadStore
) -> gpd.GeoDataFrame:
    """Return the land neighbourhoods that lie mostly within ``outline``.

    Their municipal codes are those of 2024, which differ from today's after a merger.
    """
    # The pages are not stored: they are mostly statistics that aren't used.
    client, query = store.create_client(_NEIGHBOURHOODS_SERVICE_NAME), _build_query(outline, 1000)
    features = fetch_features(client, url + _NEIGHBOURHOODS_PATH, query)
    layer = _build_neighbourhood_layer(features, outline)
    polygons = layer.geometry.make_valid()
    overlap = polygons.intersection(shapely.make_valid(outline.geometry.item())).area
    is_selected = (overlap > polygons.area / 2) & (layer["water"] != "JA")
    return layer[is_selected].drop(columns="water")


def _build_query(outline: gpd.GeoDataFrame, page_size: int) -> dict[str, object]:
    bounds = transform_bounds(tuple(outline.total_bounds), RD, LONLAT)
    bbox = ",".join(f"{coordinate:.6f}" for coordinate in bounds)
    return {"f": "json", "limit": page_size, "bbox": bbox}


def _build_neighbourhood_layer(features: list[Any], outline: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    if not features:
        raise ServiceError(f"PDOK lists no neighbourhood in {outline['name'].item()}. {_REMEDY}")
    columns = ["buurtcode", "buurtnaam", "wijkcode", "water", "geometry"]
    return gpd.GeoDataFrame.from_features(features, LONLAT, columns).to_crs(RD)
