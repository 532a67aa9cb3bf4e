"""Out-of-fold accuracy metrics, and baselines that use no features."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # Imports the slow `stats` submodule lazily.
from scipy.spatial import KDTree

from geoliv.core.grid import Array
from geoliv.evaluation.block_bootstrap import compute_bootstrap_interval
from geoliv.evaluation.folds import Folds, compute_min_distance

_IDW_NEIGHBOUR_COUNT = 30


def compute_kendall_tau(observed: Array, predicted: Array) -> float:
    """Return Kendall's tau-b of ``observed`` and ``predicted``, or NaN if either is constant."""
    if len(observed) < 2:
        return np.nan
    return float(scipy.stats.kendalltau(observed, predicted).statistic)


def compute_metrics(observed: Array, predicted: Array) -> dict[str, Any]:
    """Compare ``observed`` with ``predicted`` where the prediction is finite.

    Returns
    -------
    dict
        ``kendall_tau``, ``rmse`` and ``mae`` (in score units), ``r2``, and the row count ``n``. An
        undefined metric is None.
    """
    is_finite = np.isfinite(predicted)
    observed, predicted = observed[is_finite], predicted[is_finite]
    residuals, variance = observed - predicted, observed.var()
    is_tau_defined = variance > 0 and np.ptp(predicted) > 0
    return {
        "kendall_tau": compute_kendall_tau(observed, predicted) if is_tau_defined else None,
        "rmse": float(np.sqrt(np.mean(residuals**2))),
        "mae": float(np.mean(np.abs(residuals))),
        "r2": float(1 - np.mean(residuals**2) / variance) if variance > 0 else None,
        "n": len(observed),
    }


def interpolate_idw(known_points: Array, values: Array, query_points: Array) -> Array:
    """Interpolate the ``values`` of ``known_points`` at ``query_points``.

    Each result is the mean of the 30 nearest values, weighted by inverse squared distance. No query
    point may coincide with a known point.
    """
    ranks = np.arange(min(_IDW_NEIGHBOUR_COUNT, len(known_points))) + 1
    distances, neighbours = KDTree(known_points).query(query_points, ranks)
    return np.average(values[neighbours], axis=1, weights=distances**-2.0)


def predict_out_of_fold(folds: Folds, predict: Callable[[Array, Array], Any]) -> Array:
    """Combine ``predict(train_mask, test_mask)`` over ``folds``; untested cells are NaN."""
    predicted = np.full(len(folds.test_fold), np.nan)
    for index, train_mask in enumerate(folds.train_mask):
        test_mask = folds.test_fold == index
        predicted[test_mask] = predict(train_mask, test_mask)
    return predicted


def select_held_out(predicted: Array, folds: Folds) -> Array:
    """Select from ``(fold, cell)`` predictions those of each cell's test fold, or NaN if none."""
    return np.where(
        folds.test_fold >= 0, predicted[folds.test_fold, np.arange(len(folds.test_fold))], np.nan
    )


def compute_tau_gain(
    observed: Array, predicted: Array, baseline: Array, blocks: Array
) -> tuple[float, float, float]:
    """Compute Kendall's tau of ``predicted`` minus that of ``baseline``, against ``observed``.

    Returns
    -------
    gain, lower, upper : float
        The difference, and its 90% interval from resampling ``blocks``. The bounds are NaN if there
        are too few blocks.
    """

    def compute_gain(indices: Array) -> float:
        tau = compute_kendall_tau(observed[indices], predicted[indices])
        return tau - compute_kendall_tau(observed[indices], baseline[indices])

    valid = np.flatnonzero(np.isfinite(predicted + baseline))
    lower, upper = compute_bootstrap_interval(compute_gain, valid, blocks) or (np.nan, np.nan)
    return compute_gain(valid), lower, upper


def interpolate_folds(observed: Array, centres: Array, folds: Folds) -> Array:
    """Predict the test cells of ``folds`` with `interpolate_idw` of ``observed`` at ``centres``."""
    return predict_out_of_fold(
        folds, lambda train, test: interpolate_idw(centres[train], observed[train], centres[test])
    )


def compute_metrics_with_intervals(
    observed: Array, predicted: Array, blocks: Array
) -> dict[str, Any]:
    """Extend `compute_metrics` with ``kendall_tau_ci`` and ``rmse_ci``, resampling ``blocks``."""
    valid, squared_errors = np.flatnonzero(np.isfinite(predicted)), (observed - predicted) ** 2
    return compute_metrics(observed, predicted) | {
        "kendall_tau_ci": compute_bootstrap_interval(
            lambda rows: compute_kendall_tau(observed[rows], predicted[rows]), valid, blocks
        ),
        "rmse_ci": compute_bootstrap_interval(
            lambda rows: squared_errors[rows].mean() ** 0.5, valid, blocks
        ),
    }


def evaluate_folds(
    observed: Array, predicted: Array, centres: Array, folds: Folds, blocks: Array
) -> dict[str, Any]:
    """Compute the cross-validation entries of ``metrics.json``.

    Parameters
    ----------
    observed, predicted
        Each cell's score and its out-of-fold prediction, which is NaN for an untested cell.
    centres
        Shape ``(cell, 2)``: the cell centres in metres.
    folds
        The folds that the predictions come from.
    blocks
        The bootstrap block of each cell.

    Returns
    -------
    dict
        ``scheme``, ``min_train_test_distance_m``, the pooled metrics ``cv``, ``skill`` (whether the
        interval of tau is above 0), and the metrics of the ``baselines`` and of each of ``folds``.
    """
    baselines = {
        "mean": predict_out_of_fold(folds, lambda train, _: observed[train].mean()),
        "interpolation": interpolate_folds(observed, centres, folds),
    }
    pooled = compute_metrics_with_intervals(observed, predicted, blocks)
    return {
        "scheme": folds.scheme,
        "min_train_test_distance_m": compute_min_distance(centres, folds),
        "cv": pooled,
        "skill": bool(pooled["kendall_tau_ci"] and pooled["kendall_tau_ci"][0] > 0),
        "baselines": {
            name: compute_metrics_with_intervals(observed, values, blocks)
            for name, values in baselines.items()
        },
        "folds": [
            {"fold": label, "n_train": int(folds.train_mask[index].sum())}
            | compute_metrics(
                observed[folds.test_fold == index], predicted[folds.test_fold == index]
            )
            for index, label in enumerate(folds.labels.tolist())
        ],
    }
