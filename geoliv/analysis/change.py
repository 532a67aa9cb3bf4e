"""Change detection between two maps of the same area."""

import numpy as np
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.status import is_usable
from geoliv.outputs.thematic_map import EXCLUDED_STATUSES

_MIN_CELL_COUNT = 100
"""Four patches. With fewer cells, one local change can dominate the median difference."""

_THRESHOLD_SIGMAS = 3
"""Thousands of cells are tested at once, so 2 sigmas would give hundreds of false positives."""

_MAD_TO_SIGMA = 1.4826


def compute_change(
    before: pd.DataFrame, after: pd.DataFrame, min_threshold: float
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Classify the change in ``prediction`` for the cells that two runs share.

    Most cells are assumed to be unchanged. The median difference therefore estimates the
    systematic shift between the runs, and the median absolute deviation estimates the noise.

    Parameters
    ----------
    before, after
        The ``cells`` tables of the two runs.
    min_threshold
        A lower bound on the detection threshold, in score units. It applies when the maps are
        identical in most cells, so that the estimated noise is zero.

    Returns
    -------
    cells : pandas.DataFrame
        ``col``, ``row``, ``before``, ``after``, ``change`` and ``status``.
    statistics : dict
        The ``shift`` that is subtracted from ``change``, and the detection threshold ``noise``.

    Raises
    ------
    InputError
        If fewer than 100 cells are usable in both runs.
    """
    before, after = (
        cells[["col", "row", "prediction", "status"]].assign(usable=is_usable(cells))
        for cells in (before, after)
    )
    pairs = before.merge(after, on=["col", "row"], suffixes=("_before", "_after"))
    is_comparable = pairs["usable_before"] & pairs["usable_after"]
    if is_comparable.sum() < _MIN_CELL_COUNT:
        raise InputError(
            f"The runs share {len(pairs):,} cells, of which {is_comparable.sum():,} are usable in "
            f"both; at least {_MIN_CELL_COUNT} are required to estimate the noise. Map the same "
            "area in both runs, with imagery from the same season as the training imagery."
        )
    difference = pairs["prediction_after"] - pairs["prediction_before"]
    shift = float(difference[is_comparable].median())
    change = (difference - shift).where(is_comparable)
    threshold = max(min_threshold, _THRESHOLD_SIGMAS * _MAD_TO_SIGMA * float(change.abs().median()))
    conditions = {
        **{name: pairs.filter(like="status_").eq(name).any(axis=1) for name in EXCLUDED_STATUSES},
        "no_prediction": difference.isna(),
        "unfamiliar": ~is_comparable,
        "higher": change > threshold,
        "lower": change < -threshold,
    }
    status = np.select(list(conditions.values()), list(conditions), "within_noise")
    cells = pairs[["col", "row"]].assign(
        before=pairs["prediction_before"],
        after=pairs["prediction_after"],
        change=change,
        status=status,
    )
    return cells, {"shift": shift, "noise": threshold}
