"""Pooling of per-cell vectors over rings: the 1 x 1, 3 x 3 and 5 x 5 windows around a cell."""

import numpy as np

from geoliv.core.grid import PATCH_RADIUS, Array


def compute_ring_sums(values: Array, y: Array, x: Array) -> Array:
    """Sum an array over the 1 x 1, 3 x 3 and 5 x 5 windows centred on the given cells.

    Terms are added in a fixed order, so a sum is independent of the block size.

    Parameters
    ----------
    values
        Shape ``(y, x, feature)``, extending at least `PATCH_RADIUS` cells beyond the given cells.
    y, x
        The array indices of the centre cells.

    Returns
    -------
    numpy.ndarray
        Shape ``(cell, ring, feature)``, as float32.
    """
    sums = np.empty((len(y), PATCH_RADIUS + 1, values.shape[2]), np.float32)
    width = values.shape[1] - 2 * PATCH_RADIUS
    # The box filter is separable: sharing the row sums reduces the lookups per cell from 25 to 9.
    row_sums = values[:, PATCH_RADIUS:-PATCH_RADIUS].astype(np.float32)
    for radius in range(PATCH_RADIUS + 1):
        for start in (PATCH_RADIUS - radius, PATCH_RADIUS + radius) if radius else ():
            row_sums += values[:, start : start + width]
        window_sums = row_sums[y - radius, x - PATCH_RADIUS]
        for row_offset in range(1 - radius, radius + 1):
            window_sums += row_sums[y + row_offset, x - PATCH_RADIUS]
        sums[:, radius] = window_sums
    return sums


def compute_ring_means(sums: Array, counts: Array, y: Array, x: Array) -> Array:
    """Divide the ring sums of ``sums`` by those of the ``(y, x)`` array ``counts``.

    The shapes are as for `compute_ring_sums`. A ring whose count is 0 is NaN.
    """
    means, ring_counts = compute_ring_sums(sums, y, x), compute_ring_sums(counts[..., None], y, x)
    means /= np.where(ring_counts > 0, ring_counts, np.float32(np.nan))
    return means
