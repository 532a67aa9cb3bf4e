"""The cells that a building layer covers, where the absence of buildings is a true zero."""

import numpy as np
import pandas as pd
import scipy  # Imports `ndimage` lazily.

from geoliv.core.grid import Extent, Grid, index_by_block

MAX_GAP = 2000
"""A cell is covered unless it lies in a square of over this many metres without a building."""

_BLOCK_SIZE = 256


def infer_coverage(built_cells: pd.DataFrame, grid: Grid) -> pd.DataFrame:
    """Return the ``col`` and ``row`` of the morphological closing of ``built_cells``.

    It adds the parks, lakes and fields between them, and nothing beyond their outline.
    """
    radius = max(1, MAX_GAP // (2 * grid.cell_size))
    rows_by_block = index_by_block(built_cells, _BLOCK_SIZE)
    extents = (Extent.from_cells(built_cells.iloc[rows]) for rows in rows_by_block.values())
    blocks = {block for e in extents for block in e.buffer(radius).iter_blocks(_BLOCK_SIZE)}
    parts = []
    for block in sorted(blocks):
        window = block.buffer(2 * radius)
        rows = [rows_by_block[b] for b in window.iter_blocks(_BLOCK_SIZE) if b in rows_by_block]
        cells = built_cells.iloc[np.concatenate(rows)]
        is_built = np.zeros(window.shape, bool)
        is_built[window.get_indices(cells[window.contains(cells)])] = True
        is_near = scipy.ndimage.maximum_filter(is_built, 2 * radius + 1)
        is_covered = scipy.ndimage.minimum_filter(is_near, 2 * radius + 1)
        parts.append(block.list_cells()[is_covered[window.get_slices(block)].ravel()])
    return pd.concat(parts, ignore_index=True)
