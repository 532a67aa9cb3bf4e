"""geoliv's training and prediction as a scikit-learn regressor."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from geoliv.config.options import DatasetOptions
from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import Array, parse_cell_ids
from geoliv.estimators.persistence import save_models
from geoliv.evaluation.splitter import BufferedBlockKFold
from geoliv.execution.context import ExecutionContext
from geoliv.features.source import FeatureSource
from geoliv.outputs.maps import build_cell_layer
from geoliv.outputs.output_directory import publish_outputs
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.prediction import predict_cells
from geoliv.workflow.request import DatasetLike, Request, resolve_request
from geoliv.workflow.run import generate_run_id
from geoliv.workflow.target_models import obtain_models


class GridRegressor(RegressorMixin, BaseEstimator):
    """A regressor whose samples are grid cells, with features from a dataset's inputs.

    It runs the stages of `predict_grid`, and writes nothing but the cache. ``X`` is a sequence of
    cell ids, or a table with ``cell_id`` as its index or as a column.

    Parameters
    ----------
    dataset
        As for `predict_grid`.
    head
        A scikit-learn regressor or a `Head`; by default geoliv's own.
    cv
        The folds that choose settings and calibrate intervals; by default the dataset's ``split``.
        Their buffer follows from the feature sources.
    sources
        Instances of `FeatureSource` to use beside the dataset's inputs.
    options
        Other keyword arguments of `predict_grid`, such as ``{"catalog": "city.yaml"}``.

    Attributes
    ----------
    metrics_ : dict
        The held-out evaluation, as in ``metrics.json``.
    held_out_ : geopandas.GeoDataFrame
        The training cells: ``observed``, ``held_out``, ``residual`` and ``fold``.
    """

    def __init__(
        self,
        dataset: DatasetLike = None,
        head: Any = None,
        cv: BufferedBlockKFold | None = None,
        sources: Sequence[FeatureSource] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.dataset, self.head, self.cv = dataset, head, cv
        self.sources, self.options = sources, options

    def fit(self, X: Any = None, y: ArrayLike | None = None) -> Self:  # noqa: N803
        """Train on the scores ``y`` of the cells ``X``; without both, on the dataset's scores."""
        overrides: dict[str, Any] = {}
        if (X is None) != (y is None):
            raise InputError("fit takes both X and y, or neither to use the dataset's scores.")
        if X is not None:
            check_consistent_length(X, y)
            scores = pd.DataFrame({"cell_id": _get_cell_ids(X), "score": np.ravel(np.asarray(y))})
            overrides = {"scores": {"data": scores, "column": "score"}}
        if (cv := self.cv) is not None:
            if not isinstance(cv, BufferedBlockKFold):
                raise InputError(
                    f"cv={cv!r} would leak between neighbouring cells. Pass a BufferedBlockKFold."
                )
            overrides["split"] = {
                "folds": cv.n_splits,
                "block": cv.block_size,
                "seed": cv.random_state,
            }
        request, context = self._resolve_request(overrides)
        self.inputs_ = load_inputs(request.dataset, None, context)
        if len(request.columns) > 1:
            raise InputError(
                "GridRegressor fits one target. Pick one with options={'column': ...}."
            )
        (fitted,), self.sources_ = obtain_models(request, self.inputs_, generate_run_id(), context)
        self.model_, self.metrics_ = fitted.model, fitted.model.card.evaluation
        self.held_out_ = build_cell_layer(self.inputs_.grid, fitted.scored_cells)
        return self

    def predict(self, X: Any) -> Array:  # noqa: N803
        """Return the score of each cell of ``X``; NaN where it has no inputs."""
        return self.predict_cells(X)["prediction"].to_numpy()

    def predict_cells(self, X: Any) -> pd.DataFrame:  # noqa: N803
        """Return the ``prediction``, its 90% interval and the ``status`` of each cell of ``X``."""
        check_is_fitted(self)
        grid, ids = self.inputs_.grid, pd.Series(_get_cell_ids(X))
        parsed = parse_cell_ids(ids, grid.crs)
        invalid = ids.drop(parsed[1].index) if parsed and parsed[0] == grid else ids
        if parsed is None or len(invalid):
            raise InputError(f"X holds {format_list(invalid, 3)}, which are not ids of {grid}.")
        cells = parsed[1].assign(kept=True)
        context = ExecutionContext.from_options(DatasetOptions.parse(self.options or {}))
        (predicted,) = predict_cells([self.model_], self.sources_, grid, cells, context)
        return build_cell_layer(grid, predicted)

    def save(self, directory: str | Path) -> Path:
        """Write ``model/`` into ``directory``, for ``model=``, and return its path.

        Raises
        ------
        GeolivError
            If the head can't be exported to ONNX, or ``directory`` holds other results.
        """
        check_is_fitted(self)
        if not self.model_.is_saveable:
            raise InputError(f"head={self.head!r} can't be exported to ONNX, so it can't be saved.")
        directory, name = Path(directory).expanduser(), self.model_.card.dataset
        with publish_outputs(directory, "GridRegressor.save", dataset=name) as temporary_directory:
            save_models([self.model_], temporary_directory / "model")
        return directory / "model"

    def _resolve_request(self, overrides: Mapping[str, Any]) -> tuple[Request, ExecutionContext]:
        arguments = {**(self.options or {}), "head": self.head, "sources": self.sources}
        return resolve_request(self.dataset, arguments, overrides=overrides)


def _get_cell_ids(samples: Any) -> Array:
    if isinstance(samples, pd.DataFrame):
        samples = samples.get("cell_id", samples.index)
    return np.ravel(np.asarray(samples, str))
