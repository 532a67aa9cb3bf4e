"""Evaluation and calibration of a fitted head on its held-out predictions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geoliv.core.chunked_matrix import ChunkedMatrix
from geoliv.core.grid import Array, Grid
from geoliv.evaluation.applicability import Applicability, fit_applicability
from geoliv.evaluation.block_bootstrap import assign_bootstrap_blocks
from geoliv.evaluation.folds import Folds
from geoliv.evaluation.intervals import HeldOutPredictions, Intervals
from geoliv.evaluation.kriging import fill_gaps
from geoliv.evaluation.metrics import (
    compute_metrics_with_intervals,
    evaluate_folds,
    select_held_out,
)
from geoliv.evaluation.score_groups import find_score_groups
from geoliv.evaluation.support import HeldOutInputs
from geoliv.features.matrix import FeatureMatrix

_COVERAGE_FOLDS = 5


class Calibration(NamedTuple):
    """What the held-out predictions establish about a model."""

    metrics: dict[str, Any]
    intervals: Intervals
    applicability: dict[str, Applicability]
    """By the name of the feature source."""


def calibrate_predictions(
    grid: Grid,
    targets: pd.DataFrame,
    folds: Folds,
    features: FeatureMatrix,
    predictions: Array,
    fold_predictors: Sequence[Callable[[Array], Array] | None] = (),
    view_counts: Array | None = None,
) -> Calibration:
    """Measure accuracy, and fit the intervals and the area of applicability.

    Parameters
    ----------
    grid, targets, folds, features
        The training data, with one row for each scored cell.
    predictions
        Shape ``(fold, cell)``: each fold's prediction of each cell. A cell that is NaN in every
        fold is ignored.
    fold_predictors
        The function behind each row of ``predictions``, with which weaker supports are simulated.
    view_counts
        The `count_views` of each cell, if photos are among the ``features``.
    """
    predictable = np.asarray(np.isfinite(predictions).any(axis=0))
    applicability, dissimilarities = _fit_applicabilities(features, folds, predictable)
    all_folds, targets, folds = folds, targets[predictable], folds.select(predictable)
    predictions = predictions[np.isin(all_folds.labels, folds.labels)][:, predictable]

    observed, held_out = targets["observed"].to_numpy(), select_held_out(predictions, folds)
    tested, groups = np.isfinite(held_out), find_score_groups(targets)
    blocks = assign_bootstrap_blocks(targets, grid, tested)
    metrics = evaluate_folds(observed, held_out, grid.get_centres(targets), folds, blocks)

    rows = np.flatnonzero(predictable)[tested]
    dissimilarities = {name: values[rows] for name, values in dissimilarities.items()}
    dissimilarity = np.fmax.reduce([np.zeros(len(rows)), *dissimilarities.values()])
    counts = None if view_counts is None else view_counts[rows]
    samples = HeldOutInputs(
        features, rows, counts, dissimilarities, all_folds.test_fold[rows], fold_predictors
    ).sample_supports(
        HeldOutPredictions(observed[tested], held_out[tested], dissimilarity, groups[tested])
    )
    intervals = samples.fit_intervals(np.ones(len(rows), bool))
    coverage_fold = folds.test_fold
    if len(folds) == 1:  # A hold-out split: coverage is cross-validated over its blocks.
        coverage_fold = np.unique(blocks, return_inverse=True)[1] % _COVERAGE_FOLDS
    filled = _fill_folds(targets[["col", "row"]].to_numpy(), observed, predictions, folds)
    metrics |= {
        "filled": compute_metrics_with_intervals(observed, filled, blocks),
        "independent_scores": len(np.unique(groups)),
        "intervals": samples.evaluate_intervals(intervals, coverage_fold[tested]),
        "applicability": {"threshold": 1, "held_out_flagged": float(np.mean(dissimilarity > 1))},
    }
    return Calibration(metrics, intervals, applicability)


def _fit_applicabilities(
    features: FeatureMatrix, folds: Folds, predictable: Array
) -> tuple[dict[str, Applicability], dict[str, Array]]:
    """Return each source's applicability, and its dissimilarity for each test cell."""
    by_source, dissimilarities = {}, {}
    for name, columns in features.items():
        rows = predictable & features.has_features(name)
        test_fold, train_mask = folds.test_fold[rows], folds.train_mask[:, rows]
        # A source that occurs in a single fold has no training rows to be compared with.
        if np.any((test_fold >= 0) & np.any(train_mask, axis=1).take(test_fold)):
            matrix = ChunkedMatrix.from_array(columns)[rows]
            values = dissimilarities[name] = np.full(len(predictable), np.nan)
            by_source[name], values[rows] = fit_applicability(matrix, test_fold, train_mask)
    return by_source, dissimilarities


def _fill_folds(cells: Array, observed: Array, predictions: Array, folds: Folds) -> Array:
    """Return `fill_gaps` of each test cell, from the training scores of its fold."""
    filled = np.full(len(observed), np.nan)
    for fold, (predicted, train) in enumerate(zip(predictions, folds.train_mask, strict=True)):
        test = folds.test_fold == fold
        known = np.where(train, observed, np.nan)
        filled[test] = fill_gaps(cells, known, np.where(train | test, predicted, np.nan))[test]
    return filled
