"""Detection of isolated extreme scores, such as typing errors, that would distort a fit."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from geoliv.core.grid import PATCH_RADIUS, Array
from geoliv.estimators.target_transform import fit_target_transform

_TAIL_FRACTION = 0.01
"""The largest fraction of the records at each end that can be outliers. One record always can."""
_MIN_GAP = 1.0
"""The gap that separates outliers from all other scores, as a multiple of the distance from the
median to the last of those. For a normal distribution it is about three standard deviations."""
_MIN_RECORD_COUNT = 25
"""Fewer records have no outliers. This count over the actual one is added to `_MIN_GAP`, since a
small sample has wider gaps."""


def find_outliers(targets: pd.DataFrame) -> Array:
    """Return a mask of the cells whose score lies beyond a wide gap, with no neighbour that does.

    ``targets`` has each cell's ``col``, ``row`` and ``observed`` score, and optionally its
    ``source``: the record of the score file that it comes from, which counts once however many
    cells it covers. Extreme records within a patch's radius of each other confirm one another.
    """
    scores, cells = targets["observed"].to_numpy(float), targets[["col", "row"]].to_numpy()
    record_ids = np.asarray(targets.get("source", range(len(targets))))
    lowest, highest = _find_inlier_range(np.sort(scores[np.unique(record_ids, True)[1]]))
    is_outlier = np.zeros(len(targets), bool)
    for rows in np.flatnonzero(scores < lowest), np.flatnonzero(scores > highest):
        ids = record_ids[rows]
        pairs = ids[KDTree(cells[rows]).query_pairs(PATCH_RADIUS, np.inf, output_type="ndarray")]
        is_outlier[rows] = ~np.isin(ids, pairs[pairs[:, 0] != pairs[:, 1]])
    return is_outlier


def _find_inlier_range(sorted_scores: Array) -> tuple[float, float]:
    """Return the last score before a wide gap in each tail, or infinity if it has no such gap."""
    tail_count = max(1, int(_TAIL_FRACTION * len(sorted_scores)))
    body = sorted_scores[tail_count:-tail_count]
    if len(sorted_scores) < _MIN_RECORD_COUNT or body[0] == body[-1]:
        return -np.inf, np.inf
    # Gaps are measured after normalisation, under which a heavy tail has none.
    values = fit_target_transform(body).apply(sorted_scores)
    distances = np.abs(values - np.median(values))
    # The floor applies where the last inlier is the median itself.
    inner_distances = np.minimum(distances[:-1], distances[1:]).clip(
        values[tail_count:-tail_count].std()
    )
    is_gap = np.diff(values) > (_MIN_GAP + _MIN_RECORD_COUNT / len(values)) * inner_distances
    below = sorted_scores[1 : tail_count + 1][is_gap[:tail_count]]
    above = sorted_scores[-tail_count - 1 : -1][is_gap[-tail_count:]]
    return float(below.max(initial=-np.inf)), float(above.min(initial=np.inf))
