"""Benchmark end-to-end commands with a cold cache, on areas far larger than a city.

``copies`` maps a dataset's imagery with a saved model, and then ten shifted copies of it in a VRT.

``country`` trains and maps on a synthetic country: an outline with a mask, and scores in towns.
It skips reading and encoding pixels, which ``copies`` measures: each block's 384 features
per cell are generated from its coordinates. Everything else is the real command.

``start`` times ``geoliv --help`` against ``import torch``.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree.ElementTree import Element, ElementTree, SubElement

import geopandas as gpd
import numpy as np
import onnx
import pandas as pd
import rasterio
import shapely
from timing import measure_python

from geoliv.config import read_dataset
from geoliv.core.grid import RD, Grid
from geoliv.spatial.tiles import find_tiles

GRID, FEATURE_COUNT, TILE_CELLS = Grid(RD), 384, 50

_ENCODER_GRAPH = f"""
<ir_version: 9, opset_import: ["" : 18]>
unused (uint8[n, 3, 100, 100] pixels) => (float[n, {FEATURE_COUNT}] vectors) {{
    values = Cast<to = 1>(pixels)
    means = AveragePool<kernel_shape = [16, 10], strides = [12, 6]>(values)
    vectors = Flatten(means)
}}
"""


def benchmark_copies(args: argparse.Namespace, working_directory: Path) -> None:
    """Print the time per cell and peak memory, for one copy and for many."""
    paths = read_dataset(args.catalog, args.dataset)[1].imagery.path
    vrt = working_directory / "copies.vrt"
    _write_vrt(vrt, [tile for path in paths for tile in find_tiles(path)], args.copies)
    measurements = []
    for name, imagery in {"one": paths, "many": [str(vrt)]}.items():
        catalog, out = (
            _write_catalog(working_directory, imagery={"path": imagery}),
            working_directory / name,
        )
        command = ["predict-grid", "--catalog", catalog, "--model", args.model, "--out", out]
        seconds, peak_gb = measure_python(
            "-m", "geoliv", *command, "--cache", working_directory / f"{name}-cache"
        )
        counts = json.loads((out / "metrics.json").read_text())["cells"]
        cell_count = sum(counts.values()) - counts.get("no_imagery", 0)
        measurements.append(np.array([seconds / cell_count, peak_gb]))
        print(
            f"{cell_count:,} cells: {1000 * seconds / cell_count:.3f} ms per cell, {peak_gb:.2f} GB"
        )
    print(
        "ratios: time per cell {:.2f}, peak memory {:.2f}".format(
            *measurements[1] / measurements[0]
        )
    )


def benchmark_country(args: argparse.Namespace, working_directory: Path) -> None:
    """Print the time, peak memory and disk use of training and mapping."""
    catalog = _write_country(working_directory, args.cells)
    onnx.save(
        onnx.parser.parse_model(_ENCODER_GRAPH), encoder := working_directory / "encoder.onnx"
    )
    out, cache = working_directory / "out", working_directory / "cache"
    command = [__file__, "geoliv", "predict-grid", "--catalog", catalog]
    command += ["--encoder", encoder, "--out", out, "--cache", cache]
    seconds, peak_gb = measure_python(*command)
    metrics = json.loads((out / "metrics.json").read_text())
    cell_count = sum(metrics["cells"].values())
    print(f"synthetic: {cell_count:,} cells, {metrics['cv']['n']:,} scores, {metrics['cells']}")
    print(f"{seconds:.0f} s, peak memory {peak_gb:.2f} GB")
    cube_mb = cell_count * FEATURE_COUNT * 4e-6
    print(f"cache {_get_size_mb(cache):,.0f} MB, of a cube of {cube_mb:,.0f} MB")
    print(
        ", ".join(f"{file.name} {_get_size_mb(file):,.1f} MB" for file in sorted(out.glob("[!.]*")))
    )


def benchmark_startup(args: argparse.Namespace, working_directory: Path) -> None:
    """Print the median start-up times of five runs."""
    help_seconds, torch_seconds = (
        statistics.median(measure_python(*arguments)[0] for _ in range(5))
        for arguments in (["-m", "geoliv", "--help"], ["-c", "import torch"])
    )
    print(
        f"geoliv --help {help_seconds:.3f} s, import torch {torch_seconds:.3f} s, "
        f"ratio {help_seconds / torch_seconds:.3f}"
    )


def _write_vrt(path: Path, tiles: list[str], count: int) -> None:
    """Write ``count`` adjacent copies of ``tiles``, which are north-up RGB at one resolution."""
    tile_bounds = {}
    for tile in tiles:
        with rasterio.open(tile) as raster:
            tile_bounds[tile], size, crs = raster.bounds, raster.res[0], raster.crs
    west, south, _, _ = np.min(list(tile_bounds.values()), axis=0)
    _, _, east, north = np.max(list(tile_bounds.values()), axis=0)

    def to_pixel_attributes(**metres: float) -> dict[str, str]:
        return {name: str(round(length / size)) for name, length in metres.items()}

    root = Element(
        "VRTDataset",
        to_pixel_attributes(rasterXSize=count * (east - west), rasterYSize=north - south),
    )
    SubElement(root, "SRS").text = crs.to_wkt()
    SubElement(root, "GeoTransform").text = f"{west}, {size}, 0, {north}, 0, {-size}"
    for number, colour in enumerate(["Red", "Green", "Blue"], 1):
        band = SubElement(root, "VRTRasterBand", dataType="Byte", band=str(number))
        SubElement(band, "ColorInterp").text = colour
        for shift in np.arange(count) * (east - west):
            for tile, (left, bottom, right, top) in tile_bounds.items():
                source = SubElement(band, "SimpleSource")
                SubElement(source, "SourceFilename").text = tile
                SubElement(source, "SourceBand").text = str(number)
                sides = to_pixel_attributes(xSize=right - left, ySize=top - bottom)
                SubElement(source, "SrcRect", sides | to_pixel_attributes(xOff=0, yOff=0))
                offsets = to_pixel_attributes(xOff=left - west + shift, yOff=north - top)
                SubElement(source, "DstRect", sides | offsets)
    ElementTree(root).write(path)


def _write_country(directory: Path, count: int) -> Path:
    """Write an island of ``count`` cells with lakes, and clustered scores for a tenth of them."""
    rng, angle = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 50_000, endpoint=False)
    radius = np.sqrt(count / np.pi) * GRID.cell_size * (1 + 0.03 * np.sin(40 * angle))
    x, y = 155_000 + radius * np.cos(angle), 463_000 + radius * np.sin(angle)
    island = shapely.Polygon(np.column_stack([x, y]))
    extent = GRID.compute_extent(island.bounds)
    town_centres = rng.uniform(island.bounds[:2], island.bounds[2:], (count // 1000, 2))
    lakes = shapely.union_all(shapely.buffer(shapely.points(town_centres[::20]), 1000))
    gpd.GeoSeries([island], crs=RD).to_file(directory / "area.gpkg")
    gpd.GeoSeries([land := island - lakes], crs=RD).to_file(directory / "mask.gpkg")

    shapely.prepare(land)
    addresses = town_centres[rng.zipf(1.1, count) % len(town_centres)] + rng.normal(
        0, 500, (count, 2)
    )
    scored = GRID.locate_points(*addresses.T).drop_duplicates()
    scored = scored[shapely.contains_xy(land, *GRID.get_centres(scored).T)][: count // 10]
    scores = _compute_signal(scored) + rng.normal(0, 0.5, len(scored))
    pd.DataFrame({"grid_id": GRID.format_ids(scored), "won": scores}).to_csv(
        directory / "s.csv", index=False
    )

    (directory / "imagery").mkdir()
    side = 4 * TILE_CELLS
    grey_pixels = np.full((3, side, side), 128, np.uint8)  # Black would count as nodata.
    profile = {"count": 3, "height": side, "width": side, "dtype": "uint8", "crs": RD}
    profile["compress"] = "deflate"
    for number, tile in enumerate(extent.iter_blocks(TILE_CELLS)):
        if land.intersects(shapely.box(*GRID.get_bounds(tile))):
            path, transform = directory / "imagery" / f"{number}.tif", GRID.get_transform(tile, 4)
            with rasterio.open(path, "w", transform=transform, **profile) as raster:
                raster.write(grey_pixels)
    inputs = {"area": "area.gpkg", "mask": "mask.gpkg", "imagery": "imagery"}
    return _write_catalog(
        directory, **inputs, scores={"path": "s.csv", "column": "won"}, synthetic=True
    )


def _compute_signal(cells: pd.DataFrame) -> np.ndarray:
    return np.sin(cells["col"].to_numpy() / 7) * np.cos(cells["row"].to_numpy() / 5)


def _run_cli_with_synthetic_features(arguments: list[str]) -> None:
    from geoliv.cli.main import main
    from geoliv.features.cube import write_block
    from geoliv.features.imagery import source

    noise = np.random.default_rng(0).standard_normal((10_000, FEATURE_COUNT), np.float32)

    def encode_block(encoder: object, job: source._BlockJob, reader: object, file: Path) -> None:
        cells = job.block.list_cells()
        vectors = noise[np.random.default_rng(job.block).integers(len(noise), size=len(cells))]
        vectors[:, :16] += _compute_signal(cells)[:, None]
        write_block(file, job.block, np.ones(len(cells), bool), vectors, np.ones(len(cells), "f4"))

    source._encode_block = encode_block
    main(arguments)


def _write_catalog(directory: Path, **entry: object) -> Path:
    (path := directory / "data_catalog.yaml").write_text(json.dumps({"datasets": {"large": entry}}))
    return path


def _get_size_mb(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


BENCHMARKS = {"copies": benchmark_copies, "country": benchmark_country, "start": benchmark_startup}

if __name__ == "__main__":
    if sys.argv[1:2] == ["geoliv"]:
        _run_cli_with_synthetic_features(sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="benchmark", required=True)
    subparser = subparsers.add_parser("copies")
    subparser.add_argument("catalog", type=Path)
    subparser.add_argument("dataset")
    subparser.add_argument("--model", required=True, help="the model directory of an earlier run")
    subparser.add_argument("--copies", type=int, default=10)
    subparsers.add_parser("country").add_argument("--cells", type=int, default=4_000_000)
    subparsers.add_parser("start")
    args = parser.parse_args()
    with TemporaryDirectory() as working_directory:
        BENCHMARKS[args.benchmark](args, Path(working_directory))
