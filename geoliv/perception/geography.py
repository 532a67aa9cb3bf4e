"""Projection of photo positions to metres, and aggregation of photo scores to cells."""

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from geoliv.core.errors import InputError
from geoliv.core.grid import Array, Grid
from geoliv.spatial.crs import LONLAT, choose_crs, compute_median_lonlat

_REGION_OFFSET = 1e8
"""The x offset between consecutive regions in metres, which exceeds the extent of any CRS."""


def split_regions(points: gpd.GeoSeries) -> list[gpd.GeoSeries]:
    """Group the non-missing ``points`` by region, each in a local CRS of true metres.

    A region is a connected set of 1° squares. No single CRS suits a worldwide survey.
    """
    points = points.dropna()
    if points.empty:
        return []
    degrees = points.to_crs(LONLAT).get_coordinates().to_numpy()
    squares, square_indices = np.unique(np.floor(degrees) @ [1, 1j], return_inverse=True)
    tree = KDTree(np.column_stack([squares.real, squares.imag]))
    adjacency = tree.sparse_distance_matrix(tree, 1.5, output_type="coo_matrix")
    region_count, labels = connected_components(adjacency, directed=False)
    masks = (labels[square_indices] == label for label in range(region_count))
    return [
        points[mask].to_crs(choose_crs([points.crs], *compute_median_lonlat(*degrees[mask].T)))
        for mask in masks
    ]


def project_to_metres(points: gpd.GeoSeries) -> Array:
    """Return x and y of ``points`` in metres, or NaN. Distances within a region are true."""
    coordinates = np.full((len(points), 2), np.nan)
    for index, region in enumerate(split_regions(points.reset_index(drop=True))):
        offset = np.array([index * _REGION_OFFSET, 0])
        coordinates[region.index] = region.get_coordinates().to_numpy() + offset
    return coordinates


def aggregate_to_cells(photos: gpd.GeoDataFrame) -> tuple[Grid, pd.DataFrame]:
    """Return a 100 m grid for the scored ``photos``, and a row for each cell that contains one.

    A cell's score is the mean over its familiar photos. Nearby photos have correlated errors, so
    its bounds are also the means of theirs.

    Raises
    ------
    InputError
        If the scored photos have no positions, or lie in several regions.
    """
    regions = split_regions(photos.geometry[photos["score"].notna()])
    if not regions:
        raise InputError(
            "No scored photo has a position. Add columns lat and lon to the photo table, or use "
            "`geoliv perception score`, which needs none."
        )
    if len(regions) > 1:
        raise InputError(
            f"The photos lie in {len(regions)} regions that are far apart, and a grid covers one. "
            "Map each city separately, and check for mistyped coordinates."
        )
    (points,) = regions
    grid, photos = Grid(points.crs), photos.loc[points.index]
    cells = grid.locate_points(points.x, points.y).set_axis(photos.index)
    keys, is_familiar = [cells["col"], cells["row"]], photos["status"] == "ok"
    means = mask_unfamiliar(photos).filter(regex="^(score|lower|upper)").groupby(keys).mean()
    photo_counts = {
        "n_photos": is_familiar,
        "n_unfamiliar": ~is_familiar,
        "n_voted": photos["basis"] == "votes",
        "n_votes": photos["n_votes"],
    }
    counts = pd.DataFrame(photo_counts).groupby(keys).sum()
    status = np.where(counts["n_photos"] > 0, "ok", "unfamiliar")
    none_voted, all_voted = counts["n_voted"] == 0, counts["n_voted"] == counts["n_photos"]
    basis = np.select([none_voted, all_voted], ["model", "votes"], "both")
    return grid, means.assign(status=status, basis=basis).join(counts).reset_index()


def mask_unfamiliar(photos: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a copy of ``photos`` with NaN for model scores outside the area of applicability."""
    photos = photos.copy()
    photos.loc[photos["status"] == "unfamiliar", ["score", "lower", "upper"]] = np.nan
    if "score_model" in photos:
        photos.loc[photos["dissimilarity"] > 1, "score_model"] = np.nan
    return photos
