"""Benchmark the building features against momepy, or on a large synthetic file."""

import argparse
import json
import math
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from timing import measure_python, print_rates

from geoliv.core.grid import RD, Grid
from geoliv.features.buildings.morphology import (
    Outlines,
    find_shared_walls,
    measure_shapes,
    split_by_cell,
)

ROW_LENGTH, BUILDINGS_PER_KM2 = 5, 300
"""The synthetic houses stand in rows, at the density of the Netherlands."""

SCALE_SCRIPT = """
import sys, time
from pathlib import Path
from geoliv.features.feature_set import FeatureSet
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.request import resolve_request

directory = Path(sys.argv[1])
buildings = {"path": directory / "buildings.parquet", "units": "units", "height": "height"}
request, context = resolve_request({"buildings": buildings}, {"cache": directory / "cache"})
start = time.process_time()
inputs = load_inputs(request.dataset, None, context)
features = FeatureSet.build([inputs.buildings], inputs.grid, inputs.cells, context)
areas, _ = features.map_rows(lambda rows: rows.array[:, 0], "area", "Pooling", context)
result = [time.process_time() - start, len(areas), float(areas.sum(dtype=float))]
(directory / "result.json").write_text(str(result))
"""


def read_comparable_footprints(path: Path, count: int | None) -> gpd.GeoDataFrame:
    """Return the first ``count`` footprints of the GeoParquet ``path`` that momepy can measure.

    It refuses multipolygons, and finds no shared wall between footprints that overlap.
    """
    footprints = gpd.read_parquet(path).geometry[:count]
    footprints = footprints[(footprints.geom_type == "Polygon") & footprints.is_valid]
    footprints = footprints.remove_repeated_points().reset_index(drop=True)
    overlapping = footprints.sindex.query(footprints, "overlaps")[0]
    return footprints.drop(overlapping).reset_index(drop=True).to_frame("geometry")


def compare_with_momepy(args: argparse.Namespace) -> None:
    """Time the measures that both compute on one core, and assert that they are equal."""
    footprints = read_comparable_footprints(args.footprints, args.count)
    start = time.process_time()
    outlines = Outlines.from_polygons(footprints.geometry.to_numpy())
    # momepy's walls must coincide. The time hardly depends on the tolerance.
    owners, _, lengths = find_shared_walls(outlines, tolerance=1e-9)
    shared_walls = np.bincount(owners, lengths, len(footprints))
    measures = measure_shapes(outlines).assign(shared_walls=shared_walls)
    cell_areas = split_by_cell(outlines, Grid(footprints.crs)).groupby(["col", "row"])["area"].sum()
    seconds = time.process_time() - start

    with TemporaryDirectory() as directory:
        footprints.to_parquet(Path(directory, "footprints.parquet"))
        command = [args.momepy, Path(__file__).with_name("momepy_peer.py"), directory]
        baseline_seconds = float(subprocess.check_output(command))
        expected = pd.read_parquet(Path(directory, "measures.parquet"))
        expected_areas = pd.read_parquet(Path(directory, "cell_areas.parquet"))["area"]
    print_rates(
        "buildings", len(footprints) / seconds, "momepy", len(footprints) / baseline_seconds
    )
    for name, values in expected.items():
        np.testing.assert_allclose(measures[name], values, 1e-6, 1e-5, err_msg=str(name))
    np.testing.assert_allclose(*cell_areas.align(expected_areas, fill_value=0), 1e-6, 1e-5)
    print(f"equal on {len(footprints):,} footprints: {', '.join(expected)} and area per cell")


def write_synthetic_buildings(path: Path, count: int) -> float:
    """Write about ``count`` houses in random order and without an index; return their area."""
    rng, side = np.random.default_rng(0), 1000 * math.sqrt(count / BUILDINGS_PER_KM2)
    column = {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": RD.to_json_dict()}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    fields = {"geometry": pa.binary(), "units": pa.int64(), "height": pa.float64()}
    schema = pa.schema(fields, {"geo": json.dumps(geo)})
    outline = np.array([0, 6, 6 + 10j, 4 + 10j, 4 + 13j, 13j])  # 72 m², with an extension.
    row = outline + 6 * np.arange(ROW_LENGTH)[:, None]
    row_count = count // ROW_LENGTH
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, row_count, 20_000):
            x, y, turns = rng.random((3, min(20_000, row_count - start), 1, 1))
            origins = 50_000 + 350_000j + side * (x + 1j * y)
            points = (origins + row * np.exp(2j * np.pi * turns)).reshape(-1, len(outline))
            polygons = shapely.polygons(np.dstack([points.real, points.imag]))
            units, heights = rng.integers(0, 4, len(points)), rng.uniform(5, 15, len(points))
            writer.write_table(pa.table([shapely.to_wkb(polygons), units, heights], schema=schema))
    return 72.0 * row_count * ROW_LENGTH


def measure_scale(args: argparse.Namespace) -> None:
    """Time all features of every cell with a cold cache, for each of ``args.counts``."""
    for count in args.counts:
        with TemporaryDirectory() as directory:
            expected_area = write_synthetic_buildings(Path(directory, "buildings.parquet"), count)
            seconds, peak_gb = measure_python("-c", SCALE_SCRIPT, directory)
            cpu_seconds, cell_count, area = json.loads(Path(directory, "result.json").read_text())
        np.testing.assert_allclose(area, expected_area, rtol=1e-6)
        print(
            f"{count:,} synthetic buildings in {cell_count:,} cells: {seconds:.1f} s, "
            f"{peak_gb:.2f} GB, {1e6 * cpu_seconds / count:.0f} CPU microseconds each"
        )


parser = argparse.ArgumentParser(description=__doc__)
modes = parser.add_subparsers(required=True)
peer = modes.add_parser("momepy", help=compare_with_momepy.__doc__)
peer.add_argument("footprints", type=Path, help="GeoParquet, in a CRS in metres")
peer.add_argument("--momepy", required=True, help="a Python that has momepy and pyarrow installed")
peer.add_argument("--count", type=int, help="use only the first footprints")
peer.set_defaults(run=compare_with_momepy)
scale = modes.add_parser("scale", help="time a cold run on synthetic buildings")
scale.add_argument("counts", type=int, nargs="+", help="numbers of buildings")
scale.set_defaults(run=measure_scale)
arguments = parser.parse_args()
arguments.run(arguments)
