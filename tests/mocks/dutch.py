"""Mocks of PDOK and the Leefbaarometer, based on their documentation and third-party reports."""

import io
import re
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio.enums import Resampling
from rasterio.transform import from_bounds
from rasterio.warp import reproject, transform_bounds

from tests.mocks.server import encode_jpeg

LAYERS = [f"{year}_ortho25" for year in (2016, 2017, 2018, 2019, 2020, 2022, 2023, 2024, 2025)]
LAYERS += [f"{year}_orthoHR" for year in range(2021, 2027)] + [
    "2026_quickortho25",
    "Actueel_ortho25",
]
MUNICIPALITIES = [
    ("Delfzijl", "0010", "Groningen"),
    ("Bergen (NH.)", "0373", "Noord-Holland"),
    ("Bergen (L.)", "0893", "Limburg"),
    ("'s-Gravenhage", "0518", "Zuid-Holland"),
    ("Súdwest-Fryslân", "1900", "Fryslân"),
    ("Nuenen, Gerwen en Nederwetten", "0820", "Noord-Brabant"),
    ("Delft", "0503", "Zuid-Holland"),
    ("Amsterdam", "0363", "Noord-Holland"),
    ("Rotterdam", "0599", "Zuid-Holland"),
]
WMS_EXCEPTION = (
    b"<ServiceExceptionReport>"
    b'<ServiceException code="%s">%s</ServiceException>'
    b"</ServiceExceptionReport>"
)
WFS_EXCEPTION = (
    b'<ows:ExceptionReport><ows:Exception exceptionCode="InvalidParameterValue" locator="typeName">'
    b"<ows:ExceptionText>%s</ows:ExceptionText></ows:Exception></ows:ExceptionReport>"
)
MERCATOR_HALF_WIDTH = 20037508.342789244


class MockImageryService:
    """Serves GeoTIFF tiles by WMS, WMTS and XYZ. Each year from 2018 adds 2 to the blue band."""

    def __init__(self, directory):
        self.tiles = {}
        for path in Path(directory).glob("*.tif"):
            with rasterio.open(path) as raster:
                self.crs, self.tiles[path] = raster.crs, shapely.box(*raster.bounds)

    def render_image(self, bounds, crs, width, height):
        pixels = np.full((3, height, width), 255, np.uint8)
        requested_box = shapely.box(*transform_bounds(crs, self.crs, *bounds))
        for path, outline in self.tiles.items():
            with rasterio.open(path) as raster:
                if crs == self.crs and outline.covers(requested_box):
                    window = raster.window(*bounds)
                    raster.read(out=pixels, window=window, resampling=Resampling.bilinear)
                elif outline.intersection(requested_box).area:
                    destination = {
                        "dst_transform": from_bounds(*bounds, width, height),
                        "dst_crs": crs,
                    }
                    reproject(
                        rasterio.band(raster, (1, 2, 3)),
                        pixels,
                        init_dest_nodata=False,
                        **destination,
                    )
        return pixels.transpose(1, 2, 0)

    def __call__(self, request):
        query = request.query
        if tile := re.search(r"/(\d+)/(\d+)/(\d+)\.jpeg", request.path):
            zoom, col, row = map(int, tile.groups())
            tile_size = 2 * MERCATOR_HALF_WIDTH / 2**zoom
            west, north = (
                col * tile_size - MERCATOR_HALF_WIDTH,
                MERCATOR_HALF_WIDTH - row * tile_size,
            )
            return encode_jpeg(
                self.render_image(
                    (west, north - tile_size, west + tile_size, north), "EPSG:3857", 256, 256
                )
            )
        if query["service"] == "WMTS":
            return self.build_wmts_capabilities(query.get("key", ""))
        if query["request"] == "GetCapabilities":
            layers = "".join(f"<Layer><Name>{name}</Name></Layer>" for name in LAYERS)
            return f"<WMS_Capabilities><Name>WMS</Name>{layers}</WMS_Capabilities>".encode()
        width, height = int(query["width"]), int(query["height"])
        if query["layers"] not in LAYERS:
            return WMS_EXCEPTION % (b"LayerNotDefined", b"Invalid layer(s) given")
        if max(width, height) > 2500 or "styles" not in query:
            return 400, WMS_EXCEPTION % (b"", b"Bad request")
        bounds = np.array(query["bbox"].split(","), float)
        if query["crs"] in ("EPSG:4326", "EPSG:3035"):  # Their first axis is northing.
            bounds = bounds[[1, 0, 3, 2]]
        pixels = self.render_image(bounds, query["crs"], width, height)
        blue = pixels[..., 2]
        blue += np.minimum(255 - blue, 2 * abs(int(query["layers"][:4]) - 2018))
        return encode_jpeg(pixels)

    def build_wmts_capabilities(self, key):
        levels = "".join(
            f"<TileMatrix><ows:Identifier>{zoom:02}</ows:Identifier><ScaleDenominator>"
            f"{2 * MERCATOR_HALF_WIDTH / 256 / 2**zoom / 0.00028}</ScaleDenominator>"
            f"<TopLeftCorner>{-MERCATOR_HALF_WIDTH} {MERCATOR_HALF_WIDTH}"
            "</TopLeftCorner><TileWidth>256</TileWidth><TileHeight>256</TileHeight>"
            f"<MatrixWidth>{2**zoom}</MatrixWidth><MatrixHeight>{2**zoom}</MatrixHeight></TileMatrix>"
            for zoom in range(20)
        )
        return f"""<Capabilities xmlns="http://www.opengis.net/wmts/1.0"
            xmlns:ows="http://www.opengis.net/ows/1.1" version="1.0.0"><Contents><Layer>
            <ows:Identifier>ortho</ows:Identifier><Style isDefault="true"><ows:Identifier>default
            </ows:Identifier></Style><Format>image/jpeg</Format><TileMatrixSetLink>
            <TileMatrixSet>EPSG:3857</TileMatrixSet></TileMatrixSetLink>
            <ResourceURL format="image/jpeg" resourceType="tile"
            template="{self.url}/{{TileMatrix}}/{{TileCol}}/{{TileRow}}.jpeg?key={key}"/></Layer>
            <TileMatrixSet><ows:Identifier>EPSG:3857</ows:Identifier>
            <ows:SupportedCRS>urn:ogc:def:crs:EPSG::3857</ows:SupportedCRS>{levels}</TileMatrixSet>
            </Contents></Capabilities>""".encode()


class MockPdokApi:
    """A geocoder whose first result is always wrong, and neighbourhoods in pages of two.

    The outline has five neighbourhoods, west to east. The fourth has the code of a municipality
    that has since been merged into this one, and the fifth is water. A sixth, which belongs to
    the adjacent municipality, overlaps the outline by 5 m.
    """

    def __init__(self, bounds):
        self.outline = shapely.MultiPolygon([shapely.box(*bounds)])

    def __call__(self, request):
        query = request.query
        documents = [
            {
                "id": f"gem-{code * 8}",
                "gemeentenaam": name,
                "gemeentecode": code,
                "provincienaam": province,
            }
            for name, code, province in MUNICIPALITIES
        ]
        if request.path.endswith("/lookup"):
            geometry_fields = {"geometrie_rd": self.outline.wkt} if query.get("fl") == "*" else {}
            documents = [
                document | geometry_fields
                for document in documents
                if document["id"] == query["id"]
            ]
        elif not request.path.endswith("/free"):
            return self.list_neighbourhoods(query, request.path)
        return {"response": {"numFound": len(documents), "docs": documents}}

    def list_neighbourhoods(self, query, path):
        if query.keys() - {"f", "limit", "gemeentecode", "bbox", "cursor"}:
            return 400, {"title": "Bad Request"}
        west, south, east, north = self.outline.bounds
        edges = np.append(np.linspace(west, east - 5, 6), east + 500)
        codes = ["0503"] * 3 + ["1696", "0503", "0599"]
        columns = {
            "buurtcode": [f"BU{code}000{index}" for index, code in enumerate(codes)],
            "buurtnaam": list("abcdef"),
            "wijkcode": "WK",
            "gemeentecode": [f"GM{code}" for code in codes],
            "water": ["NEE"] * 4 + ["JA", "NEE"],
        }
        polygons = shapely.box(edges[:-1], south, edges[1:], north)
        layer = gpd.GeoDataFrame(columns, geometry=polygons, crs=28992).to_crs(4326)
        if "gemeentecode" in query:
            layer = layer[layer["gemeentecode"] == query["gemeentecode"]]
        if "bbox" in query:
            layer = layer[layer.intersects(shapely.box(*map(float, query["bbox"].split(","))))]
        start = int(query.get("cursor", 0))
        end = start + min(2, int(query.get("limit", 10)))
        link = {"rel": "next", "href": f"{self.url}{path}?{urlencode(query | {'cursor': end})}"}
        return layer[start:end].to_geo_dict() | {"links": [link] if end < len(layer) else []}


class MockLeefbaarometer:
    """Scores by ``grid_id`` and ``jaar`` on clipped cells, by WFS and as zip archives.

    ``paging_fault`` affects the WFS pages after the first: ``"error"`` (HTTP 400), ``"empty"``, or
    ``"repeat"`` (``startIndex`` is ignored).
    """

    paging_fault = None
    reports_total = True

    def __init__(self, table, max_page_size=1000):
        x, y = (table["grid_id"].str[start : start + 4].astype(int) * 100 for start in (1, 6))
        clipped = shapely.box(x, y + 30, x + 45, y + 100)
        self.cells = gpd.GeoDataFrame(table, geometry=clipped, crs=28992)
        self.max_page_size = max_page_size

    def __call__(self, request):
        if request.path.endswith(".zip"):
            return self.build_archive("geometrie" in request.path)
        query = request.query
        layer = re.fullmatch(r"lbm3:clippedgridscore(\d\d)", query["typename"])
        cells = self.cells[self.cells["jaar"] == 2000 + int(layer[1])] if layer else []
        if not len(cells):
            return 400, WFS_EXCEPTION % f"Feature type {query['typename']} unknown".encode()
        west, south, east, north = map(float, query["bbox"].split(",")[:4])
        cells, start = cells.cx[west:east, south:north], int(query.get("startindex", 0))
        if start and self.paging_fault == "error":
            return 400, WFS_EXCEPTION % b"Cannot do natural order without a primary key"
        if start:
            start = {"empty": len(cells), "repeat": 0}.get(self.paging_fault, start)
        page = cells[start : start + min(self.max_page_size, int(query["count"]))]
        total = len(cells) if self.reports_total else "unknown"
        return page.drop(columns=["grid_id", "jaar"]).to_geo_dict() | {"totalFeatures": total}

    def build_archive(self, is_geometry):
        # The published ids are not documented to be CBS's cell ids, so these differ from them.
        cells = self.cells.assign(grid_id=self.cells["grid_id"].factorize()[0])
        with (
            zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive,
            TemporaryDirectory() as directory,
        ):
            archive.writestr("__MACOSX/._grid 2024.gpkg", b"\0")
            if is_geometry:
                path = Path(directory, "grid.gpkg")
                cells[["grid_id", "geometry"]].drop_duplicates("grid_id").to_file(path)
                archive.write(path, "geometrie/grid 2024.gpkg")
            else:
                scores = pd.DataFrame(cells.drop(columns="geometry"))
                tables = {
                    "ontwikkeling grids 2002-2024": scores.assign(won=0.0).to_csv(),
                    "scores grids 2002-2024": scores.to_csv(na_rep="NA"),
                    "scores buurten 2002-2024": "bu_code,jaar,won\nBU1,2024,1",
                }
                for name, text in tables.items():
                    archive.writestr(f"open-data/Leefbaarometer-{name}.csv", text)
        return buffer.getvalue()
