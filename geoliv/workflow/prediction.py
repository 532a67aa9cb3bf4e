"""The prediction stage: a model's score for every cell of the area."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.grid import Array, Grid
from geoliv.estimators.persistence import Model
from geoliv.evaluation.support import encode_missing_sources, group_by_support
from geoliv.execution.context import ExecutionContext
from geoliv.features.built_up import classify_built_up
from geoliv.features.feature_set import FeatureSet
from geoliv.features.matrix import FeatureMatrix
from geoliv.features.photos.source import count_views
from geoliv.features.source import FeatureSource
from geoliv.spatial.photo_join import count_photos
from geoliv.workflow.built_up import blank_unbuilt_cells
from geoliv.workflow.sources import find_photo_selection

CELL_COLUMNS = [
    *("prediction", "lower", "upper", "status", "observed", "held_out", "residual", "fold"),
    *("filled", "dissimilarity", "n_photos"),
]


def predict_cells(
    models: Sequence[Model],
    sources: Sequence[FeatureSource],
    grid: Grid,
    cells: pd.DataFrame,
    context: ExecutionContext,
) -> list[pd.DataFrame]:
    """Predict those ``cells`` that are ``kept``, in one pass over the `restore_sources`.

    Returns
    -------
    list of pandas.DataFrame
        For each of ``models``, every cell's ``col``, ``row``, ``prediction``, ``lower``,
        ``upper``, ``status``, ``dissimilarity``, ``n_photos``, and ``built_up`` (1, 0, or NaN if
        it is unknown or irrelevant).
    """
    cells, kept = cells[["col", "row"]], cells["kept"].to_numpy()
    values = np.full((len(kept), len(models), 4), np.nan, np.float32)
    status = np.full(len(kept), "masked", object)
    features = FeatureSet.build(sources, grid, cells[kept], context)
    _validate_feature_counts(models[0], features)
    key, predict = [model.compute_cache_key() for model in models], partial(_predict_rows, models)
    values[kept], status[kept] = features.map_rows(predict, key, "Predicting", context)
    selection = find_photo_selection(sources)
    photo_counts = count_photos(selection.used, cells) if selection else 0
    view_counts = count_views(selection, cells) if selection else None
    tables = []
    for model, (prediction, dissimilarity, built_up, missing) in zip(
        models, values.transpose(1, 2, 0), strict=True
    ):
        lower, upper = np.full((2, len(cells)), np.nan, np.float32)
        missing = np.nan_to_num(missing).astype(int)
        for support, rows in group_by_support(list(features.sources), missing, view_counts):
            lower[rows], upper[rows] = model.card.intervals(
                prediction[rows], dissimilarity[rows], support.name
            )
        table = cells.assign(
            prediction=prediction,
            lower=lower,
            upper=upper,
            status=np.where(dissimilarity > 1, "unfamiliar", status),
            dissimilarity=dissimilarity,
            n_photos=photo_counts,
            built_up=built_up,
        )
        tables.append(table)
    return tables


def attach_scores(
    cells: pd.DataFrame, scored_cells: pd.DataFrame | None, *, fill: bool
) -> pd.DataFrame:
    """Give predicted ``cells`` all of `CELL_COLUMNS`, from a training's ``scored_cells``.

    ``filled`` is computed only if ``fill``. Without ``scored_cells``, the new columns are null.
    """
    if scored_cells is None:
        cells = cells.assign(observed=np.nan, held_out=np.nan, residual=np.nan, fold=pd.NA)
        cells = cells.astype({"fold": "Int64"})
    else:
        scored_cells = scored_cells.assign(fold=scored_cells["fold"].convert_dtypes())
        cells = cells.merge(scored_cells, "left", ["col", "row"])
    cells = blank_unbuilt_cells(cells)
    cells["filled"] = np.nan
    if fill:
        from geoliv.evaluation.kriging import fill_gaps

        observed, predicted = cells[["observed", "prediction"]].to_numpy(float).T
        cells["filled"] = fill_gaps(cells[["col", "row"]].to_numpy(), observed, predicted)
    return cells[["col", "row", *CELL_COLUMNS]]


def _validate_feature_counts(model: Model, features: FeatureSet) -> None:
    for name, area in model.applicability.items():
        if (count := features.feature_counts[name]) != len(area.centre):
            raise InputError(
                f"Feature source {name!r} gives {count} features, and the model was trained on "
                f"{len(area.centre)}. Pass the source that it was trained with."
            )


def _predict_rows(models: Sequence[Model], features: FeatureMatrix) -> Array:
    """Return the prediction, dissimilarity, built-up class and missing sources on a last axis."""
    available = features.compute_availability()
    rows = available.all(axis=0) if models[0].requires_all_sources else available.any(axis=0)
    values = np.full((len(rows), len(models), 4), np.nan, np.float32)
    values[..., 3] = encode_missing_sources(features)[:, None]
    subset = (
        features if rows.all() else FeatureMatrix(features.array[rows], features.feature_counts)
    )
    for index, model in enumerate(models if rows.any() else ()):
        values[rows, index, 0] = model.predict(subset.array)
        values[rows, index, 1] = model.compute_dissimilarity(subset)
        values[rows, index, 2] = classify_built_up(model.card.built_up_rules, subset)
    values[np.isnan(values[..., 0])] = np.nan
    return values
