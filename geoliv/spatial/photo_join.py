"""The join of photos to the patches that contain them.

A patch is exactly 5 x 5 cells, so the join needs no geometry: a photo is in the patches of the 25
cells around its own.
"""

import numpy as np
import pandas as pd

from geoliv.core.grid import PATCH_CELLS, PATCH_RADIUS, Array, Extent, group_by_block
from geoliv.execution.mapping import Mapper, map_sequentially

_BLOCK_SIZE = 128


def join_photos(
    photos: pd.DataFrame, cells: pd.DataFrame, mapper: Mapper = map_sequentially
) -> pd.DataFrame:
    """Return every pair of a photo and a patch that contains it.

    Parameters
    ----------
    photos, cells
        The ``col`` and ``row`` of each photo, and of the centre cell of each patch.
    mapper
        Runs one task per block of photos.

    Returns
    -------
    pandas.DataFrame
        ``photo`` and ``patch``: positional indices into ``photos`` and ``cells``.
    """
    patch_extent = Extent.from_cells(cells).buffer(PATCH_RADIUS)
    padded_extent = patch_extent.buffer(PATCH_RADIUS)
    patch_indices = np.full(padded_extent.shape, -1, np.int32)
    patch_indices[padded_extent.get_indices(cells)] = np.arange(len(cells))

    photos = photos[["col", "row"]].reset_index(drop=True)
    tasks = []
    for _, block_photos in group_by_block(photos[patch_extent.contains(photos)], _BLOCK_SIZE):
        window = Extent.from_cells(block_photos).buffer(PATCH_RADIUS)
        tasks.append((window, patch_indices[padded_extent.get_slices(window)], block_photos))
    pairs = mapper(_join_block, tasks, "Joining photos to patches")
    photo, patch = np.concatenate([np.empty((2, 0), np.int32), *pairs], axis=1)
    return pd.DataFrame({"photo": photo, "patch": patch}, copy=False)


def count_photos(photos: pd.DataFrame, cells: pd.DataFrame, radius: int = PATCH_RADIUS) -> Array:
    """Count the ``photos`` within ``radius`` cells of each of ``cells``, by default its patch.

    Both tables have the columns ``col`` and ``row``.
    """
    extent = Extent.from_cells(cells).buffer(radius)
    counts = np.zeros(extent.shape, np.int32)
    np.add.at(counts, extent.get_indices(photos[extent.contains(photos)]), 1)
    y, x = extent.get_indices(cells)
    offsets = range(-radius, radius + 1)
    return np.asarray(sum(counts[y + dy, x + dx] for dy in offsets for dx in offsets))


def _join_block(task: tuple[Extent, Array, pd.DataFrame]) -> Array:
    window, patch_indices, photos = task
    y, x = window.get_indices(photos)
    neighbourhoods = np.lib.stride_tricks.sliding_window_view(patch_indices, (PATCH_CELLS,) * 2)
    patch = neighbourhoods[y - PATCH_RADIUS, x - PATCH_RADIUS].ravel()
    photo = photos.index.to_numpy(np.int32).repeat(PATCH_CELLS**2)
    has_patch = patch >= 0
    return np.stack([photo[has_patch], patch[has_patch]])
