"""Pooling of imagery vectors. A cell's weight is the fraction of it that has imagery."""

from dataclasses import dataclass

import numpy as np

from geoliv.core.grid import PATCH_CELLS, Array
from geoliv.core.status import INPUT_STATUSES
from geoliv.features.cube import Pooling
from geoliv.features.imagery.mosaic import MIN_COVERAGE
from geoliv.features.pooling import compute_ring_means, compute_ring_sums


@dataclass(frozen=True)
class CellPooling(Pooling):
    """For vectors of single cells: their means over 1 x 1, 3 x 3 and 5 x 5 cells."""

    def pool(self, vectors: Array, weights: Array, y: Array, x: Array) -> tuple[Array, Array]:
        """Concatenate the ring means, over the cells that have imagery."""
        present = (weights >= MIN_COVERAGE).astype(np.float32)
        means = compute_ring_means(vectors, present, y, x)
        means[present[y, x] == 0] = np.nan
        return means.reshape(len(y), -1), _compute_status_codes(weights, y, x)


@dataclass(frozen=True)
class PatchPooling(Pooling):
    """For vectors of whole patches, which need no pooling."""

    ring_count = 1
    fill_value = np.nan

    def pool(self, vectors: Array, weights: Array, y: Array, x: Array) -> tuple[Array, Array]:
        """Select the vectors at ``y`` and ``x``."""
        return vectors[y, x], _compute_status_codes(weights, y, x)


def _compute_status_codes(coverage: Array, y: Array, x: Array) -> Array:
    present = (coverage >= MIN_COVERAGE).astype(np.float32)
    present_in_patch = compute_ring_sums(present[..., None], y, x)[:, -1, 0]
    codes = np.zeros(len(y), np.uint8)
    codes[present_in_patch < PATCH_CELLS**2] = INPUT_STATUSES.index("edge")
    codes[coverage[y, x] < 0.99] = INPUT_STATUSES.index("partial_imagery")
    codes[present[y, x] == 0] = INPUT_STATUSES.index("no_imagery")
    return codes
