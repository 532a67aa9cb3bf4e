"""Mocks of Overture and the Planetary Computer, whose files are read by range requests."""

import io
import re

import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
import shapely
from rasterio.warp import transform_bounds

from tests.mocks.features import build_page

BOX_FIELDS = ["xmin", "ymin", "xmax", "ymax"]
BLOB_URL_PATTERN = r"http://127\.0\.0\.1:\d+/blob/(?P<account>\w+)/(?P<container>\w+)/[^?]+"
"""Replaces the client's pattern for Azure's host names."""
SIGNATURE = "s3cr3t"


def respond_with_range(content, request):
    start, end = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"]).groups())
    body = content[start : end + 1]
    return 206, body, {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{len(content)}"}


def encode_parquet(table, **options):
    pq.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


class MockOverture:
    """One release, with a file for each of ``layers``, which are in degrees."""

    release = "2026-12-16.0"

    def __init__(self, *layers, row_group_size=2):
        self.layers = layers
        self.files = [
            encode_parquet(self.build_table(layer), row_group_size=row_group_size)
            for layer in layers
        ]

    @staticmethod
    def build_table(layer):
        types = {
            "height": pa.float64(),
            "num_floors": pa.int32(),
            "subtype": pa.string(),
            "is_underground": pa.bool_(),
        }
        columns = {
            name: pa.array(layer.get(name, [None] * len(layer)), data_type, from_pandas=True)
            for name, data_type in types.items()
        }
        boxes = pa.StructArray.from_arrays(list(layer.bounds.to_numpy("f4").T), BOX_FIELDS)
        return pa.table(columns | {"bbox": boxes, "geometry": layer.geometry.to_wkb()})

    def __call__(self, request):
        if request.path == "/catalog.json":
            return {"type": "Catalog", "latest": self.release}
        if f"/{self.release}/" not in request.path:
            return 404, b"<Error><Code>NoSuchKey</Code></Error>"
        if match := re.search(r"theme=buildings/type=building/part-(\d+)", request.path):
            return respond_with_range(self.files[int(match[1])], request)
        rows = [
            {
                "bbox": dict(zip(BOX_FIELDS, layer.total_bounds, strict=True)),
                "assets": {
                    "aws": {
                        "href": f"{self.url}/release/{self.release}/theme=buildings/type={kind}/"
                        f"part-{index}.parquet"
                    }
                },
            }
            for index, layer in enumerate(self.layers)
            for kind in ("building", "building_part")
        ]
        return encode_parquet(pa.Table.from_pylist(rows))


class MockPlanetaryComputer:
    """A STAC API at ``/api/stac/v1``, with one item to a page, whose files need the latest token.

    ``scenes`` holds the ``naip:year``, the date and the path of each GeoTIFF.
    """

    requires_token = True

    def __init__(self, scenes):
        self.scenes, self.token_number = scenes, 0

    @property
    def token(self):
        return f"sp=rl&sig={SIGNATURE}{self.token_number}"

    def build_item(self, index):
        year, date, path = self.scenes[index]
        with rasterio.open(path) as raster:
            outline = shapely.box(*transform_bounds(raster.crs, 4326, *raster.bounds))
        return {
            "id": f"scene-{index}",
            "geometry": outline.__geo_interface__,
            "properties": {"naip:year": str(year), "datetime": f"{date}T16:00:00Z"},
            "assets": {"image": {"href": f"{self.url}/blob/naipeuwest/naip/{index}.tif"}},
        }

    def __call__(self, request):
        if request.path == "/api/sas/v1/token/naipeuwest/naip":
            return {"msft:expiry": "2030-01-01T00:00:00Z", "token": self.token}
        if match := re.fullmatch(r"/blob/naipeuwest/naip/(\d+)\.tif", request.path):
            if self.requires_token and not request.target.endswith(self.token):
                return 403, f"Signature did not match: {request.target}".encode()
            return respond_with_range(self.scenes[int(match[1])][2].read_bytes(), request)
        if request.path.endswith("/collections/ortho"):
            return {"id": "ortho", "license": "CC-BY-4.0", "providers": [{"name": "Survey"}]}
        start, end = request.query.get("datetime", "0/9").split("/")
        box = shapely.box(*map(float, request.query["bbox"].split(",")))
        items = [
            item
            for item in map(self.build_item, range(len(self.scenes)))
            if start <= item["properties"]["datetime"] <= end
            and box.intersects(shapely.geometry.shape(item["geometry"]))
        ]
        return build_page(items, request, self.url, 1)
