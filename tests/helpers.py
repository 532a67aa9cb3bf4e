"""Writers of small synthetic files in real formats, and an in-process CLI runner."""

import json
from pathlib import Path

import numpy as np
import onnx
import rasterio
import yaml
from affine import Affine
from click.testing import CliRunner
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from geoliv.cli.main import main


def run_cli(*arguments):
    """Run ``geoliv`` in this process."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write_catalog(directory=".", **entry):
    path = Path(directory).absolute() / "data_catalog.yaml"
    entry = json.loads(json.dumps(entry, default=str))
    path.write_text(yaml.safe_dump({"datasets": {"town": entry}}))
    return path


def write_raster(path, values, west=0, north=0, size=1, crs="EPSG:28992", roles=None, **profile):
    values = np.asarray(values)
    values = values[None] if values.ndim == 2 else values
    count, height, width = values.shape
    profile = {"transform": Affine(size, 0, west, 0, -size, north), **profile}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", count=count, height=height, width=width, dtype=values.dtype, crs=crs, **profile
    ) as raster:
        raster.write(values)
        if roles:
            raster.colorinterp = [rasterio.enums.ColorInterp[role] for role in roles]
    return Path(path)


def write_vrt(path, west, north, side, sources):
    """Write a square VRT of 1 m pixels. Each source is ``(name, left, top, side)`` in pixels."""
    rectangle = '<{}Rect xOff="{}" yOff="{}" xSize="{side}" ySize="{side}"/>'
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f'<ComplexSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
            f"<SourceBand>{band}</SourceBand>{rectangle.format('Src', 0, 0, side=size)}"
            f"{rectangle.format('Dst', left, top, side=size)}</ComplexSource>"
            for name, left, top, size in sources
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    return write_text(
        path,
        f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}"><SRS>EPSG:28992</SRS>'
        f"<GeoTransform>{west}, 1, 0, {north}, 0, -1</GeoTransform>{bands}</VRTDataset>",
    )


def make_solid_image(colour, height, width):
    return np.tile(np.uint8(colour)[:, None, None], (1, height, width))


def write_text(path, text):
    Path(path).write_bytes(text.encode())
    return Path(path)


def read_directory_contents(directory):
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def write_photo(
    path, seed=0, size=(80, 60), lon=None, lat=None, heading=None, focal_length=None, **save_options
):
    def to_sexagesimal(degrees):
        if np.isnan(degrees):
            return (IFDRational(0, 0),) * 3
        minutes, seconds = divmod(abs(degrees) * 3600, 60)
        return (*divmod(minutes, 60), round(seconds, 4))

    exif = Image.Exif()
    if lon is not None:
        exif[0x8825] = {
            1: "NS"[lat < 0],
            2: to_sexagesimal(lat),
            3: "EW"[lon < 0],
            4: to_sexagesimal(lon),
        }
        exif[0x8825] |= {17: heading} if heading else {}
    if focal_length:
        exif[0x8769] = {0x920A: focal_length}
    colours = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(colours).resize(size).save(path, exif=exif.tobytes(), **save_options)
    return Path(path)


COLOUR_ENCODER_GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
colours (uint8[n, 3, {0}, {0}] pixels) => (float[n, 12] vectors) {{
    values = Cast<to = 1>(pixels)
    quadrants = AveragePool<kernel_shape = [{1}, {1}], strides = [{1}, {1}]>(values)
    vectors = Flatten(quadrants)
}}
"""


def write_colour_encoder(path, side):
    """Write an ONNX encoder that returns the mean colour of each quadrant of an image."""
    onnx.save(onnx.parser.parse_model(COLOUR_ENCODER_GRAPH.format(side, side // 2)), path)
    return str(path)
