"""Ridge regression on chunked features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from geoliv.core.chunked_matrix import ChunkedMatrix
from geoliv.core.grid import Array

STRENGTHS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1)
"""Candidate L2 penalties per training row, as fractions of the features' total variance."""

DEFAULT_STRENGTH = 0.003
"""The penalty that is used when no inner fold has enough training rows."""


@dataclass(frozen=True)
class Ridge:
    """A fitted linear model whose predictions are clipped to the range of its training targets."""

    centre: Array
    """The training mean of each feature."""
    weights: Array
    """The coefficient of each centred feature."""
    intercept: float
    limits: tuple[float, float]
    """The minimum and maximum training target."""
    strength: float

    def __call__(self, features: Array) -> Array:
        """Predict each row of ``features``. A NaN feature is imputed with its training mean."""
        return predict_jointly([self], features)[:, 0]


def fit_ridge(
    features: Array | ChunkedMatrix,
    targets: Array,
    strengths: Sequence[float],
    perturbations: Array | None = None,
) -> list[Ridge]:
    """Fit ridge regression in closed form on standardised features, once per penalty.

    Parameters
    ----------
    features
        Shape ``(row, feature)``. NaN is imputed with the feature's mean.
    targets
        The value of each row.
    strengths
        L2 penalties, in the unit of `STRENGTHS`.
    perturbations
        Shape ``(perturbation, feature)``: changes of the features to which the model should be
        invariant. The square of each one's effect is added to the mean squared error.

    Returns
    -------
    list of Ridge
        One model for each of ``strengths``.
    """
    matrix = ChunkedMatrix.from_array(features)
    row_count, feature_count = matrix.shape
    mean, std = _compute_moments(matrix)
    # The floor on std limits the weight of a feature that is almost constant in the training rows.
    scale = (row_count * feature_count) ** -0.5 / (std + 0.01 * std.mean() + 1e-12)
    scale, y = scale.astype(np.float32), (targets - targets.mean()).astype(np.float32)
    if perturbations is None:
        penalty_rows = np.empty((0, feature_count), np.float32)
    else:
        penalty_rows = perturbations * scale * row_count**0.5

    def standardise_chunk(chunk: Array) -> Array:
        chunk -= mean
        chunk *= scale
        chunk[np.isnan(chunk)] = 0
        return chunk

    # With more features than rows, the dual problem has the smaller Gram matrix.
    if is_dual := feature_count > row_count + len(penalty_rows):
        x = np.vstack([matrix.map(standardise_chunk), penalty_rows])
        gram, right_hand_side = x @ x.T, np.pad(y, (0, len(penalty_rows)))
    else:
        gram, right_hand_side = penalty_rows.T @ penalty_rows, np.zeros(feature_count, np.float32)
        for row_slice, chunk in matrix.iter_chunks():
            x = standardise_chunk(chunk)
            gram += x.T @ x
            right_hand_side += x.T @ y[row_slice]
    limits = float(targets.min()), float(targets.max())

    def solve_system(strength: float) -> Ridge:
        penalised = gram.copy()
        penalised[np.diag_indices_from(gram)] += strength
        factor = scipy.linalg.cho_factor(penalised.T, overwrite_a=True, check_finite=False)
        solution = scipy.linalg.cho_solve(factor, right_hand_side, check_finite=False)
        weights = (x.T @ solution if is_dual else solution) * scale
        return Ridge(mean, weights.astype(np.float32), targets.mean(), limits, strength)

    return [solve_system(strength) for strength in strengths]


def predict_jointly(models: Sequence[Ridge], features: Array) -> Array:
    """Return the ``(row, model)`` predictions of ``models`` that share their training rows."""
    first_model = models[0]
    centred = features - first_model.centre
    centred[np.isnan(centred)] = 0
    weights = np.transpose([model.weights for model in models])
    return np.clip(centred @ weights + first_model.intercept, *first_model.limits)


def _compute_moments(matrix: ChunkedMatrix) -> tuple[Array, Array]:
    """Return the mean and standard deviation of each column of ``matrix``, ignoring NaN."""
    counts, sums, square_sums = np.zeros((3, matrix.shape[1]))
    for _, chunk in matrix.iter_chunks():
        is_missing = np.isnan(chunk)
        chunk[is_missing] = 0
        counts += len(chunk) - is_missing.sum(axis=0)
        sums += chunk.sum(axis=0, dtype=float)
        square_sums += np.einsum("ij,ij->j", chunk, chunk, dtype=float)
    mean = sums / counts.clip(1)
    return mean.astype(np.float32), np.sqrt((square_sums / counts.clip(1) - mean**2).clip(0))
