"""Mocks of the BAG, 3DBAG and CBS's cell statistics, based on their documentation."""

from urllib.parse import urlencode

import geopandas as gpd
import shapely

from tests.mocks.dutch import WFS_EXCEPTION

RD_URI = "http://www.opengis.net/def/crs/EPSG/0/28992"


def select_in_bbox(layer, bbox):
    return layer[layer.intersects(shapely.box(*map(float, bbox.split(",")[:4])))]


def build_page(features, request, base_url, max_page_size):
    """Return one page of the sequence ``features``, with a cursor link and no total."""
    start = int(request.query.get("cursor", 0))
    end = start + min(max_page_size, int(request.query.get("limit", 10)))
    href = f"{base_url}{request.path}?{urlencode(request.query | {'cursor': end})}"
    page = features[start:end]
    page = page if isinstance(page, list) else page.to_geo_dict()["features"]
    links = [{"rel": "next", "href": href}] if end < len(features) else []
    return {"features": page, "numberReturned": len(page), "links": links}


class MockPdokCollection:
    """One collection of PDOK's OGC API Features. ``layer`` is in EPSG:28992."""

    def __init__(self, name, layer, max_page_size=1000):
        self.name, self.layer, self.max_page_size = name, layer, max_page_size

    def __call__(self, request):
        query, layer = request.query, self.layer
        if request.path != f"/collections/{self.name}/items":
            return 404, {"title": "Not Found"}
        filters = {"jaarcode"} & set(layer)
        if query.keys() - {"f", "limit", "bbox", "bbox-crs", "crs", "cursor"} - filters:
            return 400, {"title": "Bad Request", "detail": "unknown query parameter(s)"}
        if "jaarcode" in query:
            layer = layer[layer["jaarcode"] == int(query["jaarcode"])]
        is_rd_bbox = query.get("bbox-crs") == RD_URI
        layer = select_in_bbox(layer if is_rd_bbox else layer.to_crs(4326), query["bbox"])
        layer = layer if is_rd_bbox and query.get("crs") == RD_URI else layer.to_crs(4326)
        return build_page(layer, request, self.url, self.max_page_size)


def build_bag_mock(geometries, max_page_size=1000, **fields):
    """Return the BAG with ``geometries``. ``fields`` replace the defaults of a house."""
    defaults = {
        "identificatie": [f"0503100{index:09}" for index in range(len(geometries))],
        "status": "Pand in gebruik",
        "gebruiksdoel": "woonfunctie",
        "bouwjaar": 1970,
        "aantal_verblijfsobjecten": 1,
    }
    layer = gpd.GeoDataFrame(defaults | fields, geometry=list(geometries), crs=28992)
    return MockPdokCollection("pand", layer, max_page_size)


def build_cbs_mock(table, max_page_size=1000):
    """Return CBS's cells for ``table``, which has ``crs28992res100m`` and ``jaarcode``."""
    ids = table["crs28992res100m"]
    x, y = (ids.str[start : start + 4].astype(int) * 100 for start in (1, 6))
    layer = gpd.GeoDataFrame(table, geometry=shapely.box(x, y, x + 100, y + 100), crs=28992)
    return MockPdokCollection("vierkant100", layer, max_page_size)


class MockHeights:
    """3DBAG's WFS, with a part for each row of ``bag.layer``, on ground 2 m below the datum."""

    def __init__(self, bag, heights, storeys=None, max_page_size=1000):
        fields = {
            "identificatie": "NL.IMBAG.Pand." + bag.layer["identificatie"],
            "b3_h_70p": [height - 2 for height in heights],
            "b3_h_maaiveld": -2.0,
            "b3_bouwlagen": storeys,
        }
        self.layer = gpd.GeoDataFrame(fields, geometry=bag.layer.geometry)
        self.max_page_size = max_page_size

    def __call__(self, request):
        query = request.query
        if query["typename"] != "BAG3D:lod12":
            return 400, WFS_EXCEPTION % b"Feature type unknown"
        parts, start = select_in_bbox(self.layer, query["bbox"]), int(query["startindex"])
        page = parts[start : start + min(self.max_page_size, int(query["count"]))]
        return page.to_geo_dict() | {"totalFeatures": len(parts)}
