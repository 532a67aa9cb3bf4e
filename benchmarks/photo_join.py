"""Benchmark joining synthetic photo positions to patches, against `geopandas.sjoin`."""

import argparse

import geopandas as gpd
import numpy as np
from timing import print_rates, time_call

from geoliv.core.grid import RD, Extent, Grid
from geoliv.execution.context import ExecutionContext
from geoliv.spatial.photo_join import join_photos

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--photos", type=int, default=1_000_000)
parser.add_argument("--patches", type=int, default=400_000)
args = parser.parse_args()

grid, rng, side = Grid(RD), np.random.default_rng(0), int(np.sqrt(1.25 * args.patches))
cells = Extent(0, 0, side, side).list_cells().sample(args.patches, random_state=rng)
points = gpd.GeoSeries.from_xy(*rng.uniform(0, side * grid.cell_size, (2, args.photos)), crs=RD)
photos = points.to_frame("geometry")
patches = gpd.GeoDataFrame(geometry=grid.build_polygons(cells, 2), crs=RD)

elapsed, pairs = time_call(
    lambda: join_photos(grid.locate_points(points.x, points.y), cells, ExecutionContext().map)
)
baseline_elapsed, joined = time_call(lambda: gpd.sjoin(photos, patches))

actual = pairs["photo"].to_numpy(np.int64) * args.patches + pairs["patch"].to_numpy()
expected = joined.index.to_numpy() * args.patches + joined["index_right"].to_numpy()
assert np.array_equal(np.sort(actual), np.sort(expected))
print_rates("photos", args.photos / elapsed, "geopandas.sjoin", args.photos / baseline_elapsed)
print(f"the same {len(pairs):,} pairs")
