"""Evaluation of a saved model on a dataset's own scores, and its calibration to them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.grid import Array, Grid
from geoliv.estimators.persistence import LinearCalibration, Model
from geoliv.estimators.training_region import compute_training_region, is_unseen
from geoliv.evaluation.block_bootstrap import assign_bootstrap_blocks
from geoliv.evaluation.folds import assign_folds
from geoliv.evaluation.intervals import (
    MIN_CALIBRATION_SIZE,
    HeldOutPredictions,
    Intervals,
    compute_coverage,
)
from geoliv.evaluation.metrics import compute_metrics_with_intervals
from geoliv.evaluation.score_groups import find_score_groups
from geoliv.execution.context import ExecutionContext
from geoliv.features.source import FeatureSource
from geoliv.workflow.prediction import predict_cells
from geoliv.workflow.targets import Targets

_CALIBRATION_FOLDS = 10


class LocalValidation(NamedTuple):
    """A saved model, corrected if that was asked, and how it does on the local scores."""

    model: Model
    scored_cells: pd.DataFrame
    """``col``, ``row``, ``observed``, ``held_out``, ``residual`` and ``fold``."""
    metrics: dict[str, Any]
    """``test``, and ``calibration`` after a correction. Empty if no cell could be tested."""


def validate_locally(
    model: Model,
    sources: Sequence[FeatureSource],
    targets: Targets,
    context: ExecutionContext,
    *,
    calibrate: bool,
) -> LocalValidation:
    """Test ``model`` on those ``targets`` whose patches are clear of its training region.

    With ``calibrate``, its level, scale and intervals are corrected with those scores, and each
    is tested with a correction from other blocks.

    Raises
    ------
    InputError
        If there are too few such scores to calibrate on.
    """
    grid, table = targets.grid, targets.table
    (cells,) = predict_cells([model], sources, grid, table.assign(kept=True), context)
    kept = ~(targets.find_polygon_cells() & (cells["built_up"] == 0).to_numpy())
    table, cells = table[kept].reset_index(drop=True), cells[kept].reset_index(drop=True)
    unseen = is_unseen(model.card.training_region, model.grid, grid.get_centres(table), grid.crs)
    tested = unseen & cells["prediction"].notna().to_numpy()
    test_table, cells = table[tested], cells[tested]
    groups = find_score_groups(test_table) if tested.any() else np.empty(0)
    if calibrate and (count := len(np.unique(groups))) < MIN_CALIBRATION_SIZE:
        raise InputError(
            f"--calibrate needs {MIN_CALIBRATION_SIZE} independent scores outside the area that "
            f"the model was trained on, and {targets.file.name} has {count}. Add scores, or omit "
            "--calibrate."
        )

    metrics, held_out = {}, np.full(len(table), np.nan)
    if tested.any():
        observed = test_table["observed"].to_numpy()
        held_out[tested] = predicted = cells["prediction"].to_numpy(float)
        coverage = float(test_table["observed"].between(cells["lower"], cells["upper"]).mean())
        metrics["test"] = _compute_test_metrics(grid, test_table, predicted, coverage)
        if calibrate:
            sample = HeldOutPredictions(
                observed, predicted, cells["dissimilarity"].to_numpy(), groups
            )
            model, held_out[tested], metrics = _calibrate(model, grid, test_table, sample, metrics)
        metrics["test"]["n_excluded"] = int(np.sum(~unseen))
    scored_cells = table[["col", "row", "observed"]].assign(
        held_out=held_out,
        residual=table["observed"] - held_out,
        fold=np.where(tested, "test", "train"),
    )
    return LocalValidation(model, scored_cells, metrics)


def _compute_test_metrics(
    grid: Grid, table: pd.DataFrame, predicted: Array, coverage: float | None
) -> dict[str, Any]:
    observed = table["observed"].to_numpy()
    blocks = assign_bootstrap_blocks(table, grid, np.ones(len(table), bool))
    metrics = compute_metrics_with_intervals(observed, predicted, blocks)
    return metrics | {"bias": float(np.mean(predicted - observed)), "coverage": coverage}


def _calibrate(
    model: Model,
    grid: Grid,
    table: pd.DataFrame,
    sample: HeldOutPredictions,
    before: dict[str, Any],
) -> tuple[Model, Array, dict[str, Any]]:
    """Return the corrected model, its cross-validated predictions and their metrics."""
    blocks = pd.Series(assign_bootstrap_blocks(table, grid, np.ones(len(table), bool)))
    units = blocks.groupby(sample.groups).transform("first").to_numpy()
    if len(np.unique(units)) < _CALIBRATION_FOLDS / 2:
        units = sample.groups
    fold = assign_folds(units, _CALIBRATION_FOLDS, 0)
    held_out = np.empty(len(table))
    for test in np.unique(fold)[:, None] == fold:
        intercept, slope = _fit_line(sample.predicted[~test], sample.observed[~test])
        held_out[test] = intercept + slope * sample.predicted[test]
    corrected = sample._replace(predicted=held_out)

    intercept, slope = _fit_line(sample.predicted, sample.observed)
    if earlier := model.card.calibration:
        intercept, slope = intercept + slope * earlier.intercept, slope * earlier.slope
    calibration = LinearCalibration(n=len(table), intercept=intercept, slope=slope)
    region = {*model.card.training_region}
    if model.grid == grid:
        region |= {*compute_training_region(table)}
    card = model.card.model_copy(
        update={
            "calibration": calibration,
            "intervals": Intervals.fit(corrected).inherit_supports(model.card.intervals),
            "training_region": tuple(sorted(region)),
        }
    )
    test = _compute_test_metrics(grid, table, held_out, compute_coverage(corrected, fold))
    metrics = {"test": test, "calibration": calibration.model_dump() | {"before": before["test"]}}
    return replace(model, card=card), held_out, metrics


def _fit_line(predicted: Array, observed: Array) -> tuple[float, float]:
    """Return the least-squares intercept and slope. The slope is never negative."""
    centred = predicted - predicted.mean()
    slope = max(0.0, float(centred @ observed / (centred @ centred or 1)))
    return float(observed.mean() - slope * predicted.mean()), slope
