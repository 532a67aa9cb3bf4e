"""The head that wraps a scikit-learn regressor."""

import logging
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from geoliv.core.grid import Array
from geoliv.estimators.head import FitResult, Head, Predictor, TrainingInputs
from geoliv.estimators.persistence import store_graph
from geoliv.execution.context import ExecutionContext

log = logging.getLogger(__name__)

_EXPORT_TOLERANCE = 1e-3
"""The largest difference of an exported graph's predictions, in standard deviations of scores."""


@dataclass(frozen=True)
class _Predictor:
    pipeline: Any

    def __call__(self, features: Array) -> Array:
        return np.ravel(self.pipeline.predict(features)).astype(np.float32)


class SklearnHead(Head):
    """Fits clones of ``regressor``. A missing feature takes its mean over the training cells."""

    def __init__(self, regressor: Any) -> None:
        self.regressor, self.name = regressor, type(regressor).__name__

    def fit(self, inputs: TrainingInputs, context: ExecutionContext) -> FitResult:
        """Fit each fold and the final regressor, which is exported to ONNX where possible."""
        features = inputs.features.compute_matrix(context)
        usable = features.compute_availability().any(axis=0)
        inputs.folds.select(usable)  # Raises if a fold has too few training cells.
        rows, observed = features.array[usable], inputs.targets["observed"].to_numpy()[usable]

        def fit_rows(train: Array | slice) -> _Predictor:
            imputer = SimpleImputer(keep_empty_features=True)
            pipeline = make_pipeline(imputer, clone(self.regressor, safe=False))
            predictor = _Predictor(pipeline.fit(rows[train], observed[train]))
            advance(1)
            return predictor

        predictions = np.full(inputs.folds.train_mask.shape, np.nan, np.float32)
        fold_predictors: list[Predictor | None] = [None] * len(inputs.folds)
        with context.track_progress(f"Fitting {self.name}", len(inputs.folds) + 1) as advance:
            for fold, train in enumerate(inputs.folds.train_mask[:, usable]):
                if train.any():
                    fold_predictor = fold_predictors[fold] = fit_rows(train)
                    predictions[fold, usable] = fold_predictor(rows)
            predictor = fit_rows(slice(None))
        graph = _export_onnx(predictor, rows, _EXPORT_TOLERANCE * observed.std(), context)
        return FitResult(graph or predictor, predictions, features, fold_predictors=fold_predictors)


def _export_onnx(
    predictor: _Predictor, rows: Array, tolerance: float, context: ExecutionContext
) -> bytes | None:
    """Return the ONNX graph of ``predictor``, or None unless it reproduces the predictions."""
    sample = rows[:: max(1, len(rows) // 2000)]
    try:
        with warnings.catch_warnings(action="ignore"):
            import skl2onnx

            graph = bytes(skl2onnx.to_onnx(predictor.pipeline, sample[:1]).SerializeToString())
        exported = np.ravel(store_graph(graph, context)(sample))
        np.testing.assert_allclose(exported, predictor(sample), rtol=0, atol=tolerance)
    except Exception as error:  # The converters raise errors of any type.
        log.debug("ONNX export failed", exc_info=error)
        return None
    return graph
