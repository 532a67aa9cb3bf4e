"""The scored cells whose features are nearest to those of a given cell."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from geoliv.analysis.contributions import select_disjoint_patches
from geoliv.core.grid import PAGE_SIZE, Grid, index_by_block
from geoliv.estimators.persistence import Model
from geoliv.execution.context import ExecutionContext
from geoliv.features.feature_set import FeatureSet
from geoliv.features.matrix import FeatureMatrix
from geoliv.features.source import FeatureSource

MAX_CANDIDATES = 1000
_MAX_BLOCKS = 200
"""The candidates come from at most this many blocks, which bounds the imagery to encode."""


def find_similar_cells(
    cell: pd.DataFrame,
    features: FeatureMatrix,
    scored_cells: pd.DataFrame,
    model: Model,
    sources: Sequence[FeatureSource],
    grid: Grid,
    count: int,
    context: ExecutionContext,
) -> pd.DataFrame:
    """Return up to ``count`` of ``scored_cells`` that resemble ``cell``, which has ``features``.

    They are compared on the first of ``sources`` that the cell has. No two patches overlap.

    Returns
    -------
    pandas.DataFrame
        ``col``, ``row``, ``observed`` and ``cell_id``, the most similar first.
    """
    areas = model.applicability
    source = next(
        (s for s in sources if s.name in areas and features.has_features(s.name)[0]), None
    )
    similar = scored_cells[["col", "row", "observed"]][:0]
    if source and len(scored_cells):
        candidates = _sample_cells(scored_cells[["col", "row", "observed"]])
        matrix = FeatureSet.build([source], grid, candidates, context).compute_matrix(context)
        differences = (matrix.array - features[source.name]) * areas[source.name].scale
        distances = pd.Series(np.linalg.norm(differences, axis=1)).dropna().sort_values()
        similar = select_disjoint_patches(candidates.iloc[distances.index], cell, count)
    return similar.assign(cell_id=grid.format_ids(similar))


def _sample_cells(cells: pd.DataFrame) -> pd.DataFrame:
    random, blocks = np.random.default_rng(0), list(index_by_block(cells, PAGE_SIZE).values())
    rows = np.concatenate(
        [blocks[index] for index in random.permutation(len(blocks))[:_MAX_BLOCKS]]
    )
    return cells.iloc[np.sort(random.permutation(rows)[:MAX_CANDIDATES])].reset_index(drop=True)
