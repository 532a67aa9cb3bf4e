"""Fit the built-up probe of an encoder on one part of a city, and measure it on the rest.

    python benchmarks/built_up_probe.py CATALOG DATASET FOOTPRINTS --split-y METRES [--write]

The labels come from the footprints, and never from scores. The probe is also fitted on simulated
flights, because it would otherwise take softer imagery for open land.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import shapely
import xarray as xr
from flights import write_perturbed_tiles
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import geoliv
from geoliv.config import read_dataset

BUILT_UP_AREA = 500
"""Square metres of footprint above which a cell must be kept."""
RECALL = 0.96
"""The threshold keeps this share of such cells, in cross-validation on the fitted part."""
FLIGHTS = "softer", "all three"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("catalog", type=Path)
parser.add_argument("dataset")
parser.add_argument("footprints", help="GeoParquet in the CRS of the grid")
parser.add_argument("--split-y", type=float, required=True, help="Fit north of this coordinate")
parser.add_argument("--encoder", default="default")
parser.add_argument("--write", action="store_true", help="Replace the probe in the package")
arguments = parser.parse_args()


def encode_cells(dataset: str, catalog: Path) -> xr.DataArray:
    """Return the ``(cell, feature)`` vectors of the dataset's imagery."""
    cube = geoliv.encode(dataset, catalog=catalog, encoder=arguments.encoder)
    return cube.stack(cell=("y", "x")).transpose("cell", ...).dropna("cell")


imagery = read_dataset(arguments.catalog, arguments.dataset)[1].imagery.path[0]
tiles = sorted(map(str, Path(imagery).glob("*.tif")))
by_flight = {"original": encode_cells(arguments.dataset, arguments.catalog)}
for name in FLIGHTS:
    with TemporaryDirectory() as directory:
        catalog = write_perturbed_tiles(tiles, name, Path(directory, "tiles"))
        by_flight[name] = encode_cells(name, catalog)
vectors = xr.align(*by_flight.values())
x, y, features = vectors[0]["x"].to_numpy(), vectors[0]["y"].to_numpy(), np.stack(vectors)
squares = shapely.box(x - 50, y - 50, x + 50, y + 50)
footprints = gpd.read_parquet(arguments.footprints).make_valid().to_numpy()
footprint, cell = shapely.STRtree(squares).query(footprints, "intersects")
pieces = shapely.area(shapely.intersection(footprints[footprint], squares[cell]))
area = np.bincount(cell, pieces, len(squares))

labelled, built_up = (area == 0) | (area > BUILT_UP_AREA), area > BUILT_UP_AREA
train, test = labelled & (y > arguments.split_y + 200), y < arguments.split_y - 200
probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=100, max_iter=1000))
rows, labels = np.vstack(features[:, train]), np.tile(built_up[train], len(features))
groups = np.tile(y[train] // 2000, len(features))
margins = cross_val_predict(
    probe, rows, labels, groups=groups, cv=GroupKFold(3), method="decision_function"
)
scaler, logistic = probe.fit(rows, labels)
weights = logistic.coef_[0] / scaler.scale_
threshold = np.quantile(margins[labels], 1 - RECALL)
bias = logistic.intercept_[0] - scaler.mean_ @ weights - threshold

classes = {f"over {BUILT_UP_AREA} m2": built_up & test, "without buildings": (area == 0) & test}
for flight, kept in zip(by_flight, features @ weights + bias > 0, strict=True):
    for name, mask in classes.items():
        print(f"{flight}, unseen cells {name}: {kept[mask].mean():.1%} of {mask.sum():,} kept")
if arguments.write:
    rule = {"source": "imagery", "weights": [float(f"{w:.5g}") for w in weights], "bias": bias}
    directory = Path(geoliv.__file__).with_name("features") / "imagery" / "probes"
    (directory / f"{arguments.encoder}.json").write_text(json.dumps(rule) + "\n")
