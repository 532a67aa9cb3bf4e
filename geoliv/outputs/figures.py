"""A figure of small-multiple maps."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from geoliv.core.grid import Extent, Grid

_MAPS_PER_ROW = 5


def draw_maps(
    path: Path, grid: Grid, cells: pd.DataFrame, titles: Mapping[str, str], caption: str
) -> None:
    """Save an image with one map per column, from red (low) to blue (high).

    Parameters
    ----------
    path
        The image file to write.
    grid, cells
        The grid, and a table with ``col``, ``row`` and the columns to map.
    titles
        The title of each map, by column name. The first column sets the shared colour scale.
    caption
        The title of the figure.
    """
    extent = Extent.from_cells(cells)
    west, south, east, north = grid.get_bounds(extent)
    low, high = cells[next(iter(titles))].quantile([0.02, 0.98])
    row_count = math.ceil(len(titles) / _MAPS_PER_ROW)
    column_count = min(len(titles), _MAPS_PER_ROW)
    row_height = 3 * np.clip(extent.shape[0] / extent.shape[1], 0.5, 2.5) + 0.9
    figure = Figure((3 * column_count + 1, row_height * row_count + 0.3), layout="constrained")
    for index, (column, title) in enumerate(titles.items(), 1):
        values = np.full(extent.shape, np.nan)
        values[extent.get_indices(cells)] = cells[column]
        axes = figure.add_subplot(
            row_count, column_count, index, xticks=[], yticks=[], facecolor="0.6"
        )
        image = axes.imshow(values, "RdBu", vmin=low, vmax=high, extent=(west, east, south, north))
        axes.set_title(title, fontsize=9, parse_math=False)
    figure.colorbar(image, ax=figure.axes, extend="both", shrink=0.6)
    figure.suptitle(f"{caption} ({(east - west) / 1000:g} km across)", parse_math=False)
    figure.savefig(path, dpi=130)
