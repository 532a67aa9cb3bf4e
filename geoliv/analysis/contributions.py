"""Shapley values of a patch's inputs, and selection of example patches."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from geoliv.core.grid import PATCH_RADIUS, Array

_PERMUTATION_COUNT = 32


def compute_shapley_values(
    predict: Callable[[Array], Array], baseline: Array, increments: Array
) -> Array:
    """Estimate Shapley values by seeded, antithetic permutation sampling.

    Parameters
    ----------
    predict
        Maps a float32 array of shape ``(n_samples, n_features)`` to one prediction per row.
    baseline
        The reference feature vector.
    increments
        One row per input: the vector that it adds to ``baseline``.

    Returns
    -------
    numpy.ndarray
        One value per input. They sum to the prediction for ``baseline + increments.sum(0)`` minus
        that for ``baseline``, and are exact if ``predict`` is linear.

    Examples
    --------
    >>> increments = np.array([[1, 0], [2, -1]])
    >>> compute_shapley_values(lambda x: x @ [1, 10], np.zeros(2), increments).tolist()
    [1.0, -8.0]
    """
    rng, totals = np.random.default_rng(0), np.zeros(len(increments))
    for _ in range(_PERMUTATION_COUNT):
        permutation = rng.permutation(len(increments))
        for order in (permutation, permutation[::-1]):
            partial_sums = np.vstack([baseline, increments[order]]).cumsum(axis=0)
            totals[order] += np.diff(predict(partial_sums.astype(np.float32)))
    return totals / (2 * _PERMUTATION_COUNT)


def select_disjoint_patches(
    candidates: pd.DataFrame, query_cell: pd.DataFrame, count: int
) -> pd.DataFrame:
    """Greedily select cells whose patches overlap neither each other nor the query's.

    Overlapping patches share pixels, so their similarity is uninformative.

    Parameters
    ----------
    candidates
        Cells with ``col`` and ``row``, in order of preference.
    query_cell
        A one-row table with ``col`` and ``row``.
    count
        The maximum number of cells to select.

    Returns
    -------
    pandas.DataFrame
        The selected rows of ``candidates``.
    """
    coordinates = candidates[["col", "row"]].to_numpy()
    selected_indices: list[int] = []
    previous = query_cell[["col", "row"]].to_numpy()[0]
    is_disjoint = np.ones(len(candidates), bool)
    while len(selected_indices) < count:
        is_disjoint &= np.abs(coordinates - previous).max(axis=1) > 2 * PATCH_RADIUS
        if not is_disjoint.any():
            break
        selected_indices.append(int(is_disjoint.argmax()))
        previous = coordinates[selected_indices[-1]]
    return candidates.iloc[selected_indices]
