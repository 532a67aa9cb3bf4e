"""``extract_features``."""

from typing import Any

import pandas as pd

from geoliv.features.feature_set import FeatureSet
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.request import DatasetLike, resolve_request
from geoliv.workflow.sources import build_sources


def extract_features(dataset: DatasetLike = None, **options: Any) -> pd.DataFrame:
    """Return the pooled features that a head receives, for every cell that the mask keeps.

    Parameters
    ----------
    dataset, **options
        As for `predict_grid`. The dataset needs no scores.

    Returns
    -------
    pandas.DataFrame
        Float32, indexed by ``cell_id``. A column is named after its source, its window and its
        index, such as ``imagery_3x3_17``. It is NaN for a cell that lacks that source.
    """
    request, context = resolve_request(dataset, options)
    inputs = load_inputs(request.dataset, None, context)
    sources = build_sources(inputs, request.training, context)
    features = FeatureSet.build(sources, inputs.grid, inputs.kept_cells, context)
    columns = [
        f"{name}_{feature}"
        for name, cube in features.cubes.items()
        for feature in cube.pooling.list_feature_names(cube.vector_size)
    ]
    index = pd.Index(inputs.grid.format_ids(features.cells), name="cell_id")
    return pd.DataFrame(features.compute_matrix(context).array, index, columns)
