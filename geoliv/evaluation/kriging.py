"""Regression kriging: interpolation of a model's residuals between scored cells."""

import numpy as np
from scipy.spatial import KDTree

from geoliv.core.grid import Array
from geoliv.evaluation.residuals import (
    choose_log_threshold,
    find_inliers,
    restore_scores,
    transform_scores,
)

_NEIGHBOUR_COUNT = 16
_CHUNK_SIZE = 5000
_CORRELOGRAM_SAMPLE_SIZE = 2000
_CORRELOGRAM_NEIGHBOUR_COUNT = 200
_CANDIDATE_RANGES = 2.0 ** np.arange(0, 6.5, 0.5)
"""Distances in cells over which the correlation of residuals decays by a factor of e."""


def fill_gaps(points: Array, observed: Array, predicted: Array) -> Array:
    """Return ``observed`` where it is known, and elsewhere ``predicted`` plus kriged residuals.

    Residuals of heavy-tailed scores are kriged on a logarithmic scale, and gross errors are not
    propagated to their neighbours. The result lies within the range of ``observed``.

    Parameters
    ----------
    points
        Shape ``(cell, 2)``: the coordinates, in cells.
    observed, predicted
        The score and the prediction of each cell, or NaN.
    """
    known = np.isfinite(observed + predicted)
    gaps, filled = np.isnan(observed) & np.isfinite(predicted), observed.astype(float)
    if not known.any():
        return np.where(gaps, predicted, filled)
    log_threshold = choose_log_threshold(observed[known])
    centres = transform_scores(predicted, log_threshold)
    residuals = transform_scores(observed[known], log_threshold) - centres[known]
    inliers = find_inliers(residuals)
    corrections = krige_residuals(points[known][inliers], residuals[inliers], points[gaps])
    filled[gaps] = restore_scores(centres[gaps] + corrections, log_threshold)
    return np.asarray(filled.clip(np.nanmin(observed), np.nanmax(observed)))


def krige_residuals(known_points: Array, residuals: Array, query_points: Array) -> Array:
    """Interpolate residuals by simple kriging with a fitted exponential correlogram.

    Parameters
    ----------
    known_points
        Shape ``(n, 2)``: the coordinates of the residuals, in cells.
    residuals
        The observed minus the predicted score at each known point.
    query_points
        Shape ``(m, 2)``: the coordinates to interpolate at, in cells.

    Returns
    -------
    numpy.ndarray
        The expected residual at each query point. It is 0 beyond five correlation ranges from the
        nearest known point.
    """
    tree, estimates = KDTree(known_points), np.zeros(len(query_points))
    sill, correlation_range = fit_correlogram(tree, residuals)
    neighbour_count = min(_NEIGHBOUR_COUNT, len(known_points))
    nearest_distances, _ = tree.query(query_points, distance_upper_bound=5 * correlation_range)
    in_range = np.flatnonzero(np.isfinite(nearest_distances))
    for indices in np.array_split(in_range, len(in_range) // _CHUNK_SIZE + 1):
        distances, neighbours = tree.query(query_points[indices], np.arange(neighbour_count) + 1)
        # As complex numbers, the distance between two points is one subtraction and one abs.
        points = (known_points[neighbours] @ [1, 1j]).astype(np.complex64)
        covariance = sill * np.exp(
            -np.abs(points[:, :, None] - points[:, None]) / correlation_range
        )
        nugget = (1 - sill) * np.eye(neighbour_count)
        weights = np.linalg.solve(covariance + nugget, residuals[neighbours, None])[..., 0]
        estimates[indices] = np.sum(weights * sill * np.exp(-distances / correlation_range), axis=1)
    return estimates


def fit_correlogram(tree: KDTree, residuals: Array) -> tuple[float, float]:
    """Fit ``sill * exp(-distance / range)`` to the ``residuals`` at the points of ``tree``.

    Returns
    -------
    sill : float
        The fraction of the variance that is spatially correlated, from 0 to 0.95.
    correlation_range : float
        The range, in cells.
    """
    sample = np.random.default_rng(0).permutation(tree.n)[:_CORRELOGRAM_SAMPLE_SIZE]
    ranks = np.arange(1, min(_CORRELOGRAM_NEIGHBOUR_COUNT, tree.n)) + 1
    distances, neighbours = tree.query(tree.data[sample], ranks)
    variance = np.mean(residuals**2) or 1
    products = (residuals[sample, None] * residuals[neighbours]).ravel() / variance
    ranges = _CANDIDATE_RANGES[:, None].astype(np.float32)
    curves = np.exp(-distances.ravel().astype(np.float32) / ranges)
    projections, squared_norms = curves @ products, np.square(curves).sum(axis=1) + 1e-12
    sills = np.clip(projections / squared_norms, 0, 0.95)
    best_index = np.argmax(2 * sills * projections - sills**2 * squared_norms)
    return float(sills[best_index]), float(_CANDIDATE_RANGES[best_index])
