"""Score groups: the cells that share one independent score."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from geoliv.core.grid import Array

_NEIGHBOUR_COUNT = 4
_MIN_AGREEMENT = 0.4
"""The minimum Cohen's kappa between the scores of neighbouring cells, for regional scores."""
_MAX_STEP_SHARE = 0.8
"""If more of the boundaries separate consecutive values, they are contours of a smooth field."""
_MAX_COMPONENTS_PER_VALUE = 3
"""Up to this mean, equal scores are no coincidence, and disjoint parts belong to one region."""
_REGION_GAP = 10
"""The approximate distance, in cells, within which such parts are merged."""


def find_score_groups(scores: pd.DataFrame) -> Array:
    """Label the cells that share one independent score.

    Parameters
    ----------
    scores
        One row per cell, with ``col``, ``row``, ``observed`` and ``source``.

    Returns
    -------
    numpy.ndarray
        The integer group of each row: its `find_score_regions` if there are any, and otherwise its
        ``source``, such as a polygon.
    """
    regions = find_score_regions(scores)
    return pd.factorize(scores["source"])[0] if regions is None else regions


def find_score_regions(scores: pd.DataFrame) -> Array | None:
    """Return the region of each cell, or None unless ``scores`` repeats regional values per cell.

    A region is a cluster of cells with equal scores. Ties that are due to chance, or to the
    rounding of a smooth field, form no regions. ``scores`` is as for `find_score_groups`.
    """
    # float32 removes the rounding error of the area-weighted join.
    values, ranks = np.unique(scores["observed"].to_numpy(np.float32), return_inverse=True)
    sources, cells = pd.factorize(scores["source"])[0], scores[["col", "row"]].to_numpy()
    if len(scores) <= _NEIGHBOUR_COUNT or not 2 <= len(values) <= (sources.max() + 1) / 2:
        return None
    neighbours = KDTree(cells).query(cells, _NEIGHBOUR_COUNT + 1)[1]
    pairs = np.stack([np.arange(len(cells)).repeat(_NEIGHBOUR_COUNT + 1), neighbours.ravel()])
    rank_steps = np.abs(ranks[pairs[0]] - ranks[pairs[1]])
    if not _is_regional(ranks, rank_steps[sources[pairs[0]] != sources[pairs[1]]]):
        return None
    regions = _label_components(pairs[:, rank_steps == 0], len(cells))
    if regions.max() + 1 > _MAX_COMPONENTS_PER_VALUE * len(values):
        return regions
    # Distinct values are at least 2 apart on the third axis, so only equal values are linked.
    points = np.column_stack([cells // _REGION_GAP, 2 * ranks])
    nodes, node_index = np.unique(points, axis=0, return_inverse=True)
    edges = KDTree(nodes).query_pairs(1, p=np.inf, output_type="ndarray").T
    return np.asarray(_label_components(edges, len(nodes))[node_index])


def _is_regional(ranks: Array, rank_steps: Array) -> bool:
    """Classify scores by their dense ``ranks`` and the ``rank_steps`` between neighbours."""
    chance = np.sum((np.bincount(ranks) / len(ranks)) ** 2)
    if np.sum(rank_steps == 0) <= (chance + _MIN_AGREEMENT * (1 - chance)) * len(rank_steps):
        return False
    is_binary = ranks.max() == 1
    return bool(is_binary or np.sum(rank_steps == 1) <= _MAX_STEP_SHARE * np.sum(rank_steps > 0))


def _label_components(edges: Array, node_count: int) -> Array:
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(node_count, node_count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])
