"""Reading of patches: the 5 x 5 cells (500 x 500 px) centred on a cell."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from geoliv.core.grid import PATCH_PIXELS, PATCH_RADIUS, Array, Extent
from geoliv.features.imagery.mosaic import Mosaic
from geoliv.spatial.writers import fill_missing_pixels


class PatchReader:
    """Reads patches through an LRU cache of pages, since each pixel is part of 25 patches.

    Parameters
    ----------
    mosaic
        The imagery.
    cached_page_count
        The capacity of the cache, in pages of 4 MB. The cache is not pickled.
    """

    def __init__(self, mosaic: Mosaic, cached_page_count: int = 32) -> None:
        self.mosaic, self.cached_page_count = mosaic, cached_page_count
        self._render_page = lru_cache(cached_page_count)(mosaic.render_page)

    def __reduce__(self) -> tuple[Any, ...]:
        return PatchReader, (self.mosaic, self.cached_page_count)

    def read(self, extent: Extent) -> Array:
        """Read ``extent`` as `Mosaic.read` does, through the page cache."""
        return self.mosaic.read(extent, self._render_page)

    def read_patch(self, col: int, row: int) -> Array:
        """Read the patch of cell ``col``, ``row`` as uint8 ``(3, y, x)``, with gaps filled."""
        return fill_missing_pixels(self.read(get_patch_extent(col, row)))

    def read_patches(self, cells: pd.DataFrame) -> Array:
        """Read the patch of each row of ``cells`` (``col``, ``row``) as uint8 ``(n, 3, y, x)``."""
        patches = [self.read_patch(*cell) for cell in cells[["col", "row"]].to_numpy()]
        return np.array(patches, np.uint8).reshape(-1, 3, PATCH_PIXELS, PATCH_PIXELS)


def get_patch_extent(col: int, row: int) -> Extent:
    """Return the extent of the patch centred on cell ``col``, ``row``."""
    return Extent(int(col), int(row), int(col) + 1, int(row) + 1).buffer(PATCH_RADIUS)
