"""The baseline of buildings.py: momepy with a geopandas overlay, in its own environment.

Takes the directory with ``footprints.parquet``, writes its results there, and prints CPU seconds.
"""

import sys
import time
from pathlib import Path

import geopandas as gpd
import momepy
import numpy as np
import pandas as pd
import shapely

directory = Path(sys.argv[1])
footprints = gpd.read_parquet(directory / "footprints.parquet")

start = time.process_time()
measures = pd.DataFrame(
    {
        "area": footprints.area,
        "perimeter": footprints.length,
        "courtyard_area": momepy.courtyard_area(footprints),
        "corners": momepy.corners(footprints),
        "compactness": momepy.square_compactness(footprints),
        "shared_walls": momepy.shared_walls(footprints),
    }
)
west, south, east, north = (footprints.total_bounds // 100).astype(int)
col, row = np.mgrid[west : east + 1, south : north + 1].reshape(2, -1)
squares = shapely.box(100 * col, 100 * row, 100 * col + 100, 100 * row + 100)
cells = gpd.GeoDataFrame({"col": col, "row": row}, geometry=squares, crs=footprints.crs)
pieces = footprints.overlay(cells, keep_geom_type=True)
cell_areas = pieces.assign(area=pieces.area).groupby(["col", "row"])[["area"]].sum()
print(time.process_time() - start)

measures.to_parquet(directory / "measures.parquet")
cell_areas.to_parquet(directory / "cell_areas.parquet")
