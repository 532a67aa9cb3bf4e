"""Ranks of zones, their uncertainty, and the accuracy of the lists of extremes."""

from typing import Any

import numpy as np
import pandas as pd

from geoliv.core.grid import Array

_MAX_LIST_LENGTH = 10
_SIMULATION_COUNT = 400
_NORMAL_QUANTILE = 1.645
"""The upper bound of the standard normal distribution's central 90% interval."""


def rank_zones(summary: pd.DataFrame, column: str, higher_is_better: bool | None) -> pd.DataFrame:
    """Rank the rows of ``summary`` by ``column``. Rank 1 is the weakest, or else the lowest.

    Returns
    -------
    pandas.DataFrame
        ``rank`` and, if ``summary`` has ``lower`` and ``upper``, the 90% interval ``rank_lower``
        to ``rank_upper``. It is simulated from independent errors that fit each zone's interval.
    """
    sign, rows = _get_sign(higher_is_better), summary.dropna(subset=column)
    values = rows[column].to_numpy(float)
    ranks = {"rank": _compute_ranks(sign * values)}
    if "lower" in rows and len(rows) and rows["lower"].notna().all():
        errors = np.random.default_rng(0).normal(size=(_SIMULATION_COUNT, len(rows)))
        margins = np.where(errors < 0, *(rows[["lower", "upper"]].to_numpy(float).T - values))
        simulated = _compute_ranks(sign * (values + abs(errors) * margins / _NORMAL_QUANTILE))
        lower, upper = np.quantile(simulated, [0.05, 0.95], axis=0, method="nearest")
        ranks["rank_lower"] = np.minimum(lower, ranks["rank"])
        ranks["rank_upper"] = np.maximum(upper, ranks["rank"])
    return pd.DataFrame(ranks, rows.index, dtype="Int64").reindex(summary.index)


def choose_list_length(zone_count: int) -> int:
    """Return how many of ``zone_count`` ranked zones the list of the weakest holds."""
    return min(_MAX_LIST_LENGTH, zone_count // 3)


def measure_hit_rate(summary: pd.DataFrame, higher_is_better: bool | None) -> dict[str, Any] | None:
    """Compare the extremes by ``held_out`` with those by known scores, over the same cells.

    Returns
    -------
    dict or None
        The number ``n`` of held-out zones, the list ``length``, the number of correct entries in
        the lists of the ``weakest`` and the ``strongest``, and the number expected by ``chance``.
        None if there are fewer than three held-out zones.
    """
    rows = summary.dropna(subset=["held_out", "residual"])
    if not (length := choose_list_length(len(rows))):
        return None
    values = np.array([rows["held_out"], rows["held_out"] + rows["residual"]])
    ranks = _compute_ranks(_get_sign(higher_is_better) * values)
    return {
        "n": len(rows),
        "length": length,
        "weakest": int((ranks <= length).all(axis=0).sum()),
        "strongest": int((ranks > len(rows) - length).all(axis=0).sum()),
        "chance": length**2 / len(rows),
    }


def _get_sign(higher_is_better: bool | None) -> int:
    return -1 if higher_is_better is False else 1


def _compute_ranks(values: Array) -> Array:
    """Return 1-based ascending ranks along the last axis."""
    return values.argsort(axis=-1, stable=True).argsort(axis=-1) + 1
