"""A coarse outline of where a model was trained, which identifies no single cell."""

import pandas as pd
from pyproj import CRS

from geoliv.core.grid import PATCH_CELLS, PATCH_RADIUS, Array, Grid
from geoliv.spatial.crs import get_transformer

type TrainingRegion = tuple[tuple[int, int], ...]
"""The ``col // 5`` and ``row // 5`` of each block of 5 x 5 cells that has a training cell."""


def compute_training_region(cells: pd.DataFrame) -> TrainingRegion:
    """Return the blocks that contain the ``col`` and ``row`` of ``cells``."""
    blocks = (cells[["col", "row"]].astype(int) // PATCH_CELLS).drop_duplicates()
    return tuple(sorted(blocks.itertuples(index=False, name=None)))


def is_unseen(region: TrainingRegion, model_grid: Grid, centres: Array, crs: CRS) -> Array:
    """Return whether the patch around each of ``centres``, in ``crs``, is clear of ``region``'s."""
    from scipy.spatial import KDTree

    x, y = get_transformer(crs, model_grid.crs).transform(*centres.T)
    cells = pd.DataFrame({"x": x, "y": y}).clip(-1e9, 1e9) / model_grid.cell_size
    block_centres = (pd.DataFrame(region, columns=["x", "y"], dtype=float) + 0.5) * PATCH_CELLS
    distances, _ = KDTree(block_centres).query(cells, p=float("inf"))
    return distances > PATCH_CELLS / 2 + 2 * PATCH_RADIUS
