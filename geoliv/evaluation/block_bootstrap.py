"""The block bootstrap, which accounts for spatial dependence between scores."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from geoliv.core.grid import Array, Grid, compute_cell_keys
from geoliv.evaluation.folds import choose_block_size, locate_source_cells

_BLOCK_SIZES = (20, 10, 5)
_TARGET_BLOCK_COUNT = 15
_MIN_BLOCK_COUNT = 5
_RESAMPLE_COUNT = 200
_MAX_RESAMPLE_CELLS = 10_000


def assign_bootstrap_blocks(scores: pd.DataFrame, grid: Grid, test_mask: Array) -> Array:
    """Return the key of the resampling block on ``grid`` of each row of ``scores``.

    Blocks are 20 cells a side, or smaller if the rows in ``test_mask`` span fewer than 15 blocks.
    """
    cells = locate_source_cells(scores, grid)
    block_size = choose_block_size(cells.iloc[test_mask], _TARGET_BLOCK_COUNT, _BLOCK_SIZES)
    return compute_cell_keys(cells // block_size).to_numpy()


def compute_bootstrap_interval(
    statistic: Callable[[Array], float], indices: Array, blocks: Array
) -> tuple[float, float] | None:
    """Compute the 90% confidence interval of a statistic by resampling whole blocks.

    Above 10,000 rows each resample is a subset of the blocks, and the interval is rescaled to the
    full block count (the m-out-of-n bootstrap).

    Parameters
    ----------
    statistic
        Maps an array of row indices to a number, or to NaN where it is undefined.
    indices
        The indices of the rows to resample.
    blocks
        The block of every row, including the rows that are not in ``indices``.

    Returns
    -------
    tuple of float or None
        The lower and upper bound. None if there are fewer than 5 blocks, or if the statistic is
        undefined in most resamples.
    """
    members = [group.to_numpy() for _, group in pd.Series(indices).groupby(blocks[indices])]
    block_count = len(members)
    if block_count < _MIN_BLOCK_COUNT:
        return None
    sample_size = min(
        block_count, max(_TARGET_BLOCK_COUNT, block_count * _MAX_RESAMPLE_CELLS // len(indices))
    )
    resamples = np.random.default_rng(0).integers(block_count, size=(_RESAMPLE_COUNT, sample_size))
    values = np.array(
        [statistic(np.concatenate([members[block] for block in sample])) for sample in resamples]
    )
    if np.isnan(values).mean() > 0.5:
        return None
    estimate, scale = statistic(indices), (sample_size / block_count) ** 0.5
    lower, upper = estimate + (np.nanquantile(values, [0.05, 0.95]) - estimate) * scale
    return float(lower), float(upper)
