"""Splitting of a map into regions that lie far apart, so that each gets its own frame."""

import numpy as np
import pandas as pd

from geoliv.core.grid import Extent

_MIN_GAP_CELLS = 50
_MIN_GAP_FRACTION = 0.2
"""Of the longer side of the map. A narrower gap costs less space than a second frame."""


def split_regions(cells: pd.DataFrame, max_depth: int = 3) -> list[Extent]:
    """Return the extents of at most ``2 ** max_depth`` groups of ``cells``, split at wide gaps."""
    extent, gaps = Extent.from_cells(cells), []
    for axis in ("col", "row"):
        coordinates = np.sort(cells[axis].unique())
        widths = np.diff(coordinates, append=coordinates[-1])
        gaps.append((widths.max(), axis, coordinates[widths.argmax()]))
    width, axis, edge = max(gaps)
    if not max_depth or width < max(_MIN_GAP_CELLS, _MIN_GAP_FRACTION * max(extent.shape)):
        return [extent]
    parts = cells[["col", "row"]].groupby(cells[axis] > edge)
    return [region for _, part in parts for region in split_regions(part, max_depth - 1)]
